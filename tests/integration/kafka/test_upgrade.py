"""A rolling upgrade from the release that wrote format 1, under load and with the consumed input deleted."""

import io
import json
import subprocess
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from confluent_kafka import TopicPartition

from tests.support.service import PROTOCOLS
from tests.support.waiting import wait_until

RELEASED_COMMIT = "ac37291"
REPOSITORY = Path(__file__).resolve().parents[3]
PARTITION_COUNT = 4
# Past the initial batch of 3,200 rows, so that every checkpoint holds fitted models.
INITIAL_ROWS_PER_PARTITION = 4000
MAX_ROW_COUNT = 2_000_000
TRUE_EFFECT = 0.5
EXPERIMENTS = "".join(
    f"""
[[experiments]]
name = "{name}"
treatment = "arm"
control = 0
arms = [1]
numeric = ["age"]
outcomes = [{{ field = "spend", type = "continuous" }}]
monitoring.stale_seconds = 3
{propensity}
"""
    for name, propensity in [("given", 'propensity = { "0" = 0.5, "1" = 0.5 }'), ("learned", "")]
)


class Traffic:
    """Seeded rows for the input topic. Row ``i`` goes to partition ``i % PARTITION_COUNT``."""

    def __init__(self, service):
        random = np.random.default_rng(0)
        self.age = random.normal(size=MAX_ROW_COUNT)
        self.arm = random.integers(2, size=MAX_ROW_COUNT)
        self.spend = self.age + TRUE_EFFECT * self.arm + random.normal(size=MAX_ROW_COUNT)
        self.is_valid = np.arange(MAX_ROW_COUNT) % 997 != 0
        self.sent_count = 0
        self._service = service

    def send_rows(self, row_count):
        indices = range(self.sent_count, self.sent_count + row_count)
        self._service.topics.send(
            self._service.input_topic, map(self._encode_row, indices), start_index=indices[0]
        )
        self.sent_count += row_count

    @contextmanager
    def send_continuously(self):
        stop = threading.Event()

        def send_until_stopped():
            while not stop.wait(0.1):
                self.send_rows(50 * PARTITION_COUNT)

        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(send_until_stopped)
            try:
                yield
            finally:
                stop.set()
            future.result()

    def get_valid_indices(self, offsets):
        """Return the indices of the valid rows below ``offsets``, which is an estimate record's field."""
        indices = np.arange(self.sent_count)
        end_offsets = np.array([offsets.get(str(partition), 0) for partition in range(PARTITION_COUNT)])
        is_consumed = indices // PARTITION_COUNT < end_offsets[indices % PARTITION_COUNT]
        return indices[is_consumed & self.is_valid[indices]]

    def compute_difference(self, indices):
        """Return the difference between the arms' mean outcomes over the rows ``indices``."""
        spend, is_treated = self.spend[indices], self.arm[indices] == 1
        return spend[is_treated].mean() - spend[~is_treated].mean()

    def _encode_row(self, index):
        fields = {"arm": int(self.arm[index]), "age": self.age[index], "spend": self.spend[index]}
        return json.dumps(fields).encode() if self.is_valid[index] else b"not JSON"


