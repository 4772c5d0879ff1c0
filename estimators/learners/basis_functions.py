"""A wrapper that adds user-defined basis functions to a learner's inputs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from estimators.arrays import Floats
from estimators.learners.base import Learner, Task
from estimators.learners.base_learners import clone_learner, get_base_learner
from estimators.learners.formula import (
    Formula,
    evaluate_formula,
    find_columns,
    parse_formula,
    require_covariates,
)
from estimators.validation import require_count

_MAX_TERM_VALUE, _MAX_STANDARDISED_VALUE = 1e150, 20.0
# Inputs are float32. Rounding restores exact values, so that "age > 65" is false for an age of 65.
_SIGNIFICANT_DIGITS = 4


class BasisFunctions(Learner):
    """Prepends the values of ``terms`` to the inputs of ``learner``.

    Terms are evaluated on covariates in their original units, with missing values imputed by the median
    and outliers clipped. Each term is then standardised, and is imputed by its median where undefined.

    Args:
        terms: Formulas such as ``"x0 * x1"`` or ``"arm * log(income)"``, where ``arm`` is 0 for control.
            A function from the covariate matrix to a column is also accepted, but cannot be serialised.
        learner: Defaults to ``Newton("main")``.
        names: The names of all covariates, in order. Defaults to x0, x1 and so on.

    >>> BasisFunctions(["x0 * x1 * x2", "x0 > 0.5"])
    BasisFunctions(2 terms, Newton('main'))
    """

    def __init__(
        self,
        terms: Sequence[str | Callable[[Floats], Floats]],
        learner: Learner | None = None,
        *,
        names: Sequence[str] = (),
    ) -> None:
        if isinstance(terms, str):
            raise ValueError(f"terms must be a list, such as [{terms!r}]")
        require_count("the number of terms", len(terms), max_value=1000)
        self.terms = [parse_formula(term, names) if isinstance(term, str) else term for term in terms]
        formulas = [term for term in self.terms if isinstance(term, tuple)]
        self.columns = sorted({column for formula in formulas for column in find_columns(formula)})
        self.name_count = len(names)
        self.learner = get_base_learner(learner)

    def __repr__(self) -> str:
        return f"BasisFunctions({len(self.terms)} terms, {self.learner!r})"

    def start(self, task: Task) -> None:
        require_covariates(task, self.columns, self.name_count)
        term_count, self.task = len(self.terms), task
        self.centers: Floats | None = None
        self.inverse_scales: Floats = np.zeros(term_count)
        extended_task = replace(
            task,
            width=term_count + task.width,
            covariates=term_count + task.covariates,
            sources=tuple(term_count + source for source in task.sources),
            centers=None if task.centers is None else np.append(np.zeros(term_count), task.centers),
            gains=None if task.gains is None else np.append(np.ones(term_count), task.gains),
        )
        self.learner = clone_learner(self.learner, extended_task)

    def predict(self, inputs: Floats) -> Floats:
        return self.learner.predict(self._prepend_terms(inputs, self._evaluate_terms(inputs)))

    def learn(self, inputs: Floats, targets: Floats) -> None:
        term_values = self._evaluate_terms(inputs)
        if not self.inverse_scales.all():
            self._fit_scales(term_values)
        self.learner.learn(self._prepend_terms(inputs, term_values), targets)

    def _evaluate_terms(self, inputs: Floats) -> Floats:
        """Return the value of each term for each row of ``inputs``; NaN where it is undefined or huge."""
        task = self.task
        covariates = _restore_original_units(inputs[:, : task.covariates], task)
        arms = inputs[:, task.covariates :][:, : task.arm_columns] @ np.arange(1.0, task.arm_columns + 1)
        columns = {column: covariates[:, column] for column in self.columns}

        def evaluate_term(term: Formula | Callable[[Floats], Floats]) -> Floats:
            return evaluate_formula(term, columns, arms) if isinstance(term, tuple) else term(covariates)

        with np.errstate(all="ignore"):
            term_values = np.column_stack([evaluate_term(term) for term in self.terms])
        return np.where(np.abs(term_values) < _MAX_TERM_VALUE, term_values, np.nan)

    def _fit_scales(self, term_values: Floats) -> None:
        """Set the scale of each term when it first varies. It was 0 before, so the fit stays valid."""
        if self.centers is None:
            self.centers = np.nanmedian(np.where(np.isnan(term_values).all(axis=0), 0, term_values), axis=0)
        deviations = np.nan_to_num(term_values - self.centers)
        sums_of_squares = np.square(deviations).sum(axis=0)
        nonzero_counts = np.count_nonzero(deviations, axis=0)
        needs_scale = (self.inverse_scales == 0) & (sums_of_squares > 0)
        self.inverse_scales[needs_scale] = np.sqrt(nonzero_counts[needs_scale] / sums_of_squares[needs_scale])

    def _prepend_terms(self, inputs: Floats, term_values: Floats) -> Floats:
        standardised_terms = np.nan_to_num(
            (term_values - (0 if self.centers is None else self.centers)) * self.inverse_scales
        )
        return np.hstack([standardised_terms.clip(-_MAX_STANDARDISED_VALUE, _MAX_STANDARDISED_VALUE), inputs])


def _restore_original_units(covariates: Floats, task: Task) -> Floats:
    """Invert the standardisation in ``task``, rounding to ``_SIGNIFICANT_DIGITS`` of each scale."""
    if task.centers is None or task.gains is None:
        return covariates
    inverse_scales = np.where(task.gains > 0, task.gains, 1)
    rounding_factor = 10 ** (_SIGNIFICANT_DIGITS + np.ceil(np.log10(inverse_scales)))
    return np.asarray(
        np.rint((covariates / inverse_scales + task.centers) * rounding_factor) / rounding_factor
    )
