from statistics import median

import numpy as np
import pytest

from benchmarks.study import drift_scores
from benchmarks.study.drift_scores import DriftSimulation
from estimators.drift.detector import DriftDetector
from estimators.drift.partition_progress import PartitionProgress


@pytest.mark.parametrize("partition_count", [1, 12])
@pytest.mark.parametrize("shift", [0.05, -0.1, 0.2, -0.5])
def test_detection_delay_is_close_to_oracle_cusum(shift, partition_count):
    rng = np.random.default_rng(0)
    cusum_delay = median(drift_scores.draw_oracle_delay(rng, shift) for _ in range(100))
    assert (
        median(drift_scores.measure_detection_delays(0, 60, partition_count, shift))
        <= 1.5 * cusum_delay + 100 * partition_count
    )


@pytest.mark.parametrize("partition_count", [1, 12])
@pytest.mark.parametrize(
    "generate_scores",
    [
        drift_scores.draw_normal_scores,
        drift_scores.draw_constant_scores,
        drift_scores.draw_rare_event_scores,
        drift_scores.draw_heavy_tailed_scores,
    ],
)
def test_false_alarm_rate_is_bounded_on_stationary_scores(generate_scores, partition_count):
    simulation = DriftSimulation(0, 100, partition_count, generate_scores)
    simulation.run_until(100_000, [1] * partition_count, [0] * partition_count)
    # At 0.05 false alarms per million rows, 10 million rows give more than 3 with probability 0.002.
    assert simulation.alarm_count <= 3


def test_change_in_partition_traffic_fractions_raises_no_alarm():
    simulation = DriftSimulation(0, 20, 3)
    for minibatch_counts in ([5, 5, 5], [0, 5, 5], [100, 5, 5], [5, 5, 0]):
        simulation.run_until(simulation.row_count + 50_000, minibatch_counts, [-3, 0, 3])
    assert simulation.alarm_count == 0


def test_shift_below_the_minimum_rarely_raises_an_alarm():
    simulation = DriftSimulation(0, 50, 1)
    simulation.run_until(2_500_000, [100], [0])
    simulation.run_until(5_000_000, [100], [0.005])
    assert simulation.alarm_count <= 0.1 * 5 * 50


def test_single_late_analysis_starts_the_new_level_after_the_change_point():
    simulation = DriftSimulation(0, 20, 1)
    simulation.append_minibatches(0, 2000)
    simulation.append_minibatches(0, 1000, shift=1.0)
    simulation.detect_changes()
    for series in range(20):
        change = simulation.detector.changes[series]
        assert change.sequence_number == 1
        assert 200_000 <= change.start_snapshots[0][0] <= 235_000
        assert simulation.detector.compute_mean_since_change(series, simulation.histories) == pytest.approx(
            1, abs=0.02
        )


def test_change_in_a_lagging_partition_extends_the_same_alarm():
    simulation = DriftSimulation(0, 1, 2)
    for means in ([0, 0], [1, 0], [1, 1]):
        simulation.run_until(simulation.row_count + 30_000, [1, 1], means)
    assert simulation.alarm_count == 1
    assert simulation.detector.compute_mean_since_change(0, simulation.histories) == pytest.approx(
        1, abs=0.03
    )


def test_backlog_rows_before_the_change_are_excluded_from_the_new_level():
    simulation = drift_scores.simulate_backlog_recovery(0, 200, 0.05)
    assert len(drift_scores.find_miscovered_series_after_settling(simulation)) <= 0.05 * 200


def test_alarms_survive_a_failover_with_different_partition_interleaving():
    def get_alarm_identities():
        return {
            series: (
                change.sequence_number,
                change.mean_before,
                change.change_position,
                change.raised_position,
            )
            for series, change in changes.items()
        }

    simulation = drift_scores.simulate_backlog_recovery(0, 100, 0.1)
    changes = simulation.detector.changes
    expected, simulation.timeline = get_alarm_identities(), PartitionProgress()
    simulation.detect_changes()
    assert len(expected) == 100
    assert get_alarm_identities() == expected


def test_shift_in_the_opposite_direction_raises_a_second_alarm():
    simulation = DriftSimulation(0, 1, 1)
    for mean in (0, 0.5, 0):
        simulation.run_until(simulation.row_count + 20_000, [5], [mean])
    change = simulation.detector.changes[0]
    assert (change.sequence_number, change.mean_before) == (2, pytest.approx(0.5, abs=0.05))


def test_series_beyond_max_change_count_are_evicted_and_still_monitored():
    simulation = DriftSimulation(0, 50, 1)
    simulation.detector = DriftDetector(max_change_count=5)
    simulation.run_until(20_000, [50], [0])
    simulation.run_until(40_000, [50], [1])
    retained_series = set(simulation.detector.changes)
    assert (len(retained_series), simulation.alarm_count) == (5, 5)
    evicted_series = min(set(range(50)) - retained_series)
    simulation.append_minibatches(0, 50, shift=np.where(np.arange(50) == evicted_series, 50.0, 1.0))
    simulation.detect_changes()
    assert evicted_series in simulation.detector.changes
