import bz2
import csv
import gzip
import json
import lzma
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from consumer.config.limits import MAX_MESSAGE_BYTES
from consumer.errors import UsageError
from tests.support.inputs import (
    RECORD,
    build_settings,
    decode_file,
    decode_records,
    get_rejection_reasons,
    to_comparable,
)
from tests.support.reference_data import require_reference_file

LINE = json.dumps(RECORD).encode() + b"\n"


def build_parquet_bytes():
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist([RECORD]), sink)
    return sink.getvalue().to_pybytes()


@pytest.fixture
def read_bytes(tmp_path):
    def read_bytes(data, **overrides):
        (tmp_path / "data").write_bytes(data)
        return decode_file(tmp_path / "data", build_settings(**overrides))

    return read_bytes


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "data", [b"arm,x,y\nnew,1.5,2\n", LINE, build_parquet_bytes()], ids=["csv", "json", "parquet"]
)
def test_format_is_detected_from_content(read_bytes, data, compress):
    assert to_comparable(read_bytes(compress(data))) == to_comparable(decode_records([RECORD]))


def test_json_lines_tolerate_crlf_blank_lines_and_malformed_lines(read_bytes):
    decoded = read_bytes(b"\xef\xbb\xbfoops\n" + LINE.replace(b"\n", b"\r\n\r\n") * 3 + b"\xff\n")
    assert (decoded.index.tolist(), get_rejection_reasons(decoded)) == ([1, 2, 3], ["malformed", "not_utf8"])


def test_table_is_sent_in_the_envelope_that_the_service_expects(read_bytes):
    assert len(read_bytes(b"arm,x,y\nnew,1.5,2\n", input={"envelope": "debezium"}).rows) == 1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "there are no rows"),
        (b"[" + LINE + b"]", "not JSON Lines"),
        (json.dumps(RECORD, indent=2).encode(), "not JSON Lines"),
        (b"PK\x03\x04", "save the data as CSV"),
        (gzip.compress(LINE * 100)[:-12], "cannot read"),
        (build_parquet_bytes()[:-9], "cannot read"),
        (LINE + b"x" * MAX_MESSAGE_BYTES + b"\n", "limit of 16 MiB"),
    ],
    ids=range(7),
)
def test_unreadable_file_raises_an_error_with_the_cause(read_bytes, data, message):
    with pytest.raises(UsageError, match=message):
        read_bytes(data)


def build_tar_bytes():
    return tarfile.TarInfo("data.jsonl").tobuf() + LINE


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (bz2.compress(LINE), "compressed with bzip2"),
        (lzma.compress(LINE), "compressed with xz"),
        (pa.compress(LINE, "zstd", asbytes=True), "compressed with zstd"),
        (pa.compress(LINE, "lz4", asbytes=True), "compressed with lz4"),
        (gzip.compress(gzip.compress(LINE)), "gzipped twice"),
        (gzip.compress(build_tar_bytes()), "an archive"),
        (b"Obj\x01\x04\x14avro.codec", "an Avro file"),
        (b"ARROW1\0\0", "Feather"),
    ],
    ids=range(8),
)
def test_unsupported_format_is_named_in_the_error(read_bytes, data, message):
    with pytest.raises(UsageError, match=message):
        read_bytes(data)


def test_header_that_resembles_a_file_signature_is_read(read_bytes):
    assert len(read_bytes(b"BZh1,arm,x,y\n0,new,1.5,2\n").rows) == 1


@pytest.mark.parametrize("name", ["hillstrom", "ist", "actg175", "sipp_401k", "rhc", "lalonde_cps"])
def test_reference_studies_are_read_unmodified(name):
    study = json.loads(require_reference_file("references.json").read_text())["studies"][name]
    path, arms = require_reference_file(study["file"]), study["treatment"]
    roles = {key: study[key] for key in ("numeric", "categorical", "outcomes")}
    settings = build_settings(
        treatment=arms["column"], control=arms["control"], arms=arms["treated"], **roles
    )
    with gzip.open(path, "rt") as file:
        rows = list(csv.DictReader(file, delimiter=study["separator"]))
    expected = [[float(row[field].replace("NA", "nan")) for field in study["numeric"]] for row in rows]
    np.testing.assert_array_equal(
        decode_file(path, settings).rows.covariates[:, : len(study["numeric"])], expected
    )


def test_flattened_update_stays_filtered_inside_an_envelope(read_bytes):
    decoded = read_bytes(b"arm,x,y,__op\nnew,1,2,c\nnew,1,3,u\n", input={"envelope": "debezium"})
    assert (decoded.index.tolist(), decoded.rejects) == ([0], [])
