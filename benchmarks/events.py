"""A seeded stream of raw JSON exposures and orders, and the olos configuration that joins them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

HOUR_MS = 3_600_000
WINDOW_MS, GRACE_MS, MAX_DISORDER_MS = 24 * HOUR_MS, 600_000, 30_000
DEFAULT_START_TIME_MS = 1_767_225_600_000  # 2026-01-01T00:00:00Z
ARMS = ("control", "one-page")
BATCH_UNIT_COUNT = 50_000
MEAN_REPEAT_COUNT, MEAN_REPEAT_DELAY_MS = 1.0, 2 * HOUR_MS
BASE_ORDER_RATE, TREATMENT_RATE_RATIO, MEAN_ORDER_DELAY_MS = 0.5, 1.05, 6 * HOUR_MS
REDELIVERY_PROBABILITY = 0.02

type Columns = dict[str, np.ndarray]


class EventBatch(NamedTuple):
    """The events of one interval as columns, in sending order. ``time`` is in epoch milliseconds.

    Both tables have ``unit`` and ``time``. ``exposures`` also has ``arm`` and ``covariates``, and ``orders``
    has ``id`` and ``cents``.
    """

    exposures: Columns
    orders: Columns

    @property
    def event_count(self) -> int:
        return len(self.exposures["unit"]) + len(self.orders["unit"])

    def encode_exposures(self) -> list[bytes]:
        """Return Segment-style track calls, with ISO 8601 times."""
        exposures = self.exposures
        times = pc.replace_substring(
            pa.array(exposures["time"].astype("datetime64[ms]")).cast(pa.string()), " ", "T"
        )
        return _concatenate_text(
            *('{"type":"track","event":"Experiment Viewed","userId":"user-', exposures["unit"]),
            *('","timestamp":"', times, 'Z","properties":{"experiment_name":"checkout","variant":"'),
            *(pa.array(ARMS).take(exposures["arm"]), '"'),
            *(
                part
                for index, values in enumerate(exposures["covariates"].T)
                for part in (f',"x{index}":', values)
            ),
            "}}",
        )

    def encode_orders(self) -> list[bytes]:
        """Return order records, with times in epoch milliseconds."""
        orders = self.orders
        return _concatenate_text(
            *('{"order_id":"order-', orders["id"], '","customer":{"id":"user-', orders["unit"]),
            *('"},"created_at":', orders["time"], ',"currency":"USD","total":', orders["cents"] / 100, "}"),
        )


@dataclass(frozen=True)
class EventStream:
    """The events of ``unit_count`` units, whose first exposures are evenly spaced over ``duration_ms``.

    Events are sent up to MAX_DISORDER_MS after their time, so none is late. Like a snapshot of live topics,
    the stream omits the repeated exposures and the orders that are sent after its end.
    """

    unit_count: int
    duration_ms: int
    covariate_count: int = 10
    seed: int = 0
    start_time_ms: int = DEFAULT_START_TIME_MS
    first_unit: int = 0

    def generate_batches(self) -> Iterator[EventBatch]:
        """Yield one batch for every BATCH_UNIT_COUNT new units. Memory is bounded by the unsent events."""
        generator = np.random.default_rng(self.seed)
        unsent_exposures, unsent_orders = [], []
        for start_index in range(0, self.unit_count, BATCH_UNIT_COUNT):
            stop_index = min(start_index + BATCH_UNIT_COUNT, self.unit_count)
            first_exposures = self._draw_first_exposures(generator, np.arange(start_index, stop_index))
            repeats = _draw_repeated_exposures(generator, first_exposures)
            unsent_exposures += [_add_send_times(generator, table) for table in (first_exposures, repeats)]
            unsent_orders.append(_add_send_times(generator, _draw_orders(generator, first_exposures)))
            stop_time = self._compute_exposure_times(stop_index)
            if stop_index == self.unit_count:
                stop_time += MAX_DISORDER_MS
            yield EventBatch(
                *(_pop_sent_rows(tables, stop_time) for tables in (unsent_exposures, unsent_orders))
            )

    def count_closed_units(self, watermark_ms: int) -> int:
        """Return the number of units whose window ends at or before ``watermark_ms``."""
        times = self._compute_exposure_times(np.arange(self.unit_count))
        return int(np.count_nonzero(times + WINDOW_MS <= watermark_ms))

    def build_config(self, exposure_topic: str = "exposures", order_topic: str = "orders") -> str:
        """Return the ``[[sources]]`` and ``[[experiments]]`` tables as TOML."""
        return f"""
