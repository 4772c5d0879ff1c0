"""The online one-step estimator of an average treatment effect."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from estimators.aggregation.sufficient_statistics import SufficientStatistics
from estimators.aggregation.summary import PartitionStatistics, Summary
from estimators.batch import Block, RowBuffer
from estimators.block_schedule import get_next_block_size, round_down_to_fit_rows
from estimators.learners.base import Learner
from estimators.learners.sgd import SGD
from estimators.learners.super_learner import SuperLearner
from estimators.nuisance.adaptive import AdaptiveModels
from estimators.nuisance.base import NuisanceModels
from estimators.nuisance.chapter import ChapterModels
from estimators.nuisance.config import NuisanceConfig
from estimators.nuisance.predictions import NuisancePredictions
from estimators.numpy_settings import use_small_matrix_settings
from estimators.scored import Scored
from estimators.serialization.storable import Storable
from estimators.validation import require_count

OutcomeType = Literal["binary", "continuous"]
_WARM_UP_ROWS = 5000


class _ProvisionalState(NamedTuple):
    """The estimator's state with buffered rows added provisionally, and those rows with their scores."""

    models: NuisanceModels | None
    rescoring_models: NuisanceModels | None
    statistics: SufficientStatistics
    scored_parts: list[Scored]


class OneStep(Storable):
    """A doubly robust estimate from one stream, in one pass and bounded memory.

    Every row is scored by a propensity and an outcome model that have not trained on it. The state
    depends only on the settings and the sequence of rows, not on how calls split them. Use one
    estimator for each partition, and merge their summaries.

    Args:
        outcome: The outcome's type, or a list of types for several outcomes.
        arms: The number of arms, control included.
        categorical: The covariate columns that hold category codes rather than numeric values.
        caps: For each outcome, an upper bound at which it is winsorized, or ``None``.
        minibatch_size: Rows for each training step. Blocks are whole numbers of minibatches.
        outcome_learner, propensity_learner: A learner or a library; by default ``SuperLearner()``.
        discard: The number of initial minibatches that only train. By default none, unless the
            propensity is learned and no outcome candidate is ``Newton``: such models cannot re-score
            their early rows, so 5,000 rows are discarded.
        max_segments: The most values tracked for each segment column.
        seed: Seeds the learners that draw random numbers.

    >>> from estimators.simulation import handbook
    >>> rows = handbook(np.random.default_rng(1), 20_000)
    >>> effect = OneStep(outcome="binary").update(*rows).summary().effect()
    >>> effect.unadjusted.estimate < 0 < effect.interval[0] < 0.0602 < effect.interval[1]
    True

    See van der Laan and Lendle, "Online Targeted Learning" (2014).
    """

    transient = ("_provisional_state", "_provisional_fit")

    def __init__(
        self,
        outcome: OutcomeType | Sequence[OutcomeType] = "binary",
        *,
        arms: int = 2,
        categorical: Sequence[int] = (),
        caps: Sequence[float | None] = (),
        minibatch_size: int = 100,
        outcome_learner: Learner | SuperLearner | None = None,
        propensity_learner: Learner | SuperLearner | None = None,
        discard: int | None = None,
        max_segments: int = 32,
        seed: int = 0,
    ) -> None:
        outcome_types = [outcome] if isinstance(outcome, str) else list(outcome)
        if not outcome_types or not set(outcome_types) <= {"binary", "continuous"}:
            raise ValueError(f'outcome must be "binary", "continuous" or a list of them, not {outcome!r}')
        if caps and len(caps) != len(outcome_types):
            raise ValueError(f"caps must have one entry for each of the {len(outcome_types)} outcomes")
        require_count("minibatch_size", minibatch_size, max_value=1_000_000)
        if arms < 2 or (discard or 0) < 0:
            raise ValueError("arms must be at least 2, and discard at least 0")
        self.nuisance_config = NuisanceConfig(
            binary=tuple(outcome_type == "binary" for outcome_type in outcome_types),
            arm_count=arms,
            categorical=tuple(categorical),
            minibatch_size=minibatch_size,
            propensity_learner=propensity_learner or SuperLearner(),
            outcome_learner=outcome_learner or SuperLearner(),
            seed=seed,
        )
        self.caps = [np.inf if cap is None else cap for cap in caps] if set(caps) - {None} else None
        self.discard, self.max_segments = discard, max_segments
        self.is_chapter = False
        self.column_counts: tuple[int, int, int] | None = None
        self.models: NuisanceModels | None = None
        self.statistics = SufficientStatistics.create_empty(len(outcome_types), arms)
        self.buffer = RowBuffer()
        self._provisional_state: _ProvisionalState | None = None
        self._provisional_fit: _ProvisionalState | None = None

    @classmethod
    def chapter(
        cls,
        outcome: OutcomeType | Sequence[OutcomeType] = "binary",
        *,
        outcome_learner: Learner | None = None,
        propensity_learner: Learner | None = None,
        **settings: Any,
    ) -> Self:
        """Return the estimator of the Handbook of Big Data, chapter 23; ``discard`` is its K0.

        It uses the raw covariates and trains after every minibatch, by default with the chapter's
        SGD, and never re-scores. Its start-up bias is large: it is here for comparison.
        """
        learners = outcome_learner or SGD.chapter(alpha=0.01), propensity_learner or SGD.chapter(alpha=0.1)
        if not all(isinstance(learner, Learner) for learner in learners) or settings.get("categorical"):
            raise ValueError("the chapter's estimator takes single learners and numeric covariates")
        estimator = cls(outcome, outcome_learner=learners[0], propensity_learner=learners[1], **settings)
        estimator.is_chapter, estimator.discard = True, estimator.discard or 0
        return estimator

    def __repr__(self) -> str:
        row_count = self.statistics.row_count + self.buffer.row_count
        return f"OneStep(rows={row_count}, arms={self.nuisance_config.arm_count})"

    def update(
        self,
        covariates: ArrayLike | None,
        treatment: ArrayLike,
        outcome: ArrayLike,
        propensity: ArrayLike | None = None,
        segments: ArrayLike | None = None,
        on_scored: Callable[[Scored], object] | None = None,
    ) -> Self:
        """Add any number of rows. A call that raises ``ValueError`` leaves the state unchanged.

        Args:
            covariates: One row for each unit, measured before treatment. NaN is missing.
            treatment: Each row's arm; 0 is control.
            outcome: One column for each outcome. NaN is missing: the row still counts, and the
                estimate is adjusted for missingness as far as the arm and the covariates explain it.
            propensity: The probability of the arm that each row received. Omit it to learn it.
            segments: Columns of codes, known before treatment. Each value gets a separate estimate.
            on_scored: Called with each finished block, so that it sees every row once, in order.
        """
        config = self.nuisance_config
        rows = Block.from_arrays(
            covariates,
            treatment,
            outcome,
            propensity,
            segments,
            arm_count=config.arm_count,
            binary=config.binary,
        )
        if not len(rows):
            return self
        self._check_column_counts(rows)
        if self.caps:
            rows = replace(rows, outcomes=np.minimum(rows.outcomes, self.caps))
        if self.is_chapter:
            self.models = self.models or ChapterModels(config, rows)
        self._provisional_state = None
        while len(rows) >= (remaining_count := self._get_next_block_size(rows) - self.buffer.row_count):
            block, rows = (
                Block.concatenate([*self.buffer.blocks, rows[:remaining_count]]),
                rows[remaining_count:],
            )
            predictions = self._process_block(block)
            if on_scored:
                on_scored(self._score_rows(block, predictions))
        if len(rows):
            self.buffer.append(rows.copy())
        return self

    def pending(self) -> Scored | None:
        """Return the rows of the unfinished block, scored provisionally; ``None`` without rows or a model."""
        scored_parts = self._get_provisional_state().scored_parts
        return Scored.concatenate(scored_parts) if scored_parts else None

    @use_small_matrix_settings()
    def summary(self) -> Summary:
        """Return the mergeable summary of all rows so far. Calling this never changes a later result."""
        config = self.nuisance_config
        models, rescoring_models, statistics, _ = self._get_provisional_state()
        if not statistics.row_count or not self.column_counts:
            return Summary(config.binary, config.arm_count)
        sums, is_propensity_learned = statistics.sums.copy(), not self.column_counts[1]
        if rescoring_models:
            rescoring_models.rescore_sums(sums, statistics.score_gradient)
        partition = PartitionStatistics(
            replace(statistics, sums=sums, score_gradient=statistics.score_gradient[..., :0]),
            is_propensity_learned,
            models.get_candidate_metrics() if models else [],
            models.is_order_free if models else not is_propensity_learned,
        )
        return Summary(config.binary, config.arm_count, (partition,))

    def _check_column_counts(self, rows: Block) -> None:
        if self.column_counts not in (None, rows.column_counts):
            raise ValueError(
                f"earlier rows had {self.column_counts} columns of covariates, propensity and segments, "
                f"but these have {rows.column_counts}"
            )
        if not all(0 <= column < rows.column_counts[0] for column in self.nuisance_config.categorical):
            raise ValueError(f"categorical must list columns from 0 to {rows.column_counts[0] - 1}")
        self.column_counts = rows.column_counts

    def _get_next_block_size(self, rows: Block) -> int:
        minibatch_size = self.nuisance_config.minibatch_size
        if self.is_chapter:
            return minibatch_size
        return get_next_block_size(self.statistics.row_count, rows.column_counts[0], minibatch_size)

    @use_small_matrix_settings()
    def _process_block(self, block: Block) -> NuisancePredictions:
        """Score the complete ``block``, train on it, and return the predictions that scored it."""
        if self.models:
            predictions = self.models.predict_and_update(self.nuisance_config, block)
        else:
            self.models, predictions = AdaptiveModels.fit_initial_batch(self.nuisance_config, block)
        self.statistics = self._add_block(self.statistics, block, predictions)
        self.buffer, self._provisional_fit = RowBuffer(), None
        return predictions

    def _add_block(
        self, statistics: SufficientStatistics, block: Block, predictions: NuisancePredictions | None
    ) -> SufficientStatistics:
        """Return ``statistics`` with ``block`` added. Without ``predictions`` its rows are only counted."""
        warm_up_rows = (self.discard or 0) * self.nuisance_config.minibatch_size
        if self.discard is None and not block.propensity.size and not self.nuisance_config.can_rescore():
            warm_up_rows = _WARM_UP_ROWS
        return statistics.add_block(
            block,
            predictions,
            Summary.estimand,
            binary=self.nuisance_config.binary,
            warm_up_rows=warm_up_rows,
            max_segments=self.max_segments,
        )

    def _score_rows(self, block: Block, predictions: NuisancePredictions) -> Scored:
        scores = Summary.estimand.compute_scores(block, predictions)
        return Scored(
            block.covariates, block.treatment, block.outcomes, block.segments, scores, predictions.weights
        )

    def _get_provisional_state(self) -> _ProvisionalState:
        """Return the state with all buffered rows added. It is cached until the next ``update``."""
        if self._provisional_state is None:
            with use_small_matrix_settings():
                state = self._get_provisional_fit() or _ProvisionalState(
                    self.models, self.models, self.statistics, []
                )
                self._provisional_state = self._add_buffered_rows(state)
        return self._provisional_state

    def _add_buffered_rows(self, state: _ProvisionalState) -> _ProvisionalState:
        """Return ``state`` with the buffered rows that it lacks, scored if it has models."""
        added_count = state.statistics.row_count - self.statistics.row_count
        if added_count >= self.buffer.row_count:
            return state
        block = self.buffer.get_block()[added_count:]
        if not state.models:
            return state._replace(statistics=self._add_block(state.statistics, block, None))
        predictions, rescoring_models = state.models.preview_block(block)
        statistics = self._add_block(state.statistics, block, predictions)
        scored_parts = [*state.scored_parts, self._score_rows(block, predictions)]
        return _ProvisionalState(state.models, rescoring_models, statistics, scored_parts)

    def _get_provisional_fit(self) -> _ProvisionalState | None:
        """Return a fit of the incomplete initial batch, refitted each time that its row count has doubled.

        The fit is made on demand, so a backlog goes straight to the complete initial batch.
        """
        config = self.nuisance_config
        row_count = 0 if self.models else round_down_to_fit_rows(self.buffer.row_count, config.minibatch_size)
        if row_count and not (
            self._provisional_fit and self._provisional_fit.statistics.row_count == row_count
        ):
            block = self.buffer.get_block()[:row_count]
            models, predictions = AdaptiveModels.fit_initial_batch(config, block)
            statistics = self._add_block(self.statistics, block, predictions)
            self._provisional_fit = _ProvisionalState(
                models, models, statistics, [self._score_rows(block, predictions)]
            )
        return self._provisional_fit
