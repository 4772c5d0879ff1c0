"""Streams one data set of the chapter's study through every estimator, in constant memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from estimators import SGD, OneStep, Task
from estimators.arrays import Floats, Integers
from estimators.estimands.ate import compute_aipw_scores
from estimators.simulation import compute_handbook_outcome_probability, compute_handbook_propensity

MINIBATCH_SIZE = 100
# For each specification, whether the models of G and of Q use the covariates.
SPECIFICATIONS = {"Both right": (True, True), "G wrong": (False, True), "Q wrong": (True, False)}
DEFAULT_NAME, ORACLE_NAME = "olos default", "oracle"
_ANALYSIS_COUNT = 50
# A chunk of this size fits in the CPU cache.
_MINIBATCHES_PER_CHUNK = 4


@dataclass(frozen=True)
class StudySize:
    """The dimensions of a data set. ``discard`` is K₀, the number of minibatches that only train."""

    row_count: int
    covariate_count: int
    discard: int

    def get_analysis_row_counts(self) -> list[int]:
        """Return the row counts at which estimates are recorded."""
        minibatch_counts = (
            np.linspace(0, self.row_count // MINIBATCH_SIZE, _ANALYSIS_COUNT + 1).round().astype(int)
        )
        return (MINIBATCH_SIZE * np.unique(minibatch_counts[minibatch_counts > 0])).tolist()


def get_discard_name(name: str) -> str:
    """Return the name of the variant of the estimator ``name`` that discards K₀ minibatches."""
    return f"{name}, K₀"


def draw_chunks(size: StudySize, seed: int) -> Iterator[tuple[Floats, Integers, Floats]]:
    """Yield covariates, treatment and outcome. Chunks reuse one buffer, and never span an analysis.

    Drawing two billion covariates is much of the cost, so each uses 16 random bits instead of 64.
    """
    rng = np.random.Generator(np.random.SFC64(seed))
    buffer = np.empty((_MINIBATCHES_PER_CHUNK * MINIBATCH_SIZE, size.covariate_count))
    row_count = 0
    for analysis_row_count in size.get_analysis_row_counts():
        while row_count < analysis_row_count:
            covariates = buffer[: min(len(buffer) - row_count % len(buffer), analysis_row_count - row_count)]
            bits = rng.bit_generator.random_raw(covariates.size // 4).view(np.int16)
            np.multiply(bits, 2.0**-15, out=covariates.ravel())
            treatment = (rng.random(len(covariates)) < compute_handbook_propensity(covariates)).astype(
                np.int64
            )
            outcome = rng.random(len(covariates)) < compute_handbook_outcome_probability(
                covariates, treatment
            )
            yield covariates, treatment, outcome.astype(np.float64)
            row_count += len(covariates)


def compute_scores(g: Floats, q0: Floats, q1: Floats, treatment: Integers, outcome: Floats) -> Floats:
    """Return the AIPW scores for the propensity ``g`` and the predicted outcomes ``q0`` and ``q1``."""
    return compute_aipw_scores(q1, treatment / g, outcome) - compute_aipw_scores(
        q0, (1 - treatment) / (1 - g), outcome
    )


def compute_oracle_scores(covariates: Floats, treatment: Integers, outcome: Floats) -> Floats:
    """Return the scores under the true models, whose variance is the efficiency bound."""
    q0, q1 = (compute_handbook_outcome_probability(covariates, arm) for arm in (0, 1))
    return compute_scores(compute_handbook_propensity(covariates), q0, q1, treatment, outcome)


class ChapterModels:
    """The chapter's G and Q on the first ``covariate_count`` covariates. The specifications use two pairs."""

    def __init__(self, covariate_count: int) -> None:
        self.g, self.q = SGD.chapter(alpha=0.1), SGD.chapter(alpha=0.01)
        self.g.start(Task(covariate_count, True, covariate_count))
        self.q.start(Task(covariate_count + 1, True, covariate_count, arm_columns=1))
        self.inputs = np.empty((MINIBATCH_SIZE, covariate_count + 1))

    def predict_then_learn(self, covariates: Floats, treatment: Integers, outcome: Floats) -> Floats:
        """Return G, Q(0, W) and Q(1, W) for each row, from the models fitted on earlier minibatches."""
        predictions = np.empty((3, len(outcome)))
        covariate_inputs, arm = self.inputs[:, :-1], self.inputs[:, -1]
        for start in range(0, len(outcome), MINIBATCH_SIZE):
            rows = slice(start, start + MINIBATCH_SIZE)
            covariate_inputs[:] = covariates[rows, : covariate_inputs.shape[1]]
            predictions[0, rows] = self.g.predict(covariate_inputs)
            for arm_value in (0, 1):
                arm[:] = arm_value
                predictions[1 + arm_value, rows] = self.q.predict(self.inputs)
            arm[:] = treatment[rows]
            self.g.learn(covariate_inputs, arm)
            self.q.learn(self.inputs, outcome[rows])
        return predictions


def run_data_set(size: StudySize, seed: int) -> dict[str, list[float]]:
    """Return each estimator's estimate at each analysis, or NaN where the estimate is undefined."""
    models, default_estimator = (
        {True: ChapterModels(size.covariate_count), False: ChapterModels(0)},
        OneStep("binary"),
    )
    names = [*SPECIFICATIONS, ORACLE_NAME]
    totals, discarded_totals, row_count = np.zeros(len(names)), np.zeros(len(names)), 0
    discarded_row_count, analysis_row_counts = size.discard * MINIBATCH_SIZE, size.get_analysis_row_counts()
    estimates = []
    for chunk in draw_chunks(size, seed):
        predictions = {
            uses_covariates: model_pair.predict_then_learn(*chunk)
            for uses_covariates, model_pair in models.items()
        }
        scores = [
            compute_scores(predictions[g][0], *predictions[q][1:], *chunk[1:])
            for g, q in SPECIFICATIONS.values()
        ]
        scores.append(compute_oracle_scores(*chunk))
        totals += np.sum(scores, axis=1)
        discarded_totals += np.array(scores)[:, : max(discarded_row_count - row_count, 0)].sum(axis=1)
        default_estimator.update(*chunk)
        row_count += len(chunk[1])
        if row_count in analysis_row_counts:
            post_discard_estimates = (totals - discarded_totals) / (
                row_count - discarded_row_count if row_count > discarded_row_count else np.nan
            )
            estimates.append(
                [*totals / row_count, *post_discard_estimates, default_estimator.summary().effect().estimate]
            )
    estimates_by_name = np.array(estimates, float).T.tolist()
    return dict(zip([*names, *map(get_discard_name, names), DEFAULT_NAME], estimates_by_name, strict=True))
