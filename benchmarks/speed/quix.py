"""`olos run` compared with Quix Streams, which also stores its state in Kafka."""

from benchmarks.speed.backlog import Backlog, create_backlog_pair
from benchmarks.speed.peers.environment import install_peer_environment
from benchmarks.speed.service import OLOS_LABEL, ROW_COUNT_BY_COVARIATE_COUNT, compare_readers
from tests.support import handbook
from tests.support.kafka.cluster import provide_kafka_address
from tests.support.kafka.topics import TopicClient

QUIX_LABEL = "Quix Streams, River in its state store"
QUIX_ROW_COUNT = 150_000


def main(scale, repeat_count):
    command = (install_peer_environment(), "-m", "benchmarks.speed.peers.quix")
    for covariate_count, row_count in ROW_COUNT_BY_COVARIATE_COUNT.items():
        with provide_kafka_address() as address, TopicClient(address) as topics:
            experiment = handbook.build_experiment_config(covariate_count)
            # Quix keeps state by key within a partition, so one key gives one model for each partition.
            quix_backlogs = create_backlog_pair(topics, experiment, QUIX_ROW_COUNT * scale, key=b"k")
            readers = {
                OLOS_LABEL: (
                    Backlog.run_olos,
                    create_backlog_pair(topics, experiment, row_count * scale, key=b"k"),
                ),
                QUIX_LABEL: (lambda backlog: backlog.run_peer(*command), quix_backlogs),
            }
            ratio = compare_readers(f"{covariate_count} covariates", readers, QUIX_LABEL, repeat_count)
        yield f"15 times less CPU than Quix Streams at {covariate_count} covariates", ratio >= 15
