"""How the stored classes of package ``estimators`` changed between formats. See docs/state.md."""

import numpy as np

from estimators.serialization.migration import Fields, Migration
lazy from estimators.quality.row_order import OrderStatistics


def _add_missing_outcome_sums(fields: Fields) -> None:
    """Widen the axis of sums from 19 entries to 26.

    Format 1 dropped the rows that lacked the outcome. So two new counts of such rows are 0, and the five new
    sums of weights over observed rows equal its sums of the first, second, first, second and fourth powers.
    """
    sums = fields["sums"]
    fields["sums"] = np.concatenate(
        [sums, np.zeros_like(sums[:, :, :2]), sums[:, :, [6, 7, 6, 7, 8]]], axis=2
    )


def _create_order_statistics(fields: Fields) -> tuple[OrderStatistics, ...]:
    _, outcome_count, _, arm_count = fields["sums"].shape
    return tuple(OrderStatistics.create_empty(arm_count) for _ in range(outcome_count))


FORMAT_1_TO_2 = Migration(
    tags={
        "AdaptiveModels": "olos.AdaptiveModels",
        "Bagging": "olos.Bagging",
        "Basis": "olos.Basis",
        "BasisFunctions": "olos.BasisFunctions",
        "Block": "olos.Block",
        "Boosting": "olos.Boosting",
        "Buffer": "olos.Buffer",
        "CallableWeight": "olos.CallableWeight",
        "Change": "olos.Change",
        "ChapterModels": "olos.ChapterModels",
        "ChapterRate": "olos.ChapterRate",
        "Columns": "olos.Columns",
        "Covariance": "olos.Covariance",
        "CovariateChannels": "olos.CovariateChannels",
        "Descent": "olos.Descent",
        "DriftDetector": "olos.DriftDetector",
        "Encoder": "olos.Encoder",
        "Ensemble": "olos.Ensemble",
        "EqualWeight": "olos.EqualWeight",
        "ExponentialWeight": "olos.ExponentialWeight",
        "Extension": "olos.Extension",
        "Forest": "olos.Forest",
        "GAM": "olos.GAM",
        "HarmonicWeight": "olos.HarmonicWeight",
        "History": "olos.History",
        "Layout": "olos.Layout",
        "Learner": "olos.Learner",
        "LearningRate": "olos.LearningRate",
        "LearningRate2": "olos.LearningRate2",
        "Leftovers": "olos.Leftovers",
        "Levels": "olos.Levels",
        "McclainWeight": "olos.McclainWeight",
        "Mean": "olos.Mean",
        "Moments": "olos.Moments",
        "Network": "olos.Network",
        "Newton": "olos.Newton",
        "NewtonFamily": "olos.NewtonFamily",
        "OneStep": "olos.OneStep",
        "OutcomeModel": "olos.OutcomeModel",
        "PropensityModel": "olos.PropensityModel",
        "Quantile": "olos.Quantile",
        "RareLevels": "olos.RareLevels",
        "Recipe": "olos.Recipe",
        "SGD": "olos.SGD",
        "Screen": "olos.Screen",
        "SplitSearch": "olos.SplitSearch",
        "Stack": "olos.Stack",
        "Standings": "olos.Standings",
        "Statistic": "olos.Statistic",
        "Stream": "olos.Stream",
        "Summary": "olos.Summary",
        "SuperLearner": "olos.SuperLearner",
        "Task": "olos.Task",
        "Totals": "olos.Totals",
        "Tracker": "olos.Tracker",
        "Tracks": "olos.Tracks",
        "Trainee": "olos.Trainee",
        "Tree": "olos.Tree",
        "UnitSketch": "olos.UnitSketch",
        "Variance": "olos.Variance",
        "Weight": "olos.Weight",
        "WeightedStatistic": "olos.WeightedStatistic",
    },
    functions={"Totals": _add_missing_outcome_sums},
    removed_fields=[],
    renamed_fields={},
    added_fields={
        "AdaptiveModels.is_order_free": False,
        "AdaptiveModels.observations": lambda _: [],
        "Stream.is_order_free": False,
        "Totals.covariate_integrity": None,
        "Totals.order_statistics": _create_order_statistics,
    },
)

# The key is the format version that the migration reads.
MIGRATIONS = {1: FORMAT_1_TO_2}
