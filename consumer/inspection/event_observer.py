"""Details of decoded events that explain a misconfiguration. Record counts come from the report."""

from collections.abc import Iterable

import numpy as np

from consumer.config import Experiment, Outcome
from consumer.decoding import DecodedBatch, ObservationBatch
from consumer.decoding.timestamps import SECOND
from consumer.inspection.decoding_observer import DecodingObserver
from consumer.join.decoder import EventBatch
from consumer.join.plan import JoinPlan, Measure
from consumer.join.statistics import EVENTS, EXPOSURES

_DAY = 24 * 3600 * SECOND


class SourceObserver:
    """Observes one source of one experiment.

    Attributes:
        reject_examples: The first detail for each rejection reason.
        naive_time_count: The number of times without a zone.
        has_time_of_day: Whether any event time was not midnight in UTC, as a date without a time is.
        has_id: Whether any event had a value in the source's ``id`` field.
        unmatched_measures: The measures whose ``where`` no event has matched.
        empty_fields: The aggregated fields that had no value in any event.
        unseen_successes: The aggregated binary fields whose ``success`` no event had.
    """

    def __init__(self, plan: JoinPlan, source_index: int) -> None:
        self.plan = plan.sources[source_index]
        self.reject_examples: dict[str, str] = {}
        self.naive_time_count = 0
        self.has_id = self.has_time_of_day = False
        self.unmatched_measures: list[Measure] = list(self.plan.measures)
        self.empty_fields: set[Outcome] = set(self.plan.value_fields)
        self.unseen_successes: set[Outcome] = {
            field for field in self.plan.value_fields if field.success is not None and field.failure is None
        }

    def observe_batch(self, batch: EventBatch) -> None:
        self.naive_time_count += batch.naive_time_count
        self.has_time_of_day = self.has_time_of_day or bool((batch.progress["time"] % _DAY).any())
        for reject in batch.rejects:
            self.reject_examples.setdefault(reject.reason, reject.detail)
        if (events := batch.tables.get(EVENTS)) is None:
            return
        self.has_id = self.has_id or ("id" in events and bool(events["id"].any()))
        matched_bits = int(np.bitwise_or.reduce(events["mask"]))
        self.unmatched_measures = [
            measure for measure in self.unmatched_measures if not measure.bit & matched_bits
        ]
        for field, values in zip(self.plan.value_fields, events["values"].T, strict=True):
            if not np.isnan(values).all():
                self.empty_fields.discard(field)
            if (values == 1).any():
                self.unseen_successes.discard(field)


class EventObserver:
    """Observes the event batches of ``plan``. ``exposures`` observes the records that hold the arm."""

    def __init__(self, plan: JoinPlan) -> None:
        self.plan = plan
        self.exposures = DecodingObserver(describe_exposures(plan))
        self.sources = [SourceObserver(plan, index) for index in range(len(plan.sources))]

    def observe_batches(self, batches: Iterable[EventBatch]) -> None:
        """Observe the result of one ``EventDecoder`` call. The batches of other experiments are ignored."""
        for batch in batches:
            if batch.experiment == self.plan.experiment.name:
                self.sources[batch.source_index].observe_batch(batch)
                if exposures := get_exposure_rows(batch):
                    self.exposures.observe_batch(exposures)


def describe_exposures(plan: JoinPlan) -> Experiment:
    """Return an experiment on rows with the fields and filters of the exposure records of ``plan``."""
    experiment, source = plan.experiment, plan.sources[0].source
    if plan.is_reorder_only:
        return experiment
    update = {
        "numeric": experiment.numeric_entries,
        "outcomes": (),
        "where": source.where | experiment.where,
        "unit": source.unit,
        "time": source.time,
    }
    return experiment.model_copy(update=update)


def get_exposure_rows(batch: EventBatch) -> DecodedBatch | None:
    """Return the valid exposures of ``batch`` as rows of ``describe_exposures``, or None without any."""
    exposures = batch.tables.get(EXPOSURES)
    if exposures is None or not (row_count := len(exposures["index"])):
        return None
    rows = ObservationBatch(
        covariates=exposures["covariates"],
        treatment=exposures["arm"],
        outcomes=exposures.get("outcomes", np.empty((row_count, 0))),
        propensity=exposures.get("propensity"),
        segments=exposures["segments"],
        units=exposures.get("row_units"),
        labels=batch.labels,
        is_filled=exposures.get("is_filled"),
    )
    return DecodedBatch(rows, exposures["index"], [])
