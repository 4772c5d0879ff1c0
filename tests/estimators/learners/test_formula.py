import numpy as np
import pytest

from estimators.learners.formula import evaluate_formula, parse_formula

NAMES = ["age", "user.income", "w[1]", "days active"]
COLUMNS = dict(enumerate(np.array([[30.0, 70.0], [1.0, 100.0], [-2.0, 3.0], [5.0, 6.0]])))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("age ** 2 / 10 - 1", [89, 489]),
        ("sqrt(user.income) * (age >= 70)", [0, 10]),
        ("max(w[1], 0) + -arm", [0, 2]),
        ("(age > 1) + (age > 2)", [2, 2]),
        ("days active", [5, 6]),
        ("2 * 'days active'", [10, 12]),
    ],
)
def test_a_formula_evaluates_to_the_expected_values(text, expected):
    assert evaluate_formula(parse_formula(text, NAMES), COLUMNS, np.array([0.0, 1.0])) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agee * 2", "'agee' is not a covariate; expected one of age, "),
        ("age ^ 2", r"use \+ - \* / \*\*"),
        ("print(age)", "cannot use"),
        ("log(age, 2)", "cannot use"),
        ("1 < age < 5", "cannot use"),
        ("age *", "cannot parse"),
        ("", "cannot parse"),
        ("-" * 1000 + "age", "at most 300"),
    ],
)
def test_an_invalid_formula_raises_value_error(text, message):
    with pytest.raises(ValueError, match=message):
        parse_formula(text, NAMES)
