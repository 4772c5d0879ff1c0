"""Turns the statistics of an event join into findings, with bounds on the bias that each can cause."""

import math
from collections import Counter

import numpy as np

from consumer.config import Outcome
from consumer.join.plan import JoinPlan
from consumer.join.problems import JoinProblem
from consumer.join.statistics import Category, RecordCounts
from consumer.reporting.findings import Finding
from consumer.reporting.schemas import Problem
from estimators.arrays import Floats, Integers


def create_join_findings(
    plan: JoinPlan, problems: list[JoinProblem], outcome: Outcome, arm: int, unit_counts: Floats
) -> list[Finding]:
    """Return a finding for each of ``problems`` that concerns the effect of ``arm`` on ``outcome``.

    ``unit_counts`` has each arm's units that the verdict rests on. In the worst case, each record that a
    problem affects belongs to another one of them.
    """
    findings = []
    for problem in problems:
        source = None if problem.event_source_index is None else plan.sources[problem.event_source_index]
        is_outcome_source = source is not None and source.source.name == outcome.source
        is_covariate_source = source is not None and any(measure.is_lookback for measure in source.measures)
        if source and not (is_outcome_source or is_covariate_source):
            continue
        published = Problem(kind=problem.kind, message=problem.message)
        # With a given propensity, a wrong covariate costs only precision.
        if source and not is_outcome_source and plan.experiment.propensity is not None:
            findings.append(Finding(published, max_bias=0))
        elif problem.affected_counts is None:
            findings.append(Finding(published))
        else:
            ratios = np.array(problem.affected_counts) / np.maximum(unit_counts, 1)
            is_increment = is_outcome_source and outcome.aggregate in (None, "any", "count")
            findings.append(
                _bound_bias(published, outcome, float(ratios[0]), float(ratios[arm]), is_increment)
            )
    return findings


def estimate_rejected_units(
    exposures: RecordCounts, scored_by_arm: Integers
) -> tuple[Integers, Counter[str]]:
    """Return the rejected ``exposures``, by arm and by reason, in proportion to the scored units.

    Rejections are counted for each record when it is read, and ``scored_by_arm`` for each unit when its
    window closes. Unscaled, repeated exposures and open windows would inflate the rate of attrition.
    """
    valid_by_arm = np.array(exposures.sum_arm_counts([Category.FIRST, Category.REPEAT]))
    scored_fraction = int(scored_by_arm.sum()) / max(int(valid_by_arm.sum()), 1)
    rejected_by_arm = np.zeros(exposures.arm_count)
    rejected_by_reason: Counter[str] = Counter()
    for reason, count in exposures.get_rejected_counts().items():
        rejected_by_arm += exposures.get_arm_counts(reason)
        rejected_by_reason[reason] = round(count * scored_fraction)
    scaled_by_arm = rejected_by_arm * scored_by_arm / np.maximum(valid_by_arm, 1)
    return scaled_by_arm.round().astype(int), +rejected_by_reason


def _bound_bias(
    problem: Problem, outcome: Outcome, control_ratio: float, arm_ratio: float, is_increment: bool
) -> Finding:
    """Return the finding for the given numbers of affected records for each scored unit.

    With ``is_increment``, a missing record would have added at most 1 to its unit's outcome, so only the
    records of one arm can explain harm.
    """
    if is_increment:
        return Finding(problem, max_bias=arm_ratio if outcome.better == "higher" else control_ratio)
    if outcome.type == "binary":
        return Finding(problem, max_bias=control_ratio + arm_ratio)
    max_bias = math.inf if max(control_ratio, arm_ratio) >= 1 else 0
    return Finding(problem, max_bias, control_loss=min(control_ratio, 1), arm_loss=min(arm_ratio, 1))
