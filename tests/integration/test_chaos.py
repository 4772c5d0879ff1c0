"""The short form of `make chaos`: one fault of each kind on rows, and a few faults on raw events."""

from dataclasses import replace

import pytest

from benchmarks.chaos.checks import ROW_CHECKS
from benchmarks.chaos.events import EVENT_CHECKS, EventFiles
from benchmarks.chaos.stream import RecordFile
from benchmarks.chaos.trial import run_trial
from tests.support.kafka.cluster import Cluster
from tests.support.kafka.topics import TopicClient
from tests.support.service import Service

# The first test's duration includes the whole trial.
pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def completed_trial(tmp_path_factory):
    """The service and its input records, after the faults have been injected."""
    directory = tmp_path_factory.mktemp("chaos")
    records = RecordFile.write(directory, row_count=120_000, seed=0)
    with Cluster() as cluster, Service(TopicClient(cluster.get_bootstrap_servers()), directory) as service:
        run_trial(cluster, service, records, "classic", fault_count=7, seed=0)
        yield service, records


@pytest.mark.parametrize("check", ROW_CHECKS.values())
def test_invariant_holds_after_every_kind_of_fault(completed_trial, check):
    is_satisfied, details = check(*completed_trial)
    assert is_satisfied, details


@pytest.mark.parametrize("check", ROW_CHECKS.values())
def test_invariant_check_detects_a_single_wrong_record(completed_trial, check, tmp_path):
    service, records = completed_trial
    lines = list(records)
    row = next(row for row in range(records.row_count) if row not in records.invalid_messages)
    lines[row] = b"broken"
    (path := tmp_path / "records.jsonl").write_bytes(b"\n".join([*lines, b""]))
    is_satisfied, details = check(
        service, RecordFile(path, records.row_count, records.invalid_messages | {row: lines[row]})
    )
    assert not is_satisfied, details


@pytest.fixture(scope="module")
def completed_event_trial(tmp_path_factory):
    """The service and its raw events, after a worker has been killed and another terminated."""
    directory = tmp_path_factory.mktemp("event_chaos")
    events = EventFiles.write(directory, event_count=60_000, seed=0)
    with Cluster() as cluster, Service(TopicClient(cluster.get_bootstrap_servers()), directory) as service:
        run_trial(cluster, service, events, "classic", fault_count=2, seed=0)
        yield service, events


@pytest.mark.parametrize("check", EVENT_CHECKS.values())
def test_event_invariant_holds_after_faults(completed_event_trial, check):
    is_satisfied, details = check(*completed_event_trial)
    assert is_satisfied, details


@pytest.mark.parametrize("check", EVENT_CHECKS.values())
def test_event_invariant_check_detects_a_single_missing_unit(completed_event_trial, check, tmp_path):
    service, events = completed_event_trial
    wrong_events = replace(
        events,
        directory=tmp_path,
        stream=replace(events.stream, unit_count=events.stream.unit_count - 1),
        invalid_messages=dict(list(events.invalid_messages.items())[1:]),
    )
    for name in ("exposures", "orders"):
        lines = events.get_path(name).read_bytes().splitlines(keepends=True)
        wrong_events.get_path(name).write_bytes(b"".join(line for line in lines if b'"user-7"' not in line))
    is_satisfied, details = check(service, wrong_events)
    assert not is_satisfied, details
