import json

import msgspec
import numpy as np
import pytest

from consumer.config import Settings
from consumer.decoding import Decoder
from consumer.processing.estimation_task import EstimationTask
from consumer.processing.processor import RecordProcessor

EXPERIMENT = {
    "treatment": "a",
    "control": 0,
    "arms": [1],
    "minibatch_size": 50,
    "numeric": ["w"],
    "categorical": ["shop"],
    "segments": ["shop", "tier"],
    "unit": "id",
    "outcomes": [{"field": "y", "type": "continuous"}],
}
SETTINGS = Settings.model_validate(
    {
        "experiments": [
            EXPERIMENT | {"name": "all"},
            EXPERIMENT | {"name": "gold", "where": {"tier": "gold"}, "segments": []},
        ]
    }
)
MESSAGE_COUNT = 2400


def create_message(rng, number):
    """Return record ``number``. Every 97th is malformed, and every 5th is outside the "gold" tier."""
    row = {"id": number, "a": int(rng.integers(2)), "w": rng.normal(), "y": rng.normal()}
    row |= {"shop": f"s{rng.integers(1 + number // 40)}", "tier": "gold" if number % 5 else "free"}
    return b"{" if number % 97 == 0 else json.dumps(row).encode()


RNG = np.random.default_rng(0)
MESSAGES = [create_message(RNG, number) for number in range(MESSAGE_COUNT)]


def create_processor(partition_count=3):
    processor = RecordProcessor(SETTINGS)
    for name in ("all", "gold"):
        for partition in range(partition_count):
            processor.open_task(name, partition)
    return processor


def process_messages(processor, numbers):
    """Process the messages with ``numbers``, partitioned round-robin, and return the rejections."""
    numbers = np.array(numbers)
    return processor.process_batch(
        Decoder(SETTINGS).decode([MESSAGES[number] for number in numbers]), numbers % 3, numbers // 3
    )


def serialize_tasks(processor):
    return {key: msgspec.msgpack.encode(task.to_state(binary=True)) for key, task in processor.tasks.items()}


@pytest.fixture(scope="module")
def reference_processor():
    """A processor that received all messages in one batch."""
    processor = create_processor()
    process_messages(processor, range(MESSAGE_COUNT))
    return processor


@pytest.mark.parametrize("is_sorted_by_partition", [False, True])
def test_state_does_not_depend_on_batch_boundaries_or_summary_calls(
    reference_processor, is_sorted_by_partition
):
    processor, numbers = create_processor(), np.arange(MESSAGE_COUNT)
    for batch in np.split(numbers, np.unique(np.random.default_rng(1).integers(1, MESSAGE_COUNT, 15))):
        process_messages(
            processor, sorted(batch, key=lambda number: number % 3) if is_sorted_by_partition else batch
        )
        processor.tasks["all", 0].get_summary()
    assert serialize_tasks(processor) == serialize_tasks(reference_processor)


def test_restored_task_skips_processed_records_and_reaches_the_same_state(reference_processor):
    original, restored = create_processor(), RecordProcessor(SETTINGS)
    process_messages(original, range(1000))
    for (name, partition), data in serialize_tasks(original).items():
        restored.open_task(name, partition, EstimationTask.from_state(msgspec.msgpack.decode(data)))
    rejections = process_messages(restored, range(700, MESSAGE_COUNT))
    assert serialize_tasks(restored) == serialize_tasks(reference_processor)
    assert sorted(700 + record.index for name, record in rejections if name == "all") == list(
        range(1067, MESSAGE_COUNT, 97)
    )


def test_duplicate_records_in_one_batch_are_counted_once(reference_processor):
    processor = create_processor()
    process_messages(processor, [*range(900), *range(600, MESSAGE_COUNT)])
    assert serialize_tasks(processor) == serialize_tasks(reference_processor)


def test_every_record_is_accepted_rejected_or_filtered(reference_processor):
    counts = reference_processor.tasks["gold", 0].counts
    numbers = range(0, MESSAGE_COUNT, 3)
    assert counts.consumed_count == len(numbers)
    assert counts.rejected_by_reason == {"malformed": sum(number % 97 == 0 for number in numbers)}
    assert counts.accepted_count == sum(number % 97 > 0 and number % 5 > 0 for number in numbers)


def test_records_of_a_closed_partition_are_ignored():
    processor = create_processor()
    for name in ("all", "gold"):
        processor.close_task(processor.tasks[name, 0])
    assert process_messages(processor, range(30)) == []
    assert {key: task.next_offset for key, task in processor.tasks.items()} == dict.fromkeys(
        [("all", 1), ("all", 2), ("gold", 1), ("gold", 2)], 10
    )


def test_offset_never_decreases():
    processor = create_processor(1)
    processor.advance_partition(0, 12)
    processor.advance_partition(0, 5)
    assert processor.tasks["all", 0].get_summary().position == (0, 12)


def test_summary_is_not_modified_by_later_rows():
    processor = create_processor()
    process_messages(processor, range(500))
    summary = processor.tasks["all", 0].get_summary()
    serialized_summary = msgspec.msgpack.encode(summary.to_state(binary=True))
    process_messages(processor, range(500, MESSAGE_COUNT))
    assert msgspec.msgpack.encode(summary.to_state(binary=True)) == serialized_summary
