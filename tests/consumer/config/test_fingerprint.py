import json
from pathlib import Path
from typing import get_args

import pytest

from consumer.config import Experiment, Settings
from consumer.config.base import ConfigSection
from consumer.config.fingerprint import KEY_CLASSIFICATIONS
from consumer.config.input import InputSettings
from consumer.config.sources import Source
from consumer.state.keys import compute_fingerprint as fingerprint
from tests.support.inputs import build_settings

# Commit ac37291 computed these fingerprints. Never regenerate them: stored states carry the same values.
FORMAT_1_CASES = json.loads(Path(__file__).with_name("format_1_fingerprints.json").read_text())


def compute_fingerprint(settings):
    return fingerprint(settings.get_fingerprint_settings(settings.experiments[0]), "topic")


def compute_outcome_fingerprint(**keys):
    return compute_fingerprint(build_settings(outcomes=[{"field": "y", "type": "continuous"} | keys]))


def find_section_types(annotation):
    if isinstance(annotation, type) and issubclass(annotation, ConfigSection):
        return {annotation}
    return set().union(*map(find_section_types, get_args(annotation)))


@pytest.mark.parametrize("case", FORMAT_1_CASES.values(), ids=FORMAT_1_CASES)
def test_a_format_1_configuration_keeps_its_fingerprint(case):
    assert compute_fingerprint(Settings.model_validate(case["configuration"])) == case["fingerprint"]


@pytest.mark.parametrize("section_type", KEY_CLASSIFICATIONS)
def test_every_key_is_classified_exactly_once(section_type):
    classified_keys = [key for keys in KEY_CLASSIFICATIONS[section_type] for key in keys]
    assert sorted(classified_keys) == sorted(section_type.model_fields)


def test_every_section_that_affects_the_state_is_classified():
    section_types = {Experiment, InputSettings, Source}
    for section_type, classification in KEY_CLASSIFICATIONS.items():
        for key in section_type.model_fields.keys() - classification.stateless:
            section_types |= find_section_types(section_type.model_fields[key].annotation)
    assert section_types == KEY_CLASSIFICATIONS.keys()


@pytest.mark.parametrize(
    "keys", [{"missing": "unknown"}, {"missing": None}, {"better": "lower", "margin": 1}]
)
def test_a_stateless_outcome_setting_keeps_the_fingerprint(keys):
    assert compute_outcome_fingerprint(**keys) == compute_outcome_fingerprint()


def test_each_fill_value_has_a_distinct_fingerprint():
    assert len({compute_outcome_fingerprint(missing=value) for value in (None, 0, 0.0, 1)}) == 3
