"""Renders the status page, live or as a static report. The HTML references no external resources."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from consumer.config import Experiment, Outcome
from consumer.http.charts import Chart, LinearScale, build_chart
from consumer.metrics.chart_history import ChartHistory, HistorySnapshot
from consumer.metrics.worker_status import WorkerStatus
from consumer.reporting.formatting import (
    find_harm_keys,
    format_count,
    format_event_time,
    format_interval,
    format_number,
    get_displayed_effect,
)
from consumer.reporting.schemas import Alarm, EstimateRecord, ExperimentReport, Problem, RecordKey

_ENVIRONMENT = Environment(
    loader=PackageLoader("consumer.http"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals.update(
    get_displayed_effect=get_displayed_effect, format_number=format_number, format_interval=format_interval
)
_ENVIRONMENT.filters.update(format_count=format_count, format_event_time=format_event_time)


@dataclass(frozen=True)
class EffectCard:
    """The view model of one arm against control on one outcome."""

    record: EstimateRecord
    outcome: Outcome
    chart: Chart | None
    segments: list[EstimateRecord]
    harm_keys: set[RecordKey]

    def has_masked_harm(self, record: EstimateRecord) -> bool:
        """Return whether the decision interval of ``record`` shows harm that its verdict does not state."""
        return record.key in self.harm_keys and record.verdict != "harm"

    @property
    def segment_scale(self) -> LinearScale:
        return LinearScale.from_values(
            bound
            for segment_record in self.segments
            for bound in get_displayed_effect(segment_record).interval or ()
        )


@dataclass(frozen=True)
class ExperimentSection:
    """The view model of one experiment."""

    experiment: Experiment
    report: ExperimentReport
    cards: list[EffectCard]

    @property
    def has_masked_harm(self) -> bool:
        return any(card.has_masked_harm(card.record) for card in self.cards)

    @property
    def problems(self) -> list[Problem]:
        return list(dict.fromkeys(problem for card in self.cards for problem in card.record.problems))

    @property
    def active_alarms(self) -> list[Alarm]:
        return list(dict.fromkeys(alarm for card in self.cards for alarm in card.record.drift))


def render_status_page(status: WorkerStatus, last_hour: bool) -> str:
    """Return the auto-refreshing page of ``status``. ``last_hour`` limits the range of its charts."""
    return _render_page(status.history, "Live status", status, last_hour)


def render_report(history: ChartHistory, title: str) -> str:
    """Return a self-contained static page of ``history``, headed by ``title``."""
    return _render_page(history, title, None, last_hour=False)


def _render_page(history: ChartHistory, title: str, status: WorkerStatus | None, last_hour: bool) -> str:
    snapshot = history.snapshot
    return _ENVIRONMENT.get_template("page.html").render(
        title=title,
        is_live=status is not None,
        is_stalled=status is not None and not status.is_alive,
        last_hour=last_hour,
        report=snapshot.report,
        sections=list(_build_sections(history, snapshot, last_hour)),
        axis=history.axis,
        nonce=secrets.token_urlsafe(),
    )


def _build_sections(
    history: ChartHistory, snapshot: HistorySnapshot, last_hour: bool
) -> Iterator[ExperimentSection]:
    if snapshot.report is None:
        return
    series_by_key = snapshot.last_hour if last_hour else snapshot.all_time
    harm_keys = find_harm_keys(snapshot.report.records, history.settings)
    experiments = {experiment.name: experiment for experiment in history.settings.experiments}
    for report in snapshot.report.experiments:
        experiment = experiments[report.name]
        outcomes = {outcome.label: outcome for outcome in experiment.outcomes}
        records = [record for record in snapshot.report.records if record.experiment == report.name]
        cards = [
            EffectCard(
                record,
                outcomes[record.outcome],
                build_chart(series_by_key[record.key], snapshot.alarms[record.key], history.axis),
                [
                    segment_record
                    for segment_record in records
                    if segment_record.segment
                    and (segment_record.outcome, segment_record.arm) == (record.outcome, record.arm)
                ],
                harm_keys,
            )
            for record in records
            if record.segment is None
        ]
        yield ExperimentSection(experiment, report, cards)
