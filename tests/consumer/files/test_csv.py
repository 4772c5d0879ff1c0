import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from consumer.config.limits import MAX_MESSAGE_BYTES
from consumer.decoding.values import MISSING_WORDS
from consumer.errors import UsageError
from consumer.files import reader
from tests.support.inputs import (
    build_settings,
    decode_file,
    decode_records,
    get_rejection_reasons,
    to_comparable,
)

CLEAN = "arm,x,y,city\ncontrol,1.5,1200.25,Zürich\nnew,,-3,São Paulo\n"
RECORDS = [
    {"arm": "control", "x": 1.5, "y": 1200.25, "city": "Zürich"},
    {"arm": "new", "y": -3, "city": "São Paulo"},
]


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, **overrides):
        path = tmp_path / "data.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return decode_file(path, build_settings(**overrides))

    return read_text


FORMAT_VARIANTS = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "grouped by points": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "grouped by spaces": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1\u202f200"),
    "grouped by commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "dollars": CLEAN.replace("1200.25", '"$1,200.25"').replace("-3", "($3.00)"),
    "euros": CLEAN.replace(",", ";")
    .replace("1200.25", "1 200.25\xa0€")
    .replace(".", ",")
    .replace("-3", "-€3"),
    "accountants' negatives": CLEAN.replace("-3", "(3)"),
    "accounting format": CLEAN.replace("1200.25", '" $1,200.25 "').replace("-3", " $(3.00)"),
    "trailing spaces in the header": 'arm x y city  \ncontrol 1.5 1200.25 Zürich\nnew NA -3 "São Paulo"\n',
    "repeated header": CLEAN.replace("h\n", "h\narm,x,y,city\n"),
    "aligned by spaces": 'arm      x    y city\ncontrol 1.5 1200.25 Zürich\nnew      NA  -3 "São Paulo"\n',
    "space before a quote": CLEAN.replace(",", ", ").replace("Zürich", '"Zürich"'),
    "letter case and spaces": CLEAN.replace("arm,x,y", " ARM,X ,Y").replace("new", " New "),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "only delimiters": CLEAN + ",,,\n",
    "title": 'Results for arm and city\n"Exported, today",,,\n\n' + CLEAN,
    "delimiter hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "a delimiter ends each row": CLEAN.replace("h\n", "h,\n").replace("o\n", "o,\n"),
    "index column": ",arm,x,y,city\n0,control,1.5,1200.25,Zürich\n1,new,NaN,-3,São Paulo\n",
    "line break in a cell": CLEAN.replace("\n", ",note\n").replace("h,note", 'h,"two\nlines"'),
    "unused bytes that are not text": CLEAN.encode().replace(b"\n", b",n\n").replace(b"h,n", b"h,\xe9"),
}


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_format_variants_decode_like_the_clean_file(read_text, variant):
    assert to_comparable(read_text(FORMAT_VARIANTS[variant], segments=["city"])) == to_comparable(
        decode_records(RECORDS, segments=["city"])
    )


@pytest.mark.parametrize("encoding", ["utf-16", "windows-1252"])
def test_input_encoding_is_applied(read_text, encoding):
    decoded = read_text(CLEAN.encode(encoding), segments=["city"], input={"encoding": encoding})
    assert to_comparable(decoded) == to_comparable(decode_records(RECORDS, segments=["city"]))


def test_undecodable_cell_is_rejected_with_encoding_advice(read_text):
    decoded = read_text(CLEAN.encode("windows-1252"), segments=["city"])
    assert get_rejection_reasons(decoded) == ["not_utf8"] * 2
    assert "input.encoding" in decoded.rejects[0].detail


@pytest.mark.parametrize("malformed_line", ["new,1", "new,1,2,3", 'new,"1,2', 'new,1,"2', "Total"])
@pytest.mark.parametrize("block_size", [20, 2**20])
def test_malformed_line_does_not_affect_other_lines(read_text, monkeypatch, malformed_line, block_size):
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", block_size)
    valid_lines = [f"new,0,{y}" for y in range(9)]
    decoded = read_text(
        "\n".join(["arm,x,y", *valid_lines[:4], malformed_line, *valid_lines[4:], '"new",0,9'])
    )
    assert decoded.rows.outcomes.ravel().tolist() == list(range(10))
    assert [(reject.index, reject.reason, reject.detail[:7]) for reject in decoded.rejects] == [
        (4, "malformed", "line 6 ")
    ]


