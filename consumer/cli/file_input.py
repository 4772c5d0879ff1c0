"""Decodes a command's files once, for its experiments on rows and its joins."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack

from consumer.cli.progress import read_with_progress
from consumer.config import Settings
from consumer.files import FileBatch
from consumer.files.inputs import InputFile, select_row_experiments
from consumer.inspection.decoding_observer import DecodingObserver
from consumer.inspection.event_observer import EventObserver
from consumer.inspection.event_report import build_event_report
from consumer.inspection.sample import Sample, read_first_batches, sample_messages
from consumer.inspection.validation_report import build_validation_report
from consumer.join.plan import INPUT_SOURCE_NAME, JoinPlan
from consumer.join.replay import FileJoin
from consumer.reporting.schemas import ExperimentReport
from consumer.runtime.replay import ReplayBatch
from estimators.arrays import Integers


class DecodedFiles(ExitStack):
    """Reads ``files`` into ``joins`` of ``task_count`` tasks, and keeps what the validation report needs.

    ``row_settings`` has the experiments on rows in input order, or is None. Use the instance as a context
    manager to remove the joins' temporary files.
    """

    def __init__(
        self, settings: Settings, plans: Sequence[JoinPlan], files: Sequence[InputFile], task_count: int
    ) -> None:
        super().__init__()
        self.row_settings = select_row_experiments(settings)
        self.joins = [self.enter_context(FileJoin(plan, task_count, settings.join)) for plan in plans]
        self._files = files
        self._row_observers = list(
            map(DecodingObserver, self.row_settings.experiments if self.row_settings else ())
        )
        self._event_observers = {plan.experiment.name: EventObserver(plan) for plan in plans}
        # By source name: the first batch of its file, and the first batch with its events and their indices.
        self._first_batches: dict[str, FileBatch] = {}
        self._matched_records: dict[str, tuple[FileBatch, Integers]] = {}
        self._row_sample: list[FileBatch] = []

    def read_batches(self, *, show_progress: bool = True, sample_rows: bool = False) -> Iterator[ReplayBatch]:
        """Add all events to ``joins``, and yield the rows. ``sample_rows`` keeps only the first 10 MB."""
        for file in self._files:
            reader = file.open_reader(include_all_columns=sample_rows)
            batches = self._join_events(file, read_with_progress(reader, visible=show_progress))
            if file.row_decoder:
                row_batches = read_first_batches(batches) if sample_rows else batches
                for batch in row_batches:
                    if sample_rows or not self._row_sample:
                        self._row_sample.append(batch)
                    by_experiment = batch.decode(file.row_decoder)
                    for observer, decoded in zip(self._row_observers, by_experiment, strict=True):
                        observer.observe_batch(decoded)
                    yield ReplayBatch(len(batch), by_experiment)
            if file.event_decoder:
                deque(batches, maxlen=0)
            batches.close()

    def get_messages(self, source_name: str = INPUT_SOURCE_NAME) -> list[bytes]:
        """Return a sample of the messages of the file that holds ``source_name``."""
        if source_name == INPUT_SOURCE_NAME and self._row_sample:
            return sample_messages(self._row_sample)
        if matched := self._matched_records.get(source_name):
            return sample_messages([matched[0]], matched[1])
        return sample_messages([self._first_batches[source_name]])

    def build_validation_report(self, reports: Sequence[ExperimentReport]) -> list[str]:
        """Return lines with the counts in ``reports`` and their causes. Raises UsageError for a typo."""
        row_reports = [experiment for experiment in reports if experiment.join is None]
        lines = build_validation_report(row_reports, self._row_observers, self._get_sample)
        for experiment in reports:
            if observer := self._event_observers.get(experiment.name):
                lines += build_event_report(experiment, observer, self._get_sample)
        return lines

    def _get_sample(self, source_name: str = INPUT_SOURCE_NAME) -> Sample:
        file = next(file for file in self._files if source_name in file.topics)
        return Sample(self.get_messages(source_name), file.settings.input.envelope)

    def _join_events(self, file: InputFile, batches: Iterable[FileBatch]) -> Generator[FileBatch]:
        """Yield each of ``batches`` after adding its events to the joins."""
        for batch in batches:
            event_batches = batch.decode(file.event_decoder) if file.event_decoder else []
            for join in self.joins:
                join.add_batches(event_batches)
            for observer in self._event_observers.values():
                observer.observe_batches(event_batches)
            for events in event_batches:
                name = self._event_observers[events.experiment].plan.sources[events.source_index].source.name
                self._first_batches.setdefault(name, batch)
                if len(indices := events.progress["index"]):
                    self._matched_records.setdefault(name, (batch, indices))
            yield batch
