"""The basis that the Newton models share: main effects, linear splines and pairwise interactions."""

from itertools import accumulate, pairwise

import numpy as np

from estimators.arrays import Floats, Integers
from estimators.serialization.storable import Storable

# Factors of an interaction are clipped, or a product of two outliers would dominate the fit.
INTERACTION_FACTOR_BOUND = 4.0
TAIL_START = 3.0


class TermKind:
    """Term kinds, in the order in which the nested models include them."""

    # Plain integers: NumPy is several times slower with IntEnum members.
    INTERCEPT, MAIN, TAIL, SPLINE, TREATMENT, PAIR = range(6)


class Basis(Storable):
    """Expands inputs into terms: intercept, factors, main effects, tails, splines, pairs, added main effects.

    Args:
        main_effects: Input indices, the most predictive first.
        factors: Factor loadings on the leading inputs.
        heavy_tailed: Indices into ``main_effects``. Each is clipped at ``TAIL_START``, and the excess is
            a separate term.
        knots: Spline knots by index into ``main_effects``. A spline has one ramp term per knot interval.
        pairs: Shape (2, pairs): the indices into ``main_effects`` of each interaction.
    """

    def __init__(
        self,
        main_effects: Integers,
        factors: Floats,
        heavy_tailed: Integers,
        knots: dict[int, Floats],
        pairs: Integers,
    ) -> None:
        self.main_effects, self.factors, self.heavy_tailed, self.pairs = (
            main_effects,
            factors,
            heavy_tailed,
            pairs,
        )
        self.added_main_effects = main_effects[:0]
        self.ramp_inputs = np.array([index for index, points in knots.items() for _ in points[1:]], np.int64)
        low = np.array([low for points in knots.values() for low in points[:-1]], np.float32)[:, None]
        high = np.array([high for points in knots.values() for high in points[1:]], np.float32)[:, None]
        self.ramp_midpoints, self.ramp_inverse_widths = (low + high) / 2, 1 / (high - low)
        self.term_counts = [
            1,
            len(factors),
            len(main_effects),
            len(heavy_tailed),
            len(self.ramp_inputs),
            pairs.shape[1],
            0,
        ]

    def get_term_kinds(self) -> Integers:
        """Return the ``TermKind`` of each term."""
        kinds = [
            TermKind.INTERCEPT,
            TermKind.MAIN,
            TermKind.MAIN,
            TermKind.TAIL,
            TermKind.SPLINE,
            TermKind.PAIR,
            TermKind.MAIN,
        ]
        return np.repeat(kinds, self.term_counts)

    def get_term_groups(self) -> Integers:
        """Return each term's group index. The ramps of a spline are screened jointly, as one group."""
        is_group_start = np.ones(sum(self.term_counts), bool)
        is_group_start[np.flatnonzero(self.get_term_kinds() == TermKind.SPLINE)[1:]] = (
            self.ramp_inputs[1:] != self.ramp_inputs[:-1]
        )
        is_group_start[0] = False
        return is_group_start.cumsum(dtype=np.int64)

    def get_active_inputs(self) -> Integers:
        """Return the indices of the inputs that have a main-effect term."""
        return np.concatenate([self.main_effects, self.added_main_effects])

    def add_main_effects(self, input_indices: Integers) -> None:
        """Append a main-effect term for each of ``input_indices``."""
        self.added_main_effects = np.concatenate([self.added_main_effects, input_indices])
        self.term_counts[-1] = len(self.added_main_effects)

    def expand_inputs(self, inputs: Floats) -> Floats:
        """Return the terms of ``inputs``, by term and row. This is the hot path, so it writes in place."""
        terms = np.empty((sum(self.term_counts), inputs.shape[1]), np.float32)
        bounds = pairwise(accumulate(self.term_counts, initial=0))
        intercept, factors, main_effects, tails, ramps, products, added_main_effects = (
            terms[start:end] for start, end in bounds
        )
        intercept[:], main_effects[:], added_main_effects[:] = (
            1,
            inputs[self.main_effects],
            inputs[self.added_main_effects],
        )
        if len(factors):
            factors[:] = self.factors @ inputs[: self.factors.shape[1]]
        if len(tails):
            tails[:] = main_effects[self.heavy_tailed]
            main_effects[self.heavy_tailed] = clipped_values = tails.clip(-TAIL_START, TAIL_START)
            tails -= clipped_values
        main_effects.take(self.ramp_inputs, axis=0, out=ramps, mode="clip")
        ramps -= self.ramp_midpoints
        ramps *= self.ramp_inverse_widths
        ramps.clip(-0.5, 0.5, out=ramps)
        if len(products):
            bounded_values = main_effects[: self.pairs.max() + 1].clip(
                -INTERACTION_FACTOR_BOUND, INTERACTION_FACTOR_BOUND
            )
            bounded_values.take(self.pairs[0], axis=0, out=products, mode="clip")
            products *= bounded_values[self.pairs[1]]
        return terms
