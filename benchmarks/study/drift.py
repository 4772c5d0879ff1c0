"""Targets for drift alarms and verdicts, on simulated scores and through the whole pipeline."""

import copy
import math
from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np

from benchmarks import designs
from benchmarks.designs import Design
from benchmarks.study import drift_scores
from benchmarks.study.cell import Cell, Finding, Result, check_rate, check_upper_limit
from benchmarks.study.drift_scores import MINIBATCH_SIZE, STABLE_ROW_COUNT, DriftSimulation
from benchmarks.study.in_process_service import InProcessService, build_rows, build_settings, draw_rows
from estimators.drift.covariate_series import CovariateSeries
from estimators.quality.count_tests import compute_sample_ratio_log_e_value
from estimators.simulation import handbook

SHIFTS = (0.05, 0.1, 0.2, 0.5)
PARTITION_COUNTS = (1, 12)
MAX_EFFECT_ALARM_RATE, MAX_TOTAL_ALARM_RATE = 0.05, 0.2


def sum_results(results: list[Result], key: str) -> float:
    return sum(result[key] for result in results)


def check_alarm_rate(measure: str, alarm_count: float, row_count: float, limit: float | None) -> Finding:
    """Return the alarms per million rows, checked against ``limit`` unless that is ``None``."""
    rate = alarm_count / row_count * 1e6
    value = f"{rate:.3f} ({alarm_count:,.0f} in {row_count / 1e6:,.0f} million)"
    if limit is None:
        return Finding(f"{measure} a million rows", value)
    return Finding(f"{measure} a million rows", value, f"at most {limit}", rate <= limit)


def evaluate_effect_alarms(results: list[Result], limit: float = 2 * MAX_EFFECT_ALARM_RATE) -> list[Finding]:
    return [
        check_alarm_rate("effect alarms", sum_results(results, "effect"), sum_results(results, "rows"), limit)
    ]


def evaluate_all_alarms(results: list[Result], limit_multiplier: int = 1) -> list[Finding]:
    row_count = sum_results(results, "rows")
    total_finding = check_alarm_rate(
        "alarms of all kinds", sum_results(results, "all"), row_count, limit_multiplier * MAX_TOTAL_ALARM_RATE
    )
    return [*evaluate_effect_alarms(results, limit_multiplier * MAX_EFFECT_ALARM_RATE), total_finding]


def get_alarm_counts(simulation: DriftSimulation) -> Result:
    return {"effect": simulation.alarm_count, "rows": simulation.row_count * simulation.series_count}


def run_stationary(seed: int, partition_count: int) -> Result:
    """Count false alarms. The effect, outcome and treated fraction each behave like one series here."""
    minibatch_counts, partition_means = [1] * partition_count, [0] * partition_count
    effects, covariates = (
        DriftSimulation(seed, 300, partition_count),
        DriftSimulation(seed + 1000, 500, partition_count),
    )
    effects.run_until(2_000_000, minibatch_counts, partition_means)
    empty_history = CovariateSeries(np.zeros((1, 100)), 0).create_snapshots(MINIBATCH_SIZE)
    covariates.histories = dict.fromkeys(
        range(partition_count), drift_scores.replicate_history(empty_history, 5)
    )
    covariates.false_alarm_rate /= 100
    covariates.run_until(2_000_000, minibatch_counts, partition_means)
    miscovered = [series in effects.miscovered_series for series in range(effects.series_count)]
    return get_alarm_counts(effects) | {
        "miscovered": miscovered,
        "covariate": covariates.alarm_count,
        "wide_rows": 5 * covariates.row_count,
    }


def evaluate_stationary(results: list[Result]) -> list[Finding]:
    response_rate = 3 * sum_results(results, "effect") / sum_results(results, "rows")
    covariate_alarm_count, row_count = sum_results(results, "covariate"), sum_results(results, "wide_rows")
    miscovered = [flag for result in results for flag in result["miscovered"]]
    total_rate = (response_rate + covariate_alarm_count / row_count) * 1e6
    return [
        *evaluate_effect_alarms(results, MAX_EFFECT_ALARM_RATE),
        check_alarm_rate("alarms among 100 covariates", covariate_alarm_count, row_count, None),
        check_upper_limit("alarms of all kinds a million rows", total_rate, MAX_TOTAL_ALARM_RATE, ".3f"),
        check_rate("a false alarm leads to a false verdict, in 2 million rows", miscovered, 0, 0.01),
    ]


def run_non_normal_scores(
    seed: int, score_sampler: drift_scores.ScoreSampler, partition_count: int
) -> Result:
    simulation = DriftSimulation(seed, 100, partition_count, score_sampler)
    simulation.run_until(1_000_000, [1] * partition_count, [0] * partition_count)
    return get_alarm_counts(simulation)


