import csv

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from consumer.config import Settings
from consumer.decoding import Decoder
from tests.support.inputs import (
    EXPERIMENT,
    RECORD,
    build_settings,
    decode_file,
    decode_records,
    encode_records,
    get_rejection_reasons,
)

MISSING_CODES = [
    *(".", ".a", ".e", ".z", ".A", ".Z", "._"),
    *("#NULL!", "$SYSMIS", "$null$"),
    *(r"\N", r"\\N", "NULL", "(null)", "<null>", "[NULL]", " null "),
    *("nil", "NaT", "undefined", "NaN", "N/A", "<NA>", "?", "-1.#IND"),
    *("#N/A", "#DIV/0!", "#VALUE!"),
]
ALL_ROLES = {
    "numeric": ["x", {"field": "w", "size": 2}],
    "categorical": ["c"],
    "segments": ["s"],
    "unit": "u",
    "outcomes": [
        {"field": "y", "type": "continuous"},
        {"field": "binary", "type": "binary"},
        {"field": "success", "type": "binary", "success": "yes"},
        {"field": "both", "type": "binary", "success": "yes", "failure": "no"},
    ],
}
OPTIONAL_FIELDS = ["x", "w", "c", "s", "u", "y", "binary", "success", "both"]


def decode_as(input_format, records, directory):
    path = directory / f"records.{input_format}"
    if input_format == "json":
        return decode_records(records, **ALL_ROLES)
    if input_format == "parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    else:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, records[0])
            writer.writeheader()
            writer.writerows(records)
    return decode_file(path, build_settings(**ALL_ROLES))


@pytest.mark.parametrize("input_format", ["json", "csv", "parquet"])
def test_missing_codes_are_missing_in_every_optional_field(input_format, tmp_path):
    records = [{"arm": "new"} | dict.fromkeys(OPTIONAL_FIELDS, code) for code in MISSING_CODES]
    rows = decode_as(input_format, records, tmp_path).rows
    assert len(rows) == len(MISSING_CODES)
    assert np.isnan(np.hstack([rows.covariates, rows.outcomes, rows.segments])).all()
    assert not rows.units.any()


def test_missing_codes_are_missing_as_arms_and_propensities():
    records = [RECORD | {"p": 0.5, field: code} for field in ("arm", "p") for code in MISSING_CODES]
    expected = ["missing_arm"] * len(MISSING_CODES) + ["bad_propensity"] * len(MISSING_CODES)
    assert get_rejection_reasons(decode_records(records, propensity="p")) == expected


def test_a_configured_value_is_not_missing():
    outcomes = [{"field": "y", "type": "binary", "success": ".a", "failure": "nil"}]
    records = [{"arm": "null", "y": value} for value in (".a", "nil", ".b")]
    rows = decode_records(records, control="NULL", outcomes=outcomes).rows
    assert rows.treatment.tolist() == [0, 0, 0]
    np.testing.assert_array_equal(rows.outcomes.ravel(), [1, 0, np.nan])


def test_a_value_in_where_is_a_label_only_in_that_experiment():
    unfiltered = EXPERIMENT | {"segments": ["s"], "categorical": ["s"], "unit": "s"}
    experiments = [unfiltered, unfiltered | {"name": "filtered", "where": {"s": [".c", ".py"]}}]
    decoder = Decoder(Settings.model_validate({"experiments": experiments}))
    results = [decoded.rows for decoded in decoder.decode(encode_records([RECORD | {"s": ".c"}]))]
    assert [rows.labels.get(rows.segments.item()) for rows in results] == [None, ".c"]
    assert [np.isnan(rows.covariates[0, 1]) for rows in results] == [True, False]
    assert [bool(rows.units.item()) for rows in results] == [False, True]


def test_na_and_none_are_categories_but_not_unit_ids():
    rows = decode_records([RECORD | {"s": value} for value in ("NA", "None")], segments=["s"], unit="s").rows
    assert [rows.labels[code] for code in rows.segments.ravel()] == ["NA", "None"]
    assert rows.units.tolist() == [0, 0]
