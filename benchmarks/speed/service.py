"""`olos run` with default settings, compared with a bare consume loop and a River loop on one topic."""

import sys

from benchmarks.speed.backlog import Backlog, create_backlog_pair, measure_message_costs
from benchmarks.speed.measure import print_table
from tests.support import handbook
from tests.support.kafka.cluster import provide_kafka_address
from tests.support.kafka.topics import TopicClient

ROW_COUNT_BY_COVARIATE_COUNT = {10: 3_000_000, 100: 1_000_000}
OLOS_LABEL, RIVER_LABEL = "olos run", "poll, json, two River models"
LOOP_COMMAND = (sys.executable, "-m", "benchmarks.speed.peers.loops")


def main(scale, repeat_count):
    for covariate_count, row_count in ROW_COUNT_BY_COVARIATE_COUNT.items():
        with provide_kafka_address() as address, TopicClient(address) as topics:
            backlogs = create_backlog_pair(
                topics, handbook.build_experiment_config(covariate_count), row_count * scale
            )
            readers = {
                "consume and nothing else": (
                    lambda backlog: backlog.run_peer(*LOOP_COMMAND, "bare"),
                    backlogs,
                ),
                OLOS_LABEL: (Backlog.run_olos, backlogs),
                RIVER_LABEL: (lambda backlog: backlog.run_peer(*LOOP_COMMAND, "river"), backlogs),
            }
            ratio = compare_readers(
                f"{covariate_count} covariates, {row_count * scale:,.0f} messages",
                readers,
                RIVER_LABEL,
                repeat_count,
            )
        yield f"6 times less CPU than River at {covariate_count} covariates", ratio >= 6


def compare_readers(title, readers, peer_label, repeat_count):
    """Print the costs of ``readers``, and return the CPU cost of ``peer_label`` divided by that of olos."""
    costs = measure_message_costs(readers, repeat_count)
    ratios = {
        name: costs[peer_label][0].cpu_seconds / message_cost.cpu_seconds
        for name, (message_cost, _) in costs.items()
    }
    print_table(
        title,
        ["Reader", "CPU µs a message", "Wall µs a message", "Start-up CPU s", "Times less CPU"],
        [
            (
                name,
                *(f"{seconds * 1e6:.2f}" for seconds in message_cost),
                f"{startup_cost.cpu_seconds:.2f}",
                f"{ratios[name]:.1f}",
            )
            for name, (message_cost, startup_cost) in costs.items()
        ],
    )
    return ratios[OLOS_LABEL]
