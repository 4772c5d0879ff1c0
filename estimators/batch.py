"""The estimator's input rows: validated once, then buffered until a block is complete."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from estimators.arrays import Booleans, Floats, Integers, fill_masked_with_nan
from estimators.serialization.storable import Storable

# Beyond these, the fourth powers that the intervals need would overflow.
MAX_OUTCOME = 1e50
MIN_PROPENSITY = 1e-9


@dataclass(frozen=True)
class Block(Storable):
    """Consecutive rows. Every array has the rows on its first axis.

    ``propensity`` has one column if it was given, and none if it is to be learned.
    """

    covariates: Floats
    treatment: Integers
    outcomes: Floats
    propensity: Floats
    segments: Floats

    @classmethod
    def from_arrays(
        cls,
        covariates: ArrayLike | None,
        treatment: ArrayLike,
        outcomes: ArrayLike,
        propensity: ArrayLike | None,
        segments: ArrayLike | None,
        *,
        arm_count: int,
        binary: Sequence[bool],
    ) -> Self:
        """Return the arguments of ``OneStep.update`` as a block, or raise ``ValueError`` if one is invalid.

        ``binary`` says, for each outcome, whether it must be 0 or 1.
        """
        arms = np.atleast_1d(fill_masked_with_nan(treatment))
        row_count = len(arms)
        if arms.ndim != 1 or np.count_nonzero(arms == np.arange(arm_count)[:, None]) < row_count:
            raise ValueError(
                f"treatment must be one column of whole numbers from 0 (control) to {arm_count - 1}; "
                "for more arms, pass arms="
            )
        block = cls(
            _to_matrix("covariates", covariates, row_count),
            arms.astype(np.int64, copy=False),
            _to_matrix("outcome", outcomes, row_count),
            _to_matrix("propensity", propensity, row_count),
            _to_matrix("segments", segments, row_count),
        )
        if row_count:
            _check_outcomes(block.outcomes, binary)
        propensities = block.propensity
        if propensities.size and not (
            propensities.shape[1] == 1 and propensities.min() >= MIN_PROPENSITY and propensities.max() <= 1
        ):
            raise ValueError(
                "propensity must be one column: the probability of the arm that each row received, "
                f"from {MIN_PROPENSITY} to 1"
            )
        return block

    @classmethod
    def concatenate(cls, blocks: Sequence[Self]) -> Self:
        if len(blocks) == 1:
            return blocks[0]
        return cls(*map(np.concatenate, zip(*(vars(block).values() for block in blocks), strict=True)))

    @property
    def column_counts(self) -> tuple[int, int, int]:
        """The numbers of covariate, propensity and segment columns."""
        return self.covariates.shape[1], self.propensity.shape[1], self.segments.shape[1]

    def append_segment_columns(self, segment_columns: list[int]) -> Floats:
        """Return the covariates followed by the given ``segment_columns``."""
        return (
            np.hstack([self.covariates, self.segments[:, segment_columns]])
            if segment_columns
            else self.covariates
        )

    def find_deterministic_assignments(self) -> Booleans:
        """Return which rows have a given propensity of 1. They violate positivity, so they are not scored."""
        return np.asarray(self.propensity.max(axis=1, initial=0) > 1 - MIN_PROPENSITY)

    def __len__(self) -> int:
        return len(self.treatment)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(*(array[rows] for array in vars(self).values()))

    def copy(self) -> Self:
        return type(self)(*(array.copy() for array in vars(self).values()))


class RowBuffer(Storable):
    """The rows of an unfinished block. The stored state does not depend on how calls split them."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.row_count = 0

    def append(self, block: Block) -> None:
        self.blocks.append(block)
        self.row_count += len(block)

    def get_block(self) -> Block:
        """Return all buffered rows as one block. The buffer must not be empty."""
        self.blocks = [Block.concatenate(self.blocks)]
        return self.blocks[0]

    def to_state(self, *, binary: bool = False) -> dict[str, Any]:
        if self.blocks:
            self.get_block()
        return super().to_state(binary=binary)


def _to_matrix(name: str, values: ArrayLike | None, row_count: int) -> Floats:
    """Return the argument ``name`` as a float matrix of ``row_count`` rows; ``None`` has no columns."""
    if values is None:
        return np.empty((row_count, 0))
    try:
        matrix = np.ascontiguousarray(fill_masked_with_nan(values), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be numbers; give labels as category_code(label), and missing values as NaN, "
            f"as astype(float) does in pandas: {error}"
        ) from None
    if matrix.ndim == 1:
        matrix = matrix[None, :] if row_count == 1 else matrix[:, None]
    if matrix.ndim != 2 or len(matrix) != row_count:
        raise ValueError(f"{name} has shape {np.shape(values)}, but treatment has {row_count} rows")
    return matrix


def _check_outcomes(outcomes: Floats, binary: Sequence[bool]) -> None:
    if outcomes.shape[1] != len(binary):
        raise ValueError(f"outcome has {outcomes.shape[1]} columns, but {len(binary)} were declared")
    for column, is_binary in zip(outcomes.T, binary, strict=True):
        # NaN means missing, and passes both comparisons. On few rows, counting is faster than ``any``.
        if is_binary and np.count_nonzero(np.abs(column) > (column == 1)):
            raise ValueError('a binary outcome must be 0 or 1; for other values, pass outcome="continuous"')
        if not is_binary and np.count_nonzero(np.abs(column) > MAX_OUTCOME):
            raise ValueError(f"an outcome must be finite and at most {MAX_OUTCOME} in size")
