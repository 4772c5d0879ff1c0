"""``olos produce``: sends files or simulated records to the topics that olos reads."""

from collections import deque
from collections.abc import Iterator
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Annotated

import typer

from consumer.cli.console import print_message
from consumer.cli.options import ConfigOption, OptionalDataArgument, SourceOption
from consumer.errors import UsageError
lazy from consumer.cli.progress import read_with_progress
lazy from consumer.config import Settings, load_settings
lazy from consumer.demo.event_traffic import generate_records
lazy from consumer.demo.traffic import limit_rate
lazy from consumer.files.inputs import InputFile, resolve_input_files, select_row_experiments
lazy from consumer.files.routing import RecordRouter
lazy from consumer.join.plan import create_join_plans
lazy from consumer.kafka.input_producer import send_records

_SIMULATED_RATE = 1_000


def produce_records(
    config: ConfigOption,
    data: OptionalDataArgument = None,
    sources: SourceOption = None,
    simulate: Annotated[
        bool, typer.Option("--simulate", help="Simulate records with a known effect.")
    ] = False,
    rows: Annotated[int | None, typer.Option(metavar="N", min=1, help="Stop after N rows.")] = None,
    rate: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help=f"Rows per second. Default: {_SIMULATED_RATE} simulated, else no limit."
        ),
    ] = None,
    flip_after: Annotated[
        int | None, typer.Option(metavar="ROWS", min=0, help="Turn the simulated benefit into harm.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="The random seed for --simulate.")
    ] = None,
) -> None:
    """Send files to their topics as JSON: events in order of time, and row i to partition i mod N.

    Example: olos produce visits.csv -c olos.toml
    """
    if simulate == bool(data or sources):
        raise UsageError("give either a file or --simulate")
    if not simulate and (flip_after, seed) != (None, None):
        raise UsageError("--flip-after and --seed are for --simulate")
    settings = load_settings(config)
    plans = create_join_plans(settings)
    router = None
    if simulate:
        topics = [topic for plan in plans for topic in plan.topics]
        topics += [settings.kafka.input_topic] if select_row_experiments(settings) else []
        records = generate_records(settings, flip_after=flip_after, seed=seed)
        rate = rate or _SIMULATED_RATE
    else:
        files = resolve_input_files(settings, plans, data, sources or (), require_all=False)
        topics = [topic for file in files for topic in file.topics.values()]
        if any(file.event_decoder for file in files):
            records = iter(router := RecordRouter(files, plans, read_with_progress))
        else:
            records = zip(repeat(topics[0]), _read_rows(files[0]))
    _require_json(settings, topics)
    # Read the first record now, to fail before waiting for a broker.
    records = islice(chain(list(islice(records, 1)), records), rows)
    sent_counts = send_records(
        settings.kafka, dict.fromkeys(topics), limit_rate(records, rate) if rate else records
    )
    for topic, sent_count in sent_counts.items():
        print_message(f"sent {sent_count:,} records to {topic}")
    if router and router.skipped_count:
        print_message(f"skipped {router.skipped_count:,} records that belong to no source")


def _read_rows(file: InputFile) -> Iterator[bytes]:
    """Yield the messages of a file of finished rows. A pipe can be read only once, so it is not validated."""
    if file.path != Path("-") and file.path.is_file():
        # Sent records cannot be withdrawn, so validate the whole file first.
        deque(read_with_progress(file.open_reader(include_all_columns=False)), maxlen=0)
    for batch in read_with_progress(file.open_reader(include_all_columns=True)):
        yield from batch.encode_messages()


def _require_json(settings: Settings, topics: list[str]) -> None:
    inputs = {source.topic: source.resolve_input(settings.input) for source in settings.sources}
    for topic in topics:
        if (message_format := inputs.get(topic, settings.input).format) != "json":
            raise UsageError(f'produce writes JSON, but the format of topic {topic} is "{message_format}"')
