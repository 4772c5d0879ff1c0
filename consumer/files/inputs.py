"""Assigns a command's files to the sources and the row experiments of a configuration."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from consumer.config import Settings
from consumer.config.labels import format_suggestion
from consumer.decoding import Decoder
from consumer.decoding.timestamps import to_microseconds
from consumer.errors import UsageError
from consumer.files.reader import DataFile
from consumer.join.decoder import EventDecoder
from consumer.join.plan import INPUT_SOURCE_NAME, JoinPlan
from consumer.join.replay import check_file_sources


class InputFile:
    """The file at ``path``, which holds the records of the sources named ``source_names``.

    ``INPUT_SOURCE_NAME`` among them stands for the input topic. ``row_decoder`` is None unless the file has
    rows that are scored in file order, and ``event_decoder`` is None unless it has sources of ``plans``.
    ``settings`` names the fields of both, and ``topics`` gives the topic of each source by name.
    """

    def __init__(
        self, path: Path, settings: Settings, plans: Sequence[JoinPlan], source_names: Sequence[str]
    ) -> None:
        self.path = path
        all_topics = {source.name: source.topic for source in settings.sources}
        self.topics = {name: all_topics.get(name, settings.kafka.input_topic) for name in source_names}
        row_settings = select_row_experiments(settings) if INPUT_SOURCE_NAME in source_names else None
        self.row_decoder = Decoder(row_settings) if row_settings else None
        self.event_decoder: EventDecoder | None = None
        self.settings = row_settings or settings
        if any(source_plan.source.name in source_names for plan in plans for source_plan in plan.sources):
            check_file_sources(plans, source_names)
            now, is_mixed = to_microseconds(datetime.now(UTC)), len(set(self.topics.values())) > 1
            self.event_decoder = EventDecoder(settings, plans, source_names, now=now, is_mixed=is_mixed)
            self.settings = _combine_fields(path, self.event_decoder.settings, row_settings)

    def open_reader(self, *, include_all_columns: bool) -> DataFile:
        return DataFile(self.path, self.settings, include_all_columns=include_all_columns)


def select_row_experiments(settings: Settings) -> Settings | None:
    """Return ``settings`` with only the experiments that score rows in input order, or None without any."""
    experiments = tuple(
        experiment
        for experiment in settings.experiments
        if experiment.source is None and experiment.grace is None
    )
    return settings.model_copy(update={"experiments": experiments}) if experiments else None


def parse_source_options(options: Sequence[str]) -> list[tuple[str, Path]]:
    """Return the source name and the path in each ``NAME=FILE`` of ``options``."""
    pairs = []
    for option in options:
        name, _, path = option.partition("=")
        if not (name and path):
            raise UsageError(f"--source {option}: expected NAME=FILE, such as --source orders=orders.csv")
        # A shell does not expand the tilde in NAME=~/FILE.
        pairs.append((name, Path(path).expanduser() if path.startswith("~/") else Path(path)))
    return pairs


def resolve_input_files(
    settings: Settings,
    plans: Sequence[JoinPlan],
    data: Path | None,
    source_options: Sequence[str],
    *,
    require_all: bool = True,
) -> list[InputFile]:
    """Return each distinct file once. ``data`` holds every input that ``source_options`` does not name.

    With ``require_all``, an input without a file raises UsageError.
    """
    input_names = list(
        dict.fromkeys(
            name
            for experiment in settings.experiments
            for name in experiment.source_names or [INPUT_SOURCE_NAME]
        )
    )
    pairs = parse_source_options(source_options)
    for name, _ in pairs:
        if name not in input_names:
            hint = format_suggestion(name, filter(None, input_names))
            raise UsageError(f"--source: no experiment reads a source named {name!r}{hint}")
    remaining_names = [name for name in input_names if name not in dict(pairs)]
    if data and not remaining_names:
        raise UsageError(f"{data} would not be read, because every source has its --source")
    if data:
        pairs += [(name, data) for name in remaining_names]
    elif require_all and INPUT_SOURCE_NAME in remaining_names:
        raise UsageError("give the file of rows as DATA")
    elif require_all and remaining_names:
        name = remaining_names[0]
        raise UsageError(f"source {name!r} has no file: pass --source {name}=FILE, or a mixed file as DATA")
    files: dict[Path, tuple[Path, dict[str, None]]] = {}
    for name, path in pairs:
        files.setdefault(path.resolve(), (path, {}))[1][name] = None
    return [InputFile(path, settings, plans, list(names)) for path, names in files.values()]


def _combine_fields(path: Path, event_settings: Settings, row_settings: Settings | None) -> Settings:
    """Return the settings with which the reader of ``path`` selects the fields of both kinds of record."""
    if row_settings is None:
        return event_settings
    if row_settings.input.envelope != event_settings.input.envelope:
        raise UsageError(
            f"{path} cannot hold records with two envelopes: pass --source NAME=FILE for each source"
        )
    experiments = (*row_settings.experiments, *event_settings.experiments)
    return event_settings.model_copy(update={"experiments": experiments})
