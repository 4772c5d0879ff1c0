"""What a publisher hands to its successor through the state topic: alarm state and output keys."""

from collections import defaultdict

from msgspec.structs import replace

from consumer.log import logger
from consumer.reporting.drift import DriftState
from consumer.reporting.reporter import Reporter
from consumer.state.checkpoint import StateIdentity
from consumer.state.chunks import ChunkAssembler, UnreadableStateError, load_value
from consumer.state.keys import AlarmsKey, PublishedKey
from consumer.state.serialization import CorruptRecordError, serialize_value

PublisherStateKey = AlarmsKey | PublishedKey
_DESCRIPTIONS = {AlarmsKey: "the alarm state", PublishedKey: "the list of published keys"}


class PublisherState:
    """Every worker's replica of the publisher's state, which keeps it ready to take over.

    ``output_keys`` holds each experiment's keys on the output topic. Alarm state is kept in ``reporter``.
    """

    def __init__(self, identities: dict[str, StateIdentity], reporter: Reporter) -> None:
        self.output_keys: dict[str, set[bytes]] = defaultdict(set)
        self._reporter = reporter
        self._alarm_keys = {name: AlarmsKey(name, value.fingerprint) for name, value in identities.items()}
        self._assemblers: dict[PublisherStateKey, ChunkAssembler] = defaultdict(ChunkAssembler)
        self._stored_values: dict[PublisherStateKey, bytes] = {}
        self._unreadable: dict[PublisherStateKey, UnreadableStateError] = {}
        # By experiment: a revision of the alarm state, and its serialized form.
        self._serialized_alarms: dict[str, tuple[int, bytes]] = {}

    def add_chunk(self, chunk_key: PublisherStateKey, chunk: bytes, *, is_publisher: bool) -> bool:
        """Apply a record of the state topic, and return whether the alarm state changed.

        If ``is_publisher``, the local state stays, and ``take_changed_values`` returns it again.
        """
        key = replace(chunk_key, chunk=None)
        if isinstance(key, AlarmsKey) and key != self._alarm_keys.get(key.experiment):
            return False
        try:
            value = self._assemblers[key].add_chunk(chunk_key.chunk, chunk)
            if value is None or value == self._stored_values.get(key):
                return False
            self._load(key, value, is_publisher=is_publisher)
        except UnreadableStateError as error:
            self._unreadable[key] = error
            self._warn(key, error)
        except CorruptRecordError as error:
            self._warn(key, error)
        else:
            self._stored_values[key] = value
            self._unreadable.pop(key, None)
            return isinstance(key, AlarmsKey) and not is_publisher
        self.invalidate_stored_value(key)
        return False

    def check_readable(self) -> None:
        """Raise OlosError if a configured experiment has a stored value that is intact but unreadable."""
        for key, error in self._unreadable.items():
            if key.experiment in self._alarm_keys:
                raise error.to_fatal_error(key.experiment, _DESCRIPTIONS[type(key)])

    def take_changed_values(self) -> dict[PublisherStateKey, bytes]:
        """Return the serialized values that differ from the stored ones. The caller must write them."""
        values: dict[PublisherStateKey, bytes] = {
            PublishedKey(name): serialize_value(sorted(keys)) for name, keys in self.output_keys.items()
        }
        for name, alarm_state in self._reporter.drift_states.items():
            revision, value = self._serialized_alarms.get(name, (None, b""))
            if revision != alarm_state.revision:
                value = serialize_value(alarm_state.to_state(binary=True))
                self._serialized_alarms[name] = alarm_state.revision, value
            values[self._alarm_keys[name]] = value
        changed = {
            key: value
            for key, value in values.items()
            if self._stored_values.get(key) != value and key not in self._unreadable
        }
        self._stored_values |= changed
        return changed

    def invalidate_stored_value(self, key: PublisherStateKey) -> None:
        """Record that the state topic lacks the current value of ``key``."""
        self._stored_values.pop(key, None)

    def _load(self, key: PublisherStateKey, value: bytes, *, is_publisher: bool) -> None:
        if isinstance(key, PublishedKey):
            output_keys = load_value(value, set[bytes])
            if not is_publisher:
                self.output_keys[key.experiment] = output_keys
        else:
            alarm_state = load_value(value, DriftState.from_state)
            if not is_publisher:
                self._reporter.drift_states[key.experiment] = alarm_state
                self._serialized_alarms[key.experiment] = alarm_state.revision, value

    @staticmethod
    def _warn(key: PublisherStateKey, error: ValueError) -> None:
        logger.warning(
            "experiment %s: %s cannot be read: %s", key.experiment, _DESCRIPTIONS[type(key)], error
        )
