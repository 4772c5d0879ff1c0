"""Creates librdkafka clients with the properties that exactly-once counting relies on."""

from collections.abc import Callable
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from consumer.config.kafka import KafkaSettings
from consumer.errors import UsageError

DELIVERY_TIMEOUT_SECONDS = 30
# A topic's size limit applies to whole batches, and librdkafka does not split a rejected batch.
MAX_BATCH_BYTES = 64_000

_COMMON_DEFAULTS = {
    "client.id": "olos",
    "reconnect.backoff.max.ms": 2000,
    "topic.metadata.refresh.interval.ms": 5000,
    "metadata.max.age.ms": 900_000,
}
_ASSIGNED_CONSUMER_DEFAULTS = {
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 100,
    "check.crcs": True,
    # This also limits a fetch. The allocator reuses buffers of this size, but maps each larger one anew.
    "queued.max.messages.kbytes": 16_384,
}
# Under the consumer group protocol the broker sets these, and a client must not.
_CLASSIC_PROTOCOL_DEFAULTS = {
    "partition.assignment.strategy": "cooperative-sticky",
    "session.timeout.ms": 10_000,
}
_PRODUCER_DEFAULTS = {"compression.type": "lz4", "batch.size": MAX_BATCH_BYTES}
_SECRET_SUFFIXES = ("password", "secret", "passphrase", "key.pem", ".config")

Properties = dict[str, Any]


class ClientFactory:
    """Creates clients for ``settings``. The user's properties override defaults, but not ``overrides``.

    ``on_error`` receives the code and text of connection errors while a client polls. librdkafka recovers
    from those by itself. Secrets are redacted from every error text.
    """

    def __init__(self, settings: KafkaSettings, on_error: Callable[[int, str], None]) -> None:
        self._settings = settings
        self._on_error = on_error
        self._user_properties = {name: value.get_secret_value() for name, value in settings.client.items()}
        for name, path in settings.client_files.items():
            try:
                self._user_properties[name] = path.read_text(encoding="utf-8-sig").rstrip("\r\n")
            except OSError, UnicodeDecodeError:
                raise UsageError(f'cannot read {path} as text, for kafka.client_files."{name}"') from None

    @property
    def uses_classic_protocol(self) -> bool:
        return self._user_properties.get("group.protocol", "classic").lower() == "classic"

    def create_admin_client(self) -> AdminClient:
        return self._create_client(AdminClient, {}, {"allow.auto.create.topics": False})

    def create_producer(self, overrides: Properties | None = None) -> Producer:
        """Return an idempotent producer whose queue has no limit on the message count."""
        required = {
            "enable.idempotence": True,
            "allow.auto.create.topics": False,
            "message.timeout.ms": DELIVERY_TIMEOUT_SECONDS * 1000,
            "queue.buffering.max.messages": 0,
        }
        return self._create_client(Producer, _PRODUCER_DEFAULTS, required | (overrides or {}))

    def create_assigned_consumer(self, overrides: Properties, defaults: Properties) -> Consumer:
        """Return a consumer for manual assignment. It has the mandatory ``group.id``, but never joins."""
        required = {
            "group.id": self._settings.group,
            "enable.auto.commit": False,
            "enable.partition.eof": True,
        }
        return self._create_client(Consumer, _ASSIGNED_CONSUMER_DEFAULTS | defaults, required | overrides)

    def create_group_consumer(self, overrides: Properties) -> Consumer:
        """Return a consumer that joins the group when it subscribes."""
        required = {"group.id": self._settings.group, "enable.auto.commit": False}
        defaults = _CLASSIC_PROTOCOL_DEFAULTS if self.uses_classic_protocol else {}
        return self._create_client(Consumer, defaults, required | overrides)

    def _create_client[Client](
        self, client_class: Callable[[Properties], Client], defaults: Properties, overrides: Properties
    ) -> Client:
        # The error callback receives every error, so librdkafka's log would only repeat them.
        logging = {} if "debug" in self._user_properties else {"log_level": 0}
        required = {"bootstrap.servers": self._settings.bootstrap_servers, "error_cb": self._forward_error}
        try:
            return client_class(
                _COMMON_DEFAULTS | logging | defaults | self._user_properties | required | overrides
            )
        except KafkaException as exception:
            raise UsageError(f"kafka.client: {self._redact_secrets(exception.args[0].str())}") from None
        except (TypeError, ValueError) as error:
            raise UsageError(f"kafka.client: {self._redact_secrets(str(error))}") from None

    def _forward_error(self, error: KafkaError) -> None:
        self._on_error(error.code(), self._redact_secrets(error.str()))

    def _redact_secrets(self, text: str) -> str:
        for name, value in self._user_properties.items():
            if value and name.endswith(_SECRET_SUFFIXES):
                text = text.replace(value, "***")
        return text
