"""Accuracy targets of the default estimator on simulated designs, on 1 and 12 partitions."""

from collections.abc import Callable
from dataclasses import replace
from statistics import mean, median

from benchmarks import designs
from benchmarks.designs import Design
from benchmarks.study.cell import (
    Cell,
    Finding,
    Result,
    check_mean,
    check_rate,
    check_upper_limit,
    format_mean,
)
from benchmarks.study.runs import PartitionedEstimator, run_final_analysis, run_sequential_analysis
from estimators import OneStep
from estimators.simulation import compute_handbook_efficiency_bound

PARTITION_COUNTS = {"1 partition": 1, "12 partitions": 12}
RATE_RUN_COUNT = 300
# Takes the results of all runs on one partitioning, and its partition count.
Check = Callable[[list[Result], int], Finding]


def get_values(results: list[Result], key: str) -> list:
    return [result[key] for result in results]


def build_bias_check(limit: float, multi_partition_limit: float | None = None) -> Check:
    """Return a check that the bias is within ``limit``, or ``multi_partition_limit`` on 12 partitions."""

    def check(results: list[Result], partition_count: int) -> Finding:
        applicable_limit = multi_partition_limit if multi_partition_limit and partition_count > 1 else limit
        return check_mean("bias, standard errors", get_values(results, "bias"), applicable_limit)

    return check


def build_verdict_delay_check(max_row_count: int) -> Check:
    def check(results: list[Result], _: int) -> Finding:
        return check_upper_limit(
            "median rows to a verdict",
            median(get_values(results, "verdict_row_count")),
            max_row_count,
            ",.0f",
        )

    return check


def build_width_check(key: str, reference_name: str, limit: float) -> Check:
    return lambda results, _: check_upper_limit(
        f"width against the {reference_name} interval", mean(get_values(results, key)), limit
    )


def check_coverage(results: list[Result], _: int) -> Finding:
    return check_rate("fixed interval covers", get_values(results, "covered"), 0.93, 0.97)


def check_sequential_coverage(results: list[Result], _: int) -> Finding:
    return check_rate("interval ever excludes the truth", get_values(results, "missed"), 0, 0.05)


def check_health(results: list[Result], _: int) -> Finding:
    return check_rate("ever unhealthy", get_values(results, "unhealthy"), 0, 0.05)


def check_efficiency(results: list[Result], _: int) -> Finding:
    value, bound = mean(get_values(results, "n_variance")), compute_handbook_efficiency_bound()
    is_close = abs(value / bound - 1) <= 0.05
    return Finding("n × estimated variance", f"{value:.3f}", f"{bound:.3f} ± 5%", is_close)


def build_covered_or_flagged_check(kind: str) -> Check:
    """Return a check that a run lists the problem ``kind``, or has no problem and covers the effect."""

    def is_covered_or_flagged(result: Result) -> bool:
        return kind in result["problems"] if result["problems"] else result.get("covered", False)

    measure = f"flagged as {kind}, or covered"
    return lambda results, _: check_rate(measure, list(map(is_covered_or_flagged, results)), 0.95, 1)


def build_evaluator(*checks: Check) -> Callable[[list[Result]], list[Finding]]:
    """Return a cell's ``evaluate`` function, which applies ``checks`` to each partitioning."""

    def evaluate(results: list[Result]) -> list[Finding]:
        findings = [
            (name, check(get_values(results, name), partition_count))
            for check in checks
            for name, partition_count in PARTITION_COUNTS.items()
        ]
        return [replace(finding, measure=f"{finding.measure}, {name}") for name, finding in findings]

    return evaluate


def create_estimators(design: Design) -> dict[str, PartitionedEstimator]:
    return {
        name: PartitionedEstimator(design, partition_count)
        for name, partition_count in PARTITION_COUNTS.items()
    }


def build_final_estimate_cell(
    name: str, design: Design, row_count: int, run_count: int, *checks: Check
) -> Cell:
    def run(seed: int) -> Result:
        return run_final_analysis(design, seed, row_count, create_estimators(design))

    return Cell(name, run_count, run, build_evaluator(*checks))


def build_unidentified_cell(name: str, design: Design, problem_kind: str) -> Cell:
    """Return a cell for a design that violates an assumption, which ``problem_kind`` must report."""
    return build_final_estimate_cell(
        name, design, 12_000, RATE_RUN_COUNT, build_covered_or_flagged_check(problem_kind)
    )


