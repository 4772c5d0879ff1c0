"""``olos check``: validates a configuration against files or a cluster."""

from collections import deque
from collections.abc import Callable, Sequence

lazy from rich.console import Console

from consumer.cli.console import print_message
from consumer.cli.options import ConfigOption, OptionalDataArgument, SourceOption
lazy from consumer.cli.field_table import render_field_table, render_source_tables
lazy from consumer.cli.file_input import DecodedFiles
lazy from consumer.cli.tables import format_problems
lazy from consumer.config import Settings, load_settings
lazy from consumer.decoding import Decoder
lazy from consumer.files.inputs import InputFile, resolve_input_files, select_row_experiments
lazy from consumer.inspection.decoding_observer import DecodingObserver
lazy from consumer.inspection.event_observer import EventObserver
lazy from consumer.inspection.event_report import build_event_report, select_sample_problems
lazy from consumer.inspection.sample import MAX_SAMPLE_RECORDS, Sample, sample_topic
lazy from consumer.inspection.topic_join import TopicJoin
lazy from consumer.inspection.validation_report import build_validation_report, find_similar_categories
lazy from consumer.join.plan import JoinPlan, create_join_plans
lazy from consumer.kafka.topics import check_cluster
lazy from consumer.reporting.schemas import EstimateRecord
lazy from consumer.runtime.replay import JoinReplay, Replay


def check_config(
    config: ConfigOption, data: OptionalDataArgument = None, sources: SourceOption = None
) -> None:
    """Check a configuration, and show how sample records are decoded and what problems they have.

    With files, Kafka is not contacted. Without any, this checks topics and ACLs, and samples the topics.

    Example: olos check -c olos.toml visits.csv
    """
    settings = load_settings(config)
    plans = create_join_plans(settings)
    if data or sources:
        records = _check_files(settings, plans, resolve_input_files(settings, plans, data, sources or ()))
    else:
        for message in check_cluster(settings):
            print_message(message)
        records = _check_input_topic(settings) + _check_source_topics(settings, plans)
    for experiment in settings.experiments:
        for line in format_problems([record for record in records if record.experiment == experiment.name]):
            print_message(f"{experiment.name}: {line.plain}")
    if kinds := sorted({problem.kind for record in records for problem in record.problems}):
        print_message(
            f"{config} is valid, but the estimates from these records have problems: {', '.join(kinds)}"
        )
    else:
        print_message(f"{config} can be used")


def _check_files(settings: Settings, plans: list[JoinPlan], files: list[InputFile]) -> list[EstimateRecord]:
    """Describe the first rows and all events of ``files``, and return the estimates from them."""
    records, experiment_reports, notes = [], [], []
    with DecodedFiles(settings, plans, files, task_count=1) as decoded:
        batches = list(decoded.read_batches(sample_rows=True))
        if decoded.row_settings:
            rows = Replay(decoded.row_settings, partition_count=1)
            deque(rows.process_batches(batches), maxlen=0)
            report = rows.finish()
            records, experiment_reports = report.records, report.experiments
            notes += _print_row_fields(decoded.row_settings, decoded.get_messages())
        for join in decoded.joins:
            units = JoinReplay(settings, join)
            deque(units.process_batches(units.release_batches()), maxlen=0)
            report = units.finish()
            records += select_sample_problems(join.plan, report.records, join.get_statistics())
            experiment_reports += report.experiments
            notes += _print_event_fields(settings, join.plan, decoded.get_messages)
    for line in (*decoded.build_validation_report(experiment_reports), *notes):
        print_message(line)
    return records


def _check_input_topic(settings: Settings) -> list[EstimateRecord]:
    """Describe the newest rows of the input topic, and return the estimates from them."""
    if not (row_settings := select_row_experiments(settings)):
        return []
    values, partitions = sample_topic(settings.kafka)
    if not values:
        print_message(
            f"{settings.kafka.input_topic} has no messages, so no field was checked; is input_topic right?"
        )
        return []
    decoder = Decoder(row_settings)
    messages, errors = decoder.convert_to_json(values)
    by_experiment = decoder.decode_json(messages, errors)
    rows = Replay(row_settings, partition_count=max(partitions) + 1)
    rows.process_sample(by_experiment, partitions)
    report = rows.finish()
    observers = list(map(DecodingObserver, row_settings.experiments))
    for observer, decoded in zip(observers, by_experiment, strict=True):
        observer.observe_batch(decoded)
    notes = _print_row_fields(row_settings, messages)
    lines = build_validation_report(
        report.experiments, observers, lambda: Sample(messages, settings.input.envelope)
    )
    for line in (*lines, *notes):
        print_message(line)
    return report.records


def _check_source_topics(settings: Settings, plans: list[JoinPlan]) -> list[EstimateRecord]:
    """Describe the newest events of the source topics, and return the estimates from them."""
    if not plans:
        return []
    join = TopicJoin(settings, plans)
    for name, topic in join.topics.items():
        if not topic.records:
            print_message(f"{name} has no messages, so no field was checked; is the topic's name right?")
        elif topic.is_truncated:
            print_message(f"the counts cover only the newest {len(topic.records):,} records of {name}")
    return [
        record
        for plan in plans
        if join.topics[plan.topics[0]].records
        for record in _describe_sample(settings, plan, join)
    ]


def _describe_sample(settings: Settings, plan: JoinPlan, join: TopicJoin) -> list[EstimateRecord]:
    name, observer = plan.experiment.name, EventObserver(plan)
    for topic in plan.topics:
        observer.observe_batches(join.topics[topic].batches)
    envelopes = {source_plan.source.name: source_plan.input.envelope for source_plan in plan.sources}

    def get_messages(source_name: str) -> Sequence[bytes | None]:
        return join.get_messages(source_name, MAX_SAMPLE_RECORDS)

    notes = _print_event_fields(settings, plan, get_messages)
    report = next(report for report in join.report.experiments if report.name == name)
    lines = build_event_report(
        report, observer, lambda source: Sample(get_messages(source), envelopes[source])
    )
    for line in (*lines, *notes):
        print_message(line)
    return select_sample_problems(
        plan,
        [record for record in join.report.records if record.experiment == name],
        join.statistics[name],
        is_truncated=not plan.is_reorder_only
        and any(join.topics[topic].is_truncated for topic in plan.topics),
        has_common_unit=lambda source_index: join.has_common_unit(plan, source_index),
    )


def _print_row_fields(settings: Settings, messages: Sequence[bytes | None]) -> list[str]:
    """Print how the fields of ``messages`` are decoded, and return notes on their categories."""
    decoder = Decoder(settings)
    table, errors = decoder.json_parser.parse_messages(messages)
    for experiment, decoded in zip(settings.experiments, decoder.decode_table(table, errors), strict=True):
        if len(decoded.rows):
            Console().print(render_field_table(experiment, table.take(decoded.index), decoded.rows))
    return list(find_similar_categories(settings.experiments, Sample(messages, settings.input.envelope)))


def _print_event_fields(
    settings: Settings, plan: JoinPlan, get_messages: Callable[[str], Sequence[bytes | None]]
) -> list[str]:
    """Print how the fields of each source are decoded, and return notes on the exposures' categories."""
    samples = [get_messages(source_plan.source.name) for source_plan in plan.sources]
    for source_index, messages in enumerate(samples):
        for table in render_source_tables(settings, plan, source_index, messages):
            Console().print(table)
    return list(
        find_similar_categories([plan.experiment], Sample(samples[0], plan.sources[0].input.envelope))
    )
