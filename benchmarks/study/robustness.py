"""Verdicts of the decoder, pipeline and reporter on streams with data faults, on 1 and 12 partitions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from benchmarks.study import robustness_designs as designs
from benchmarks.study.cell import Cell, Finding, Result, check_rate
from benchmarks.study.in_process_service import InProcessService, build_settings
from benchmarks.study.robustness_designs import COVARIATES, PERIOD_COUNT, Columns
from consumer.config import Settings
from consumer.decoding import DecodedBatch, Decoder
from consumer.reporting.schemas import EstimateRecord

PARTITION_COUNTS = {"1 partition": 1, "12 partitions": 12}
RUN_COUNT = 100
MAX_FAILURE_RATE = 0.05
MAX_STANDARD_ERRORS = 3
MAX_SHUFFLE_GAP = 0.3
DECISIVE_VERDICTS = {"benefit", "harm", "within_margin"}


@dataclass(frozen=True)
class Trace:
    """The records of one run: a list for each interim analysis, and the final list for the shuffled rows."""

    scenario: Scenario
    analyses: list[list[EstimateRecord]]
    shuffled: list[EstimateRecord] | None

    @property
    def records(self) -> list[EstimateRecord]:
        """The records of every analysis, arm and segment."""
        return [record for analysis in self.analyses for record in analysis]

    @property
    def overall_records(self) -> list[EstimateRecord]:
        """The unsegmented record of the last arm, at each analysis."""
        last_arm = self.analyses[0][-1].arm
        return [record for record in self.records if record.segment is None and record.arm == last_arm]


@dataclass(frozen=True)
class Criterion:
    """A predicate on a run. It must hold in at least 95% of runs, or in at most 5% if ``is_failure``."""

    description: str
    predicate: Callable[[Trace], bool]
    is_failure: bool = False


@dataclass(frozen=True)
class Scenario:
    """A stream, the experiment that reads it, and the criteria besides ``FALSE_VERDICT``.

    ``effect`` is the true effect of every arm. ``experiment`` and ``outcome`` are configuration keys.
    """

    name: str
    simulate: Callable[[np.random.Generator], Columns]
    criteria: tuple[Criterion, ...]
    effect: float = 0.0
    experiment: dict[str, Any] = field(default_factory=dict)
    outcome: dict[str, Any] = field(default_factory=dict)

    def build_settings(self) -> Settings:
        outcome = {"field": "y", "type": "continuous"} | self.outcome
        return build_settings(0, outcomes=[outcome], **self.experiment)

    def get_true_verdict(self) -> str:
        """Return the verdict that an infinite sample would give."""
        improvement = -self.effect if self.outcome.get("better") == "lower" else self.effect
        margin = self.outcome.get("margin", 0.0)
        if abs(improvement) > margin:
            return "benefit" if improvement > 0 else "harm"
        return "within_margin" if abs(improvement) < margin else "inconclusive"


def has_problem(record: EstimateRecord, kind: str, text: str = "") -> bool:
    """Return whether ``record`` lists a problem of ``kind`` whose message contains ``text``."""
    return any(problem.kind == kind and text in problem.message for problem in record.problems)


def is_close(record: EstimateRecord, expected: float | None, standard_errors: float) -> bool:
    """Return whether the estimate exists and is within ``standard_errors`` of ``expected``."""
    if record.estimate is None or record.std_error is None or expected is None:
        return False
    return abs(record.estimate - expected) <= standard_errors * record.std_error


def has_false_verdict(trace: Trace) -> bool:
    false_verdicts = DECISIVE_VERDICTS - {trace.scenario.get_true_verdict()}
    return any(record.verdict in false_verdicts for record in trace.records)


def is_stopped_arm_undecided(trace: Trace) -> bool:
    return all(
        record.verdict not in DECISIVE_VERDICTS
        and (record.interval is None or record.interval[0] <= trace.scenario.effect <= record.interval[1])
        for record in trace.overall_records
    )


def require_accuracy_or_problem(kind: str, text: str = "") -> Criterion:
    """Return the criterion that every analysis is accurate, or lists ``kind`` mentioning ``text``."""
    return Criterion(
        f"accurate or `{kind}` at every analysis",
        lambda trace: all(
            is_close(record, trace.scenario.effect, MAX_STANDARD_ERRORS) or has_problem(record, kind, text)
            for record in trace.overall_records
        ),
    )


def require_problem(verdict: str, kind: str, *, first_analysis: int = -1, text: str = "") -> Criterion:
    """Return the criterion that analyses from index ``first_analysis`` have ``verdict`` and list ``kind``."""
    return Criterion(
        f"`{verdict}` with `{kind}`",
        lambda trace: all(
            record.verdict == verdict and has_problem(record, kind, text)
            for record in trace.overall_records[first_analysis:]
        ),
    )


FALSE_VERDICT = Criterion("a false verdict, ever", has_false_verdict, is_failure=True)
UNHEALTHY = Criterion(
    "ever unhealthy",
    lambda trace: any(record.verdict == "unhealthy" or record.problems for record in trace.records),
    is_failure=True,
)
ACCURATE = Criterion(
    "accurate at the end",
    lambda trace: is_close(trace.overall_records[-1], trace.scenario.effect, MAX_STANDARD_ERRORS),
)
MATCHES_SHUFFLED = Criterion(
    f"within {MAX_SHUFFLE_GAP} standard errors of the shuffled estimate",
    lambda trace: is_close(trace.shuffled[0], trace.overall_records[-1].estimate, MAX_SHUFFLE_GAP),
)
HEALTHY_AND_ACCURATE = UNHEALTHY, ACCURATE


def decode_periods(settings: Settings, columns: Columns, period_count: int) -> list[DecodedBatch]:
    """Return a decoded batch for each period. Rows pass through JSON, so the decoder handles the nulls."""
    record_type = msgspec.defstruct("Record", list(columns))
    records = list(map(record_type, *(values.tolist() for values in columns.values()), strict=True))
    messages = msgspec.json.Encoder().encode_lines(records).splitlines()
    boundaries = np.arange(period_count + 1) * len(messages) // period_count
    decoder = Decoder(settings)
    return [decoder.decode(messages[start:stop])[0] for start, stop in pairwise(boundaries)]


def analyze_batches(
    settings: Settings, batches: list[DecodedBatch], partition_count: int
) -> list[list[EstimateRecord]]:
    """Distribute ``batches`` round-robin, and return the estimate records after each batch."""
    service, analyses = InProcessService(settings, partition_count), []
    for batch in batches:
        service.send(batch.rows, rejects=batch.rejects)
        analyses.append(service.run_analysis())
    return analyses


def run_scenario(scenario: Scenario, seed: int) -> Result:
    """Return the value of each criterion, by partitioning and then by description."""
    rng, settings = np.random.default_rng(seed), scenario.build_settings()
    columns = scenario.simulate(rng)
    batches, shuffled_batches = decode_periods(settings, columns, PERIOD_COUNT), None
    if MATCHES_SHUFFLED in scenario.criteria:
        shuffled_columns = designs.select_rows(columns, rng.permutation(len(columns["y"])))
        shuffled_batches = decode_periods(settings, shuffled_columns, 1)
    result = {}
    for label, partition_count in PARTITION_COUNTS.items():
        shuffled = (
            analyze_batches(settings, shuffled_batches, partition_count)[0] if shuffled_batches else None
        )
        trace = Trace(scenario, analyze_batches(settings, batches, partition_count), shuffled)
        result[label] = {
            criterion.description: criterion.predicate(trace)
            for criterion in (FALSE_VERDICT, *scenario.criteria)
        }
    return result


def evaluate_scenario(scenario: Scenario, results: list[Result]) -> list[Finding]:
    return [
        check_rate(
            f"{criterion.description}, {label}",
            [result[label][criterion.description] for result in results],
            *((0, MAX_FAILURE_RATE) if criterion.is_failure else (1 - MAX_FAILURE_RATE, 1)),
        )
        for criterion in (FALSE_VERDICT, *scenario.criteria)
        for label in PARTITION_COUNTS
    ]


EVEN_SPLIT = {"propensity": {"0": 0.5, "1": 0.5}}
CANARY_SPLIT = {"propensity": {"0": 1 - designs.CANARY_PROBABILITY, "1": designs.CANARY_PROBABILITY}}
LEARNED = {"numeric": COVARIATES}
GIVEN = LEARNED | EVEN_SPLIT
LOGGED = LEARNED | {"propensity": "p"}
ERROR_RATE = {"type": "binary", "better": "lower"}


def build_row_order_scenarios(
    name: str, simulate: Callable[..., Columns], effect: float, outcome: dict[str, Any]
) -> list[Scenario]:
    """Return the scenarios of one row order, with a fixed split, a logged and a learned propensity."""
    order_invariant = MATCHES_SHUFFLED, *HEALTHY_AND_ACCURATE
    variants = [
        ("given", False, GIVEN, order_invariant),
        ("logged", True, LOGGED, order_invariant),
        ("learned", True, LEARNED, (require_accuracy_or_problem("row_order"),)),
    ]
    return [
        Scenario(
            f"order-{name}-{suffix}",
            partial(simulate, confounded=confounded),
            criteria,
            effect,
            keys,
            outcome,
        )
        for suffix, confounded, keys, criteria in variants
    ]


def build_healthy_scenario(
    name: str, simulate: Callable[..., Columns], experiment: dict[str, Any]
) -> Scenario:
    """Return a scenario with no effect, which must be healthy and accurate."""
    return Scenario(name, simulate, HEALTHY_AND_ACCURATE, experiment=experiment)


def build_confounder_scenario(name: str, simulate: Callable[..., Columns]) -> Scenario:
    criterion = require_accuracy_or_problem("confounding", "risk_score")
    return Scenario(f"confounder-{name}", simulate, (criterion,), experiment=LEARNED)


SCENARIOS = [
    *build_row_order_scenarios(
        "binary",
        designs.simulate_conversions_first,
        designs.CONVERSION_EFFECT,
        {"type": "binary", "margin": 0.02},
    ),
    *build_row_order_scenarios(
        "continuous", designs.simulate_ascending_outcomes, designs.CONTINUOUS_EFFECT, {"margin": 0.15}
    ),
    build_healthy_scenario(
        "loss-given", partial(designs.simulate_covariate_dependent_loss, confounded=False), GIVEN
    ),
    build_healthy_scenario(
        "loss-learned", partial(designs.simulate_covariate_dependent_loss, confounded=True), LEARNED
    ),
    Scenario(
        "blanks",
        designs.simulate_null_for_non_buyers,
        (require_problem("unhealthy", "missing_outcomes", first_analysis=0, text="missing = 0"),),
        designs.REVENUE_EFFECT,
        EVEN_SPLIT,
    ),
    Scenario(
        "blanks-as-zero",
        designs.simulate_null_for_non_buyers,
        HEALTHY_AND_ACCURATE,
        designs.REVENUE_EFFECT,
        EVEN_SPLIT,
        {"missing": 0},
    ),
    Scenario(
        "outcome-emptied",
        partial(
            designs.simulate_emptied_field, field="y", confounded=False, effect=designs.CONTINUOUS_EFFECT
        ),
        (require_problem("unhealthy", "missing_outcomes", first_analysis=PERIOD_COUNT // 2),),
        designs.CONTINUOUS_EFFECT,
        GIVEN,
    ),
    build_confounder_scenario(
        "emptied", partial(designs.simulate_emptied_field, field="risk_score", confounded=True)
    ),
    build_confounder_scenario("scaled-up", partial(designs.simulate_rescaled_confounder, factor=60)),
    build_confounder_scenario("scaled-down", partial(designs.simulate_rescaled_confounder, factor=0.001)),
    build_healthy_scenario(
        "predictor-emptied", partial(designs.simulate_emptied_field, field="tenure", confounded=True), LEARNED
    ),
    Scenario(
        "split-by-segment",
        designs.simulate_split_by_segment,
        (
            Criterion(
                "overall `unhealthy` at the end",
                lambda trace: trace.overall_records[-1].verdict == "unhealthy",
            ),
        ),
        experiment=EVEN_SPLIT | {"segments": ["region"]},
    ),
    Scenario(
        "stopped-arm",
        designs.simulate_stopped_arm,
        (Criterion("the stopped arm has no verdict, and any interval covers", is_stopped_arm_undecided),),
        experiment={"arms": [1, 2]},
        outcome=ERROR_RATE,
    ),
    Scenario(
        "retries-harm",
        designs.simulate_retried_failures,
        (require_problem("harm", "sample_ratio"),),
        designs.CANARY_ERROR_RATE - designs.CONTROL_ERROR_RATE,
        CANARY_SPLIT,
        ERROR_RATE,
    ),
    Scenario(
        "retries-null",
        designs.simulate_duplicated_failures,
        (require_problem("unhealthy", "sample_ratio"),),
        experiment=CANARY_SPLIT,
        outcome=ERROR_RATE,
    ),
    build_healthy_scenario("healthy-steady", designs.simulate_steady, LEARNED),
    build_healthy_scenario("healthy-baseline", designs.simulate_moving_baseline, LEARNED),
    build_healthy_scenario("healthy-ramp-logged", designs.simulate_ramp, LOGGED),
    build_healthy_scenario("healthy-ramp-learned", designs.simulate_ramp, LEARNED),
    build_healthy_scenario(
        "healthy-missing", partial(designs.simulate_steady, missing_fraction=0.05), LEARNED
    ),
    build_healthy_scenario("healthy-shift", designs.simulate_covariate_shift, LEARNED),
]
CELLS = [
    Cell(
        f"robust-{scenario.name}",
        RUN_COUNT,
        partial(run_scenario, scenario),
        partial(evaluate_scenario, scenario),
    )
    for scenario in SCENARIOS
]
