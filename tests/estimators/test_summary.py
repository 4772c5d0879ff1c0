"""Inference, checked against direct calculations on the scores."""

import numpy as np
import pytest
from scipy import optimize, stats

from estimators import OneStep, Summary, merge
from estimators.inference.intervals import compute_sequence_half_width


def simulate_partitions(seed, levels=(10, 30, -5), sizes=(700, 2000, 150)):
    """Return summaries with different centers, and the scores, arms, outcomes and segments of their rows."""
    rng, summaries, rows = np.random.default_rng(seed), [], []
    for level, row_count in zip(levels, sizes, strict=True):
        treatment, segment = rng.integers(0, 3, row_count), rng.integers(0, 2, row_count)
        outcome, blocks = level + treatment + rng.exponential(size=row_count), []
        estimator = OneStep.chapter("continuous", arms=3)
        estimator.update(
            None, treatment, outcome, np.full(row_count, 1 / 3), segment, on_scored=blocks.append
        )
        scores = np.hstack([block.scores[0] for block in [*blocks, estimator.pending()] if block])
        summaries.append(estimator.summary())
        rows.append(np.vstack([scores, treatment, outcome, segment]))
    return summaries, np.hstack(rows)


@pytest.mark.parametrize("segment", [None, (0, 1.0)])
def test_merged_estimates_equal_a_direct_calculation_on_all_rows(segment):
    summaries, rows = simulate_partitions(0)
    control, _, treated, arms, outcome, _ = rows if segment is None else rows[:, rows[-1] == 1]
    effect, row_count = merge(summaries).effect(2, 0, segment), len(outcome)
    for actual, scores in [
        (effect, treated - control),
        (effect.control_mean, control),
        (effect.arm_mean, treated),
    ]:
        assert (actual.estimate, actual.std_error) == pytest.approx(
            (scores.mean(), scores.std() / row_count**0.5), rel=1e-9
        )
    assert effect.fixed_interval == pytest.approx(
        stats.norm.interval(0.95, effect.estimate, effect.std_error)
    )

    variance_correction = 3 * 9 * stats.moment(outcome, 4) / outcome.var() / row_count**2
    half_width = compute_sequence_half_width((effect.std_error**2 + variance_correction) ** 0.5, row_count)
    assert effect.interval == pytest.approx((effect.estimate - half_width, effect.estimate + half_width))

    welch = stats.ttest_ind(outcome[arms == 2], outcome[arms == 0], equal_var=False)
    assert effect.unadjusted.estimate == pytest.approx(outcome[arms == 2].mean() - outcome[arms == 0].mean())
    assert effect.unadjusted.estimate / effect.unadjusted.std_error == pytest.approx(welch.statistic)


@pytest.mark.parametrize("sign", [1, -1])
def test_lift_has_fieller_interval_and_the_sign_of_the_effect(sign):
    summaries, (control, treated, *_) = simulate_partitions(1, levels=[4 * sign], sizes=[40_000])
    lift, row_count = merge(summaries).effect().lift, len(control)

    def compute_excess(ratio):
        contrast = treated - control - ratio * sign * control
        return abs(contrast.mean()) - compute_sequence_half_width(contrast.std() / row_count**0.5, row_count)

    assert lift.estimate == pytest.approx((treated - control).mean() / abs(control.mean()))
    bounds = [
        optimize.brentq(compute_excess, *sorted([lift.estimate, lift.estimate + step])) for step in (-1, 1)
    ]
    assert lift.interval == pytest.approx(bounds, rel=2e-3)


def test_lift_is_none_if_the_control_mean_may_be_zero():
    effect = merge(simulate_partitions(2, levels=[-1], sizes=[3000])[0]).effect()
    assert effect.estimate > 0.5
    assert effect.lift is None


def test_merge_is_associative_and_commutative_with_an_identity():
    (first, second, third), _ = simulate_partitions(3)
    empty = OneStep("continuous", arms=3).summary()
    expected = first.merge(second).merge(third).effect()
    assert merge([empty, first, second.merge(third), empty]).effect() == expected
    assert Summary.from_state(merge([first, second, third]).to_state()).effect() == expected
    assert merge([third, first, second]).effect().interval == pytest.approx(expected.interval, rel=1e-12)
    assert (empty.effect().estimate, empty.problems(), empty.overlap(), empty.counts()) == (
        None,
        [],
        None,
        [0] * 3,
    )


def test_merging_different_outcome_types_raises():
    with pytest.raises(ValueError, match="same arms and outcomes"):
        merge([OneStep("binary").summary(), OneStep("continuous").summary()])


@pytest.mark.parametrize(
    ("treated", "outcome"), [(np.arange(500) % 2, np.full(500, 0.1)), (np.arange(500) < 9, np.arange(500.0))]
)
def test_estimate_is_none_for_a_constant_outcome_or_too_few_rows_in_an_arm(treated, outcome):
    assert OneStep("continuous").update(None, treated, outcome).summary().effect().estimate is None


def test_small_arm_without_events_is_not_significant():
    treatment = np.arange(10_000) % 100 == 0
    outcome = np.arange(10_000) % 100 == 50
    effect = OneStep().update(None, treatment, outcome, np.where(treatment, 0.01, 0.99)).summary().effect()
    assert effect.fixed_interval[0] < 0 < effect.fixed_interval[1]


def test_segment_untracked_in_one_partition_is_omitted():
    def summarize(codes):
        return (
            OneStep(max_segments=2).update(None, [0] * len(codes), [0] * len(codes), segments=codes).summary()
        )

    merged = merge([summarize([1, 2, 3]), summarize([3, 1])])
    assert merged.segments() == [(0, 1.0), (0, 2.0)]
    with pytest.raises(ValueError, match="too many segments"):
        merged.effect(segment=(0, 3.0))


def test_interval_at_equals_the_interval_estimated_with_that_alpha():
    summary = merge(simulate_partitions(0)[0])
    assert summary.effect().interval_at(0.002) == summary.effect(alpha=0.002).interval
    assert Summary((True,), 2).effect().interval_at(0.002) is None
