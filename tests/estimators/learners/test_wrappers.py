"""The inputs that ``Columns`` and ``BasisFunctions`` pass to their base learner."""

import numpy as np
import pytest

from estimators import BasisFunctions, Columns, Learner, OneStep, Task


class RecordingLearner(Learner):
    def start(self, task):
        self.task = task

    def predict(self, inputs):
        return np.zeros(len(inputs))

    def learn(self, inputs, targets):
        self.inputs = inputs


def compute_outcome_loss(learner, covariates, outcome, **settings):
    arms = np.random.default_rng(1).integers(2, size=len(outcome))
    estimator = OneStep("continuous", outcome_learner=learner, **settings).update(covariates, arms, outcome)
    return next(
        candidate.loss for candidate in estimator.summary().candidates() if candidate.model == "outcome"
    )


def test_columns_keeps_the_arm_and_the_indicators_of_its_covariates():
    columns = Columns([2, 0], RecordingLearner())
    columns.start(Task(width=7, binary=False, covariates=3, arm_columns=1, sources=(1, 2, 2)))
    columns.learn(np.arange(7.0)[None], np.zeros(1))
    assert columns.learner.inputs.tolist() == [[2, 0, 3, 5, 6]]
    assert (columns.learner.task.covariates, columns.learner.task.sources) == (2, (0, 0))


def test_columns_uses_only_the_selected_categorical_covariate():
    rng = np.random.default_rng(0)
    amount, level = rng.normal(size=4000), rng.integers(3, size=4000)
    loss = compute_outcome_loss(
        Columns([1]), np.c_[amount, level], amount + 5 * (level == 1), categorical=[1]
    )
    assert loss == pytest.approx(amount.var(), rel=0.15)


@pytest.mark.parametrize("term", ["age > 65", "age >= 66", lambda covariates: covariates[:, 1] > 65])
def test_terms_are_evaluated_in_original_units(term):
    rng = np.random.default_rng(0)
    covariates = np.c_[rng.lognormal(10, 1, 4000), rng.integers(60, 71, 4000)]
    learner = BasisFunctions([term], names=["income", "age"])
    assert compute_outcome_loss(learner, covariates, 1.0 * (covariates[:, 1] > 65)) < 0.002


def test_an_initially_constant_term_is_used_once_it_varies():
    basis = BasisFunctions(["x0 > 5"], RecordingLearner())
    basis.start(Task(1, False, 1))
    basis.learn(np.array([[1.0], [2.0]]), np.zeros(2))
    basis.learn(np.array([[1.0], [9.0]]), np.zeros(2))
    assert basis.learner.inputs[:, 0].tolist() == [0, 1]


def test_an_undefined_term_is_imputed_by_its_median():
    basis = BasisFunctions(["log(x0)"], RecordingLearner())
    basis.start(Task(1, False, 1))
    basis.learn(np.array([[-1.0], [0.0], [1.0], [np.e**2]]), np.zeros(4))
    assert basis.learner.inputs[:, 0] == pytest.approx([0, 0, -1, 1])


@pytest.mark.parametrize(
    "learner",
    [Columns([3]), Columns([-1]), BasisFunctions(["x3"]), Columns(["a"], names=["a", "b"])],
    ids=repr,
)
def test_out_of_range_columns_raise_value_error(learner):
    with pytest.raises(ValueError, match=r"from 0 to 2|receives 3 covariates"):
        learner.start(Task(3, False, 3))
