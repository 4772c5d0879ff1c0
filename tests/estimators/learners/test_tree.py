import numpy as np
import pytest

from estimators import Task, Tree


def train_tree(tree, minibatch_count, compute_target):
    rng = np.random.default_rng(0)
    tree.start(Task(2, False, 2))
    for _ in range(minibatch_count):
        inputs = np.c_[rng.normal(1e6, 1e3, 200), rng.normal(size=200)]
        tree.learn(inputs, compute_target(inputs) + rng.normal(0, 0.1, 200))
    return tree


def test_a_tree_fits_a_step_function_on_any_scale():
    tree = train_tree(Tree(), 30, lambda inputs: inputs[:, 0] > 1.0005e6)
    assert tree.predict(np.array([[1e6, 0], [1.001e6, 0]])) == pytest.approx([0, 1], abs=0.05)


def test_a_tree_stops_growing_at_the_leaf_limit():
    early_tree, late_tree = (
        train_tree(Tree(leaves=8), minibatch_count, lambda inputs: inputs[:, 1])
        for minibatch_count in (20, 100)
    )
    test_inputs = np.random.default_rng(1).normal([1e6, 0], [1e3, 1], (5000, 2))
    assert len(np.unique(late_tree.predict(test_inputs))) == 8
    assert len(late_tree.to_state()["left_children"]["data"]) == len(
        early_tree.to_state()["left_children"]["data"]
    )
    assert late_tree.to_state()["split_search"] is None
