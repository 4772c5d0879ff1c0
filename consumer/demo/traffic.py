"""Generates records with a configuration's fields and a known treatment effect.

They follow the handbook design. Without a fixed allocation, the first four numeric covariates confound.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import msgspec
import numpy as np

from consumer.config import Experiment, Outcome, Settings
from estimators.arrays import Floats, Integers
from estimators.simulation import compute_handbook_outcome_probability, compute_handbook_propensity

LOG_ODDS_RATIO = 0.3
BATCH_ROWS = 100
_CATEGORIES = ("a", "b", "c")
_NOISE_STANDARD_DEVIATION = 0.5
_DECIMALS = 4


def generate_messages(
    settings: Settings, *, flip_after: int | None = None, seed: int | None = None
) -> Iterator[bytes]:
    """Yield JSON records indefinitely. Every arm is beneficial until about row ``flip_after``, then harmful.

    Experiments with different ``where`` filters get batches in round-robin order.
    """
    for columns in generate_columns(settings.experiments, np.random.default_rng(seed), flip_after):
        yield from encode_records(columns)


def generate_columns(
    experiments: Sequence[Experiment], rng: np.random.Generator, flip_after: int | None
) -> Iterator[dict[str, Any]]:
    """Yield batches of ``BATCH_ROWS`` rows indefinitely, as columns by field. A ``time`` is the present."""
    for batch_index in count():
        where = experiments[batch_index % len(experiments)].where
        is_flipped = flip_after is not None and batch_index * BATCH_ROWS >= flip_after
        batch = _SimulatedBatch(rng, -LOG_ODDS_RATIO if is_flipped else LOG_ODDS_RATIO)
        for experiment in experiments:
            if experiment.where.items() <= where.items():
                batch.sample_fields(experiment)
        yield batch.columns


def encode_records(columns: Mapping[str, Any]) -> list[bytes]:
    """Return one JSON object for each row of ``columns``, whose keys are dotted paths."""
    return list(map(msgspec.json.encode, _build_records(columns)))


def limit_rate[Item](messages: Iterable[Item], rows_per_second: float) -> Iterator[Item]:
    """Yield ``messages`` at ``rows_per_second``, in about twenty bursts per second."""
    burst_size = max(1, int(rows_per_second / 20))
    start = time.monotonic()
    for index, message in enumerate(messages):
        if index % burst_size == 0:
            time.sleep(max(0.0, start + index / rows_per_second - time.monotonic()))
        yield message


class _SimulatedBatch:
    """Simulated columns by field. A field of several experiments is sampled for the first of them."""

    def __init__(self, rng: np.random.Generator, effect: float) -> None:
        self.columns: dict[str, Any] = {}
        self._rng = rng
        self._effect = effect

    def sample_fields(self, experiment: Experiment) -> None:
        for field, allowed_values in experiment.where.items():
            self.columns.setdefault(field, self._sample_values(allowed_values))
        for field in (*experiment.categorical, *experiment.segments):
            self.columns.setdefault(field, self._sample_values(_CATEGORIES))
        if experiment.unit:
            self.columns.setdefault(experiment.unit, self._rng.integers(2**53, size=BATCH_ROWS))
        if experiment.time:
            self.columns.setdefault(experiment.time, np.full(BATCH_ROWS, time.time_ns() // 1_000_000))
        covariates = self._sample_covariates(experiment)
        treated = self._sample_treatment(experiment, covariates)
        for outcome in experiment.outcomes:
            self.columns.setdefault(outcome.field, self._sample_outcome(outcome, covariates, treated))

    def _sample_values(self, values: Sequence[object]) -> Any:
        return self._rng.choice(np.array(values, dtype=object), BATCH_ROWS)

    def _sample_covariates(self, experiment: Experiment) -> Floats:
        columns = [np.empty((BATCH_ROWS, 0))]
        for field, entry in zip(experiment.numeric_fields, experiment.numeric_entries, strict=True):
            shape = (BATCH_ROWS,) if isinstance(entry, str) else (BATCH_ROWS, entry.size)
            values = self._rng.uniform(-1, 1, shape).round(_DECIMALS)
            columns.append(self.columns.setdefault(field, values))
        return np.column_stack(columns)

    def _sample_treatment(self, experiment: Experiment, covariates: Floats) -> Integers:
        if experiment.allocation_probabilities:
            probabilities = np.tile(experiment.allocation_probabilities, (BATCH_ROWS, 1))
        else:
            propensity, arm_count = compute_handbook_propensity(covariates), len(experiment.arms)
            probabilities = np.column_stack([1 - propensity, *[propensity / arm_count] * arm_count])
        arm = self._rng.multinomial(1, probabilities).argmax(axis=1)
        if isinstance(experiment.propensity, str):
            self.columns.setdefault(experiment.propensity, probabilities[np.arange(BATCH_ROWS), arm])
        names = np.array([experiment.control, *experiment.arms], dtype=object)
        received = self.columns.setdefault(experiment.treatment, names[arm])
        return np.asarray(received != experiment.control, dtype=np.int64)

    def _sample_outcome(self, outcome: Outcome, covariates: Floats, treated: Integers) -> Any:
        effect = self._effect if outcome.better == "higher" else -self._effect
        mean = compute_handbook_outcome_probability(covariates, treated, effect)
        if outcome.type == "continuous":
            return self._rng.normal(mean, _NOISE_STANDARD_DEVIATION).round(_DECIMALS)
        successes = self._rng.binomial(1, mean)
        if outcome.success is None:
            return successes
        failure = f"not {outcome.success}" if outcome.failure is None else outcome.failure
        return np.array([failure, outcome.success], dtype=object)[successes]


def _build_records(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Convert ``columns`` to one object per row, nested according to their dotted paths."""
    values = {path: column.tolist() for path, column in columns.items() if "." not in path}
    parents: dict[str, dict[str, Any]] = {}
    for path, column in columns.items():
        parent, dot, suffix = path.partition(".")
        if dot:
            parents.setdefault(parent, {})[suffix] = column
    values |= {parent: _build_records(children) for parent, children in parents.items()}
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
