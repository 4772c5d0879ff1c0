"""A real three-arm trial through Apache Kafka: six partitions, two workers."""

import gzip
import json

import pytest

from tests.support.kafka.topics import TopicClient
from tests.support.reference_data import require_reference_file
from tests.support.service import Service, get_reproducible_fields_by_key, index_by_key
from tests.support.waiting import wait_until
from tests.support.workers import run_olos

ROW_COUNT = 64_000
EXPERIMENT = """
[[experiments]]
name = "email"
treatment = "segment"
control = "No E-Mail"
arms = ["Mens E-Mail", "Womens E-Mail"]
propensity = { "No E-Mail" = 0.3334, "Mens E-Mail" = 0.3333, "Womens E-Mail" = 0.3333 }
numeric = ["recency", "history", "mens", "womens", "newbie"]
categorical = ["history_segment", "zip_code", "channel"]
outcomes = [
  { field = "visit", type = "binary" },
  { field = "conversion", type = "binary" },
  { field = "spend", type = "continuous" },
]
"""


def start_two_workers(service):
    service.topics.create(service.input_topic, 6)
    service.configure(EXPERIMENT, checkpoint_seconds=1)
    return service.start_balanced(2)


def produce_file(service, data_path):
    result = run_olos("produce", data_path, "-c", service.config_path)
    assert result.returncode == 0, result.stderr


@pytest.fixture(scope="module")
def completed_service(kafka_address, tmp_path_factory):
    """A running service that has consumed the whole trial."""
    data_path = require_reference_file("hillstrom.csv.gz")
    with (
        TopicClient(kafka_address) as topics,
        Service(topics, tmp_path_factory.mktemp("hillstrom")) as service,
    ):
        start_two_workers(service)
        produce_file(service, data_path)
        service.wait_for_offsets(ROW_COUNT)
        yield service


def test_every_arm_and_outcome_is_within_half_a_standard_error_of_doubleml(completed_service):
    contrasts = json.loads(require_reference_file("references.json").read_text())["studies"]["hillstrom"][
        "contrasts"
    ]
    records = completed_service.read_latest_records()
    assert len(records) == len(contrasts) == 6
    for contrast in contrasts:
        record, linear = records["email", contrast["outcome"], contrast["arm"], None], contrast["linear"]
        assert record["n"] == ROW_COUNT
        assert record["estimate"] == pytest.approx(linear["estimate"], abs=0.5 * linear["std_error"])


def test_status_agrees_with_the_output_topic(completed_service):
    lines = run_olos("status", "-c", completed_service.config_path, "--json").stdout.splitlines()
    assert get_reproducible_fields_by_key(
        index_by_key(map(json.loads, lines))
    ) == get_reproducible_fields_by_key(completed_service.read_latest_records())


@pytest.mark.parametrize(
    ("metric_name", "get_value"),
    [
        ("olos_effect", lambda record: record["estimate"]),
        ("olos_effect_lower", lambda record: record["interval"][0]),
        ("olos_effect_upper", lambda record: record["interval"][1]),
        ("olos_observations", lambda record: record["n"]),
    ],
)
def test_metrics_agree_with_the_output_topic_without_duplicates(completed_service, metric_name, get_value):
    samples = [sample for worker in completed_service.workers for sample in worker.fetch_samples(metric_name)]
    scraped = [(sample.labels["outcome"], sample.labels["arm"], sample.value) for sample in samples]
    published = [
        (record["outcome"], record["arm"], get_value(record))
        for record in completed_service.read_latest_records().values()
    ]
    assert sorted(scraped) == sorted(published)


def test_replay_gives_identical_estimates(completed_service):
    completed_service.assert_agrees_with_replay(require_reference_file("hillstrom.csv.gz"), ROW_COUNT)


def test_killing_the_publisher_leaves_estimates_identical(completed_service, service, tmp_path):
    header, *lines = gzip.decompress(require_reference_file("hillstrom.csv.gz").read_bytes()).splitlines(
        keepends=True
    )

    def produce_rows(start, stop):
        (part_path := tmp_path / f"from-{start}.csv").write_bytes(header + b"".join(lines[start:stop]))
        produce_file(service, part_path)

    workers = start_two_workers(service)
    # Each boundary is a multiple of 6, so every row has the same partition as in the uninterrupted run.
    produce_rows(0, 24_006)
    wait_until(
        lambda: sum(service.fetch_committed_offsets().values()) == 24_006, "a checkpoint of every partition"
    )
    service.wait_for_offsets(24_006)
    (publisher,) = [worker for worker in workers if worker.fetch_samples("olos_effect")]
    produce_rows(24_006, 32_004)
    publisher.kill()
    produce_rows(32_004, ROW_COUNT)
    assert get_reproducible_fields_by_key(
        service.wait_for_offsets(ROW_COUNT)
    ) == get_reproducible_fields_by_key(completed_service.read_latest_records())
