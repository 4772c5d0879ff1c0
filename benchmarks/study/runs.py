"""Runs the default estimator on a design, on one or several partitions, and records the results."""

from collections.abc import Iterator

import numpy as np

from benchmarks.designs import Design, Sample
from benchmarks.study.cell import Result
from estimators import OneStep, Summary, merge
from estimators.arrays import Booleans

MINIBATCH_SIZE = 100
_MAX_CHUNK_VALUE_COUNT = 12_000_000
_WIDE_COVARIATE_COUNT = 2000
_HEALTH_CHECK_COUNT = 10


class PartitionedEstimator:
    """One estimator for each of ``partition_count`` partitions, with the latest summary of each."""

    def __init__(self, design: Design, partition_count: int, estimator_factory=OneStep) -> None:
        self.logged = design.is_propensity_logged
        self.estimators = [
            estimator_factory(design.outcome, categorical=design.categorical) for _ in range(partition_count)
        ]
        self.summaries = [estimator.summary() for estimator in self.estimators]

    def update_partition(self, partition: int, sample: Sample, propensity, row_indices) -> None:
        given_propensity = propensity[row_indices] if self.logged else None
        estimator = self.estimators[partition]
        estimator.update(
            sample.covariates[row_indices],
            sample.treatment[row_indices],
            sample.outcome[row_indices],
            given_propensity,
        )
        self.summaries[partition] = estimator.summary()

    def update_all_partitions(self, sample: Sample, row_indices: slice) -> Summary:
        """Distribute ``row_indices`` round-robin or by partition key, and return the merged summary."""
        partition_count, propensity = len(self.estimators), sample.propensity
        for partition in range(partition_count):
            if sample.partition_keys is None:
                partition_rows = slice(
                    row_indices.start + (partition - row_indices.start) % partition_count,
                    row_indices.stop,
                    partition_count,
                )
            else:
                partition_rows = row_indices.start + np.flatnonzero(
                    sample.partition_keys[row_indices] % partition_count == partition
                )
            self.update_partition(partition, sample, propensity, partition_rows)
        return merge(self.summaries)


def draw_chunks(design: Design, seed: int, row_count: int) -> Iterator[Sample]:
    """Yield ``row_count`` rows of ``design``: in one chunk, or in several for a wide design."""
    rng = np.random.default_rng(seed)
    chunk_size = (
        row_count
        if design.draw(rng, 1).covariates.size < _WIDE_COVARIATE_COUNT
        else _MAX_CHUNK_VALUE_COUNT // _WIDE_COVARIATE_COUNT
    )
    for start in range(0, row_count, chunk_size):
        yield design.draw(rng, min(chunk_size, row_count - start))


def run_final_analysis(
    design: Design, seed: int, row_count: int, estimators_by_name: dict[str, PartitionedEstimator]
) -> Result:
    """Return the final statistics of each estimator by name, with health checked at regular intervals.

    ``bias`` is the estimate minus the oracle's estimate on the same rows, in standard errors. The oracle is
    unbiased, so the mean of ``bias`` is the estimator's bias, and the common sampling noise cancels.
    """
    oracle_chunks, problems = [], {name: set() for name in estimators_by_name}
    check_interval = -(-row_count // _HEALTH_CHECK_COUNT)
    for sample in draw_chunks(design, seed, row_count):
        oracle_chunks.append(sample.compute_oracle_scores())
        for start in range(0, len(sample.outcome), check_interval):
            for name, estimator in estimators_by_name.items():
                summary = estimator.update_all_partitions(sample, slice(start, start + check_interval))
                problems[name] |= {problem.kind for problem in summary.problems()}
    scores = np.concatenate(oracle_chunks)
    results = {}
    for name, estimator in estimators_by_name.items():
        summary = merge(estimator.summaries)
        effect = summary.effect()
        results[name] = {
            "unhealthy": bool(problems[name]),
            "problems": [problem.kind for problem in summary.problems()],
        }
        if effect.estimate is not None:
            results[name] |= {
                "bias": (effect.estimate - scores.mean()) / (scores.std() / row_count**0.5),
                "covered": contains_value(effect.fixed_interval, design.effect),
                "n_variance": row_count * effect.std_error**2,
                "unadjusted_width_ratio": compute_width(effect.interval)
                / compute_width(effect.unadjusted.interval),
            }
    return results


def iterate_interim_summaries(
    design: Design, sample: Sample, partition_count: int, is_analyzed: Booleans
) -> Iterator[Summary]:
    """Send minibatches round-robin, and yield the merged summary after each one in ``is_analyzed``."""
    estimator, propensity = PartitionedEstimator(design, partition_count), sample.propensity
    minibatch_rows, processed_count = np.arange(len(propensity)).reshape(-1, MINIBATCH_SIZE), 0
    for last_index in np.flatnonzero(is_analyzed).tolist():
        for first_index in range(processed_count, min(processed_count + partition_count, last_index + 1)):
            estimator.update_partition(
                first_index % partition_count,
                sample,
                propensity,
                minibatch_rows[first_index : last_index + 1 : partition_count].ravel(),
            )
        processed_count = last_index + 1
        yield merge(estimator.summaries)


def select_interim_analyses(design: Design, sample: Sample) -> Booleans:
    """Return a mask of the minibatches after which the interval could exclude the true effect.

    The interval's half-width is at least 3 standard errors, and the estimate stays well within 1 of the
    oracle's. So the mask has every minibatch at which the oracle's error exceeds 2 standard errors, the first
    100, and every 200th.
    """
    errors = sample.compute_oracle_scores() - design.effect
    sums, squares = (values.cumsum()[MINIBATCH_SIZE - 1 :: MINIBATCH_SIZE] for values in (errors, errors**2))
    minibatch_numbers = np.arange(1, len(sums) + 1)
    return (sums**2 > 4 * squares) | (minibatch_numbers <= 100) | (minibatch_numbers % 200 == 0)


def run_sequential_analysis(
    design: Design,
    seed: int,
    row_count: int,
    partition_count: int,
    *,
    stop_at_verdict: bool = False,
    skip_safe_analyses: bool = False,
) -> Result:
    """Return whether the interval ever excluded the true effect, and the row count at the first verdict.

    The row count is ``row_count + 1`` if the interval never showed the true sign. ``stop_at_verdict`` ends
    the run there, and ``skip_safe_analyses`` restricts the analyses to ``select_interim_analyses``.
    """
    has_missed, was_unhealthy, verdict_row_count = False, False, row_count + 1
    sample = design.draw(np.random.default_rng(seed), row_count)
    is_analyzed = (
        select_interim_analyses(design, sample)
        if skip_safe_analyses
        else np.ones(row_count // MINIBATCH_SIZE, bool)
    )
    for summary in iterate_interim_summaries(design, sample, partition_count, is_analyzed):
        effect = summary.effect()
        if effect.n <= 3000 or not effect.n % 1000:
            was_unhealthy |= bool(summary.problems())
        if effect.interval:
            has_missed |= not contains_value(effect.interval, design.effect)
            if min(bound * design.effect for bound in effect.interval) > 0:
                verdict_row_count = min(verdict_row_count, effect.n)
                if stop_at_verdict:
                    break
    width_ratio = compute_width(effect.interval) / compute_width(effect.fixed_interval)
    return {
        "missed": has_missed,
        "unhealthy": was_unhealthy,
        "verdict_row_count": verdict_row_count,
        "fixed_width_ratio": width_ratio,
    }


def contains_value(interval, value) -> bool:
    return bool(interval[0] <= value <= interval[1])


def compute_width(interval) -> float:
    return interval[1] - interval[0]
