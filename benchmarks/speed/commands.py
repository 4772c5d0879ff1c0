"""The cost of each command as a process, on a small and a large file, compared with importing NumPy."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.speed.measure import measure_median_costs, print_table
from tests.support import handbook
from tests.support.kafka.cluster import provide_kafka_address
from tests.support.kafka.topics import TopicClient
from tests.support.service import Service
from tests.support.workers import OLOS_EXECUTABLE

SMALL_ROW_COUNT, LARGE_ROW_COUNT = 1_000, 1_000_000


def main(scale, repeat_count):
    row_counts = SMALL_ROW_COUNT, int(LARGE_ROW_COUNT * scale)
    with provide_kafka_address() as address:
        small_costs, large_costs = (
            _measure_commands(address, row_count, repeat_count) for row_count in row_counts
        )
    print_table(
        "JSON Lines with 10 covariates: CPU s (wall s)",
        ["Command", *(f"{row_count:,} rows" for row_count in row_counts)],
        [
            (name, *("{:.2f} ({:.2f})".format(*costs[name]) for costs in (small_costs, large_costs)))
            for name in small_costs
        ],
    )


def _measure_commands(address, row_count, repeat_count):
    with (
        tempfile.TemporaryDirectory() as directory,
        TopicClient(address) as topics,
        Service(topics, Path(directory)) as service,
    ):
        data_path, config_arguments = Path(directory) / "rows.jsonl", ("-c", service.config_path)
        data_path.write_bytes(b"\n".join(handbook.generate_messages(row_count)))
        service.configure(handbook.build_experiment_config())
        topics.create(service.input_topic, 6)
        topics.send(service.input_topic, handbook.generate_messages(row_count))
        worker = service.start()
        service.wait_for_offsets(row_count)
        assert worker.stop() == 0, service.format_logs()
        commands = {
            "`import numpy`": [sys.executable, "-c", "import numpy"],
            "`--help`": [OLOS_EXECUTABLE, "--help"],
            "`init`": [OLOS_EXECUTABLE, "init", data_path],
            "`check`, on the file": [OLOS_EXECUTABLE, "check", data_path, *config_arguments],
            "`check`, on the topic": [OLOS_EXECUTABLE, "check", *config_arguments],
            "`replay`": [OLOS_EXECUTABLE, "replay", data_path, *config_arguments],
            "`replay --shuffle --report`": [
                *(OLOS_EXECUTABLE, "replay", data_path, *config_arguments),
                *("--shuffle", "--report", data_path.with_suffix(".html")),
            ],
            "`produce`": [OLOS_EXECUTABLE, "produce", data_path, *config_arguments],
            "`status`": [OLOS_EXECUTABLE, "status", *config_arguments],
            "`state show`": [OLOS_EXECUTABLE, "state", "show", *config_arguments],
        }
        run = partial(subprocess.run, check=True, capture_output=True)
        return measure_median_costs(
            {name: partial(run, command) for name, command in commands.items()}, repeat_count
        )