def build_sequential_cell(
    name: str, design: Design, row_count: int, *checks: Check, run_count: int = RATE_RUN_COUNT, **options
) -> Cell:
    """Return a cell with an analysis after every minibatch. ``options`` go to the run function."""

    def run(seed: int) -> Result:
        return {
            key: run_sequential_analysis(design, seed, row_count, partition_count, **options)
            for key, partition_count in PARTITION_COUNTS.items()
        }

    return Cell(name, run_count, run, build_evaluator(*checks, check_health))


def build_wide_cell() -> Cell:
    design = designs.build_handbook_design(2000)

    def run(seed: int) -> Result:
        estimators = create_estimators(design) | {"chapter": PartitionedEstimator(design, 1, OneStep.chapter)}
        return run_final_analysis(design, seed, 10**6, estimators)

    def evaluate(results: list[Result]) -> list[Finding]:
        chapter_bias = format_mean(get_values(get_values(results, "chapter"), "bias"))
        default_findings = build_evaluator(
            build_bias_check(0.1, multi_partition_limit=0.3), check_efficiency, check_health
        )(results)
        return [*default_findings, Finding("bias of the chapter's SGD, 1 partition", chapter_bias)]

    return Cell("handbook-wide", 8, run, evaluate)


HANDBOOK_DESIGN = designs.build_handbook_design(10)
CELLS = [
    build_final_estimate_cell(
        "handbook-12k",
        HANDBOOK_DESIGN,
        12_000,
        RATE_RUN_COUNT,
        build_bias_check(0.3),
        check_coverage,
        check_health,
    ),
    build_final_estimate_cell(
        "handbook-100k",
        HANDBOOK_DESIGN,
        100_000,
        RATE_RUN_COUNT,
        build_bias_check(0.3),
        check_coverage,
        check_health,
    ),
    build_wide_cell(),
    build_final_estimate_cell(
        "curved", designs.build_nonlinear_design(), 50_000, 40, build_bias_check(0.5), check_health
    ),
    build_final_estimate_cell(
        "correlated-200",
        designs.build_correlated_design(200, 10),
        100_000,
        8,
        build_bias_check(0.5),
        check_health,
    ),
    build_final_estimate_cell(
        "correlated-2000",
        designs.build_correlated_design(2000, 2000),
        100_000,
        8,
        build_bias_check(0.5),
        check_health,
    ),
    build_final_estimate_cell(
        "clinics", designs.build_clinics_design(), 50_000, 40, build_bias_check(0.5), check_health
    ),
    build_final_estimate_cell(
        "campaigns", designs.build_campaigns_design(100, 10), 50_000, 40, build_bias_check(0.5), check_health
    ),
    build_final_estimate_cell(
        "sorted-by-level",
        designs.build_campaigns_design(100, 1),
        50_000,
        40,
        build_bias_check(0.5),
        check_health,
    ),
    build_final_estimate_cell(
        "staggered", designs.build_staggered_design(), 50_000, 40, build_bias_check(0.5)
    ),
    build_final_estimate_cell(
        "randomised",
        designs.build_randomized_design(),
        20_000,
        20,
        build_width_check("unadjusted_width_ratio", "unadjusted", 0.75),
        check_health,
    ),
    build_unidentified_cell("keyed-known", designs.build_keyed_by_arm_design(logged=True), "assignment"),
    build_unidentified_cell("keyed-learned", designs.build_keyed_by_arm_design(logged=False), "assignment"),
    build_unidentified_cell("decided-by-sign", designs.build_deterministic_assignment_design(), "overlap"),
    build_sequential_cell(
        "watched-handbook",
        HANDBOOK_DESIGN,
        50_000,
        check_sequential_coverage,
        build_verdict_delay_check(4000),
        build_width_check("fixed_width_ratio", "fixed", 1.8),
    ),
    build_sequential_cell(
        "watched-canary",
        designs.build_canary_design(0.01, 0.01),
        300_000,
        check_sequential_coverage,
        skip_safe_analyses=True,
    ),
    build_sequential_cell(
        "watched-revenue",
        designs.build_revenue_design(),
        200_000,
        check_sequential_coverage,
        skip_safe_analyses=True,
    ),
    build_sequential_cell(
        "canary-falls",
        designs.build_canary_design(0.05, 0),
        100_000,
        build_verdict_delay_check(12_000),
        run_count=100,
        stop_at_verdict=True,
    ),
    build_sequential_cell(
        "canary-rises",
        designs.build_canary_design(0.01, 0.05),
        200_000,
        build_verdict_delay_check(40_000),
        run_count=100,
        stop_at_verdict=True,
    ),
    build_sequential_cell(
        "ramp-logged", designs.build_ramp_design(logged=True), 30_000, check_sequential_coverage
    ),
    build_sequential_cell(
        "ramp-learned", designs.build_ramp_design(logged=False), 30_000, check_sequential_coverage
    ),
]
