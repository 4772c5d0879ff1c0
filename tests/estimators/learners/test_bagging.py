import numpy as np
import pytest

from estimators import Bagging, Learner, Mean, Task


class TargetMean(Learner):
    def start(self, task):
        self.mean = Mean()

    def predict(self, inputs):
        return np.full(len(inputs), self.mean.value)

    def learn(self, inputs, targets):
        self.mean.update(targets)


def test_member_variance_matches_the_bootstrap():
    targets = np.random.default_rng(0).normal(size=1000)
    bagging = Bagging(TargetMean(), size=200)
    bagging.start(Task(0, False, 0))
    for minibatch in targets.reshape(4, -1):
        bagging.learn(np.empty((250, 0)), minibatch)
    member_means = [member.mean.value for member in bagging.members]
    assert np.std(member_means) == pytest.approx(targets.std() / np.sqrt(1000), rel=0.2)
    assert bagging.predict(np.empty((1, 0))) == pytest.approx(np.mean(member_means))
