"""The parameter index of nested Newton models, and their ridge solutions from one Cholesky factor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy

from estimators.arrays import Floats, Integers
from estimators.features.basis import Basis, TermKind
from estimators.serialization.storable import Storable

_MAX_TREATMENT_TERMS = 48
_ROWS_PER_TREATMENT_TERM = 40
_ALL_ARMS = -1

Terms = Literal["none", "main", "additive", "treatment", "pairs", "screened"]
MAX_TERM_KINDS: dict[Terms, int] = {
    "none": TermKind.INTERCEPT,
    "main": TermKind.MAIN,
    "additive": TermKind.SPLINE,
    "treatment": TermKind.TREATMENT,
    "pairs": TermKind.PAIR,
    "screened": TermKind.PAIR,
}
_INTERCEPT_PENALTY = 0.01
# Products are float32, so the penalty must grow with the Hessian to keep collinear terms solvable.
_RELATIVE_PENALTY = 1e-5


class ParameterIndex(Storable):
    """Maps each parameter to the basis term that it multiplies, and to its arm or to all arms.

    Parameters are sorted by term kind, so the parameters of each nested model are a prefix.
    """

    def __init__(self, basis: Basis, arm_count: int, max_term_kind: int, row_count: int) -> None:
        kinds, groups = basis.get_term_kinds(), basis.get_term_groups()
        # Extrapolating a propensity gives extreme weights, so its tail terms are ranked with the pairs.
        kinds[kinds == TermKind.TAIL] = TermKind.MAIN if arm_count > 1 else TermKind.PAIR
        interaction_capacity = min(_MAX_TREATMENT_TERMS, row_count // _ROWS_PER_TREATMENT_TERM)
        terms_per_arm = interaction_capacity // max(arm_count - 1, 1)
        interacted_terms = np.flatnonzero(kinds <= TermKind.MAIN)[: 1 + terms_per_arm]
        interaction_terms = np.tile(interacted_terms, arm_count - 1)
        interaction_arms = np.repeat(np.arange(1, arm_count), len(interacted_terms))
        interaction_kinds = np.where(interaction_terms == 0, TermKind.INTERCEPT, TermKind.TREATMENT)
        all_kinds = np.concatenate([kinds, interaction_kinds])
        order = np.argsort(all_kinds, kind="stable")[: (all_kinds <= max_term_kind).sum()]
        self.arm_count, self.max_term_kind, self.term_count = arm_count, max_term_kind, len(kinds)
        self.term_kinds = all_kinds[order]
        self.term_indices = np.concatenate([np.arange(len(kinds)), interaction_terms])[order]
        self.arm_indices = np.concatenate([np.full(len(kinds), _ALL_ARMS), interaction_arms])[order]
        self.group_indices = np.concatenate([groups, len(kinds) + np.arange(len(interaction_terms))])[order]

    def __len__(self) -> int:
        return len(self.term_indices)

    def add_main_terms(self, count: int) -> Integers:
        """Register ``count`` terms appended to the basis. Return their parameters' insertion indices."""
        terms = np.arange(self.term_count, self.term_count + count)[
            : count if self.max_term_kind >= TermKind.MAIN else 0
        ]
        self.term_count += count
        indices = np.full(len(terms), (self.term_kinds <= TermKind.MAIN).sum())
        self.group_indices = np.insert(
            self.group_indices, indices, self.group_indices.max() + 1 + np.arange(len(terms))
        )
        self.term_indices = np.insert(self.term_indices, indices, terms)
        self.term_kinds = np.insert(self.term_kinds, indices, TermKind.MAIN)
        self.arm_indices = np.insert(self.arm_indices, indices, _ALL_ARMS)
        return indices

    def build_design_matrix(self, terms: Floats, arms: Integers) -> Floats:
        """Return the design matrix, by parameter and row, of ``terms`` for rows that received ``arms``."""
        design: Floats = terms.take(self.term_indices, axis=0)
        arm_specific_indices = np.flatnonzero(self.arm_indices != _ALL_ARMS)
        design[arm_specific_indices] *= self.arm_indices[arm_specific_indices, None] == arms
        return design

    def map_to_arm_terms(self, parameters: Floats) -> Floats:
        """Return ``parameters`` as coefficients by arm and term."""
        coefficients = np.zeros((self.arm_count + 1, self.term_count))
        coefficients[self.arm_indices, self.term_indices] = parameters
        return coefficients[:_ALL_ARMS] + coefficients[_ALL_ARMS:]

    def map_to_parameters(self, sums: Floats) -> Floats:
        """Map ``sums`` by arm and term to arm and parameter: the adjoint of ``map_to_arm_terms``."""
        applies_to_arm = (self.arm_indices == _ALL_ARMS) | (
            self.arm_indices == np.arange(self.arm_count)[:, None]
        )
        return np.asarray(sums[..., self.term_indices] * applies_to_arm)


