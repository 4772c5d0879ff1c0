"""The weights that tests are parametrized over."""

from estimators.statistics import weights

WEIGHTS = [
    weights.EqualWeight(),
    weights.ExponentialWeight(0.05),
    weights.LearningRate(),
    weights.LearningRate2(),
    weights.HarmonicWeight(),
    weights.McclainWeight(),
]


def build_reference_weight(entry):
    """Return the weight that ``entry`` of onlinestats.json describes."""
    weight_class = getattr(weights, entry["type"])
    if entry["param_kind"] == "lookback":
        return weight_class(lookback=entry["param"])
    return weight_class() if entry["param"] is None else weight_class(entry["param"])
