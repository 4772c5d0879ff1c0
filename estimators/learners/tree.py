"""An online randomised regression tree, and its split search."""

from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats, Integers
from estimators.learners.base import Learner, Task
from estimators.serialization.storable import Storable
from estimators.validation import require_count

# A leaf's mean is shrunk to its parent's with this many pseudo-rows, which also keeps it inside (0, 1).
_PRIOR_ROWS = 20.0

_CANDIDATE_SPLIT_COUNT = 24
_MIN_CHILD_ROWS = 10
# Split early if z² exceeds this, which is improbable under the null among so few candidates.
_EARLY_SPLIT_THRESHOLD = 16.0
# Otherwise take the best split after this many rows, since no single split reveals a pure interaction.
_MAX_ROWS_BEFORE_SPLIT = 300


class Tree(Learner):
    """Each leaf evaluates random splits on its rows and applies the best, until there are ``leaves`` leaves.

    A single tree has high variance; it is the base learner of ``Forest`` and ``Boosting``. In a leaf's
    mean, the t-th minibatch has weight proportional to t, because the target is non-stationary in boosting.

    >>> tree = Tree(leaves=2)
    >>> tree.start(Task(width=1, binary=True, covariates=1))
    >>> flags = np.arange(1000.0) % 2
    >>> tree.learn(flags[:, None], flags)
    >>> tree.predict(np.array([[0.0], [1.0]])).round(1)
    array([0., 1.])
    """

    def __init__(self, leaves: int = 256) -> None:
        require_count("leaves", leaves, max_value=4096)
        self.leaves = leaves

    def __repr__(self) -> str:
        return f"Tree(leaves={self.leaves})"

    def start(self, task: Task) -> None:
        self.minibatch_count = 0
        # Indexed by node. A row goes to the left child, or to left child + 1 if it exceeds the threshold.
        # A leaf is its own left child, and its threshold is the maximum float.
        self.left_children, self.split_columns = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self.thresholds = np.full(1, np.finfo(float).max)
        self.depths = np.zeros(1, np.int64)
        self.prior_means = np.full(1, 0.5 * task.binary)
        self.target_counts, self.target_sums = np.zeros(1), np.zeros(1)
        self.split_search = SplitSearch(task.seed) if task.width and self.leaves > 1 else None

    def predict(self, inputs: Floats) -> Floats:
        return self._compute_node_means()[self._find_leaves(inputs)]

    def learn(self, inputs: Floats, targets: Floats) -> None:
        self.minibatch_count += 1
        decay_factor = 1 - 1 / self.minibatch_count
        nodes = self._find_leaves(inputs)
        self.target_counts = decay_factor * self.target_counts + np.bincount(
            nodes, minlength=len(self.left_children)
        )
        self.target_sums = decay_factor * self.target_sums + np.bincount(
            nodes, targets, minlength=len(self.left_children)
        )
        for split in self.split_search.update(nodes, inputs, targets) if self.split_search else []:
            self._apply_split(split)
            if len(self.left_children) == 2 * self.leaves - 1:
                self.split_search = None
                break

    def _compute_node_means(self) -> Floats:
        return np.asarray(
            (self.target_sums + _PRIOR_ROWS * self.prior_means) / (self.target_counts + _PRIOR_ROWS)
        )

    def _find_leaves(self, inputs: Floats) -> Integers:
        """Return the leaf node of each row of ``inputs``."""
        nodes = np.zeros(len(inputs), np.int64)
        flat_inputs, row_offsets = inputs.ravel(), np.arange(len(inputs)) * inputs.shape[1]
        for _ in range(self.depths.max()):
            nodes = self.left_children[nodes] + (
                flat_inputs[row_offsets + self.split_columns[nodes]] > self.thresholds[nodes]
            )
        return nodes

    def _apply_split(self, split: Split) -> None:
        node, first_child = split.node, len(self.left_children)
        self.prior_means = np.append(self.prior_means, [self._compute_node_means()[node]] * 2)
        self.target_counts, self.target_sums = (
            np.append(self.target_counts, split.counts),
            np.append(self.target_sums, split.totals),
        )
        self.left_children = np.append(self.left_children, [first_child, first_child + 1])
        self.split_columns = np.append(self.split_columns, [0, 0])
        self.thresholds = np.append(self.thresholds, [self.thresholds[node]] * 2)
        self.depths = np.append(self.depths, [self.depths[node] + 1] * 2)
        self.left_children[node], self.split_columns[node], self.thresholds[node] = (
            first_child,
            split.column,
            split.threshold,
        )


class Split(NamedTuple):
    """``counts`` and ``totals`` are the target's count and sum at or below ``threshold``, then above it."""

    node: int
    column: int
    threshold: float
    counts: tuple[float, float]
    totals: tuple[float, float]


