"""A block encoded for the learners, and the arrays derived from it for selection and diagnostics."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats
from estimators.batch import Block
from estimators.features.encoder import Encoder
from estimators.quality.covariate_integrity import CovariateBlock

# Below these in a block, the outcome model alone imputes the rows that lack the outcome.
_MIN_MISSING_RATIO, _MIN_MISSING_ROWS = 0.01, 5


class EncodedBlock(NamedTuple):
    """A block with its covariates at each stage of encoding.

    Attributes:
        block: The rows.
        raw_columns: The covariates, then the segment columns that are adjusted for; shape (rows, columns).
        inputs: The encoded ``raw_columns``; shape (inputs, rows).
        terms: The basis expansion of ``inputs``; shape (terms, rows).
    """

    block: Block
    raw_columns: Floats
    inputs: Floats
    terms: Floats

    def describe_covariates(self, encoder: Encoder, adjusted_segments: Sequence[int]) -> CovariateBlock:
        """Return the covariates and all segments, with the column from which ``encoder`` made each input."""
        covariate_count, _, segment_count = self.block.column_counts
        columns = np.array(
            [*range(covariate_count), *(covariate_count + index for index in adjusted_segments)]
        )
        input_columns = columns[[*range(covariate_count), *encoder.get_source_columns()]]
        input_columns[list(encoder.missing_indicator_indices.values())] = -1
        values = self.block.append_segment_columns(list(range(segment_count)))
        return CovariateBlock(values, self.inputs, input_columns)


def find_incomplete_outcomes(block: Block) -> list[int]:
    """Return the indices of the outcomes that are missing often enough to need an ``ObservationModel``."""
    missing_counts = np.count_nonzero(np.isnan(block.outcomes), axis=0)
    min_count = max(_MIN_MISSING_RATIO * len(block), _MIN_MISSING_ROWS)
    return np.flatnonzero(missing_counts >= min_count).tolist()


def build_selection_targets(block: Block, learned_arms: Sequence[int]) -> Floats:
    """Return the standardized targets for feature selection; shape (targets, rows).

    They are the indicators of ``learned_arms``, the outcomes centered within their arm, and the missingness
    indicators of the incomplete outcomes.
    """
    targets = [block.treatment == arm for arm in learned_arms]
    for values in block.outcomes.T:
        is_observed = ~np.isnan(values)
        filled = np.where(is_observed, values, 0)
        arm_means = np.bincount(block.treatment, filled) / np.maximum(
            np.bincount(block.treatment, is_observed), 1
        )
        targets.append((filled - arm_means[block.treatment]) * is_observed)
    targets += [np.isnan(block.outcomes[:, outcome]) for outcome in find_incomplete_outcomes(block)]
    centered = np.array(targets, np.float64)
    centered -= centered.mean(axis=1, keepdims=True)
    standard_deviations = centered.std(axis=1, keepdims=True)
    return centered / np.where(standard_deviations > 0, standard_deviations, 1)
