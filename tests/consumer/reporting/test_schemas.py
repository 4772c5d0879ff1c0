import re
from pathlib import Path
from typing import get_args

from consumer.config.monitoring import MonitoringSettings
from consumer.reporting.schemas import Alarm, EstimateRecord, ProblemKind, Verdict

DOCS = Path(__file__).resolve().parents[3] / "docs"


def read_quoted_names(page):
    return set(re.findall(r"`(\w+)`", (DOCS / page).read_text()))


def test_documented_example_has_every_record_field():
    example = re.search(r"```json\n(.*?)```", (DOCS / "output.md").read_text(), re.DOTALL)[1]
    assert EstimateRecord.model_validate_json(example).model_fields_set == set(EstimateRecord.model_fields)


def test_every_field_verdict_problem_and_setting_is_documented():
    assert {*EstimateRecord.model_fields, *Alarm.model_fields} <= read_quoted_names("output.md")
    assert {
        *get_args(Verdict),
        *get_args(ProblemKind),
        *MonitoringSettings.model_fields,
    } <= read_quoted_names("monitoring.md")
