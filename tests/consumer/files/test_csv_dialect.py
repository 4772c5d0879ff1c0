import pytest

from consumer.errors import UsageError
from consumer.files import reader
from tests.support.inputs import (
    build_settings,
    decode_file,
    decode_records,
    get_rejection_reasons,
    to_comparable,
)

RECORDS = [
    {"arm": ["control", "new"][index % 2], "x": index + 0.5, "y": -index - 0.25, "id": index, "": index}
    for index in range(400)
]


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, **overrides):
        (tmp_path / "data.csv").write_text(text, "utf-8")
        return decode_file(tmp_path / "data.csv", build_settings(**overrides))

    return read_text


def format_table(header, records, delimiter=",", *, row_names=False, quote=""):
    """Return `records` as delimited text, with the columns that the comma-separated `header` names."""
    names = header.split(",")
    rows = [[record.get(name.strip().lower(), "text") for name in names] for record in records]
    if row_names:
        rows = [[str(number), *row] for number, row in enumerate(rows, 1)]
    return "".join(
        delimiter.join(f"{quote}{cell}{quote}" if isinstance(cell, str) else str(cell) for cell in row) + "\n"
        for row in [names, *rows]
    )


@pytest.mark.parametrize(
    "second_header",
    ["arm,x,y,id", "arm,y,x,id", "id,y,x,arm", "ARM, Y ,X,Id", "arm,y,x", ",arm,y,x", "a,b,c,d,arm,y,x"],
)
@pytest.mark.parametrize("block_size", [500, 2**20])
@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_concatenated_exports_are_read_by_each_header(
    read_text, monkeypatch, second_header, block_size, delimiter
):
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", block_size)
    text = format_table("arm,x,y,id", RECORDS[:200], delimiter)
    text += format_table(second_header, RECORDS[200:300], delimiter)
    text += "\N{BYTE ORDER MARK}" + format_table("arm,x,y,id", RECORDS[300:], delimiter, quote='"')
    assert to_comparable(read_text(text)) == to_comparable(decode_records(RECORDS))


@pytest.mark.parametrize("block_size", range(12, 60, 4))
def test_header_is_found_at_any_position_in_a_block(read_text, monkeypatch, block_size):
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", block_size)
    text = format_table("arm,x,y", RECORDS[:3]) + format_table("arm,y,x", RECORDS[3:6], row_names=True)
    assert to_comparable(read_text(text)) == to_comparable(decode_records(RECORDS[:6]))


def test_header_before_every_row_is_skipped_and_counted_as_a_line(read_text):
    decoded = read_text("".join(format_table("arm,x,y", [record]) for record in RECORDS) + "new,1\n")
    assert to_comparable(decoded)["arrays"] == to_comparable(decode_records(RECORDS))["arrays"]
    assert [reject.detail[:9] for reject in decoded.rejects] == ["line 801 "]


@pytest.mark.parametrize(
    ("second_header", "delimiter", "message"),
    [
        ("arm,revenue,x", ",", "in which there is no column 'y'"),
        ("arm,revenue,age", ",", "in which there is no column 'x'"),
        ("group,y,x", ",", "in which there is no column 'arm'"),
        ("arm,x,y", ";", "delimited by ';' instead of ','"),
    ],
)
def test_second_header_that_cannot_be_used_names_its_line(read_text, second_header, delimiter, message):
    text = format_table("arm,x,y", RECORDS[:100]) + format_table(second_header, RECORDS[100:], delimiter)
    with pytest.raises(UsageError, match=f"line 102 starts another table, {message}"):
        read_text(text)


@pytest.mark.parametrize(
    "second_header", ["arm,x,y", "ARM,y,x", "y,x,arm", ",arm,y,x", "id,arm,y,x", "arm,revenue,age"]
)
@pytest.mark.parametrize("last_cell", ["2.5", "", '"2.5"', "2.5,", "2.5\N{BYTE ORDER MARK}"])
@pytest.mark.parametrize("quote", ['"', ""])
@pytest.mark.parametrize("block_size", [50, 2**20])
def test_header_appended_to_a_data_row_names_its_line(
    read_text, monkeypatch, second_header, last_cell, quote, block_size
):
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", block_size)
    text = format_table("arm,x,y", RECORDS[:10]) + f"new,1,{last_cell}"
    with pytest.raises(UsageError, match=r"line 12 (has a data row followed by|starts another table)"):
        read_text(text + format_table(second_header, RECORDS[10:20], quote=quote))


def test_extra_cell_after_a_word_that_ends_in_a_column_name_rejects_one_row(read_text):
    decoded = read_text("arm,x,y,note\nnew,1,2,\nnew,3,4,too warm, sorry\nnew,5,6,\n")
    assert (decoded.rows.outcomes.tolist(), get_rejection_reasons(decoded)) == ([[2], [6]], ["malformed"])


def test_header_inside_a_quoted_cell_is_text(read_text):
    decoded = read_text('arm,x,y,note\nnew,1,2,"see\narm,y,x,note\nbelow"\nnew,3,4,\n')
    assert (decoded.rows.outcomes.tolist(), decoded.rejects) == ([[2], [4]], [])


@pytest.mark.parametrize(
    ("header", "row", "outcome"),
    [
        ("treatment,y", "treatment,y", {"field": "y"}),
        ("treatment,bought", "treatment,bought", {"field": "bought", "success": "bought"}),
        ("treatment,bought,status", "treatment,yes,bought", {"field": "bought"}),
        ("treatment,y,device,mobile", "treatment,1,mobile,1", {"field": "y"}),
        ("treatment,y,0,1", "treatment,1,1,0", {"field": "y"}),
    ],
)
def test_values_that_equal_column_names_are_data(read_text, header, row, outcome):
    roles = {"treatment": "treatment", "arms": ["treatment"], "numeric": []}
    decoded = read_text(f"{header}\n{row}\n{row}\n", outcomes=[outcome | {"type": "binary"}], **roles)
    assert decoded.rows.outcomes.tolist() == [[1], [1]]


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ";", "|"])
@pytest.mark.parametrize("quote", ['"', ""])
def test_row_names_from_r_are_skipped(read_text, delimiter, quote):
    text = format_table("arm,x,y", RECORDS, delimiter, row_names=True, quote=quote)
    assert to_comparable(read_text(text)) == to_comparable(decode_records(RECORDS))


@pytest.mark.parametrize("filled_index", [0, 30])
def test_row_names_are_detected_when_the_last_column_is_mostly_blank(read_text, filled_index):
    records = [record | {"y": 7 if record["id"] % 40 == filled_index else ""} for record in RECORDS]
    assert to_comparable(read_text(format_table("arm,x,y", records, row_names=True))) == to_comparable(
        decode_records(records)
    )


def test_extra_cell_is_not_a_row_name_if_the_first_cells_repeat(read_text):
    assert get_rejection_reasons(read_text("arm,x,y\n" + "new,1,2,5\n" * 20)) == ["malformed"] * 20


def test_one_extra_cell_among_trailing_delimiters_is_not_a_row_name(read_text):
    rows = "".join(f"{index},new,2,{'5,' * (index == 9)}\n" for index in range(20))
    decoded = read_text(f"x,arm,y\n{rows}")
    assert (len(decoded.rows), get_rejection_reasons(decoded)) == (19, ["malformed"])
