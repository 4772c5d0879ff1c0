import json
from itertools import islice

import numpy as np
import pytest

from consumer.config import Settings
from consumer.decoding import Decoder
from consumer.demo import traffic
from consumer.demo.traffic import generate_messages, limit_rate
from estimators.simulation import compute_handbook_effect

MINIMAL_EXPERIMENT = {
    "name": "plain",
    "treatment": "a",
    "control": 0,
    "arms": [1],
    "numeric": [{"field": "w", "size": 4}],
    "outcomes": [{"field": "y", "type": "binary"}],
}
FULL_EXPERIMENT = {
    "name": "rich",
    "where": {"event.campaign": ["spring", "summer"]},
    "treatment": "event.offer.kind",
    "control": "none",
    "arms": ["coupon", "gift"],
    "propensity": "event.offer.chance",
    "numeric": ["age", {"field": "w", "size": 4}],
    "categorical": ["country"],
    "segments": ["country", "device"],
    "unit": "user",
    "outcomes": [
        {"field": "state", "type": "binary", "success": "paid"},
        {"field": "spend", "type": "continuous"},
    ],
}


def decode_simulated_rows(row_count, *experiments, **options):
    settings = Settings.model_validate({"experiments": experiments})
    return Decoder(settings).decode(list(islice(generate_messages(settings, seed=1, **options), row_count)))


def compute_ipw_effect(rows):
    return np.mean(rows.outcomes[:, 0] * np.where(rows.treatment, 1, -1) / rows.propensity)


def test_every_configured_field_is_filled():
    (decoded,) = decode_simulated_rows(500, FULL_EXPERIMENT)
    rows = decoded.rows
    assert len(decoded.index) == len(set(rows.units)) == 500
    assert set(rows.treatment) == {0, 1, 2}
    assert set(rows.outcomes[:, 0]) == {0, 1}
    assert np.isfinite(np.column_stack([rows.covariates, rows.outcomes, rows.segments])).all()


def test_filtered_experiments_alternate_and_an_unfiltered_one_accepts_every_record():
    winter = FULL_EXPERIMENT | {"name": "winter", "where": {"event.campaign": "winter"}}
    decoded = decode_simulated_rows(600, FULL_EXPERIMENT, winter, MINIMAL_EXPERIMENT)
    assert [len(batch.index) for batch in decoded] == [200, 200, 600]
    assert not any(batch.rejects for batch in decoded)


def test_arms_follow_a_fixed_allocation():
    (decoded,) = decode_simulated_rows(10_000, MINIMAL_EXPERIMENT | {"propensity": {"0": 0.9, "1": 0.1}})
    assert decoded.rows.treatment.mean() == pytest.approx(0.1, abs=0.012)


def test_confounding_hides_the_known_effect_until_it_flips():
    (decoded,) = decode_simulated_rows(80_000, MINIMAL_EXPERIMENT | {"propensity": "p"}, flip_after=40_000)
    before, after = decoded.rows.take(slice(40_000)), decoded.rows.take(slice(40_000, None))
    assert before.outcomes[before.treatment == 1].mean() < before.outcomes[before.treatment == 0].mean()
    assert compute_ipw_effect(before) == pytest.approx(compute_handbook_effect(0.3), abs=0.025)
    assert compute_ipw_effect(after) == pytest.approx(compute_handbook_effect(-0.3), abs=0.025)


def test_the_effect_is_negative_when_lower_is_better():
    outcomes = [{"field": "y", "type": "binary", "better": "lower"}]
    (decoded,) = decode_simulated_rows(40_000, MINIMAL_EXPERIMENT | {"propensity": "p", "outcomes": outcomes})
    assert compute_ipw_effect(decoded.rows) == pytest.approx(compute_handbook_effect(-0.3), abs=0.025)


def test_unseeded_runs_generate_distinct_units():
    settings = Settings.model_validate({"experiments": [FULL_EXPERIMENT]})
    assert len({json.loads(next(generate_messages(settings)))["user"] for _ in range(3)}) == 3


@pytest.mark.parametrize("rate", [0.5, 2000])
def test_messages_are_limited_to_the_requested_rate(monkeypatch, rate):
    sleep_durations = []
    monkeypatch.setattr(traffic.time, "sleep", sleep_durations.append)
    monkeypatch.setattr(traffic.time, "monotonic", lambda: sum(sleep_durations))
    assert len(list(limit_rate([b""] * 1001, rate))) == 1001
    assert sum(sleep_durations) == pytest.approx(1000 / rate)