def run_uneven_partitions(seed: int, phases: list[list[int]]) -> Result:
    """Run 12 partitions with different means for 250,000 rows at each of the rates in ``phases``."""
    simulation = DriftSimulation(seed, 200, 12)
    for minibatch_counts in phases:
        simulation.run_until(simulation.row_count + 250_000, minibatch_counts, np.linspace(-2, 2, 12))
    return get_alarm_counts(simulation)


def run_backlog(seed: int) -> Result:
    """Run shifts of 0.05 to 0.1, the worst case: larger ones are detected early, and smaller bias less."""
    simulation = drift_scores.simulate_backlog_recovery(seed, 100, (0.05, 0.07, 0.1)[seed % 3])
    immediate = [series in simulation.miscovered_series for series in range(simulation.series_count)]
    settled = drift_scores.find_miscovered_series_after_settling(simulation)
    return {
        "immediate": immediate,
        "settled": [series in settled for series in range(simulation.series_count)],
    }


def evaluate_backlog(results: list[Result]) -> list[Finding]:
    immediate, settled = (
        [flag for result in results for flag in result[key]] for key in ("immediate", "settled")
    )
    return [
        Finding("the interval excludes the truth on catching up", f"{np.mean(immediate):.1%}"),
        check_rate("the interval ever excludes the truth after the alarm clears", settled, 0, 0.05),
    ]


def run_negligible_shift(seed: int, partition_count: int) -> Result:
    simulation = DriftSimulation(seed, 60, partition_count)
    simulation.run_until(2_500_000, [1] * partition_count, [0] * partition_count)
    simulation.run_until(5_000_000, [1] * partition_count, [0.005] * partition_count)
    return get_alarm_counts(simulation)


def run_score_delays(seed: int, partition_count: int) -> Result:
    signed_shifts = [(-1) ** (seed + index) * shift for index, shift in enumerate(SHIFTS)]
    return {
        str(abs(shift)): drift_scores.measure_detection_delays(seed, 200, partition_count, shift)
        for shift in signed_shifts
    }


def compute_median_delay(results: list[Result], shift: float) -> float:
    return median(delay for result in results for delay in result[str(shift)])


def evaluate_delays(results: list[Result], partition_count: int) -> list[Finding]:
    rng, findings = np.random.default_rng(0), []
    for shift in SHIFTS:
        median_oracle_delay = median(drift_scores.draw_oracle_delay(rng, shift) for _ in range(1000))
        measure = f"median delay at {shift} sd (oracle CUSUM: {median_oracle_delay:,.0f})"
        limit = 1.5 * median_oracle_delay + MINIBATCH_SIZE * partition_count
        findings.append(check_upper_limit(measure, compute_median_delay(results, shift), limit, ",.0f"))
    return findings


def run_river_detector(seed: int, detector_name: str) -> Result:
    """Run River's ``detector_name`` with default parameters, row by row on normal scores."""
    from river import drift

    def iterate_alarm_rows(detector, scores):
        for row, score in enumerate(scores.tolist(), 1):
            detector.update(score)
            if detector.drift_detected:
                yield row

    rng, detector = np.random.default_rng(seed), getattr(drift, detector_name)()
    result = {
        "effect": sum(1 for _ in iterate_alarm_rows(detector, rng.normal(size=STABLE_ROW_COUNT))),
        "rows": STABLE_ROW_COUNT,
    }
    for shift in SHIFTS:
        later_alarms = iterate_alarm_rows(copy.deepcopy(detector), rng.normal(shift, size=STABLE_ROW_COUNT))
        result[str(shift)] = [next(later_alarms, STABLE_ROW_COUNT)]
    return result


def evaluate_river_detector(results: list[Result]) -> list[Finding]:
    delays = [
        Finding(f"median delay at {shift} sd", f"{compute_median_delay(results, shift):,.0f}")
        for shift in SHIFTS
    ]
    return [
        check_alarm_rate("false alarms", sum_results(results, "effect"), sum_results(results, "rows"), None),
        *delays,
    ]


def create_service(design: Design, partition_count: int) -> InProcessService:
    covariate_count = design.draw(np.random.default_rng(0), 1).covariates.shape[1]
    return InProcessService(
        build_settings(
            covariate_count, design.outcome, propensity="p" if design.is_propensity_logged else None
        ),
        partition_count,
    )


