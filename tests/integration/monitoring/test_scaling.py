"""The metric series of a group as workers join and leave."""

from itertools import islice

from consumer.config import load_settings
from consumer.demo.traffic import generate_messages
from tests.support.waiting import wait_until

EXPERIMENT = """
[[experiments]]
name = "coupon"
treatment = "offer"
control = "none"
arms = ["coupon"]
outcomes = [{ field = "purchase", type = "binary" }]
"""
PARTITIONS = ["0", "1", "2", "3"]


def test_scaling_out_and_in_leaves_no_duplicate_or_stale_series(service, topics):
    service.configure(EXPERIMENT, publish_seconds=0.2)
    topics.create(service.input_topic, len(PARTITIONS))
    messages = generate_messages(load_settings(service.config_path), seed=1)

    def send_and_check_series(workers, row_count):
        def collect_samples(name):
            return [sample for worker in workers for sample in worker.fetch_samples(name)]

        topics.send(service.input_topic, islice(messages, 2000))
        wait_until(
            lambda: row_count in [sample.value for sample in collect_samples("olos_observations")],
            f"{row_count} rows",
        )
        assert [sample.value for sample in collect_samples("olos_observations")] == [row_count]
        assert sum(sample.value for sample in collect_samples("olos_publisher")) == 1
        assert (
            sorted(sample.labels["partition"] for sample in collect_samples("olos_lag_messages"))
            == PARTITIONS
        )
        count_html = f"<b>{row_count:,}</b> rows"
        wait_until(
            lambda: all(count_html in worker.fetch_text("/") for worker in workers), "every page to agree"
        )

    first_worker = service.start().wait_until_ready()
    send_and_check_series([first_worker], 2000)

    second_worker = service.start().wait_until_ready()
    wait_until(
        lambda: len(second_worker.fetch_samples("olos_lag_messages")) == 2, "the second worker's assignment"
    )
    send_and_check_series([first_worker, second_worker], 4000)

    # When the publisher stops, the remaining worker exports the estimates.
    remaining_worker, publisher = sorted(
        [first_worker, second_worker], key=lambda worker: worker.fetch_samples("olos_publisher")[0].value
    )
    assert publisher.stop() == 0
    send_and_check_series([remaining_worker], 6000)
