"""A Segment-style stream of raw events, and the example files of events."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np

from tests.support.commands import EXAMPLES_DIRECTORY

CHECKOUT_CONFIG_PATH = EXAMPLES_DIRECTORY / "checkout.toml"
EXPOSURES_PATH, ORDERS_PATH = EXAMPLES_DIRECTORY / "exposures.csv", EXAMPLES_DIRECTORY / "orders.jsonl"
FOLLOW_UP_CONFIG_PATH = EXAMPLES_DIRECTORY / "follow_up.toml"
PATIENT_EVENTS_PATH = EXAMPLES_DIRECTORY / "patient_events.csv"
START = datetime(2026, 3, 2, tzinfo=UTC)
TRACKS_CONFIG = """
[[sources]]
name = "exposures"
topic = "tracks"
where = { event = "Experiment Viewed", "properties.experiment_id" = "checkout" }
unit = "userId"
time = "timestamp"

[[sources]]
name = "orders"
topic = "tracks"
where = { event = "Order Completed" }
unit = "userId"
time = "timestamp"
id = "messageId"

[[experiments]]
name = "checkout"
source = "exposures"
window = "24h"
treatment = "properties.variant"
control = "control"
arms = ["one-page"]
propensity = { control = 0.5, one-page = 0.5 }
numeric = ["properties.age"]
outcomes = [
  { name = "converted", type = "binary", source = "orders" },
  { name = "converted_1h", type = "binary", source = "orders", window = "1h" },
  { name = "spend", type = "continuous", source = "orders", aggregate = "sum", field = "properties.revenue" },
]
"""


def list_checkout_arguments(exposures=EXPOSURES_PATH, orders=ORDERS_PATH, config=CHECKOUT_CONFIG_PATH):
    return ["-c", config, "--source", f"exposures={exposures}", "--source", f"orders={orders}"]


def generate_tracks(user_count, *, flip_after=None):
    """Return 10 days of events in time order. The arm adds 0.2 to conversion, or -0.2 after the flip."""
    rng = np.random.default_rng(0)
    events = []
    for user, hour in enumerate(np.sort(rng.uniform(0, 240, user_count)).tolist()):
        is_treated = rng.random() < 0.5
        effect = -0.2 if flip_after is not None and user >= flip_after else 0.2
        exposure = {"experiment_id": "checkout", "variant": ["control", "one-page"][is_treated]}
        events.append((hour, user, "Experiment Viewed", exposure | {"age": int(rng.integers(18, 80))}))
        if user % 10 == 0:
            events.append((hour, user, "Experiment Viewed", {"experiment_id": "search", "variant": "fuzzy"}))
            events.append((hour + 0.1, user, "Product Viewed", {"price": 5 + user % 7}))
        if rng.random() < 0.3 + effect * is_treated:
            revenue = round(rng.lognormal(3, 0.3), 2)
            events.append((hour + rng.uniform(0, 2), user, "Order Completed", {"revenue": revenue}))
    return [
        {
            "type": "track",
            "messageId": f"m-{index}",
            "anonymousId": f"a-{user}",
            "userId": f"u-{user}",
            "event": name,
            "properties": properties,
            "receivedAt": (START + timedelta(hours=hour, seconds=5)).isoformat(),
            "timestamp": (START + timedelta(hours=hour)).isoformat(),
        }
        for index, (hour, user, name, properties) in enumerate(sorted(events, key=lambda event: event[0]))
    ]


def write_json_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_config(directory, text):
    (directory / "olos.toml").write_text(text)
    return directory / "olos.toml"