def test_quoted_cell_may_span_blocks(read_text, monkeypatch):
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", 16)
    note = '"' + "new,0,0,a\n" * 5 + '"'
    decoded = read_text(f"arm,x,y,note\nnew,0,1,{note}\nnew,0,2,{note}\n")
    assert (decoded.rows.outcomes.tolist(), decoded.rejects) == ([[1], [2]], [])


@pytest.mark.parametrize(
    "text", ['arm,x,y\nnew,1,"1,234"\n', "arm;x;y\nnew;1;1,234\n", "arm;x;y\nnew;1;1.234\n"]
)
def test_ambiguous_number_is_not_guessed(read_text, text):
    with pytest.raises(UsageError, match=r"'1.234' in column 'y'.*input\.decimal"):
        read_text(text)


@pytest.mark.parametrize(("separator", "expected"), [(",", 1.234), (".", 1234)])
def test_decimal_separator_resolves_an_ambiguous_number(read_text, separator, expected):
    assert read_text("arm;x;y\nnew;1;1,234\n", input={"decimal": separator}).rows.outcomes.item() == expected
    assert read_text(f"arm;x;y\nnew;1{separator}5;1,234\n").rows.outcomes.item() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("arm,x,yy\nnew,1,2\n", "no column 'y'; did you mean 'yy'"),
        ("arm,x,y,y\nnew,1,2,3\n", "2 columns are named 'y'"),
        ("arm,x,y\n", "there are no rows"),
        (CLEAN.encode("utf-16"), "input.encoding"),
    ],
)
def test_unreadable_file_raises_an_error_with_the_cause(read_text, text, message):
    with pytest.raises(UsageError, match=message):
        read_text(text)


cell_strategy = st.one_of(
    st.sampled_from(["", "NA", "nan(1)", "inf", "1e999", "-0", "1.10", "1.0", "007", "+1", "TRUE", "[1, 2]"]),
    st.floats().map(repr),
    st.text("0123456789-e x\"'\\\né", max_size=4),
)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(cell_strategy, cell_strategy, cell_strategy), min_size=1, max_size=5))
def test_cell_decodes_like_the_same_json_string(tmp_path_factory, rows):
    records = [{"arm": "new", "x": x, "y": y, "c": c} for x, y, c in rows]
    text = io.StringIO()
    writer = csv.DictWriter(text, records[0])
    writer.writeheader()
    writer.writerows(records)
    path = tmp_path_factory.mktemp("cells") / "data.csv"
    path.write_bytes(text.getvalue().encode())
    assert to_comparable(decode_file(path, build_settings(segments=["c"]))) == to_comparable(
        decode_records(records, segments=["c"])
    )


@pytest.mark.parametrize("delimiter", [";", "\t", "|"])
def test_decimal_comma_in_one_column_resolves_grouping_in_another(read_text, delimiter):
    decoded = read_text("arm;x;y\nnew;12,5;1.200\n".replace(";", delimiter))
    assert (decoded.rows.covariates.item(), decoded.rows.outcomes.item()) == (12.5, 1200)


@pytest.mark.parametrize(
    "rows",
    ["new;1,5;1.5\nnew;2,5;1.234\nnew;3,5;2\n", "new;1;1.234\n" * 100 + "new;1,5;1.234\n"],
    ids=["columns disagree", "one stray comma"],
)
@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_weak_evidence_does_not_multiply_a_column_by_a_thousand(read_text, rows, delimiter):
    with pytest.raises(UsageError, match=r"'1.234' in column 'y'.*input\.decimal"):
        read_text(f"arm;x;y\n{rows}".replace(";", delimiter))


LATE_EVIDENCE = {
    "a comma after thousands": "new;1;1.200\n" * 3 + "new;1;7\n" * 9 + "new;12,5;7\n",
    "a comma after one stray point": "new;1.5;1.200\n" + "new;1;7\n" * 9 + "new;12,5;7\n" * 3,
    "thousands after one stray comma": "new;1,5;7\n" + "new;1;7\n" * 9 + "new;1;1.200\n" * 100,
    "points after a comma": "new;1,5;1.200\n" + "new;1;7\n" * 9 + "new;1.5;7\n" * 3,
    "another column's format": "new;1,5;7\n" * 200 + "new;1;1.25\nnew;1;1.200\n",
}


