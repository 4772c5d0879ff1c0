import json
from itertools import pairwise

import msgspec
import numpy as np
import pytest

from estimators import Newton, OneStep, merge
from estimators.simulation import handbook


def simulate_mixed_rows(seed, row_count):
    """Return rows with three arms, two outcomes, a category, missing values and a segment."""
    rng = np.random.default_rng(seed)
    numeric = np.c_[
        rng.normal(size=(row_count, 2)), rng.lognormal(size=row_count), rng.random(row_count) < 0.03
    ]
    level = rng.integers(0, 4 + np.arange(row_count) // 3000)
    treatment = (rng.logistic(size=row_count) + numeric[:, 0]).clip(-0.9, 1.9).astype(int) + (
        rng.random(row_count) < 0.3
    )
    spend = np.abs(numeric[:, 0]) + numeric[:, 2] + level % 2 + 0.5 * treatment + rng.normal(size=row_count)
    outcomes = np.c_[spend, spend > 3]
    outcomes[rng.random((row_count, 2)) < 0.05] = np.nan
    numeric[rng.random(row_count) < 0.1, 1] = np.nan
    return {
        "covariates": np.c_[numeric, level],
        "treatment": treatment,
        "outcome": outcomes,
        "segments": level[:, None] % 3,
    }


def create_mixed_estimator():
    return OneStep(["continuous", "binary"], arms=3, categorical=[4])


def slice_rows(rows, start, stop):
    return {name: values[start:stop] for name, values in rows.items()}


def compute_all_effects(estimator):
    summary = estimator.summary()
    groups = [None, *summary.segments()]
    return [summary.effect(arm, outcome, group) for arm in (1, 2) for outcome in (0, 1) for group in groups]


def test_state_is_independent_of_batching_summaries_and_restores():
    rows, rng = simulate_mixed_rows(0, 16_037), np.random.default_rng(1)
    one_pass, batched = create_mixed_estimator().update(**rows), create_mixed_estimator()
    boundaries = [0, 1, 99, 100, 137, *np.sort(rng.integers(138, 16_037, 25)), 16_037]
    for start, stop in pairwise(boundaries):
        batched.update(**slice_rows(rows, start, stop)).summary()
        batched = OneStep.from_state(
            msgspec.msgpack.decode(msgspec.msgpack.encode(batched.to_state(binary=True)))
        )
    assert compute_all_effects(batched) == compute_all_effects(one_pass)
    assert msgspec.msgpack.encode(batched.to_state(binary=True)) == msgspec.msgpack.encode(
        one_pass.to_state(binary=True)
    )


def test_state_round_trips_through_json():
    rows = simulate_mixed_rows(2, 900)
    estimator = create_mixed_estimator().update(**slice_rows(rows, 0, 450))
    restored = OneStep.from_state(json.loads(json.dumps(estimator.to_state())))
    assert compute_all_effects(restored.update(**slice_rows(rows, 450, 900))) == compute_all_effects(
        estimator.update(**slice_rows(rows, 450, 900))
    )


def test_update_copies_the_input_arrays():
    covariates, treatment, outcome = handbook(np.random.default_rng(3), 750)
    expected = OneStep().update(covariates, treatment, outcome).summary().effect()
    estimator, reused_array = OneStep(), np.empty((250, 10))
    for start in (0, 250, 500):
        reused_array[:] = covariates[start : start + 250]
        estimator.update(reused_array, treatment[start : start + 250], outcome[start : start + 250])
    reused_array[:] = 0
    assert estimator.summary().effect() == expected


@pytest.mark.parametrize(("scale", "origin"), [(1e-9, 0), (1e6, 1e9), (1e40, 0), (-3, 7)])
def test_estimate_is_equivariant_to_scale_and_origin(scale, origin):
    rows = simulate_mixed_rows(4, 8000)
    before = create_mixed_estimator().update(**rows).summary().effect()
    rows["covariates"] = rows["covariates"] * scale + origin
    rows["outcome"][:, 0] = rows["outcome"][:, 0] * abs(scale) + origin
    after = create_mixed_estimator().update(**rows).summary().effect()
    # A change of sign moves the knots by a row.
    tolerance = (1e-4 if scale > 0 else 0.02) * before.std_error
    assert after.estimate / abs(scale) == pytest.approx(before.estimate, abs=tolerance)
    assert after.std_error / abs(scale) == pytest.approx(before.std_error, abs=tolerance)


def test_rows_of_an_incomplete_minibatch_are_counted():
    rows = handbook(np.random.default_rng(5), 137)
    early = OneStep().update(*(column[:37] for column in rows)).summary().effect()
    assert (early.n, early.n_scored, early.estimate, early.interval) == (37, 0, None, None)
    later = OneStep().update(*rows).summary().effect()
    assert (later.n, later.n_scored) == (137, 137)


def test_single_row_updates_equal_one_batch_update():
    covariates, treatment, outcome = handbook(np.random.default_rng(6), 120)
    estimator = OneStep()
    for row in zip(covariates, treatment, outcome, strict=True):
        estimator.update(*row)
    assert estimator.summary().effect() == OneStep().update(covariates, treatment, outcome).summary().effect()


def test_counts_exclude_a_row_only_for_its_missing_outcome():
    rows = simulate_mixed_rows(7, 1000)
    summary = create_mixed_estimator().update(**rows).summary()
    for outcome, values in enumerate(rows["outcome"].T):
        assert summary.counts(outcome) == np.bincount(rows["treatment"][~np.isnan(values)]).tolist()


def test_cap_equals_winsorizing_the_input():
    rng = np.random.default_rng(8)
    treatment, spend = rng.integers(0, 2, 1000), rng.lognormal(0, 2, 1000)
    capped = OneStep("continuous", caps=[5]).update(None, treatment, spend).summary().effect()
    assert capped == OneStep("continuous").update(None, treatment, spend.clip(max=5)).summary().effect()


def test_on_scored_receives_each_row_once_and_scores_average_to_the_estimate():
    rng = np.random.default_rng(9)
    covariates, treatment, outcome = handbook(rng, 9050)
    blocks, estimator = [], OneStep.chapter()
    estimator.update(covariates, treatment, outcome, on_scored=blocks.append)
    scores = np.concatenate([block.scores[0] for block in [*blocks, estimator.pending()]], axis=1)
    effect = estimator.summary().effect()
    assert effect.estimate == pytest.approx(np.mean(scores[1] - scores[0]), rel=1e-10)

    blocks, estimator = [], OneStep()
    estimator.update(covariates, treatment, outcome, on_scored=blocks.append)
    assert np.array_equal(
        np.concatenate([block.covariates for block in [*blocks, estimator.pending()]]), covariates
    )


def test_discarded_minibatches_are_not_scored():
    effect = OneStep(discard=7).update(*handbook(np.random.default_rng(10), 5000)).summary().effect()
    assert (effect.n, effect.n_scored) == (5000, 4300)


def test_state_size_is_bounded():
    rng, estimator, sizes = np.random.default_rng(11), OneStep("continuous", categorical=[0]), []
    for _ in range(4):
        identifiers = rng.integers(0, 10**9, 32_000)
        estimator.update(identifiers, identifiers % 2, rng.normal(size=32_000))
        sizes.append(len(msgspec.msgpack.encode(estimator.to_state(binary=True))))
    assert max(sizes) < 1.01 * sizes[0] < 300_000


def test_unshrunk_main_terms_give_the_least_squares_estimate():
    """Re-scoring makes the estimate unbiased whatever the propensity model, as regression adjustment is."""
    rng = np.random.default_rng(12)
    covariates = rng.normal(size=(20_000, 3))
    treatment = (covariates[:, 0] + rng.logistic(size=20_000) > 0).astype(int)
    outcome = covariates @ [3, 1, 0] + 0.5 * treatment + rng.normal(size=20_000)
    summaries = [
        OneStep("continuous", outcome_learner=Newton("main"), propensity_learner=Newton("none"))
        .update(covariates[start::4], treatment[start::4], outcome[start::4])
        .summary()
        for start in range(4)
    ]
    effect = merge(summaries).effect()
    design = np.c_[treatment, np.ones(20_000), covariates]
    assert effect.estimate == pytest.approx(
        np.linalg.lstsq(design, outcome)[0][0], abs=0.5 * effect.std_error
    )
    assert effect.std_error == pytest.approx(np.linalg.inv(design.T @ design)[0, 0] ** 0.5, rel=0.08)


@pytest.mark.parametrize(
    ("invalid_arguments", "message"),
    [
        ({"treatment": [0, 2]}, "whole numbers from 0"),
        ({"treatment": [0, 0.5]}, "whole numbers from 0"),
        ({"treatment": ["a", "b"]}, "whole numbers from 0"),
        ({"outcome": [0, 2]}, "must be 0 or 1"),
        ({"outcome": [0, 0.5]}, "must be 0 or 1"),
        ({"outcome": [0, np.inf]}, "must be 0 or 1"),
        ({"outcome": [0, 1, 1]}, "treatment has 2 rows"),
        ({"covariates": [["a"], ["b"]]}, "must be numbers"),
        ({"covariates": [[1, 2], [3, 4]]}, "earlier rows had"),
        ({"propensity": [0.5, 0]}, "probability of the arm"),
        ({"propensity": [0.5, np.nan]}, "probability of the arm"),
        ({"propensity": [0.5, 0.5]}, "earlier rows had"),
    ],
)
def test_invalid_rows_raise_and_leave_the_state_unchanged(invalid_arguments, message):
    valid_arguments = {"covariates": [[1.0], [2.0]], "treatment": [0, 1], "outcome": [0, 1]}
    estimator = OneStep().update(**valid_arguments)
    before = estimator.to_state()
    with pytest.raises(ValueError, match=message):
        estimator.update(**valid_arguments | invalid_arguments)
    assert estimator.to_state() == before


def simulate_degenerate_column(rng, row_count):
    values = rng.choice(
        [
            np.zeros(row_count),
            rng.normal(size=row_count),
            rng.standard_cauchy(row_count) ** 3,
            np.arange(row_count) * 1e3 + 1e12,
            rng.random(row_count) < 0.002,
            rng.normal(size=row_count) * (np.arange(row_count) > rng.integers(row_count)),
            np.full(row_count, np.nan),
        ]
    )
    values[rng.random(row_count) < rng.choice([0, 0, 0.001, 0.5])] = rng.choice([np.nan, 1e45, -1e-300])
    return values * 10.0 ** rng.integers(-20, 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(40))
def test_degenerate_data_give_finite_results_or_none(seed):
    rng = np.random.default_rng(seed)
    row_count, arm_count = int(rng.choice([150, 900, 9000])), int(rng.choice([2, 2, 4]))
    covariates = np.array([simulate_degenerate_column(rng, row_count) for _ in range(4)]).T[
        :, [0, 0, 1, 2, 3]
    ]
    covariates[rng.random(covariates.shape) < rng.choice([0, 0.001, 0.05])] = rng.choice([np.inf, -1.7e308])
    treatment = rng.choice(arm_count, row_count, p=rng.dirichlet(np.full(arm_count, 0.6)))
    treatment = np.sort(treatment) if rng.random() < 0.2 else treatment
    outcomes = np.c_[
        simulate_degenerate_column(rng, row_count), simulate_degenerate_column(rng, row_count) > 0
    ]
    estimator = OneStep(
        ["continuous", "binary"], arms=arm_count, categorical=[4], minibatch_size=int(rng.choice([7, 100]))
    )
    propensity = np.full(row_count, 1 / arm_count) if rng.random() < 0.3 else None
    summary = estimator.update(covariates, treatment, outcomes, propensity, covariates[:, 4]).summary()
    for segment in [None, *summary.segments()[:2]]:
        summary.problems(1, segment)
        for outcome in (0, 1):
            effect = summary.effect(1, outcome, segment)
            if effect.estimate is not None:
                assert np.isfinite([*effect.interval, *effect.unadjusted.interval]).all()
                assert effect.interval[0] < effect.estimate < effect.interval[1]
    assert all(np.isfinite([report.loss, report.share]).all() for report in summary.candidates())


def test_rows_with_propensity_one_are_not_scored():
    rng = np.random.default_rng(13)
    is_allow_listed = rng.random(40_000) < 0.04
    treatment, outcome = (
        is_allow_listed | (rng.random(40_000) < 0.5),
        3 * is_allow_listed + rng.normal(size=40_000),
    )
    estimator = OneStep("continuous").update(None, treatment, outcome, np.where(is_allow_listed, 1, 0.5))
    effect = estimator.summary().effect()
    assert (effect.n_scored, estimator.summary().problems()) == ((~is_allow_listed).sum(), [])
    assert abs(effect.estimate) < 3 * effect.std_error < 0.04
    assert np.array_equal(np.isnan(estimator.pending().scores[0, 1]), estimator.pending().weights == 1)


@pytest.mark.parametrize("row_count", [3500, 9000])
def test_initially_missing_outcome_is_not_imputed_as_zero(row_count):
    rng = np.random.default_rng(14)
    outcome = np.where(np.arange(row_count) < 3200, np.nan, 1000 + rng.normal(size=row_count))
    effect = (
        OneStep("continuous")
        .update(None, rng.integers(0, 2, row_count), outcome, np.full(row_count, 0.5))
        .summary()
        .effect()
    )
    assert effect.std_error == pytest.approx(2 / effect.n**0.5, rel=0.15)


def test_masked_values_are_missing():
    rng = np.random.default_rng(0)
    covariates, outcome = (np.ma.masked_greater(rng.normal(size=500), 1) for _ in range(2))
    treatment = rng.integers(2, size=500)
    masked = OneStep("continuous").update(covariates, treatment, outcome)
    nan_filled = OneStep("continuous").update(covariates.filled(np.nan), treatment, outcome.filled(np.nan))
    assert masked.summary().effect() == nan_filled.summary().effect()
    with pytest.raises(ValueError, match="treatment must be"):
        nan_filled.update(covariates, np.ma.masked_equal(treatment, 1), outcome)
