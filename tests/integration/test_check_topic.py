"""``olos check`` judges a topic's sample by partition, as the service does."""

import pytest

from tests.support.commands import AB_TEST_CONFIG_PATH, run_command, write_visits_as_json_lines


@pytest.mark.parametrize("is_keyed_by_arm", [False, True])
def test_check_reports_a_topic_that_is_keyed_by_arm(topics, tmp_path, monkeypatch, is_keyed_by_arm):
    topics.create(topic := topics.build_topic_name("visits"), 2)
    monkeypatch.setenv("OLOS_KAFKA__BOOTSTRAP_SERVERS", topics.address)
    monkeypatch.setenv("OLOS_KAFKA__INPUT_TOPIC", topic)
    messages = write_visits_as_json_lines(tmp_path).read_bytes().splitlines()[:1_600]
    if is_keyed_by_arm:  # Message i goes to partition i mod 2.
        by_arm = [[message for message in messages if arm in message] for arm in (b"control", b"one-page")]
        messages = [message for pair in zip(*by_arm, strict=False) for message in pair]
    topics.send(topic, messages)
    last_line = run_command("check", "-c", AB_TEST_CONFIG_PATH).stderr.splitlines()[-1]
    assert ("assignment" if is_keyed_by_arm else "can be used") in last_line
