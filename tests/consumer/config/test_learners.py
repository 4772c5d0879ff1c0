import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

import estimators as olos
from consumer.config import Settings
from consumer.config.learners import LEARNERS, WEIGHTS, WeightSetting

EXAMPLES = Path(__file__).parents[3] / "examples"
EXPERIMENT = """
[[experiments]]
name = "trial"
treatment = "treated"
control = 0
arms = [1]
numeric = ["age", "income"]
categorical = ["region"]
outcomes = [{ field = "cost", type = "continuous" }]
[experiments.learners]
"""
PARAMETERS = {"bagging": ', learner = "sgd"', "basis": ', terms = ["age ** 2"]', "columns": ", columns = []"}


def build_estimator(learners):
    experiment = Settings.model_validate(tomllib.loads(EXPERIMENT + learners)).experiments[0]
    return experiment.learners.build_estimator(
        experiment.covariate_names, outcome="continuous", categorical=experiment.categorical_columns
    )


def fit_simulated_data(estimator):
    random = np.random.default_rng(0)
    covariates = np.c_[random.uniform(20, 80, (800, 2)), random.integers(3, size=800)]
    treated = random.integers(2, size=800)
    return estimator.update(covariates, treated, 3 * treated + random.normal(size=800)).summary()


@pytest.mark.parametrize("kind", WEIGHTS)
def test_every_weight_kind_can_be_built(kind):
    assert WeightSetting.model_validate(kind).build_weight() == WEIGHTS[kind]()


def test_a_number_is_a_constant_weight():
    assert WeightSetting.model_validate(0.05).build_weight() == olos.ExponentialWeight(0.05)


def test_weight_parameters_may_be_strings():
    setting = WeightSetting.model_validate({"kind": "exponential", "lookback": "19"})
    assert setting.build_weight() == olos.ExponentialWeight(0.1)


@pytest.mark.parametrize("kind", LEARNERS)
def test_every_learner_kind_fits_both_nuisance_models(kind):
    table = f'{{ kind = "{kind}"{PARAMETERS.get(kind, "")} }}'
    effect = fit_simulated_data(
        build_estimator(f"outcome = {table}\npropensity = {table}\ndiscard = 0")
    ).effect()
    assert effect.estimate == pytest.approx(3, abs=0.5)


@pytest.mark.parametrize(
    ("table", "learner"),
    [
        (
            '{ kind = "sgd", method = "adagrad", lasso = 0.1, rate = { kind = "harmonic", a = 3 } }',
            olos.SGD(olos.HarmonicWeight(3), method="adagrad", lasso=0.1),
        ),
        (
            '{ kind = "super_learner", candidates = ["default", { kind = "network", hidden = [4] }] }',
            olos.SuperLearner([*olos.default_candidates(), olos.Network([4])]),
        ),
        (
            '{kind = "columns", columns = ["income"], learner = {kind = "basis", terms = ["abs(income)"]}}',
            olos.Columns([1], olos.BasisFunctions(["abs(x0)"])),
        ),
        (
            '{ kind = "basis", terms = ["age**2"], learner = { kind = "columns", columns = ["income"] } }',
            olos.BasisFunctions(["x0**2"], olos.Columns([2])),
        ),
    ],
)
def test_a_configured_learner_equals_the_library_learner(table, learner):
    library_estimator = olos.OneStep("continuous", categorical=[2], outcome_learner=learner, discard=1)
    assert (
        fit_simulated_data(build_estimator(f"outcome = {table}\ndiscard = 1")).effect()
        == fit_simulated_data(library_estimator).effect()
    )


@pytest.mark.parametrize(
    ("learners", "message"),
    [
        ('outcome = "xgboost"', "unknown kind 'xgboost'; choose from default, "),
        (
            'outcome = { kind = "forest", trees = 5 }',
            r"forest: .*'trees'; its parameters are \['size', 'leaves'\]",
        ),
        ('outcome = { kind = "forest", size = "many" }', "forest: size: Input should be a valid integer"),
        ('outcome = { kind = "forest", size = 100000 }', "size must be a whole number from 1 to"),
        ('outcome = { kind = "forest", rate = "equal" }', "forest: .*'rate'"),
        ('outcome = "bagging"', "missing a required argument: 'learner'"),
        ('outcome = { kind = "sgd", rate = { kind = "learning_rate", r = 2 } }', r"r must be in \(0, 1\]"),
        ('outcome = { kind = "super_learner", candidates = [] }', "one or more candidates"),
        ('propensity = { kind = "columns", columns = ["cost"] }', "'cost' is not a covariate"),
        ('propensity = { kind = "basis", terms = ["age * region"] }', "'region' is categorical"),
        ('outcome = "no_such_module:Mine"', "cannot import 'no_such_module:Mine'"),
        ('outcome = "fractions:Fraction"', "not a subclass of Learner"),
        ("chapter = true", "numeric covariates"),
        ("discard = -1", "greater than or equal to 0"),
    ],
)
def test_an_invalid_learner_fails_validation(learners, message):
    with pytest.raises(ValidationError, match=message):
        build_estimator(learners)


def format_wrapper(learner, kind="bagging", keys="size = 200"):
    return f'{{ kind = "{kind}", {keys}, learner = {learner} }}'


def format_nested_learner(depth):
    return '"sgd"' if depth == 1 else format_wrapper(format_nested_learner(depth - 1), keys="size = 1")


def format_super_learner(*candidates):
    return f'{{ kind = "super_learner", candidates = [{", ".join(candidates)}] }}'


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (format_wrapper(format_wrapper('"forest"', "boosting", "size = 100")), "bagging: 200,000 models"),
        (format_wrapper(format_wrapper('"boosting"', "columns", "columns = []")), "2,000 models in total"),
        (
            format_super_learner(*[format_wrapper('"sgd"')] * 5, '"sgd"'),
            "1,001 models in total exceed the maximum of 1,000",
        ),
        (format_wrapper('{ kind = "network", hidden = [100] }'), "20,000 hidden units in total"),
        (format_nested_learner(9), "nested at most 8 deep"),
        (format_nested_learner(100), "nested at most 8 deep"),
    ],
    ids=["product", "through columns", "sum", "networks", "deep", "very deep"],
)
def test_learners_above_the_total_size_limits_are_rejected(learner, message):
    with pytest.raises(ValidationError, match=message):
        build_estimator(f"outcome = {learner}")


@pytest.mark.parametrize(
    "learner",
    [
        format_super_learner(*[format_wrapper('"sgd"')] * 5),
        format_wrapper('"network"'),
        format_nested_learner(8),
    ],
)
def test_learners_up_to_the_limits_are_accepted(learner):
    assert build_estimator(f"outcome = {learner}").summary().effect().estimate is None


def test_a_learner_that_cannot_be_rescored_warms_up_by_default():
    assert fit_simulated_data(build_estimator('outcome = "sgd"')).effect().n_scored == 0


def test_the_example_learner_works_from_the_configuration_and_checkpoints(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    estimator = build_estimator('outcome = { kind = "own_learner:CellMeans", bins = 4 }\ndiscard = 0')
    summary = fit_simulated_data(estimator)
    assert summary.effect().estimate == pytest.approx(3, abs=0.3)
    assert "CellMeans" in [candidate.name for candidate in summary.candidates()]
    assert olos.OneStep.from_state(estimator.to_state()).summary().effect() == summary.effect()


def test_the_example_learner_works_from_python():
    output = subprocess.check_output([sys.executable, EXAMPLES / "own_learner.py"], text=True)
    assert output == "raw difference 12, adjusted -10, truth -10\n"
