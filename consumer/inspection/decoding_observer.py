"""Details of decoded records that explain a misconfiguration. Record counts come from the report."""

import numpy as np

from consumer.config import Experiment
from consumer.config.labels import Scalar
from consumer.decoding.observations import DecodedBatch, ObservationBatch
from estimators.arrays import Floats


class DecodingObserver:
    """Observes one experiment's batches. ``reject_examples`` has the first detail for each reason."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.reject_examples: dict[str, str] = {}
        self._has_success = np.zeros(len(experiment.outcomes), bool)
        self._empty_fields: set[str] | None = None

    @property
    def empty_fields(self) -> list[str]:
        """The fields that had no value in any accepted row."""
        return sorted(self._empty_fields or ())

    @property
    def unseen_successes(self) -> list[tuple[str, Scalar]]:
        """The field and value of each ``success`` that no row had, where any other value counts as 0."""
        return [
            (outcome.field, outcome.success)
            for outcome, has_success in zip(self.experiment.outcomes, self._has_success, strict=True)
            if outcome.success is not None and outcome.failure is None and not has_success
        ]

    def observe_batch(self, decoded: DecodedBatch) -> None:
        if self.unseen_successes:
            self._has_success |= (_get_received_outcomes(decoded.rows) == 1).any(axis=0)
        for reject in decoded.rejects:
            self.reject_examples.setdefault(reject.reason, reject.detail)
        if len(decoded.rows) and self._empty_fields != set():
            columns = get_columns_by_field(self.experiment, decoded.rows)
            empty = {field for field, values in columns.items() if np.isnan(values).all()}
            self._empty_fields = empty if self._empty_fields is None else self._empty_fields & empty


def get_columns_by_field(experiment: Experiment, rows: ObservationBatch) -> dict[str, Floats]:
    """Return the decoded values of each optional field in ``rows``, with NaN where a record had none."""
    fields = [outcome.field for outcome in experiment.outcomes]
    columns = dict(zip(fields, _get_received_outcomes(rows).T, strict=True))
    start = 0
    for entry in (*experiment.numeric_entries, *experiment.categorical):
        field, size = (entry, 1) if isinstance(entry, str) else (entry.field, entry.size)
        columns[field] = rows.covariates[:, start : start + size]
        start += size
    other_columns = dict(zip(experiment.segments, rows.segments.T, strict=True))
    if experiment.unit and rows.units is not None:
        other_columns[experiment.unit] = np.where(rows.units, 1.0, np.nan)
    return other_columns | columns


def _get_received_outcomes(rows: ObservationBatch) -> Floats:
    """Return the outcomes of ``rows`` as they were before ``missing`` filled any."""
    return rows.outcomes if rows.is_filled is None else np.where(rows.is_filled, np.nan, rows.outcomes)
