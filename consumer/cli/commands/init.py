"""``olos init``: drafts a configuration from a sample."""

import re
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from consumer.cli.console import print_message
from consumer.cli.options import OptionalDataArgument, SourceOption
from consumer.errors import UsageError
lazy from consumer.config.input import InputSettings
lazy from consumer.config.kafka import KafkaSettings
lazy from consumer.config.loading import load_kafka_settings
lazy from consumer.files import DataFile
lazy from consumer.files.csv_normalizer import ENCODING_ADVICE
lazy from consumer.files.inputs import parse_source_options
lazy from consumer.inspection.config_template import DraftOptions, render_config
lazy from consumer.inspection.event_inference import find_event_field
lazy from consumer.inspection.event_template import render_mixed_config, render_sources_config
lazy from consumer.inspection.sample import (
    MAX_SAMPLE_EVENTS,
    MAX_SAMPLE_RECORDS,
    Sample,
    read_first_batches,
    sample_messages,
    sample_topic,
)

# Returns a sample of at most the given number of records.
type _SampleReader = Callable[[int], Sample]


def draft_config(
    data: OptionalDataArgument = None,
    sources: SourceOption = None,
    topic: Annotated[
        str | None, typer.Option(metavar="NAME", help="The input topic. Without a file, it is sampled.")
    ] = None,
    brokers: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Default: localhost:9092.")] = None,
    treatment: Annotated[str | None, typer.Option(metavar="FIELD", help="Default: guessed.")] = None,
    outcome: Annotated[
        list[str] | None, typer.Option(metavar="FIELD", help="Or an event. Repeatable. Default: guessed.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as windows-1252 or utf-16. Default: utf-8.")
    ] = None,
) -> None:
    """Print a commented configuration for rows or raw events, in files or on a topic of JSON messages.

    Example: olos init visits.csv > olos.toml
    """
    if not (data or topic or sources):
        raise UsageError("give a sample file, or --topic NAME, or --source NAME=FILE for each source")
    if sources and (data or topic):
        raise UsageError("--source cannot be combined with DATA or --topic")
    name = (data.name.partition(".")[0].strip("-") if data else topic) or "experiment"
    # Two configurations in one group would be assigned each other's partitions.
    group = "olos-" + re.sub(r"[^A-Za-z0-9._-]+", "-", name)[:100]
    overrides = {"bootstrap_servers": brokers, "input_topic": topic}
    kafka = load_kafka_settings(group, {key: value for key, value in overrides.items() if value})
    options = DraftOptions(name, kafka, treatment, outcome or [], encoding)
    if sources:
        paths = dict(parse_source_options(sources))
        text = render_sources_config(
            options, {name: _open_file(path, options)(MAX_SAMPLE_RECORDS) for name, path in paths.items()}
        )
    else:
        text = _render_draft(
            options, _open_file(data, options) if data else partial(_read_topic_sample, kafka)
        )
    typer.echo(text.encode(), nl=False)
    print_message(
        "Next: save this as olos.toml, resolve CHECK and CHOOSE, and delete the line `unchecked = true`."
    )
    arguments = [str(data)] if data else [word for source in sources or () for word in ("--source", source)]
    print_message(f"Then: {shlex.join(['olos', 'check', '-c', 'olos.toml', *arguments])}")


def _render_draft(options: DraftOptions, read_sample: _SampleReader) -> str:
    sample = read_sample(MAX_SAMPLE_RECORDS)
    event_field = find_event_field(sample.rows) if sample.rows else None
    if event_field is None or event_field in (options.treatment, *options.outcomes):
        return render_config(options, sample)
    return render_mixed_config(options, read_sample(MAX_SAMPLE_EVENTS), event_field)


def _open_file(path: Path, options: DraftOptions) -> _SampleReader:
    """Read the start of the file at ``path``, and return a function that samples it."""
    encoding = options.encoding or "utf-8"
    try:
        InputSettings.check_encoding(encoding)
    except ValueError as error:
        raise UsageError(f"--encoding: {error}") from None
    hints = [field for field in (options.treatment, *options.outcomes) if field]
    batches = read_first_batches(
        DataFile(path, None, include_all_columns=True, encoding=encoding, header_hints=hints)
    )

    def read_sample(max_count: int) -> Sample:
        sample = Sample(sample_messages(batches, max_count=max_count))
        if sample.undecodable_count and max_count == MAX_SAMPLE_RECORDS:
            print_message(
                f"Skipped {sample.undecodable_count:,} records that are not {encoding} text: "
                f"{ENCODING_ADVICE}"
            )
        return sample

    return read_sample


def _read_topic_sample(kafka: KafkaSettings, max_count: int) -> Sample:
    messages, _ = sample_topic(kafka, max_count)
    if not messages:
        raise UsageError(f"topic {kafka.input_topic} is missing or empty: check its name, or give a file")
    if not (sample := Sample(messages)).record_count:
        raise UsageError(
            f"the newest messages of {kafka.input_topic} hold no rows in JSON: "
            "for Avro, draft from a file with the same fields"
        )
    return sample
