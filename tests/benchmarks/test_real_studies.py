import pytest

from benchmarks.study import real_studies
from tests.support.reference_data import require_reference_file


def require_study_files(name):
    require_reference_file("references.json")
    require_reference_file(real_studies.load_study(name)["file"])


@pytest.mark.parametrize("name", real_studies.STUDY_NAMES)
def test_shuffled_replay_on_four_partitions_matches_reference(name):
    require_study_files(name)
    findings = real_studies.evaluate_study(
        name, [{"": real_studies.replay_study(name, "--shuffle", "--partitions", "4")}]
    )
    assert findings
    assert [finding for finding in findings if not finding.passed] == []


def test_file_sorted_by_treatment_recommends_shuffle():
    require_study_files("sipp_401k")
    (record,) = real_studies.replay_study("sipp_401k")
    assert record["verdict"] == "unhealthy"
    assert [problem["kind"] for problem in record["problems"] if "--shuffle" in problem["message"]] == [
        "assignment"
    ]
