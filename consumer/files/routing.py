"""Assigns the records of files to topics, and orders events by time."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import repeat

import numpy as np

from consumer.decoding.timestamps import NO_TIME
from consumer.errors import OlosError
from consumer.files.batch import FileBatch
from consumer.files.inputs import InputFile
from consumer.files.reader import DataFile
from consumer.join.plan import INPUT_SOURCE_NAME, JoinPlan
from estimators.arrays import Booleans, Integers


class RecordRouter:
    """Yields the topic and the JSON value of the records in ``files``, in bounded memory.

    Events are in order of event time over all files, after the records that have no valid time. A topic of
    finished rows keeps the file's order. ``skipped_count`` counts the records of a file for several topics
    that belong to no source. ``read_batches`` iterates over a file.
    """

    def __init__(
        self,
        files: Sequence[InputFile],
        plans: Sequence[JoinPlan],
        read_batches: Callable[[DataFile], Iterable[FileBatch]],
    ) -> None:
        self.skipped_count = 0
        self._files, self._read_batches = files, read_batches
        self._plans = {plan.experiment.name: plan for plan in plans}

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        """Read all files before the first record is yielded, so that an invalid file sends nothing."""
        # An empty name opens a temporary database on disk, and SQLite sorts it with an external merge sort.
        with closing(sqlite3.connect("")) as database:
            try:
                database.execute("CREATE TABLE records (time INTEGER, topic TEXT, value BLOB)")
                for file in self._files:
                    for batch in self._read_batches(file.open_reader(include_all_columns=True)):
                        database.executemany(
                            "INSERT INTO records VALUES (?, ?, ?)", self._route_batch(file, batch)
                        )
                yield from database.execute("SELECT topic, value FROM records ORDER BY time, rowid")
            except sqlite3.OperationalError as error:
                raise OlosError(
                    f"cannot sort the events: {error}; set TMPDIR to a directory with more space"
                ) from None

    def _route_batch(self, file: InputFile, batch: FileBatch) -> Iterator[tuple[int, str, bytes]]:
        """Yield the sort key, the topic and the value of each record, once for each of its topics."""
        # A file for one topic is sent whole, as are finished rows: olos filters them when it reads the topic.
        has_one_topic = len(set(file.topics.values())) == 1
        masks: dict[str, Booleans] = {
            topic: np.full(len(batch), has_one_topic) for topic in file.topics.values()
        }
        times: dict[str, Integers] = defaultdict(lambda: np.full(len(batch), NO_TIME))
        if INPUT_SOURCE_NAME in file.topics:
            masks[file.topics[INPUT_SOURCE_NAME]][:] = True
        for events in batch.decode(file.event_decoder) if file.event_decoder else ():
            source = self._plans[events.experiment].sources[events.source_index].source
            if source.name != INPUT_SOURCE_NAME:
                times[source.topic][events.progress["index"]] = events.progress["time"]
                for table in (events.progress, *events.tables.values()):
                    masks[source.topic][table["index"]] = True
        self.skipped_count += len(batch) - int(np.any(list(masks.values()), axis=0).sum())
        messages = batch.encode_messages()
        for topic, mask in masks.items():
            values = map(messages.__getitem__, mask.nonzero()[0].tolist())
            yield from zip(times[topic][mask].tolist(), repeat(topic), values)
