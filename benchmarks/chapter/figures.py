"""Draws the chapter's two figures, and the figure of the six weights."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import estimators
from benchmarks.chapter.curves import Curve
from benchmarks.chapter.data_set import DEFAULT_NAME, SPECIFICATIONS, StudySize, get_discard_name
from estimators.simulation import compute_handbook_efficiency_bound

_COLORS = dict(zip([*SPECIFICATIONS, DEFAULT_NAME], ["#0072b2", "#e69f00", "#cc79a7", "black"], strict=True))
_DOTS_PER_INCH = 110


def draw_study(
    size: StudySize,
    data_set_count: int,
    bias: dict[str, Curve],
    variance: dict[str, Curve],
    output_directory: Path,
) -> None:
    for name, label, curves, reference_value in [
        ("bias", "√n × bias", bias, 0.0),
        ("variance", "n × variance", variance, compute_handbook_efficiency_bound()),
    ]:
        figure = Figure(figsize=(8.5, 4.5), layout="constrained")
        axes = figure.subplots()
        axes.axhline(
            reference_value,
            color="grey",
            linestyle=":",
            label="Efficiency bound" if reference_value else None,
        )
        _draw_curves(axes, size, curves)
        title = (
            f"{data_set_count:,} data sets, {size.covariate_count:,} covariates; "
            "bands are ± 2 standard errors"
        )
        axes.set(xlabel="n", ylabel=label, title=title, xlim=(0, size.row_count))
        if reference_value:
            # The same range as in the chapter.
            axes.set_ylim(0.7, 1.2)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        figure.legend(loc="outside right center", frameon=False)
        figure.savefig(output_directory / f"chapter-{name}.png", dpi=_DOTS_PER_INCH)


def _draw_curves(axes: Axes, size: StudySize, curves: dict[str, Curve]) -> None:
    for name, color in _COLORS.items():
        mean, margin = curves[name].mean, 2 * curves[name].std_error
        axes.plot(size.get_analysis_row_counts(), mean, color=color, label=name)
        axes.fill_between(
            size.get_analysis_row_counts(), mean - margin, mean + margin, color=color, alpha=0.15, linewidth=0
        )
        if discard_curve := curves.get(get_discard_name(name)):
            label = f"{get_discard_name(name)} = {size.discard:,}"
            axes.plot(
                size.get_analysis_row_counts(), discard_curve.mean, color=color, linestyle="--", label=label
            )


def draw_weights(output_directory: Path) -> None:
    true_means = np.concatenate([np.full(300, 2.0), np.full(300, 6.0), np.linspace(6, 1, 400)])
    values = np.random.default_rng(0).normal(true_means)
    weights = [
        estimators.EqualWeight(),
        estimators.ExponentialWeight(),
        estimators.LearningRate(),
        estimators.LearningRate2(),
        estimators.HarmonicWeight(),
        estimators.McclainWeight(),
    ]
    figure = Figure(figsize=(10, 5), layout="constrained")
    for axes, weight in zip(figure.subplots(2, 3, sharex=True, sharey=True).flat, weights, strict=True):
        mean = estimators.Mean(weight)
        axes.plot(values, ".", color="lightgrey", markersize=2, label="Observations")
        axes.plot(true_means, color="black", linewidth=1, label="True mean")
        axes.plot([mean.update(value).value for value in values], color="#0072b2", label="Mean(weight).value")
        axes.set_title(repr(weight), fontsize=10)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(output_directory / "weights.png", dpi=_DOTS_PER_INCH)
