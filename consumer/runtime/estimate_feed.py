"""Reads one consumer group's latest estimates from the output topic."""

import time
from collections.abc import Iterable
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from typing import Self

from confluent_kafka import Message
from pydantic import ValidationError

from consumer.config import Settings
from consumer.errors import OlosError
from consumer.kafka.admin import Topic
from consumer.kafka.cluster import Cluster
from consumer.kafka.consumer import TopicScanner
from consumer.kafka.topology import Topology
from consumer.reporting.reporter import Reporter
from consumer.reporting.schemas import EstimateRecord
from consumer.runtime.global_state import GlobalStateConsumer
from consumer.state.checkpoint import create_state_identities, get_task_partitions

# A running publisher repeats every estimate well within this interval.
_REPUBLISH_INTERVAL = timedelta(seconds=60)
_NEVER = datetime.min.replace(tzinfo=UTC)


class EstimateFeed:
    """A context manager for the latest estimates of the configured group and experiments.

    A record without a ``group`` may be any group's, so it is never returned. Where such records are the only
    recent ones of an experiment, its estimates are merged from the group's own state topic instead.
    ``warnings`` explains a failure to do so.
    """

    def __init__(self, settings: Settings) -> None:
        self.warnings: list[str] = []
        self._settings = settings
        self._cluster = Cluster(settings.kafka)
        self._scanner: TopicScanner | None = None
        self._records: dict[bytes | None, EstimateRecord] = {}
        self._ungrouped_records: dict[bytes | None, EstimateRecord] = {}
        self._experiments = {experiment.name for experiment in settings.experiments}
        effects = [
            (experiment.name, outcome.label, arm)
            for experiment in settings.experiments
            for outcome in experiment.outcomes
            for arm in experiment.arm_names
        ]
        self._effect_indices = {effect: index for index, effect in enumerate(effects)}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._scanner:
            self._scanner.close()

    def get_latest_records(self) -> list[EstimateRecord]:
        """Return the latest record of each key, in the order of the configuration.

        The list is empty while the output topic does not exist. The first call after that reads the topic
        to its end, and later calls add what has arrived.
        """
        if self._scanner:
            while messages := self._scanner.poll(0):
                self._add_messages(messages)
        elif topic := self._cluster.describe_topic(self._settings.kafka.output_topic):
            self._read_topic(topic)
        return sorted(self._resolve_ungrouped(list(self._records.values())), key=self._get_sort_key)

    def _read_topic(self, topic: Topic) -> None:
        """Read the recent records, and the topic's history only if an experiment has none."""
        since_ms = round((time.time() - _REPUBLISH_INTERVAL.total_seconds()) * 1000)
        start_offsets = self._cluster.get_offsets_for_time(topic.name, range(topic.partition_count), since_ms)
        self._scanner = TopicScanner(self._cluster, topic, start_offsets)
        self._add_messages(self._scanner.read_to_end())
        if {record.experiment for record in self._records.values()} != self._experiments:
            self._scanner.close()
            self._scanner = TopicScanner(self._cluster, topic)
            self._records.clear()
            self._add_messages(self._scanner.read_to_end())

    def _add_messages(self, messages: Iterable[Message]) -> None:
        for message in messages:
            key, value = message.key(), message.value()
            if value is None:
                self._records.pop(key, None)
                self._ungrouped_records.pop(key, None)
                continue
            with suppress(ValidationError):  # Other applications may share the topic.
                self._add_record(key, EstimateRecord.model_validate_json(value))

    def _add_record(self, key: bytes | None, record: EstimateRecord) -> None:
        if record.experiment not in self._experiments:
            return
        if record.group is None:
            self._ungrouped_records[key] = record
        elif (
            record.group == self._settings.kafka.group
            and record.position >= self._records.get(key, record).position
        ):
            self._records[key] = record

    def _resolve_ungrouped(self, records: list[EstimateRecord]) -> list[EstimateRecord]:
        """Return ``records``, updated from the state topic where ungrouped records are much newer."""
        self.warnings = []
        publish_times = dict.fromkeys(self._experiments, _NEVER)
        for record in records:
            publish_times[record.experiment] = max(record.time, publish_times[record.experiment])
        experiments = {
            record.experiment
            for record in self._ungrouped_records.values()
            if record.time - publish_times[record.experiment] > _REPUBLISH_INTERVAL
        }
        if not experiments:
            return records
        try:
            merged_records = [
                record
                for record in _merge_state_topic(self._cluster, self._settings)
                if record.experiment in experiments and record.time > publish_times[record.experiment]
            ]
        except OlosError as error:
            self.warnings.append(
                f"estimates without a group were ignored for {', '.join(sorted(experiments))}, as topic "
                f"{self._settings.kafka.state_topic} cannot attribute them ({error}); upgrade the workers"
            )
            return records
        replaced = {record.experiment for record in merged_records}
        return merged_records + [record for record in records if record.experiment not in replaced]

    def _get_sort_key(self, record: EstimateRecord) -> tuple[int, str]:
        return self._effect_indices.get(record.key[:3], -1), record.segment or ""


def _merge_state_topic(cluster: Cluster, settings: Settings) -> list[EstimateRecord]:
    """Return the records that the group's summaries and alarm state give, as of the latest summary."""
    state_topic = cluster.describe_topic(settings.kafka.state_topic)
    if state_topic is None:
        return []
    topics = {name: cluster.get_existing_topic(name) for name in Topology(settings).consumed_topics}
    identities, reporter = create_state_identities(settings, topics), Reporter(settings)
    with closing(GlobalStateConsumer(cluster, state_topic, identities, reporter)) as global_state:
        summary_time = global_state.restore()
        global_state.publisher_state.check_readable()
    if summary_time is None:
        return []
    report = reporter.build_report(summary_time, get_task_partitions(identities, topics), detect_drift=False)
    merged = {experiment.name for experiment in report.experiments if experiment.partitions_merged}
    return [record for record in report.records if record.experiment in merged]
