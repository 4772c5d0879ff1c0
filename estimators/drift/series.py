"""The time series that each partition records from its scored rows, for drift detection."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats, Integers
from estimators.block_schedule import get_min_fit_rows
from estimators.drift.covariate_series import CovariateSeries
from estimators.drift.snapshots import PyramidalSnapshots
from estimators.quality.adjustment_shift import compute_adjustments
from estimators.scored import Scored
from estimators.serialization.storable import Storable

_MIN_OUTAGE_ROWS = 30


class SeriesIndex(NamedTuple):
    """Indexes ``MonitoredSeries.responses``: each effect, then each outcome, then each arm except control."""

    arm_count: int
    outcome_count: int

    @property
    def effect_count(self) -> int:
        return self.outcome_count * (self.arm_count - 1)

    @property
    def series_count(self) -> int:
        return self.effect_count + self.outcome_count + self.arm_count - 1

    @property
    def arm_series(self) -> slice:
        return slice(self.effect_count + self.outcome_count, None)

    def get_outcome_series(self, outcome: int) -> int:
        return self.effect_count + outcome

    def get_effect_series(self, outcome: int, arm: int) -> int:
        return outcome * (self.arm_count - 1) + arm - 1


@dataclass(frozen=True)
class MonitoredSeries(Storable):
    """The recorded series of one partition.

    Attributes:
        responses: The series that ``SeriesIndex`` describes.
        covariates: The series that ``CovariateSeries`` describes, if there are covariates.
        segments: For each segment column, the series of every effect for each tracked code in turn.
        weight_sums: The sums and sums of squares of the inverse propensities; shape (2, arms).
        adjustments: With a learned propensity, each effect and then each raw difference less that effect.
    """

    responses: PyramidalSnapshots
    covariates: PyramidalSnapshots | None
    segments: list[PyramidalSnapshots]
    weight_sums: Floats
    adjustments: PyramidalSnapshots | None = None


class WeightSums(NamedTuple):
    """By arm, the ``sums`` and ``squares`` of the inverse propensities of ``row_count`` rows."""

    row_count: float
    sums: Floats
    squares: Floats


def pool_weight_sums(partitions: Collection[MonitoredSeries]) -> WeightSums:
    """Return the arguments of the sample-ratio test, summed over one or more ``partitions``."""
    sums, squares = np.sum([series.weight_sums for series in partitions], axis=0)
    return WeightSums(float(sum(series.responses.row_count for series in partitions)), sums, squares)


class SeriesRecorder(Storable):
    """Builds the ``MonitoredSeries`` of one partition from its scored blocks.

    Args:
        step_size: The rows in one step of a series.
        categorical_count: The number of categorical covariates, which are the last columns.
        warm_up_rows: The number of initial rows whose effect scores are omitted.
        sums_weights: Whether to accumulate ``MonitoredSeries.weight_sums``.
    """

    def __init__(
        self, *, step_size: int, categorical_count: int = 0, warm_up_rows: int = 0, sums_weights: bool = False
    ) -> None:
        self.step_size = step_size
        self.categorical_count = categorical_count
        self.warm_up_rows = warm_up_rows
        self.sums_weights = sums_weights
        self.covariate_series: CovariateSeries | None = None
        self.series: MonitoredSeries | None = None

    def add_block(self, block: Scored, segment_codes: Sequence[Floats] = ()) -> None:
        """Record ``block``, of whole steps. ``segment_codes`` has each column's codes, oldest first."""
        self.series, self.covariate_series = self._append_block(block, segment_codes)

    def preview_series(
        self, block: Scored | None, segment_codes: Sequence[Floats] = ()
    ) -> MonitoredSeries | None:
        """Return the series with the unfinished ``block`` appended, without recording it."""
        if block is None or (self.series is None and len(block.treatment) < get_min_fit_rows(self.step_size)):
            return self.series
        return self._append_block(block, segment_codes)[0]

    def _append_block(
        self, block: Scored, segment_codes: Sequence[Floats]
    ) -> tuple[MonitoredSeries, CovariateSeries | None]:
        series, covariate_series = (
            (self.series, self.covariate_series) if self.series else self._create_empty_series(block)
        )
        outcome_count, arm_count, row_count = block.scores.shape
        index = SeriesIndex(arm_count, outcome_count)
        values = np.empty((index.series_count, row_count))
        effects = values[: index.effect_count]
        np.subtract(
            block.scores[:, 1:],
            block.scores[:, :1],
            out=effects.reshape(outcome_count, arm_count - 1, row_count),
        )
        _mask_outages(effects.reshape(outcome_count, arm_count - 1, row_count), block.outcomes.T)
        outcome_series = slice(index.effect_count, index.effect_count + outcome_count)
        np.subtract(
            block.outcomes.T, series.responses.origin[outcome_series, None], out=values[outcome_series]
        )
        values[outcome_series.stop :] = block.treatment == np.arange(1, arm_count)[:, None]

        covariates, weight_sums = series.covariates, series.weight_sums
        if covariate_series and covariates:
            covariates = covariates.append_step_sums(
                covariate_series.compute_sums(block.covariates, self.step_size), row_count
            )
        if self.sums_weights:
            weight_sums = weight_sums + [
                np.bincount(block.treatment, block.weights**power, arm_count) for power in (1, 2)
            ]
        segments = [
            _append_segment_series(*parts, effects)
            for parts in zip(series.segments, block.segments.T, segment_codes, strict=True)
        ]
        adjustments = series.adjustments
        # Only a learned propensity has a warm-up.
        if covariates and self.warm_up_rows:
            adjustments = adjustments or PyramidalSnapshots.create_empty(
                np.zeros(2 * len(effects)), step_size=self.step_size
            )
            adjustments = adjustments.append_rows(np.vstack([effects, compute_adjustments(block, effects)]))
        effects[:, : max(self.warm_up_rows - series.responses.row_count, 0)] = np.nan
        return MonitoredSeries(
            series.responses.append_rows(values), covariates, segments, weight_sums, adjustments
        ), covariate_series

    def _create_empty_series(self, block: Scored) -> tuple[MonitoredSeries, CovariateSeries | None]:
        """Return empty series. Their origins use only the first rows of ``block``, so all previews agree."""
        outcome_count, arm_count, _ = block.scores.shape
        index, first_rows = SeriesIndex(arm_count, outcome_count), slice(get_min_fit_rows(self.step_size))
        origin = np.zeros(index.series_count)
        origin[index.effect_count :][:outcome_count] = np.nan_to_num(
            np.fmin.reduce(block.outcomes[first_rows], axis=0)
        )
        covariate_series = (
            CovariateSeries(block.covariates[first_rows], self.categorical_count)
            if block.covariates.size
            else None
        )
        series = MonitoredSeries(
            PyramidalSnapshots.create_empty(origin, step_size=self.step_size),
            covariate_series.create_snapshots(self.step_size) if covariate_series else None,
            [
                PyramidalSnapshots.create_empty(
                    np.zeros(0), step_size=self.step_size, density=3, max_value_count=1600
                )
            ]
            * block.segments.shape[1],
            np.zeros((2, arm_count)),
        )
        return series, covariate_series