@pytest.fixture(scope="module")
def released_source(tmp_path_factory):
    """The directory that holds the packages of the released commit."""
    command = ["git", "-C", REPOSITORY, "archive", RELEASED_COMMIT, "consumer", "estimators"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip(f"commit {RELEASED_COMMIT} is not in this checkout's history: run git fetch --unshallow")
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as packages:
        packages.extractall(directory)
    return directory


def start_worker(service, client_id, **environment):
    """Start a worker. The range assignor gives partition 0, and so the publisher's role, to the lowest id."""
    client = PROTOCOLS["classic"] | {"partition.assignment.strategy": "range", "client.id": client_id}
    service.configure(EXPERIMENTS, client=client, publish_seconds=0.3, checkpoint_seconds=0.5)
    return service.start(**environment).wait_until_ready()


def wait_for_commits(service, min_offset):
    def get_commits():
        commits = service.fetch_committed_offsets()
        return len(commits) == PARTITION_COUNT and min(commits.values()) >= min_offset and commits

    return wait_until(get_commits, f"every partition to commit offset {min_offset}")


def delete_consumed_input(service, min_offset):
    """Delete the input below the committed offsets, as retention would, once they reach ``min_offset``."""
    commits = wait_for_commits(service, min_offset)
    ends = [TopicPartition(service.input_topic, partition, offset) for partition, offset in commits.items()]
    for deletion in service.topics.admin.delete_records(ends).values():
        assert deletion.result().low_watermark >= min_offset


def is_incomplete(record):
    return "incomplete" in {problem["kind"] for problem in record["problems"]}


def is_from_upgraded_worker(record):
    return "group" in record


@pytest.mark.parametrize("is_publisher_upgraded_first", [True, False])
def test_rolling_upgrade_loses_and_repeats_nothing(service, released_source, is_publisher_upgraded_first):
    service.topics.create(service.input_topic, PARTITION_COUNT)
    traffic = Traffic(service)
    traffic.send_rows(INITIAL_ROWS_PER_PARTITION * PARTITION_COUNT)
    first_id, second_id = ("a", "b") if is_publisher_upgraded_first else ("b", "a")

    def get_end_offset():
        return traffic.sent_count // PARTITION_COUNT

    with traffic.send_continuously():
        first = start_worker(service, first_id, PYTHONPATH=str(released_source))
        second = start_worker(service, second_id, PYTHONPATH=str(released_source))
        service.wait_for_records(lambda record: not is_incomplete(record), "a complete report of the release")
        assert first.stop() == 0
        delete_consumed_input(service, get_end_offset())
        assert not any(map(is_from_upgraded_worker, service.read_published_records()))

        upgraded = [start_worker(service, first_id)]
        mixed_offset = get_end_offset() + 1

        def is_mixed_report(record):
            if not is_publisher_upgraded_first:
                # The released publisher cannot read the summaries of the upgraded worker.
                return is_incomplete(record) and not is_from_upgraded_worker(record)
            is_current = min(record["offsets"].values(), default=0) >= mixed_offset
            return is_from_upgraded_worker(record) and is_current and not is_incomplete(record)

        service.wait_for_records(is_mixed_report, "a report while both versions run")
        delete_consumed_input(service, mixed_offset)
        assert second.stop() == 0
        upgraded.append(start_worker(service, second_id))
        delete_consumed_input(service, get_end_offset())

    def is_final_report(record):
        return sum(record["offsets"].values()) == traffic.sent_count and not is_incomplete(record)

    final_records = service.wait_for_records(is_final_report, "a complete report of every row").values()
    assert sorted(record["experiment"] for record in final_records) == ["given", "learned"]
    for record in final_records:
        assert is_from_upgraded_worker(record)
        assert record["n"] == record["n_scored"] == traffic.is_valid[: traffic.sent_count].sum()
        assert record["estimate"] == pytest.approx(TRUE_EFFECT, abs=4 * record["std_error"])
        assert record["unadjusted"] is not None
        assert (record["verdict"], record["problems"]) == ("benefit", [])
    assert [worker.stop() for worker in upgraded] == [0, 0]

    for record in service.read_published_records():
        assert record["generation"] == 0
        assert is_incomplete(record) or len(record["offsets"]) == PARTITION_COUNT
        indices = traffic.get_valid_indices(record["offsets"])
        assert record["n"] == len(indices)
        if record["unadjusted"] is not None:
            assert record["unadjusted"]["estimate"] == pytest.approx(
                traffic.compute_difference(indices), 1e-9
            )


def test_released_worker_exits_and_keeps_an_upgraded_checkpoint(service, released_source):
    service.topics.create(service.input_topic, PARTITION_COUNT)
    Traffic(service).send_rows(100 * PARTITION_COUNT)
    upgraded = start_worker(service, "a")
    delete_consumed_input(service, 100)
    assert upgraded.stop() == 0
    state_record_count = len(service.topics.read(service.state_topic))

    released = service.start(PYTHONPATH=str(released_source))
    assert released.wait() == 1
    assert "upgrade olos" in released.log
    assert len(service.topics.read(service.state_topic)) == state_record_count
