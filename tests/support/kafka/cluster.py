"""A KRaft cluster whose brokers can be stopped and started, with its data in a temporary directory."""

import os
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from tests.support.kafka.java import build_java_command
from tests.support.kafka.security import LISTENERS, Security
from tests.support.ports import HOST, find_free_port
from tests.support.waiting import wait_until

PLAINTEXT_LISTENERS = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"}
# Only intervals and sizes differ from Kafka's defaults, so that rebalances, retention and compaction take
# seconds.
FAST_TEST_PROPERTIES = {
    "group.initial.rebalance.delay.ms": 0,
    "group.consumer.heartbeat.interval.ms": 500,
    "group.consumer.min.heartbeat.interval.ms": 500,
    "group.consumer.session.timeout.ms": 6000,
    "group.consumer.min.session.timeout.ms": 6000,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 1,
    "log.initial.task.delay.ms": 1000,
    "log.retention.check.interval.ms": 1000,
    "log.segment.delete.delay.ms": 1000,
    "log.cleaner.backoff.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.index.size.max.bytes": 1 << 20,
    "num.network.threads": 2,
    "num.io.threads": 4,
}


class Broker:
    def __init__(self, directory, ports):
        self.ports = ports
        self.properties_path = directory / "server.properties"
        self.log_path = directory / "server.log"
        self.data_directory = directory / "data"
        self.process = None
        directory.mkdir()

    def start_process(self):
        with self.log_path.open("w") as log:
            # In a separate session, SIGINT reaches only the parent, which then stops the brokers in order.
            self.process = subprocess.Popen(
                build_java_command("kafka.Kafka", self.properties_path),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def is_serving(self):
        log = self.log_path.read_text()
        assert self.process.poll() is None, f"Apache Kafka stopped:\n{log[-3000:]}"
        return "Kafka Server started" in log

    def stop(self, *, crash):
        if self.process is not None:
            self.process.kill() if crash else self.process.terminate()
            self.process.wait()
            self.process = None


class Cluster:
    """A context manager. ``secure`` adds the listeners TLS, MUTUAL and SASL, and enables ACLs."""

    def __init__(self, broker_count=1, *, secure=False, port=None, properties=None):
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="olos-kafka-")
        directory = Path(self._temporary_directory.name)
        self.security = Security(directory) if secure else None
        self._protocols = (PLAINTEXT_LISTENERS | LISTENERS) if secure else PLAINTEXT_LISTENERS
        self._overrides = properties or {}
        self.brokers = [
            Broker(directory / str(node_id), {name: find_free_port() for name in self._protocols})
            for node_id in range(broker_count)
        ]
        if port is not None:
            self.brokers[0].ports["PLAINTEXT"] = port

    def __enter__(self) -> Self:
        try:
            self._format_storage()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        self._temporary_directory.cleanup()

    def get_bootstrap_servers(self, listener="PLAINTEXT"):
        return ",".join(f"{HOST}:{broker.ports[listener]}" for broker in self.brokers)

    def start(self):
        """Start every stopped broker, and return once all are serving."""
        for broker in self.brokers:
            if broker.process is None:
                broker.start_process()
        wait_until(lambda: all(map(Broker.is_serving, self.brokers)), "Apache Kafka to start")

    def stop(self, *, crash=False):
        """Stop every broker. Without ``crash``, the last of several blocks for minutes on the lost quorum."""
        for broker in self.brokers:
            broker.stop(crash=crash)

    def _format_storage(self):
        options = [f"--cluster-id={uuid.uuid4().hex[:21]}A"]
        options += self.security.get_format_options() if self.security else []
        for node_id, broker in enumerate(self.brokers):
            lines = [f"{key}={value}\n" for key, value in self._build_broker_properties(node_id).items()]
            broker.properties_path.write_text("".join(lines))
            command = build_java_command(
                "kafka.tools.StorageTool", "format", "-c", broker.properties_path, *options
            )
            process = subprocess.run(command, capture_output=True, text=True)
            assert process.returncode == 0, process.stdout + process.stderr

    def _build_broker_properties(self, node_id):
        broker_count = len(self.brokers)
        voters = [
            f"{voter_id}@{HOST}:{broker.ports['CONTROLLER']}" for voter_id, broker in enumerate(self.brokers)
        ]
        listeners = [f"{name}://{HOST}:{port}" for name, port in self.brokers[node_id].ports.items()]
        return {
            "node.id": node_id,
            "process.roles": "broker,controller",
            "log.dirs": self.brokers[node_id].data_directory,
            "listeners": ",".join(listeners),
            "listener.security.protocol.map": ",".join(map(":".join, self._protocols.items())),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(voters),
            "default.replication.factor": broker_count,
            "min.insync.replicas": broker_count // 2 + 1,
            "offsets.topic.replication.factor": broker_count,
            "transaction.state.log.replication.factor": broker_count,
            "transaction.state.log.min.isr": broker_count // 2 + 1,
            **FAST_TEST_PROPERTIES,
            **(self.security.get_broker_properties() if self.security else {}),
            **self._overrides,
        }


@contextmanager
def provide_kafka_address():
    """Yield the address in OLOS_TEST_KAFKA, such as that of `make kafka`, or else of a new cluster."""
    if address := os.environ.get("OLOS_TEST_KAFKA"):
        yield address
    else:
        with Cluster() as cluster:
            yield cluster.get_bootstrap_servers()
