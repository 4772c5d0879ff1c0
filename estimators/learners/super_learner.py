"""The online super learner: a library of candidates, combined to minimise out-of-sample loss."""

from collections.abc import Sequence

from estimators.learners.base import Learner
from estimators.learners.newton import Newton
from estimators.learners.newton_solver import MAX_TERM_KINDS
from estimators.serialization.storable import Storable


def default_candidates() -> list[Learner]:
    """Return the default library: one ``Newton`` model for each value of ``terms``."""
    return [Newton(terms) for terms in MAX_TERM_KINDS]


class SuperLearner(Storable):
    """A library of ``candidates`` for ``OneStep``'s ``outcome_learner`` or ``propensity_learner``.

    Candidates are scored out of sample, and their linear predictors are combined with the convex weights
    that minimise the loss. ``Summary.candidates()`` reports each candidate's loss and weight.

    >>> SuperLearner([Newton("none"), Newton("main")])
    SuperLearner([Newton('none'), Newton('main')])
    """

    def __init__(self, candidates: Sequence[Learner] | None = None) -> None:
        self.candidates = default_candidates() if candidates is None else list(candidates)
        if not self.candidates or not all(isinstance(candidate, Learner) for candidate in self.candidates):
            raise ValueError("a super learner needs one or more candidates, each of them a Learner")

    def __repr__(self) -> str:
        return f"SuperLearner({self.candidates!r})"