def run_pipeline_alarms(
    seed: int, design: Design, row_count: int, analysis_interval: int, partition_count: int
) -> Result:
    """Return the alarm counts for ``row_count`` rows, with an analysis every ``analysis_interval`` rows."""
    rng, service = np.random.default_rng(seed), create_service(design, partition_count)
    while service.sent_count < row_count:
        service.send(draw_rows(design, rng, analysis_interval))
        service.run_analysis()
    return {"effect": service.count_alarms("effect"), "all": len(service.alarms), "rows": service.sent_count}


def run_pipeline_delays(seed: int, partition_count: int) -> Result:
    """Return the delay for each shift. Scores of a 50/50 split with unit noise have standard deviation 2."""
    design, rng = designs.build_randomized_design(), np.random.default_rng(seed)
    warmed_service, result = create_service(design, partition_count), {}
    warmed_service.send(draw_rows(design, rng, STABLE_ROW_COUNT))
    warmed_service.run_analysis()
    for shift in SHIFTS:
        service, initial_alarm_count = copy.deepcopy(warmed_service), warmed_service.count_alarms("effect")
        while (
            service.count_alarms("effect") == initial_alarm_count
            and service.sent_count < 2 * STABLE_ROW_COUNT
        ):
            rows = draw_rows(design, rng, MINIBATCH_SIZE, (-1) ** seed * 2 * shift)
            service.send(rows, service.sent_count // MINIBATCH_SIZE % partition_count)
            service.run_analysis()
        result[str(shift)] = [service.sent_count - STABLE_ROW_COUNT]
    return result


def run_effect_reversal(seed: int, partition_count: int) -> Result:
    """Run the handbook's benefit for ten million rows, then a harm of similar size until it is reported."""
    rng, service = (
        np.random.default_rng(seed),
        InProcessService(build_settings(10, "binary"), partition_count),
    )
    for _ in range(100):
        service.send(build_rows(*handbook(rng, 100_000)))
    initial_verdict, reversal_row = service.run_analysis()[0].verdict, service.sent_count
    while (
        service.run_analysis()[0].verdict != "harm" and service.sent_count < reversal_row + STABLE_ROW_COUNT
    ):
        service.send(build_rows(*handbook(rng, 1000, effect=-0.3)))
    return {"benefit": initial_verdict == "benefit", "rows": service.sent_count - reversal_row}


def evaluate_effect_reversal(results: list[Result]) -> list[Finding]:
    row_counts = [result["rows"] for result in results]
    return [
        check_rate("a benefit at first", [result["benefit"] for result in results], 0.95, 1),
        check_upper_limit(
            "maximum rows from the reversal to harm", max(row_counts), STABLE_ROW_COUNT / 2, ",.0f"
        ),
        Finding("median rows from the reversal to harm", f"{median(row_counts):,.0f}"),
    ]


def run_null_verdicts(seed: int) -> Result:
    """Run three arms, a control and two outcomes with no effect, analyzed every 1,000 rows to 20,000."""
    outcomes = [{"field": "y", "type": "continuous"}, {"field": "z", "type": "binary"}]
    allocation = dict.fromkeys("0123", 0.25)
    service = InProcessService(build_settings(0, arms=[1, 2, 3], outcomes=outcomes, propensity=allocation))
    rng, verdicts = np.random.default_rng(seed), set()
    for _ in range(20):
        values = np.column_stack([rng.normal(size=1000), rng.random(1000) < 0.2])
        service.send(build_rows(np.empty((1000, 0)), rng.integers(4, size=1000), values, 0.25))
        verdicts |= {record.verdict for record in service.run_analysis()}
    return {"decided": bool(verdicts & {"benefit", "harm"}), "unhealthy": "unhealthy" in verdicts}


def evaluate_null_verdicts(results: list[Result]) -> list[Finding]:
    return [
        check_rate("any of 6 effects ever has a verdict", [result["decided"] for result in results], 0, 0.05),
        check_rate("ever unhealthy", [result["unhealthy"] for result in results], 0, 0.05),
    ]


def run_sample_ratio(seed: int) -> Result:
    """Run 1,000 correctly randomized splits, each tested 200 times from 10 rows to 10 million."""
    rng, allocation = np.random.default_rng(seed), np.array([[1 / 3] * 3, [0.98, 0.01, 0.01]][seed % 2])
    increments = np.diff(np.geomspace(10, 1e7, 200).astype(int), prepend=0)
    alarm_count = sum(
        any(
            compute_sample_ratio_log_e_value(counts.sum(), counts / allocation, counts / allocation**2)
            >= math.log(1000)
            for counts in rng.multinomial(increments, allocation).cumsum(axis=0)
        )
        for _ in range(1000)
    )
    return {"alarms": alarm_count, "runs": 1000}


def evaluate_sample_ratio(results: list[Result]) -> list[Finding]:
    alarm_rate = sum_results(results, "alarms") / sum_results(results, "runs")
    return [check_upper_limit("correct splits that ever alarm", alarm_rate, 0.001, ".3%")]


def build_partitioned_cells(
    name: str, run_count: int, run: Callable[..., Result], evaluate: Callable[..., list[Finding]]
) -> list[Cell]:
    return [
        Cell(
            f"drift-{name}-{partition_count}",
            run_count,
            partial(run, partition_count=partition_count),
            evaluate,
        )
        for partition_count in PARTITION_COUNTS
    ]


def build_delay_cells(name: str, run_count: int, run: Callable[..., Result]) -> list[Cell]:
    return [
        Cell(
            f"drift-{name}-{partition_count}",
            run_count,
            partial(run, partition_count=partition_count),
            partial(evaluate_delays, partition_count=partition_count),
        )
        for partition_count in PARTITION_COUNTS
    ]


def build_pipeline_cells(
    name: str,
    run_count: int,
    design: Design,
    row_count: int,
    analysis_interval: int,
    limit_multiplier: int = 1,
) -> list[Cell]:
    run = partial(
        run_pipeline_alarms, design=design, row_count=row_count, analysis_interval=analysis_interval
    )
    return build_partitioned_cells(
        f"pipeline-{name}", run_count, run, partial(evaluate_all_alarms, limit_multiplier=limit_multiplier)
    )


EVEN_MINIBATCH_COUNTS = [1] * 12
CELLS = [
    *build_partitioned_cells("stable", 2, run_stationary, evaluate_stationary),
    *build_delay_cells("delay", 4, run_score_delays),
    Cell("drift-adwin", 25, partial(run_river_detector, detector_name="ADWIN"), evaluate_river_detector),
    Cell(
        "drift-page-hinkley",
        25,
        partial(run_river_detector, detector_name="PageHinkley"),
        evaluate_river_detector,
    ),
    *build_partitioned_cells(
        "constant",
        1,
        partial(run_non_normal_scores, score_sampler=drift_scores.draw_constant_scores),
        evaluate_effect_alarms,
    ),
    *build_partitioned_cells(
        "rare",
        2,
        partial(run_non_normal_scores, score_sampler=drift_scores.draw_rare_event_scores),
        evaluate_effect_alarms,
    ),
    *build_partitioned_cells(
        "heavy",
        2,
        partial(run_non_normal_scores, score_sampler=drift_scores.draw_heavy_tailed_scores),
        evaluate_effect_alarms,
    ),
    *build_partitioned_cells("tiny-shift", 1, run_negligible_shift, evaluate_effect_alarms),
    Cell(
        "drift-idle",
        2,
        partial(run_uneven_partitions, phases=[EVEN_MINIBATCH_COUNTS, [0] * 3 + [1] * 9] * 2),
        evaluate_effect_alarms,
    ),
    Cell(
        "drift-lagging",
        2,
        partial(
            run_uneven_partitions,
            phases=[EVEN_MINIBATCH_COUNTS, [0] + [1] * 11, [50] + [1] * 11, EVEN_MINIBATCH_COUNTS],
        ),
        evaluate_effect_alarms,
    ),
    Cell(
        "drift-larger",
        2,
        partial(run_uneven_partitions, phases=[[20] + [1] * 11] * 4),
        evaluate_effect_alarms,
    ),
    Cell("drift-backlog", 12, run_backlog, evaluate_backlog),
    *build_pipeline_cells("stable", 12, designs.build_handbook_design(10), 5_000_000, 10_000),
    *build_pipeline_cells("wide", 10, designs.build_handbook_design(100), 2_000_000, 10_000),
    *build_pipeline_cells(
        "warm-up", 200, designs.build_nonlinear_design(), 50_000, 2_500, limit_multiplier=2
    ),
    *build_pipeline_cells(
        "rare", 10, designs.build_canary_design(0.01, 0.01), 1_000_000, 10_000, limit_multiplier=2
    ),
    *build_pipeline_cells("heavy", 10, designs.build_revenue_design(), 1_000_000, 10_000, limit_multiplier=2),
    *build_delay_cells("pipeline-delay", 80, run_pipeline_delays),
    *build_partitioned_cells("new-harm", 3, run_effect_reversal, evaluate_effect_reversal),
    Cell("verdict-null", 300, run_null_verdicts, evaluate_null_verdicts),
    Cell("verdict-sample-ratio", 4, run_sample_ratio, evaluate_sample_ratio),
]
