"""A prefilled topic, and the consumers that read the whole topic in a child process."""

import json
import subprocess
import tempfile
import uuid
from functools import partial
from pathlib import Path

from benchmarks.speed.measure import Cost, measure_median_costs
from tests.support import handbook
from tests.support.kafka.topics import TopicClient
from tests.support.service import Service
from tests.support.waiting import wait_until

TIMEOUT_SECONDS = 900
STARTUP_ROW_COUNT = 100


class Backlog:
    """A topic of ``row_count`` simulated JSON messages, which pass through ``transform`` before sending."""

    def __init__(
        self, topics: TopicClient, experiments, row_count, partition_count=6, key=None, transform=iter
    ):
        self.address, self.experiments, self.row_count = topics.address, experiments, row_count
        self.topic = topics.build_topic_name(uuid.uuid4().hex[:8])
        topics.create(self.topic, partition_count)
        topics.send(self.topic, transform(handbook.generate_messages(row_count, experiments)), key=key)

    def run_peer(self, *command):
        subprocess.run(
            [*command, self.address, self.topic, str(self.row_count)], check=True, timeout=TIMEOUT_SECONDS
        )

    def run_olos(self, worker_count=1, client=None):
        """Run workers with default settings until every row is published, then stop them with SIGTERM."""
        with (
            tempfile.TemporaryDirectory() as directory,
            TopicClient(self.address) as topics,
            Service(topics, Path(directory)) as service,
        ):
            service.configure(self.experiments, client=client or {}, input_topic=self.topic)
            workers = [service.start() for _ in range(worker_count)]
            with topics.create_consumer(service.output_topic) as estimate_consumer:
                wait_until(
                    lambda: self._is_fully_published(workers, estimate_consumer),
                    "all rows",
                    timeout_seconds=TIMEOUT_SECONDS,
                    poll_interval_seconds=0,
                )
            assert [worker.stop() for worker in workers] == [0] * worker_count, service.format_logs()

    def _is_fully_published(self, workers, estimate_consumer):
        for worker in workers:
            worker.assert_running()
        message = estimate_consumer.poll(1)
        if message is None or message.error():
            return False
        return sum(json.loads(message.value())["offsets"].values()) == self.row_count


def measure_message_costs(readers, repeat_count):
    """Return each reader's marginal cost per message and its startup and shutdown cost, by name.

    A value of ``readers`` is a function that reads a backlog, and the pair of backlogs to run the function
    on.
    """
    runs = {
        (name, size): partial(read, backlog)
        for name, (read, backlogs) in readers.items()
        for size, backlog in zip(("short", "long"), backlogs, strict=True)
    }
    costs = measure_median_costs(runs, repeat_count)
    results = {}
    for name, (_, (short, long)) in readers.items():
        pairs = zip(costs[name, "long"], costs[name, "short"], strict=True)
        results[name] = (
            Cost(
                *(
                    (long_cost - short_cost) / (long.row_count - short.row_count)
                    for long_cost, short_cost in pairs
                )
            ),
            costs[name, "short"],
        )
    return results


def create_backlog_pair(topics, experiments, row_count, short_row_count=STARTUP_ROW_COUNT, **options):
    """Return a short backlog, which measures the fixed cost, and a backlog of ``row_count`` messages."""
    return [Backlog(topics, experiments, int(size), **options) for size in (short_row_count, row_count)]
