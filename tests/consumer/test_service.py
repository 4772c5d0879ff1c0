"""End-to-end tests with real processes, on the embedded broker."""

import json
import re

import pytest

from consumer.demo.embedded_broker import run_embedded_broker
from tests.support import handbook
from tests.support.http_client import fetch_text
from tests.support.kafka.topics import TopicClient
from tests.support.service import Service, get_reproducible_fields
from tests.support.waiting import wait_until
from tests.support.workers import run_olos

EMBEDDED_PARTITION_COUNT = 4
VALID_ROW_COUNT = 5_037
INVALID_MESSAGE = b'{"a": 7, "y": 1}'


@pytest.fixture(scope="module")
def data_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("service") / "rows.jsonl"
    path.write_bytes(b"\n".join([*handbook.generate_messages(VALID_ROW_COUNT), INVALID_MESSAGE]))
    return path


@pytest.fixture(scope="module")
def service(data_path):
    with run_embedded_broker() as address, Service(TopicClient(address), data_path.parent) as service:
        service.configure(handbook.build_experiment_config())
        service.start()
        result = run_olos("produce", data_path, "-c", service.config_path)
        assert result.returncode == 0, result.stderr
        service.wait_for_offsets(VALID_ROW_COUNT + 1)
        yield service


def test_the_published_record_equals_that_of_replay(service, data_path):
    (published,) = service.read_latest_records().values()
    (replayed,) = service.replay_file(data_path, EMBEDDED_PARTITION_COUNT).values()
    assert published["n"] == VALID_ROW_COUNT
    assert get_reproducible_fields(published) == get_reproducible_fields(replayed)


def test_status_and_metrics_show_the_published_estimate(service):
    (published,) = service.read_latest_records().values()
    status = json.loads(run_olos("status", "-c", service.config_path, "--json").stdout)
    (sample,) = service.workers[0].fetch_samples("olos_effect")
    assert status["estimate"] == sample.value == published["estimate"]


def test_the_invalid_record_is_a_dead_letter(service):
    dead_letters = wait_until(lambda: service.topics.read(service.dead_letter_topic), "a dead letter")
    assert [record.value() for record in dead_letters] == [INVALID_MESSAGE]


def test_a_worker_on_port_zero_logs_the_bound_port(tmp_path):
    with run_embedded_broker() as address, Service(TopicClient(address), tmp_path) as service:
        service.configure(handbook.build_experiment_config())
        worker = service.start(OLOS_HTTP__PORT="0")
        match = wait_until(lambda: re.search(r"status page at (\S+)\n", worker.log), "the page's address")
        assert fetch_text(f"{match[1]}healthz") == "ok\n"
