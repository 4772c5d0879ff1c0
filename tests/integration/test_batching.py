"""Every record is reported, and estimates do not depend on how records are batched."""

from tests.support import handbook

SEGMENTED_EXPERIMENT = """
[[experiments]]
name = "checkout"
treatment = "offer.kind"
control = "none"
arms = ["coupon", "gift"]
numeric = ["age", { field = "history", size = 5 }]
categorical = ["country"]
segments = ["device"]
unit = "user"
outcomes = [{ field = "bought", type = "binary" }, { field = "spend", type = "continuous" }]
"""


def test_estimates_equal_a_replay_for_any_poll_batch_sizes(service, topics, tmp_path):
    messages = list(handbook.generate_messages(20_000, SEGMENTED_EXPERIMENT))
    (data_path := tmp_path / "rows.jsonl").write_bytes(b"\n".join(messages))
    topics.create(service.input_topic, 3)
    service.configure(SEGMENTED_EXPERIMENT, publish_seconds=0.1)
    service.start()
    start = 0
    for stop in (3, 4, 299, 300, 301, 1_234, 7_777, 20_000):
        topics.send(service.input_topic, messages[start:stop], start_index=start)
        service.wait_for_offsets(start := stop)
    assert len(service.assert_agrees_with_replay(data_path, len(messages))) == 2 * 2 * 4


def test_rows_of_an_idle_topic_are_reported_before_any_checkpoint(service, topics):
    topics.create(service.input_topic, 6)
    service.configure(handbook.build_experiment_config(), checkpoint_seconds=3600)
    service.start().wait_until_ready()
    topics.send(service.input_topic, handbook.generate_messages(137))
    (record,) = service.wait_for_offsets(137).values()
    assert record["n"] == 137
