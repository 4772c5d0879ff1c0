"""The cost of `olos run` with each kind of field, message format and learner."""

import json
import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import msgspec

from benchmarks.speed.backlog import Backlog, create_backlog_pair, measure_message_costs
from benchmarks.speed.measure import print_table
from tests.support import handbook
from tests.support.kafka.cluster import provide_kafka_address
from tests.support.kafka.topics import TopicClient
from tests.support.registry import record_schema, running_registry
from tests.support.service import PROTOCOLS

SHORT_ROW_COUNT, LONG_ROW_COUNT = 5_000, 1_500_000
FIELDS = [f"w{column}" for column in range(10)]
BASELINE_EXPERIMENT = handbook.build_experiment_config()
LEVEL_COUNTS = {"device": 3, "channel": 8, "country": 40, "shop": 200}
ROW_FRACTION_BY_LEARNER = {
    '"newton"': 1,
    '"gam"': 1,
    '"sgd"': 0.5,
    '"network"': 0.3,
    '"tree"': 0.3,
    '"forest"': 0.1,
    '"boosting"': 0.1,
    '{ kind = "bagging", learner = "sgd" }': 0.2,
    '{ kind = "basis", terms = ["w0 * w1", "abs(w2)"] }': 0.5,
    '{ kind = "columns", columns = ["w0", "w1", "w2", "w3"] }': 0.5,
}


class Case(NamedTuple):
    """``transform`` rewrites the messages, and ``row_fraction`` shortens the topic for a slow case."""

    experiment: str
    transform: Callable = iter
    row_fraction: float = 1


def build_transform(modify_record, encode=msgspec.json.encode):
    """Return a function that decodes each JSON message, applies ``modify_record`` and then ``encode``."""
    return lambda messages: (encode(modify_record(msgspec.json.decode(message))) for message in messages)


def build_cases(registry):
    rng = random.Random(0)
    numeric = json.dumps(FIELDS)
    nested = json.dumps(
        [f"{'user' if index < 5 else 'visit.page'}.{field}" for index, field in enumerate(FIELDS)]
    )
    outcomes = '[{ field = "spend", type = "continuous" }, { field = "back", type = "binary" }, '
    avro = f'[input]\nformat = "avro"\nregistry.url = "{registry.url}"\n'
    encode_avro = registry.register(record_schema("Row", **dict.fromkeys(FIELDS, "double"), a="int", y="int"))
    add_categories = build_transform(
        lambda row: (
            row
            | {field: f"{field}-{rng.randrange(level_count)}" for field, level_count in LEVEL_COUNTS.items()}
        )
    )
    add_unused_fields = build_transform(
        lambda row: row | {f"other{index}": rng.random() for index in range(20)}
    )
    add_missing_values = build_transform(
        lambda row: row | {field: None for field in FIELDS if rng.random() < 0.1}
    )

    def corrupt_message(message):
        return rng.choice([message[:-9], message.replace(b'"a":', b'"a":7'), message.replace(b'"y"', b'"z"')])

    return {
        "10 numbers": Case(BASELINE_EXPERIMENT),
        "Nested in three objects": Case(BASELINE_EXPERIMENT.replace(numeric, nested)),
        "In a Debezium envelope": Case(
            f'[input]\nenvelope = "debezium"\n{BASELINE_EXPERIMENT}',
            build_transform(
                lambda row: {"before": None, "after": row, "op": "c", "ts_ms": 1_800_000_000_000}
            ),
        ),
        "As an array": Case(BASELINE_EXPERIMENT.replace(numeric, '[{ field = "w", size = 10 }]')),
        "As Avro": Case(avro + BASELINE_EXPERIMENT, build_transform(dict, encode_avro), 0.5),
        "20 unused fields": Case(BASELINE_EXPERIMENT, add_unused_fields, 0.5),
        "10% of values missing": Case(BASELINE_EXPERIMENT, add_missing_values),
        "10% bad records": Case(
            BASELINE_EXPERIMENT,
            partial(map, lambda message: corrupt_message(message) if rng.random() < 0.1 else message),
        ),
        "4 categories, of 3 to 200 levels": Case(
            f"{BASELINE_EXPERIMENT}categorical = {json.dumps([*LEVEL_COUNTS])}\n", add_categories
        ),
        "2 segment fields, of 3 and 8 values": Case(
            f'{BASELINE_EXPERIMENT}segments = ["device", "channel"]\n', add_categories
        ),
        "3 outcomes and 4 arms": Case(
            BASELINE_EXPERIMENT.replace("[1]", "[1, 2, 3]").replace("outcomes = [", f"outcomes = {outcomes}")
        ),
        "`unit`": Case(f'{BASELINE_EXPERIMENT}unit = "user"\n'),
        "A fixed split": Case(f"{BASELINE_EXPERIMENT}propensity = {{ 0 = 0.5, 1 = 0.5 }}\n"),
    } | {
        f"`{learner}`": Case(
            f"{BASELINE_EXPERIMENT}[experiments.learners]\noutcome = {learner}\n", row_fraction=row_fraction
        )
        for learner, row_fraction in ROW_FRACTION_BY_LEARNER.items()
    }


def main(scale, repeat_count):
    run_olos = partial(Backlog.run_olos, client=PROTOCOLS["consumer"])
    costs = {}
    with provide_kafka_address() as address, running_registry() as registry:
        for name, (experiment, transform, row_fraction) in build_cases(registry).items():
            with TopicClient(address) as topics:
                backlogs = create_backlog_pair(
                    topics,
                    experiment,
                    LONG_ROW_COUNT * scale * row_fraction,
                    SHORT_ROW_COUNT,
                    transform=transform,
                )
                costs |= measure_message_costs({name: (run_olos, backlogs)}, repeat_count)
    (baseline_cost, _), *_ = costs.values()
    print_table(
        f"Up to {LONG_ROW_COUNT * scale:,.0f} messages",
        ["Case", f"CPU s for {SHORT_ROW_COUNT:,}", "CPU µs a further message", "Wall µs", "Times the first"],
        [
            (
                name,
                f"{short_cost.cpu_seconds:.2f}",
                *(f"{seconds * 1e6:.1f}" for seconds in message_cost),
                f"{message_cost.cpu_seconds / baseline_cost.cpu_seconds:.1f}",
            )
            for name, (message_cost, short_cost) in costs.items()
        ],
    )