def _mask_outages(effects: Floats, outcomes: Floats) -> None:
    """Set to NaN the ``effects``, by outcome, arm and row, of long runs of rows that lack the outcome.

    Their scores only repeat the outcome model, so a change to or from them is no change of the effect.
    """
    for outcome_effects, is_missing in zip(effects, np.isnan(outcomes), strict=True):
        if np.count_nonzero(is_missing) >= _MIN_OUTAGE_ROWS:
            run_indices = np.cumsum(~is_missing)
            run_lengths = np.bincount(run_indices, is_missing)[run_indices]
            outcome_effects[:, is_missing & (run_lengths >= _MIN_OUTAGE_ROWS)] = np.nan


def _find_code_indices(codes: Floats, tracked_codes: Floats) -> Integers:
    """Return the index of each of ``codes`` in ``tracked_codes``, or −1.

    >>> _find_code_indices(np.array([7.0, np.nan, 2, 5]), np.array([7.0, 2])).tolist()
    [0, -1, 1, -1]
    """
    order = np.argsort(tracked_codes)
    positions = np.searchsorted(tracked_codes[order], codes)
    indices: Integers = np.append(order, -1)[positions]
    return np.where(np.append(tracked_codes[order], np.nan)[positions] == codes, indices, -1)


def _append_segment_series(
    history: PyramidalSnapshots, codes: Floats, tracked_codes: Floats, effects: Floats
) -> PyramidalSnapshots:
    """Return ``history`` with ``effects``, of shape (effects, rows), appended for each row's code."""
    code_indices = _find_code_indices(codes, tracked_codes)
    # ``tracked_codes`` may include codes of later blocks, depending on how the rows were batched.
    code_count = max(int(code_indices.max()) + 1, len(history.origin) // len(effects))
    if code_count * len(effects) > len(history.origin):
        history = history.select_series(np.arange(code_count * len(effects)))
    step_count = -(-len(codes) // history.step_size)
    bins = np.arange(len(codes)) // history.step_size * (code_count + 1) + code_indices + 1
    sums = np.empty((step_count, 3, code_count, len(effects)))
    for effect, values in enumerate(effects):
        observed_bins = np.where(np.isnan(values), 0, bins)
        for power, terms in enumerate((None, values, values * values)):
            sums[:, power, :, effect] = np.bincount(
                observed_bins, terms, step_count * (code_count + 1)
            ).reshape(step_count, -1)[:, 1:]
    return history.append_step_sums(sums.reshape(step_count, 3, -1), len(codes))
