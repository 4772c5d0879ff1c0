"""The contract that every learner satisfies."""

import copy

import msgspec
import numpy as np
import pytest
from scipy.special import expit

import estimators as olos
from estimators import Learner, OneStep, SuperLearner, Task

LEARNERS = [
    olos.SGD(),
    olos.SGD(averaged=True, ridge=0.01),
    olos.SGD(method="adagrad", lasso=0.001),
    olos.SGD(method="adadelta", averaged=True),
    olos.GAM(),
    olos.Network((8, 8)),
    olos.Tree(),
    olos.Forest(2),
    olos.Bagging(olos.SGD(), 3),
    olos.Bagging(olos.Newton(), 2),
    olos.Boosting(size=3),
    olos.Boosting(olos.SGD(), 3),
    olos.Columns([0]),
    olos.BasisFunctions(["x0 * x1", "arm * x0", "log(x1)"]),
]
parametrize_learners = pytest.mark.parametrize("learner", LEARNERS, ids=repr)


def simulate_rows(seed, row_count, binary):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(row_count, 3))
    true_means = expit(1.5 * inputs[:, 0] - 0.5) if binary else 0.7 * inputs[:, 0] + 0.3
    return (
        inputs,
        (rng.random(row_count) < true_means) * 1.0 if binary else rng.normal(true_means, 0.7),
        true_means,
    )


def start_copy(learner, binary):
    learner = copy.deepcopy(learner)
    learner.start(Task(width=3, binary=binary, covariates=3, seed=5))
    return learner


def train_learner(learner, seeds, binary, minibatch_size=100):
    for seed in seeds:
        learner.learn(*simulate_rows(seed, minibatch_size, binary)[:2])
    return learner


def round_trip_state(storable):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(storable.to_state(binary=True)))


@parametrize_learners
@pytest.mark.parametrize("binary", [True, False])
def test_a_learner_fits_a_linear_signal(learner, binary):
    minibatch_count = 500 if isinstance(learner, olos.SGD) else 60
    inputs, _, true_means = simulate_rows(999, 2000, binary)
    predictions = train_learner(start_copy(learner, binary), range(minibatch_count), binary).predict(inputs)
    assert np.mean((predictions - true_means) ** 2) < 0.25 * true_means.var()


@parametrize_learners
def test_a_learner_initially_predicts_one_half_and_accepts_single_rows(learner):
    learner, inputs = start_copy(learner, True), simulate_rows(0, 50, True)[0]
    np.testing.assert_allclose(learner.predict(inputs), 0.5)
    predictions = train_learner(learner, range(20), True, minibatch_size=1).predict(inputs)
    assert ((predictions > 0) & (predictions < 1)).all()


@parametrize_learners
def test_a_restored_learner_trains_identically_and_predict_has_no_side_effect(learner):
    original = train_learner(start_copy(learner, True), range(8), True)
    inputs = simulate_rows(99, 50, True)[0]
    restored = Learner.from_state(round_trip_state(original))
    restored.predict(inputs)
    for model in (original, restored):
        train_learner(model, range(8, 16), True)
    assert round_trip_state(restored) == round_trip_state(original)


@parametrize_learners
@pytest.mark.parametrize("in_library", [False, True])
def test_a_learner_fits_both_models_with_three_arms_categories_and_missing_values(learner, in_library):
    rng = np.random.default_rng(1)
    covariates = np.c_[rng.normal(size=(900, 2)), rng.integers(3, size=900)]
    arms = rng.integers(3, size=900)
    outcome = covariates[:, 0] + 2 * (arms == 2) + rng.normal(size=900)
    covariates[::7, 1] = np.nan
    nuisance_learner = SuperLearner([olos.Newton(), learner]) if in_library else learner
    estimator = OneStep(
        "continuous",
        arms=3,
        categorical=[2],
        outcome_learner=nuisance_learner,
        propensity_learner=nuisance_learner,
        minibatch_size=400,
        discard=0,
    )
    estimator = OneStep.from_state(round_trip_state(estimator.update(covariates, arms, outcome)))
    effect = estimator.summary().effect(arm=2)
    assert effect.estimate == pytest.approx(2, abs=4 * effect.std_error)
    assert effect.std_error < 0.5


@pytest.mark.parametrize("learner", [olos.SGD(), olos.Network(), olos.Forest(2), olos.Boosting()], ids=repr)
def test_a_learner_works_without_covariates(learner):
    arms = np.random.default_rng(2).integers(2, size=800)
    estimator = OneStep("continuous", outcome_learner=learner, propensity_learner=learner, discard=0)
    assert estimator.update(None, arms, 3.0 * arms).summary().effect().estimate == pytest.approx(3, abs=0.2)


@pytest.mark.parametrize(
    "create_learner",
    [
        lambda: olos.SGD(method="adam"),
        lambda: olos.SGD(ridge=-1),
        lambda: olos.SGD(lasso=float("nan")),
        lambda: olos.Network(hidden=[]),
        lambda: olos.Network(hidden=[10**6]),
        lambda: olos.Forest(size=0),
        lambda: olos.Tree(leaves=2.5),
        lambda: olos.Bagging(SuperLearner()),
        lambda: olos.Boosting(shrinkage=2),
        lambda: olos.BasisFunctions("x0"),
    ],
)
def test_invalid_parameters_raise_value_error(create_learner):
    with pytest.raises(ValueError, match="must be"):
        create_learner()