@dataclass(frozen=True)
class CholeskySolution:
    """The ridge solution in whitened coordinates, where each parameter is orthogonal to the preceding ones.

    In these coordinates a candidate is a mask: a prefix gives exactly the fit of the smaller model.
    One factorisation therefore serves all candidates and every convex combination of them.
    """

    parameter_index: ParameterIndex
    factor: Floats
    coordinates: Floats

    @classmethod
    def from_hessian(
        cls, parameter_index: ParameterIndex, hessian: Floats, moment: Floats
    ) -> CholeskySolution:
        """Minimise ``θ'Hθ / 2 − θ'moment`` with a unit prior on every coefficient but the intercept."""
        penalty = 1 + _RELATIVE_PENALTY * hessian.diagonal()
        penalty[0] = _INTERCEPT_PENALTY
        penalised_hessian = hessian.copy()
        penalised_hessian.ravel()[:: len(penalty) + 1] += penalty
        factor, lapack_info = scipy.linalg.lapack.dpotrf(penalised_hessian.T, lower=1, overwrite_a=1)
        if lapack_info:
            raise np.linalg.LinAlgError("the penalised Hessian is not positive definite")
        return cls(parameter_index, factor, _solve_triangular(factor, moment, transposed=False))

    def whiten_values(self, values: Floats) -> Floats:
        """Transform ``values``, whose last axis is the parameter, to whitened coordinates."""
        columns = values.reshape(-1, values.shape[-1]).T
        return _solve_triangular(self.factor, columns, transposed=False).T.reshape(values.shape)

    def compute_masks(self, candidates: Sequence[Terms], residual_variance: float) -> Floats:
        """Return a 0/1 mask of the coordinates of each candidate. Screening uses ``residual_variance``."""
        kinds, group_indices = self.parameter_index.term_kinds, self.parameter_index.group_indices
        group_sizes = np.bincount(group_indices)
        threshold = 2 * residual_variance * (np.log(len(group_sizes) + 20) + group_sizes - 1)
        is_significant = (np.bincount(group_indices, np.square(self.coordinates)) > threshold)[group_indices]
        screened_mask = is_significant | (kinds == TermKind.INTERCEPT)
        masks = [
            screened_mask if terms == "screened" else kinds <= MAX_TERM_KINDS[terms] for terms in candidates
        ]
        return np.array(masks, np.float64)

    def compute_parameters(self, masks: Floats) -> Floats:
        """Return the parameters, in the original coordinates, for each of ``masks``."""
        return _solve_triangular(self.factor, (masks * self.coordinates).T, transposed=True).T

    def compute_leverages(self, masks: Floats, design: Floats) -> Floats:
        """Return ``x'H⁻¹x`` for each candidate and row."""
        whitened = scipy.linalg.blas.strsm(1.0, self.factor, design.T, side=1, lower=1, trans_a=1).T
        return np.asarray(masks.astype(np.float32) @ np.square(whitened, out=whitened))


def _solve_triangular(factor: Floats, right_hand_side: Floats, *, transposed: bool) -> Floats:
    return np.asarray(scipy.linalg.lapack.dtrtrs(factor, right_hand_side, lower=1, trans=int(transposed))[0])
