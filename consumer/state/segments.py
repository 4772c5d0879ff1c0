"""The segments of join checkpoints: immutable values that successive checkpoints of a task share."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable

from consumer.state.keys import SegmentKey, TaskId
from consumer.state.topic_index import RecordLocation, StateTopicIndex

# A segment precedes its checkpoint, so a recent one without a checkpoint may be a previous owner's write.
_ORPHAN_RETENTION_SECONDS = 3600


class SegmentTracker:
    """Knows where the segments of the local tasks are stored, and when they may be deleted."""

    def __init__(self) -> None:
        self._locations: dict[TaskId, dict[str, set[RecordLocation]]] = defaultdict(dict)
        self._orphan_expiry_times: dict[TaskId, dict[str, float]] = defaultdict(dict)

    def add_stored_segment(self, key: SegmentKey, index: StateTopicIndex) -> None:
        """Register a chunk that a restore found. It is an orphan until ``mark_referenced`` names it."""
        self.add_segment(key.task_id, key.name, [index.get_location(key)])
        write_time = index.records[key].timestamp()[1] / 1000
        self._orphan_expiry_times[key.task_id][key.name] = write_time + _ORPHAN_RETENTION_SECONDS

    def add_segment(self, task_id: TaskId, name: str, locations: Iterable[RecordLocation]) -> None:
        self._locations[task_id].setdefault(name, set()).update(locations)

    def mark_referenced(self, task_id: TaskId, names: Collection[str]) -> None:
        """Record that a stored checkpoint of the task refers to the segments ``names``."""
        expiry_times = self._orphan_expiry_times[task_id]
        for name in expiry_times.keys() & names:
            del expiry_times[name]

    def take_obsolete_chunks(self, task_id: TaskId, names: Collection[str]) -> set[RecordLocation]:
        """Return the chunks to tombstone, given the segment ``names`` of the task's highest checkpoint."""
        self.mark_referenced(task_id, names)
        locations, expiry_times = self._locations[task_id], self._orphan_expiry_times[task_id]
        return {
            location
            for name in locations.keys() - names
            if expiry_times.get(name, 0) < time.time()
            for location in locations.pop(name)
        }

    def remove_task(self, task_id: TaskId) -> None:
        self._locations.pop(task_id, None)
        self._orphan_expiry_times.pop(task_id, None)
