"""The generated events have the documented order, repeats and redeliveries, and their JSON is faithful."""

import json
from datetime import datetime

import numpy as np
import pytest

from benchmarks import events
from benchmarks.events import ARMS, MAX_DISORDER_MS, WINDOW_MS, EventStream


@pytest.mark.parametrize("covariate_count", [0, 3])
def test_json_matches_columns(covariate_count):
    (batch,) = EventStream(200, WINDOW_MS, covariate_count).generate_batches()
    for index, record in enumerate(map(json.loads, batch.encode_exposures())):
        exposure = {name: column[index] for name, column in batch.exposures.items()}
        assert record["userId"] == f"user-{exposure['unit']}"
        assert round(1000 * datetime.fromisoformat(record["timestamp"]).timestamp()) == exposure["time"]
        assert record["properties"] == {
            "experiment_name": "checkout",
            "variant": ARMS[exposure["arm"]],
            **{f"x{column_index}": value for column_index, value in enumerate(exposure["covariates"])},
        }
    orders = list(map(json.loads, batch.encode_orders()))
    assert [round(100 * order["total"]) for order in orders] == batch.orders["cents"].tolist()
    assert [order["created_at"] for order in orders] == batch.orders["time"].tolist()


def test_stream_has_bounded_disorder_repeats_and_redeliveries(monkeypatch):
    monkeypatch.setattr(events, "BATCH_UNIT_COUNT", 700)
    batches = list(EventStream(10_000, WINDOW_MS).generate_batches())
    for tables in zip(*batches, strict=True):
        times = np.concatenate([table["time"] for table in tables])
        assert 0 < (np.maximum.accumulate(times) - times).max() < MAX_DISORDER_MS
    units = np.concatenate([batch.exposures["unit"] for batch in batches])
    assert np.array_equal(np.unique(units), np.arange(10_000))
    assert len(units) > 15_000
    order_ids = np.concatenate([batch.orders["id"] for batch in batches])
    assert 0.01 < 1 - len(np.unique(order_ids)) / len(order_ids) < 0.03


def test_seed_determines_events():
    first, repeated, other = (
        next(EventStream(100, WINDOW_MS, seed=seed).generate_batches()).encode_orders() for seed in (1, 1, 2)
    )
    assert first == repeated != other
