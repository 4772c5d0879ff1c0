import re
import tomllib
from datetime import timedelta
from pathlib import Path

import pytest
from pydantic import ValidationError

from consumer.config import Settings, load_settings
from consumer.decoding.timestamps import MICROSECOND
from consumer.errors import UsageError
from consumer.join.plan import create_join_plans
from tests.support.events import EXPERIMENT, SOURCES, create_settings

CONVERTED = EXPERIMENT["outcomes"][0]
PAST = {"name": "past", "source": "orders", "aggregate": "count", "lookback": "28d"}
ROWS = {"source": None, "window": None, "grace": None, "outcomes": [{"field": "y", "type": "binary"}]}
EXAMPLE = re.findall(
    r"```toml\n(.*?)```", (Path(__file__).parents[3] / "docs/events.md").read_text(), re.DOTALL
)[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"window": 24}, "a number with the unit s, m, h or d"),
        ({"window": "0s"}, "greater than 0"),
        ({"window": None}, "outcome 'converted' has no window"),
        ({"source": "exposure"}, "did you mean 'exposures'"),
        ({"unit": "user"}, "set unit in the [[sources]] table"),
        ({"outcomes": [{"name": "y", "type": "binary"}]}, "outcome 'y' needs source"),
        ({"outcomes": [{"type": "binary", "source": "orders"}]}, "field is missing"),
        ({"outcomes": [CONVERTED | {"type": "continuous"}]}, "set aggregate to count"),
        ({"outcomes": [CONVERTED | {"aggregate": "count"}]}, 'needs type = "continuous"'),
        ({"outcomes": [CONVERTED | {"aggregate": "last"}]}, "which needs field"),
        ({"outcomes": [CONVERTED, CONVERTED | {"window": "2h"}]}, "converted"),
        ({"numeric": [PAST | {"aggregate": "sum"}]}, "covariate 'past' has aggregate"),
        ({"numeric": [PAST | {"name": "converted"}]}, "cannot be a covariate"),
        (ROWS | {"window": "1h"}, "window needs the experiment's source"),
        (ROWS | {"numeric": [PAST]}, "a lookback covariate needs the experiment's source"),
        (ROWS | {"outcomes": [CONVERTED]}, "source of outcome 'converted' needs the experiment's source"),
        (ROWS | {"grace": "1h"}, "grace needs time"),
    ],
)
def test_contradictory_experiment_keys_are_refused(keys, message):
    with pytest.raises(ValidationError, match=re.escape(message)):
        create_settings(**keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"name": "exposures"}, "source names"),
        ({"topic": "estimates"}, "olos writes that topic"),
        ({"format": "avro"}, "add [input.registry]"),
        ({"topic": "views", "envelope": "connect"}, "one format and envelope"),
    ],
)
def test_conflicting_sources_are_refused(keys, message):
    with pytest.raises(ValidationError, match=re.escape(message)):
        create_settings([SOURCES[0], SOURCES[1] | keys])


def test_an_error_in_a_lookback_covariate_names_its_key(tmp_path):
    (path := tmp_path / "olos.toml").write_text(EXAMPLE.replace('"28d"', '"4w"'))
    with pytest.raises(UsageError, match=r"experiments\[0\]\.numeric\[1\]\.lookback: a duration is[^|]*$"):
        load_settings(path)


@pytest.mark.parametrize(("window", "grace"), [("100s", timedelta(seconds=10)), ("30d", timedelta(hours=1))])
def test_grace_defaults_to_a_tenth_of_the_shortest_window(window, grace):
    outcomes = [CONVERTED, CONVERTED | {"name": "slow", "window": "60d"}]
    [plan] = create_join_plans(create_settings(window=window, grace=None, outcomes=outcomes))
    assert plan.grace == grace // MICROSECOND


def test_outcomes_that_share_a_window_form_one_stream():
    [plan] = create_join_plans(Settings.model_validate(tomllib.loads(EXAMPLE)))
    names = [[outcome.field for outcome in window.experiment.outcomes] for window in plan.windows]
    assert names == [["converted_1h"], ["converted", "orders", "revenue"]]
    assert plan.windows[0].experiment.covariate_names == ("age", "past_revenue")


def test_only_the_sources_of_an_experiment_affect_its_state():
    def dump_settings(sources):
        settings = create_settings(sources)
        return settings.get_fingerprint_settings(settings.experiments[0])

    assert dump_settings([*SOURCES, SOURCES[1] | {"name": "unused"}]) == dump_settings(SOURCES)
    assert dump_settings([SOURCES[0], SOURCES[1] | {"id": "other"}]) != dump_settings(SOURCES)
