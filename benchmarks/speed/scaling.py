"""The cost per message with more workers, partitions or experiments."""

from functools import partial

from benchmarks.speed.backlog import Backlog, create_backlog_pair, measure_message_costs
from benchmarks.speed.measure import print_table
from tests.support import handbook
from tests.support.kafka.cluster import provide_kafka_address
from tests.support.kafka.topics import TopicClient
from tests.support.service import PROTOCOLS

ROW_COUNT = 5_000_000
BASELINE_LABEL, FILTERED_LABEL = "1 worker, 6 partitions", "1 experiment, with a filter"
TARGETS = {
    "2 workers": (BASELINE_LABEL, 1.15),
    "96 partitions": (BASELINE_LABEL, 1.3),
    "50 experiments": (FILTERED_LABEL, 2),
}


def build_filtered_experiments(experiment_count):
    """Return TOML for ``experiment_count`` experiments, each selecting a different ``campaign``."""
    return "".join(
        f'{handbook.build_experiment_config(name=f"e{index}")}where = {{ campaign = "c{index}" }}\n'
        for index in range(experiment_count)
    )


def main(scale, repeat_count):
    # The consumer protocol assigns partitions to the second worker before the first has read the backlog.
    run_olos = partial(Backlog.run_olos, client=PROTOCOLS["consumer"])
    with provide_kafka_address() as address, TopicClient(address) as topics:
        create_backlogs = partial(create_backlog_pair, topics, row_count=ROW_COUNT * scale)
        baseline_backlogs = create_backlogs(handbook.build_experiment_config())
        readers = {
            BASELINE_LABEL: (run_olos, baseline_backlogs),
            "2 workers": (partial(run_olos, worker_count=2), baseline_backlogs),
            "96 partitions": (
                run_olos,
                create_backlogs(handbook.build_experiment_config(), partition_count=96),
            ),
            FILTERED_LABEL: (run_olos, create_backlogs(build_filtered_experiments(1))),
            "50 experiments": (run_olos, create_backlogs(build_filtered_experiments(50))),
        }
        costs = {
            name: message_cost
            for name, (message_cost, _) in measure_message_costs(readers, repeat_count).items()
        }
    ratios = {
        name: costs[name].cpu_seconds / costs[baseline_name].cpu_seconds
        for name, (baseline_name, _) in TARGETS.items()
    }
    print_table(
        f"10 covariates, {ROW_COUNT * scale:,.0f} messages",
        ["Deployment", "CPU µs a message", "Wall µs a message", "Times the CPU"],
        [
            (name, *(f"{seconds * 1e6:.2f}" for seconds in message_cost), f"{ratios.get(name, 1):.2f}")
            for name, message_cost in costs.items()
        ],
    )
    for name, (baseline_name, max_ratio) in TARGETS.items():
        yield f"{name} within {max_ratio} times the CPU of {baseline_name}", ratios[name] <= max_ratio
