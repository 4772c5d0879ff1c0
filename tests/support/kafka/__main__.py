"""Run Apache Kafka on loopback until Ctrl-C. Its data is deleted when it stops."""

import signal
import sys
from contextlib import suppress

import typer

from tests.support.kafka.cluster import Cluster


def main(brokers: int = 1, port: int = 9092):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with suppress(KeyboardInterrupt), Cluster(brokers, port=port) as cluster:
        print(
            f"Apache Kafka is at {cluster.get_bootstrap_servers()}. Ctrl-C stops it and deletes its data.",
            flush=True,
        )
        signal.pause()


typer.run(main)