class SplitSearch(Storable):
    """Random candidate splits for the leaves in ``nodes``, with their sufficient statistics.

    Thresholds are sampled from the rows that reached the leaf, so the search is scale-invariant.
    """

    def __init__(self, seed: int) -> None:
        self.seed, self.draw_count = seed, 0
        self.nodes: Integers = np.empty(0, np.int64)  # Sorted.
        self.columns: Integers = np.empty((0, _CANDIDATE_SPLIT_COUNT), np.int64)
        self.thresholds: Floats = np.empty((0, _CANDIDATE_SPLIT_COUNT))
        self.leaf_sums: Floats = np.empty((0, 3))  # Count, sum and sum of squares of the target.
        self.right_sums: Floats = np.empty((0, 2, _CANDIDATE_SPLIT_COUNT))  # Count and sum of the target.

    def update(self, nodes: Integers, inputs: Floats, targets: Floats) -> list[Split]:
        """Add rows, of which row ``i`` reached leaf ``nodes[i]``, and return the splits to apply."""
        order = np.argsort(nodes, kind="stable")
        reached_nodes, starts, counts = np.unique(nodes[order], return_index=True, return_counts=True)
        is_new = ~np.isin(reached_nodes, self.nodes, kind="table")
        if is_new.any():
            self._sample_candidates(reached_nodes[is_new], starts[is_new], counts[is_new], inputs[order])
        indices = np.searchsorted(self.nodes, reached_nodes)
        row_leaf_indices = indices.repeat(counts)
        is_above = inputs[order[:, None], self.columns[row_leaf_indices]] > self.thresholds[row_leaf_indices]
        powers = np.vander(targets[order], 3, increasing=True)
        self.leaf_sums[indices] += np.add.reduceat(powers, starts)
        self.right_sums[indices] += np.add.reduceat(powers[:, :2, None] * is_above[:, None], starts)
        return self._select_splits(indices)

    def _sample_candidates(self, nodes: Integers, starts: Integers, counts: Integers, inputs: Floats) -> None:
        """Sample candidates for ``nodes``, whose rows in ``inputs`` are at ``starts`` with ``counts``."""
        self.draw_count += 1
        rng = np.random.default_rng([self.seed, self.draw_count])
        shape = len(nodes), _CANDIDATE_SPLIT_COUNT
        columns = rng.integers(inputs.shape[1], size=shape)
        row_indices = starts[:, None] + rng.integers(counts[:, None], size=shape)
        self.nodes = np.append(self.nodes, nodes)
        self.columns = np.vstack([self.columns, columns])
        self.thresholds = np.vstack([self.thresholds, inputs[row_indices, columns]])
        self.leaf_sums = np.vstack([self.leaf_sums, np.zeros((len(nodes), 3))])
        self.right_sums = np.vstack([self.right_sums, np.zeros((len(nodes), 2, _CANDIDATE_SPLIT_COUNT))])
        self._retain_leaves(np.argsort(self.nodes))

    def _select_splits(self, indices: Integers) -> list[Split]:
        """Return the best split of each leaf at ``indices`` that is ready, and remove those leaves."""
        count, total, sum_of_squares = self.leaf_sums[indices].T[:, :, None]
        right_count, right_total = self.right_sums[indices].transpose(1, 0, 2)
        left_count, left_total = count - right_count, total - right_total
        is_valid = np.minimum(left_count, right_count) >= _MIN_CHILD_ROWS
        gains = (
            (right_total - right_count * total / count) ** 2 * count / np.maximum(right_count * left_count, 1)
        )
        gains = np.where(is_valid, gains, -1.0)
        variance = np.maximum(sum_of_squares / count - (total / count) ** 2, 0)
        is_ready = ((gains > _EARLY_SPLIT_THRESHOLD * variance) | (count >= _MAX_ROWS_BEFORE_SPLIT)).any(
            axis=1
        )
        if not is_ready.any():
            return []
        splits = [
            Split(
                int(self.nodes[indices[leaf]]),
                int(self.columns[indices[leaf], best_candidate]),
                float(self.thresholds[indices[leaf], best_candidate]),
                (left_count[leaf, best_candidate], right_count[leaf, best_candidate]),
                (left_total[leaf, best_candidate], right_total[leaf, best_candidate]),
            )
            for leaf, best_candidate in zip(
                np.flatnonzero(is_ready), gains[is_ready].argmax(axis=1), strict=True
            )
            if is_valid[leaf, best_candidate]
        ]
        # A ready leaf without a valid candidate is removed too, so the next update resamples its candidates.
        self._retain_leaves(np.delete(np.arange(len(self.nodes)), indices[is_ready]))
        return splits

    def _retain_leaves(self, indices: Integers) -> None:
        self.nodes, self.columns = self.nodes[indices], self.columns[indices]
        self.thresholds = self.thresholds[indices]
        self.leaf_sums, self.right_sums = self.leaf_sums[indices], self.right_sums[indices]
