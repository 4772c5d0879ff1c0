"""Online statistics and a doubly robust estimator of a treatment's effect: arrays in, results out."""

from estimators.aggregation.summary import Summary
from estimators.categories import category_code
from estimators.inference.effect import Effect, Estimate
from estimators.learners.bagging import Bagging, Forest
from estimators.learners.base import Learner, Task
from estimators.learners.basis_functions import BasisFunctions
from estimators.learners.boosting import Boosting
from estimators.learners.columns import Columns
from estimators.learners.network import Network
from estimators.learners.newton import GAM, Newton
from estimators.learners.sgd import SGD
from estimators.learners.super_learner import SuperLearner, default_candidates
from estimators.learners.tree import Tree
from estimators.merging import merge
from estimators.one_step import OneStep
from estimators.serialization.storable import Storable
from estimators.statistics import Covariance, Mean, Moments, Quantile, Variance
from estimators.statistics.weights import (
    ChapterRate,
    EqualWeight,
    ExponentialWeight,
    HarmonicWeight,
    LearningRate,
    LearningRate2,
    McclainWeight,
)

__all__ = [
    "GAM",
    "SGD",
    "Bagging",
    "BasisFunctions",
    "Boosting",
    "ChapterRate",
    "Columns",
    "Covariance",
    "Effect",
    "EqualWeight",
    "Estimate",
    "ExponentialWeight",
    "Forest",
    "HarmonicWeight",
    "Learner",
    "LearningRate",
    "LearningRate2",
    "McclainWeight",
    "Mean",
    "Moments",
    "Network",
    "Newton",
    "OneStep",
    "Quantile",
    "Storable",
    "Summary",
    "SuperLearner",
    "Task",
    "Tree",
    "Variance",
    "category_code",
    "default_candidates",
    "merge",
]
