from itertools import product

import pytest

from consumer.decoding.timestamps import NO_TIME, parse_times

SECONDS = 1_774_746_000  # 2026-03-29T01:00:00Z, when European clocks go forward.
TIME = SECONDS * 10**6
CASES = [
    ("2026-03-29T01:00:00Z", TIME, False),
    ("2026-03-29T03:00:00+02:00", TIME, False),
    ("2026-03-29T01:59:59+0100", TIME - 10**6, False),
    ("2026-03-29 01:00:00.123456789Z", TIME + 123_456, False),
    ("2026-03-29 01:00:00 UTC", TIME, False),
    ("2026-03-29T01:00:00", TIME, True),
    ("2026-03-29", TIME - 3600 * 10**6, True),
    (SECONDS, TIME, False),
    (SECONDS + 0.25, TIME + 250_000, False),
    (f"{SECONDS}.25", TIME + 250_000, False),
    (SECONDS * 1000 + 1, TIME + 1000, False),
    (str(SECONDS * 1000), TIME, False),
    (TIME + 1, TIME + 1, False),
    (TIME * 1000 + 1999, TIME + 1, False),
    (str(TIME * 1000 + 1999), TIME + 1, False),
    *(
        (value, NO_TIME, False)
        for value in (
            None,
            "",
            "nan",
            "inf",
            "2026-02-30",
            "3/1/2026",
            "\ud800",
            "9" * 5000,
            True,
            -5,
            10**30,
            1e300,
            [1],
        )
    ),
]


@pytest.mark.parametrize(("value", "time", "is_naive"), CASES, ids=range(len(CASES)))
def test_a_value_is_parsed_to_microseconds(value, time, is_naive):
    assert [column.tolist() for column in parse_times([value])] == [[time], [is_naive]]


def test_the_result_does_not_depend_on_the_other_values():
    for first, second in product(CASES, repeat=2):
        parsed = parse_times([first[0], second[0]])
        assert list(zip(*parsed, strict=True)) == [first[1:], second[1:]]


def test_an_empty_batch_is_parsed():
    assert len(parse_times([]).times) == 0
