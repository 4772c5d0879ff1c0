import math
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.inputs import (
    build_settings,
    decode_file,
    decode_records,
    get_rejection_reasons,
    to_comparable,
)


@pytest.fixture
def read_columns(tmp_path):
    def read_columns(columns, **overrides):
        path = tmp_path / "data.parquet"
        pq.write_table(pa.table({"arm": ["new", "control"], "y": [1, 2]} | columns), path)
        return decode_file(path, build_settings(**overrides))

    return read_columns


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([0.1, None], pa.float32()), [float(np.float32(0.1)), math.nan]),
        ([2**60 + 1, 3], [2.0**60, 3]),
        ([True, None], [1, math.nan]),
        ([Decimal("12.34"), Decimal("-0.10")], [12.34, -0.1]),
        (pa.array(["1.5", "NA"], pa.large_string()), [1.5, math.nan]),
        ([math.nan, 1.0], [math.nan, 1]),
        ([None, None], [math.nan, math.nan]),
    ],
)
def test_numeric_types_decode_to_floats(read_columns, column, expected):
    np.testing.assert_array_equal(read_columns({"x": column}).rows.covariates.ravel(), expected)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array(["a", None]).dictionary_encode(), ["a", None]),
        ([True, False], ["true", "false"]),
        ([1.0, math.nan], ["1", None]),
        ([date(2026, 3, 1), None], ["2026-03-01", None]),
    ],
)
def test_label_types_decode_to_text(read_columns, column, expected):
    assert to_comparable(read_columns({"s": column}, numeric=[], segments=["s"]))["labels"] == expected


def test_infinity_is_rejected(read_columns):
    assert get_rejection_reasons(read_columns({"x": [math.inf, 1.0]})) == ["bad_covariate"]


@pytest.mark.parametrize("second_array", [[3, None], None, [3]])
def test_structs_lists_and_maps_read_as_json_does(read_columns, second_array):
    columns = {
        "user": [{"age": 30, "w": [1, 2]}, {"age": None, "w": second_array}],
        "id": [b"\xff\x01", b"\xff\x02"],
    }
    tags = pa.array([[("size", 4)], []], pa.map_(pa.string(), pa.int8()))
    numeric = ["user.age", {"field": "user.w", "size": 2}, "tags.size"]
    records = [
        {"arm": "new", "y": 1, "user": columns["user"][0], "tags": {"size": 4}},
        {"arm": "control", "y": 2, "user": columns["user"][1]},
    ]
    decoded = read_columns(columns | {"tags": tags}, numeric=numeric)
    assert to_comparable(decoded) == to_comparable(decode_records(records, numeric=numeric))


@pytest.mark.parametrize("numeric", ["x", {"field": "x", "size": 1}])
def test_list_of_dates_is_rejected(read_columns, numeric):
    decoded = read_columns({"x": [[date(2026, 3, 1)]] * 2}, numeric=[numeric])
    assert get_rejection_reasons(decoded) == ["bad_covariate"] * 2
