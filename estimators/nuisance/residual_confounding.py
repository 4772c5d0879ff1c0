"""Measures the confounding by covariates that have no term: screened-out inputs and rare levels."""

import numpy as np

from estimators.arrays import Floats, Integers
from estimators.features.encoder import Encoder
from estimators.features.screening import FeatureScreen, RareLevelResiduals
from estimators.serialization.storable import Storable


class ResidualConfoundingMonitor(Storable):
    """Predicts the residuals of ``target_count`` models from the covariates that they omit.

    Many weak confounders can each be insignificant and together bias the estimate. That bias cannot be
    removed, but it can be detected: their prediction of the outcome is unbalanced between the weighted arms.
    """

    def __init__(self, target_count: int, is_screening: bool) -> None:
        self.target_count = target_count
        self.screen = FeatureScreen(target_count) if is_screening else None
        self.rare_levels: dict[int, RareLevelResiduals] = {}

    def start_screening(self) -> None:
        self.screen = self.screen or FeatureScreen(self.target_count)

    def find_rare_level_rows(self, encoder: Encoder, inputs: Floats) -> dict[int, Floats]:
        """Return, by categorical column, 1 for the rows whose level has no input, if there are such rows."""
        rare_rows = {
            column: 1 - inputs[list(levels.input_indices.values())].sum(axis=0)
            for column, levels in encoder.level_encoders.items()
        }
        return {column: indicators for column, indicators in rare_rows.items() if indicators.any()}

    def update(
        self,
        covariates: Floats,
        inputs: Floats,
        rare_rows: dict[int, Floats],
        residuals: Floats,
        active_inputs: Integers,
    ) -> Floats:
        """Add a block, and return the out-of-sample prediction of its ``residuals``.

        Args:
            covariates: The raw columns; shape (rows, columns).
            inputs: The encoded columns; shape (inputs, rows).
            rare_rows: The result of ``find_rare_level_rows``.
            residuals: Shape (targets, rows).
            active_inputs: The indices of the inputs that have a term.
        """
        predicted = (
            self.screen.update(inputs, residuals, active_inputs) if self.screen else np.zeros_like(residuals)
        )
        for column, indicators in rare_rows.items():
            if column not in self.rare_levels:
                self.rare_levels[column] = RareLevelResiduals(self.target_count)
            predicted = predicted + self.rare_levels[column].update(
                covariates[:, column], indicators, residuals
            )
        return predicted
