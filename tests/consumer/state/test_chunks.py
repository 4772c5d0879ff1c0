import random

import pytest

from consumer.kafka.clients import MAX_BATCH_BYTES
from consumer.state.chunks import ChunkAssembler, encode_chunks
from consumer.state.serialization import CorruptRecordError

OLD, NEW, SHORT = (random.Random(size).randbytes(size) for size in (1_500_000, 1_400_000, 10))


def create_records(value):
    return list(enumerate(encode_chunks(value)))


def assemble_values(records):
    assembler = ChunkAssembler()
    return [value for index, chunk in records if (value := assembler.add_chunk(index, chunk))]


def test_a_chunk_and_the_longest_key_fit_in_one_batch():
    assert max(map(len, encode_chunks(OLD))) < MAX_BATCH_BYTES - 2000


def test_each_value_is_returned_once_for_any_order_of_its_chunks():
    records = create_records(OLD) + create_records(NEW)[::-1] + create_records(SHORT) * 2
    assert assemble_values(records) == [OLD, NEW, SHORT, SHORT]


def test_an_interrupted_write_yields_no_value_and_does_not_affect_the_next():
    assert assemble_values(create_records(NEW)[:5] + create_records(OLD)[5:] + create_records(NEW)) == [NEW]


def test_remaining_chunks_of_a_longer_value_are_ignored():
    records = create_records(OLD)[1:3] + create_records(SHORT) + create_records(OLD)[3:]
    assert assemble_values(records) == [SHORT]


def test_a_corrupt_chunk_is_rejected():
    with pytest.raises(CorruptRecordError):
        ChunkAssembler().add_chunk(0, encode_chunks(SHORT)[0] + b"!")
