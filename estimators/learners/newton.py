"""Online Newton ridge regression, the learner of every default candidate, and the additive model."""

import numpy as np

from estimators.arrays import Floats
from estimators.features.basis import Basis
from estimators.features.selection import choose_basis
from estimators.learners.base import Learner, Task
from estimators.learners.link import apply_inverse_link
from estimators.learners.nested_models import NestedNewtonModels
from estimators.learners.newton_solver import MAX_TERM_KINDS, Terms
from estimators.learners.training_batch import TrainingBatch


class Newton(Learner):
    """Linear or logistic regression that accumulates a Hessian and takes Newton steps.

    ``terms`` selects the model. The first five are nested, each containing the previous one:

    - ``"none"``: an intercept for each arm.
    - ``"main"``: main effects, screened if there are very many inputs.
    - ``"additive"``: a linear spline for each of the most predictive inputs, which is a GAM.
    - ``"treatment"``: interactions of the arm with main effects.
    - ``"pairs"``: pairwise interactions of inputs.
    - ``"screened"``: the statistically significant terms of ``"pairs"``.

    Passed to ``OneStep``, directly or in a ``SuperLearner``, these models share one Hessian and are
    re-scored. Nested in another learner, a model selects its terms from its first minibatch.
    """

    def __init__(self, terms: Terms = "main") -> None:
        if terms not in MAX_TERM_KINDS:
            raise ValueError(f"terms must be one of {', '.join(MAX_TERM_KINDS)}, not {terms!r}")
        self.terms = terms

    def __repr__(self) -> str:
        return f"Newton({self.terms!r})"

    def start(self, task: Task) -> None:
        self.binary = task.binary
        self.fitted_model: tuple[Basis, NestedNewtonModels] | None = None

    def predict(self, inputs: Floats) -> Floats:
        if self.fitted_model is None:
            return apply_inverse_link(np.zeros(len(inputs)), self.binary)
        basis, models = self.fitted_model
        return apply_inverse_link(
            models.predict(basis.expand_inputs(inputs.T))[0].astype(np.float64), self.binary
        )

    def learn(self, inputs: Floats, targets: Floats) -> None:
        features, zeros = inputs.T.astype(np.float32), np.zeros(len(inputs), np.float32)
        if self.fitted_model is None:
            # One minibatch is too small for term selection, so include every term up to the size limits.
            basis = choose_basis(
                features, np.arange(len(features)), (targets - targets.mean())[None], ignore_row_count=True
            )
            self.fitted_model = basis, NestedNewtonModels([self.terms], basis, 1, self.binary, len(inputs))
        basis, models = self.fitted_model
        terms = basis.expand_inputs(features)
        batch = TrainingBatch(
            features, terms, zeros.astype(int), targets.astype(np.float32), zeros + 1, zeros
        )
        models.fit_batch(
            batch,
            models.parameter_index.build_design_matrix(terms, batch.arms),
            models.predict(terms)[0],
            np.ones(1),
        )


class GAM(Newton):
    """``Newton("additive")``: a sum of linear splines, one for each input.

    Hastie and Tibshirani, "Generalized additive models".

    >>> GAM()
    Newton('additive')
    """

    def __init__(self) -> None:
        super().__init__("additive")