@pytest.mark.parametrize("case", LATE_EVIDENCE)
@pytest.mark.parametrize("delimiter", [";", "\t", "|", " "])
def test_conflicting_evidence_in_a_later_block_raises_an_error(read_text, monkeypatch, case, delimiter):
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", 30)
    with pytest.raises(UsageError, match=r"'1\.200' in column 'y'.*input\.decimal"):
        read_text(f"arm;x;y\n{LATE_EVIDENCE[case]}".replace(";", delimiter))


@pytest.mark.parametrize(
    ("last_cells", "expected"),
    [("12,5\t1.200", [12.5, 1200]), ("12.5\t1.200", [12.5, 1.2]), ("3\t1 200", [3, 1200])],
)
def test_separator_is_inferred_from_a_later_block_if_nothing_was_misread(
    read_text, monkeypatch, last_cells, expected
):
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", 30)
    rows = read_text("arm\tx\ty\n" + "new\t1\t7\n" * 20 + f"new\t{last_cells}\n").rows
    assert [rows.covariates[-1, 0], rows.outcomes[-1, 0]] == expected


def test_stray_cell_is_rejected_after_the_separator_is_confirmed(read_text, monkeypatch):
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", 300)
    decoded = read_text("arm\tx\ty\n" + "new\t1.5\t1.200\n" * 200 + "new\t1,5\t2\n")
    assert (set(decoded.rows.outcomes.ravel()), get_rejection_reasons(decoded)) == ({1.2}, ["bad_covariate"])


def test_two_currencies_in_one_column_raise_an_error(read_text, monkeypatch):
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", 16)
    with pytest.raises(UsageError, match=r"column 'y' has both \$ and €"):
        read_text("arm,x,y\n" + "new,1,$5\n" * 5 + "new,1,€5\n")


@pytest.mark.parametrize("cell", ["$", "5$5", "R$5", "$5k", "5%"])
def test_amount_with_other_characters_is_rejected(read_text, cell):
    assert get_rejection_reasons(read_text(f"arm,x,y\nnew,{cell},1\n")) == ["bad_covariate"]


@pytest.mark.parametrize("note", ["a" * 200_000, '"' + "new,0,0,a\n" * 20_000 + '"'], ids=["bare", "quoted"])
def test_long_cell_in_an_irregular_block_is_read(read_text, note):
    decoded = read_text(f'arm,x,y,note\n\n"new",0,1,{note}\nnew,0,2,b\n')
    assert (decoded.rows.outcomes.tolist(), decoded.rejects) == ([[1], [2]], [])


def test_oversized_cell_is_rejected_with_the_limit(read_text):
    note = f"{'a' * (MAX_MESSAGE_BYTES // 2)}\n" * 2 + "a"
    decoded = read_text(f'arm,x,y,note\nnew,0,1,"{note}"\nnew,0,2,b\n')
    assert decoded.rows.outcomes.tolist() == [[2]]
    assert decoded.rejects[0].detail.startswith("line 2 has a cell of over 16 MiB")


def test_outcome_cannot_become_a_covariate_by_its_letter_case(read_text):
    with pytest.raises(UsageError, match="'Y' and 'y' are the same column"):
        read_text(CLEAN, numeric=["Y"])


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (" $-   ", 0),
        (" $ -   ", 0),
        (" -   € ", 0),
        ("£–", 0),
        (" -   ", 0),
        (" $(1,234.50)", -1234.5),
        (" $ (1,234.50)", -1234.5),
        ("($1,234.50)", -1234.5),
        ("(1,234.50) €", -1234.5),
        ("-£ 1,234.50 ", -1234.5),
        ("- 1.234,50 € ", -1234.5),
        ("1.234,50- €", -1234.5),
        (" $   1,234.50 ", 1234.5),
    ],
)
@pytest.mark.parametrize("template", ["{}", '"{}"'])
def test_accounting_formats_are_parsed(read_text, cell, expected, template):
    assert read_text(f"arm;x;y\nnew;1;{template.format(cell)}\n").rows.outcomes.tolist() == [[expected]]


def test_bare_dash_is_not_zero(read_text):
    assert 0 not in read_text("arm,x,y\nnew,1,$5\nnew,1,-\nnew,1, - \n").rows.outcomes


def test_missing_codes_are_missing_in_numeric_columns(read_text):
    rows = "".join(f"new,{word},1\nnew,{word.upper()},1\n" for word in MISSING_WORDS)
    decoded = read_text(f"arm,x,y\n{rows}", input={"decimal": "."})
    assert np.isnan(decoded.rows.covariates).sum() == 2 * len(MISSING_WORDS)