[[sources]]
name = "exposures"
topic = {json.dumps(exposure_topic)}
where = {{ event = "Experiment Viewed" }}
unit = "userId"
time = "timestamp"

[[sources]]
name = "orders"
topic = {json.dumps(order_topic)}
unit = "customer.id"
time = "created_at"
id = "order_id"

[[experiments]]
name = "checkout"
source = "exposures"
window = "{WINDOW_MS // 1000}s"
grace = "{GRACE_MS // 1000}s"
treatment = "properties.variant"
control = "{ARMS[0]}"
arms = ["{ARMS[1]}"]
propensity = {{ {ARMS[0]} = 0.5, {ARMS[1]} = 0.5 }}
numeric = {json.dumps([f"properties.x{index}" for index in range(self.covariate_count)])}
outcomes = [
  {{ name = "converted", type = "binary", source = "orders" }},
  {{ name = "revenue", type = "continuous", source = "orders", aggregate = "sum", field = "total" }},
]
"""

    def _compute_exposure_times(self, indices):
        return self.start_time_ms + indices * self.duration_ms // self.unit_count

    def _draw_first_exposures(self, generator, indices) -> Columns:
        return {
            "unit": self.first_unit + indices,
            "time": self._compute_exposure_times(indices),
            "arm": generator.integers(len(ARMS), size=len(indices)),
            "covariates": generator.normal(size=(len(indices), self.covariate_count)).round(3),
        }


def _draw_repeated_exposures(generator, first_exposures: Columns) -> Columns:
    counts = generator.poisson(MEAN_REPEAT_COUNT, len(first_exposures["unit"]))
    repeats = {name: column.repeat(counts, axis=0) for name, column in first_exposures.items()}
    repeats["time"] += 1 + generator.exponential(MEAN_REPEAT_DELAY_MS, counts.sum()).astype(np.int64)
    return repeats


def _draw_orders(generator, first_exposures: Columns) -> Columns:
    """Return the units' orders with redeliveries. The order rate depends on the arm and on ``x0``."""
    rates = BASE_ORDER_RATE * TREATMENT_RATE_RATIO ** first_exposures["arm"]
    counts = generator.poisson(rates * np.exp(0.5 * first_exposures["covariates"][:, :1].sum(axis=1)))
    order_count, units = counts.sum(), first_exposures["unit"].repeat(counts)
    delays = generator.exponential(MEAN_ORDER_DELAY_MS, order_count).astype(np.int64)
    orders = {
        "unit": units,
        "time": first_exposures["time"].repeat(counts) + delays,
        "id": 1000 * units + np.arange(order_count) - (counts.cumsum() - counts).repeat(counts),
        "cents": generator.lognormal(8, 0.8, order_count).astype(np.int64),
    }
    delivery_counts = 1 + (generator.random(order_count) < REDELIVERY_PROBABILITY)
    return {name: column.repeat(delivery_counts) for name, column in orders.items()}


def _add_send_times(generator, table: Columns) -> Columns:
    """Return ``table`` with a ``send_time`` column, sorted by that column."""
    send_times = table["time"] + generator.integers(MAX_DISORDER_MS, size=len(table["time"]))
    return _select_rows(table | {"send_time": send_times}, np.argsort(send_times, kind="stable"))


def _pop_sent_rows(tables: list[Columns], stop_time: int) -> Columns:
    """Remove the rows with ``send_time`` < ``stop_time`` from ``tables``, and return those rows in order."""
    splits = [(table, table["send_time"].searchsorted(stop_time)) for table in tables]
    sent = {name: np.concatenate([table[name][:index] for table, index in splits]) for name in tables[0]}
    remainders = (_select_rows(table, slice(index, None)) for table, index in splits)
    tables[:] = [table for table in remainders if len(table["unit"])]
    return _select_rows(sent, np.argsort(sent["send_time"], kind="stable"))


def _select_rows(table: Columns, indices) -> Columns:
    return {name: column[indices] for name, column in table.items()}


def _concatenate_text(*parts) -> list[bytes]:
    """Concatenate ``parts``, which are strings and columns, into one value for each row."""
    texts = [part if isinstance(part, str) else pa.array(part).cast(pa.string()) for part in parts]
    return pc.binary_join_element_wise(*texts, "").cast(pa.binary()).to_pylist()
