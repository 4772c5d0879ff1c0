"""The JSON of ``to_state()`` as commit ac37291 wrote it."""

import json

import pytest

from estimators import Learner, OneStep, Storable, Task
from tests.fixtures.state import workload
from tests.fixtures.state.loading import load_fixture

LIBRARY = load_fixture("library")
# Another CPU may round differently. The Newton learners compute in single precision.
TOLERANCE = {"rel": 1e-5, "abs": 1e-6}


@pytest.mark.parametrize("name", LIBRARY["objects"])
def test_object_opens_and_resumes_with_the_released_figures(name):
    entry = LIBRARY["objects"][name]
    restored = Storable.from_state(json.loads(entry["state"]))
    assert workload.compute_figures(restored) == pytest.approx(entry["figures"], **TOLERANCE)

    restored = Storable.from_state(json.loads(json.dumps(restored.to_state())))
    workload.update_object(restored, entry["row_count"], entry["later_row_count"])
    figures = workload.compute_figures(restored)
    if isinstance(restored, OneStep):
        # Later rows may be scored by a better estimator than the release's.
        row_count, estimate, std_error = entry["later_figures"]
        assert figures == [
            row_count,
            pytest.approx(estimate, abs=0.5 * std_error),
            pytest.approx(std_error, rel=0.15),
        ]
    else:
        assert figures == pytest.approx(entry["later_figures"], **TOLERANCE)


@pytest.mark.parametrize("name", LIBRARY["unstarted_learners"])
def test_unstarted_learner_opens_and_trains_as_released(name):
    learner = Learner.from_state(json.loads(LIBRARY["unstarted_learners"][name]))
    learner.start(Task(width=3, binary=False, covariates=3, seed=5))
    entry = LIBRARY["objects"][name]
    workload.update_object(learner, 0, entry["row_count"])
    assert workload.compute_figures(learner) == pytest.approx(entry["figures"], **TOLERANCE)


def test_user_learner_keeps_its_class_and_attribute_names():
    learner = Learner.from_state(json.loads(LIBRARY["objects"]["user_learner"]["state"]))
    assert list(vars(learner)) == ["descent", "task", "rows", "coefficients", "minibatches"]
    assert type(learner.descent) is workload.Optimizer
    assert learner.minibatches == {100: (1500, "rows")}
