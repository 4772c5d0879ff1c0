import pytest

from consumer.state.serialization import (
    CorruptRecordError,
    NewerFormatError,
    deserialize_value,
    serialize_value,
)
from estimators.serialization.storable import FORMAT_VERSION


def test_header_holds_the_format_version():
    value = serialize_value({"a": [1, b"x"]})
    assert value[:6] == b"olos" + FORMAT_VERSION.to_bytes(2)
    assert deserialize_value(value) == {"a": [1, b"x"]}


def test_later_format_is_not_reported_as_corruption():
    value = b"olos" + (FORMAT_VERSION + 1).to_bytes(2) + b"any later layout"
    with pytest.raises(NewerFormatError, match=f"format {FORMAT_VERSION + 1}"):
        deserialize_value(value)


@pytest.mark.parametrize(
    "value",
    [b"", b"olos", b"x" + serialize_value(1)[1:], serialize_value("text")[:-1], serialize_value(1) + b"x"],
)
def test_bad_header_or_checksum_is_corruption(value):
    with pytest.raises(CorruptRecordError):
        deserialize_value(value)
