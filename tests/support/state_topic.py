"""In-memory inputs for tests of the state topic and the runtime."""

import tomllib

from confluent_kafka import Message

from consumer.config import Settings
from consumer.kafka.admin import Topic
from consumer.state.checkpoint import create_state_identities
from tests.support import handbook


def create_input_identities(settings, topic_id):
    """Return the state identities of ``settings`` on an input topic with ``topic_id``."""
    name = settings.kafka.input_topic
    return create_state_identities(settings, {name: Topic(name, topic_id, 1)})


TOPIC_ID = "topic id"
SETTINGS = Settings.model_validate(tomllib.loads(handbook.build_experiment_config()))
(EXPERIMENT,) = SETTINGS.experiments
IDENTITIES = create_input_identities(SETTINGS, TOPIC_ID)
IDENTITY = IDENTITIES[EXPERIMENT.name]


class RecordingProducer:
    """A producer whose writes stay in flight until `flush` moves them to `messages`."""

    def __init__(self):
        self.messages = []
        self.in_flight = []

    def produce(self, topic, value, key, partition, on_delivery, **_):
        self.in_flight.append((Message(topic, partition, key=key, value=value), on_delivery))

    def flush(self, _timeout_seconds=None):
        delivered, self.in_flight = self.in_flight, []
        for message, on_delivery in delivered:
            self.messages.append(message)
            on_delivery(None, message)

    poll = flush


def set_format_version(value, version):
    """Return the serialized `value` with another format version in its header."""
    return value[:4] + version.to_bytes(2) + value[6:]
