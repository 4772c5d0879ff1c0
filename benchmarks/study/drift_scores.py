"""Runs the drift detector on simulated scores. Each series is an independent replication."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from consumer.config.monitoring import MonitoringSettings
from estimators.arrays import Floats
from estimators.drift.detector import DriftDetector
from estimators.drift.partition_progress import PartitionProgress
from estimators.drift.recent_mean import create_window_statistics
from estimators.drift.snapshots import PyramidalSnapshots, compute_step_sums

MINIBATCH_SIZE = 100
STABLE_ROW_COUNT = 200_000
FALSE_ALARM_RATE = MonitoringSettings().false_alarms_per_million / 1e6

# Takes a generator, minibatch_count and series_count. Returns counts, sums and sums of squares, with shape
# (minibatch_count, 3, series_count).
ScoreSampler = Callable[[np.random.Generator, int, int], Floats]


def draw_normal_scores(rng: np.random.Generator, minibatch_count: int, series_count: int) -> Floats:
    """Standard normal scores. Each minibatch's sum and sum of squares are drawn directly."""
    sums = rng.normal(0, MINIBATCH_SIZE**0.5, (minibatch_count, series_count))
    squares = sums**2 / MINIBATCH_SIZE + rng.chisquare(MINIBATCH_SIZE - 1, sums.shape)
    return np.stack([np.full_like(sums, MINIBATCH_SIZE), sums, squares], axis=1)


def draw_constant_scores(rng: np.random.Generator, minibatch_count: int, series_count: int) -> Floats:
    """Scores that are constant within each series."""
    return compute_step_sums(
        np.broadcast_to(
            0.1 * np.arange(series_count)[:, None], (minibatch_count, series_count, MINIBATCH_SIZE)
        )
    )


def draw_rare_event_scores(rng: np.random.Generator, minibatch_count: int, series_count: int) -> Floats:
    """Effect scores of a 1% canary with a 1% event rate: one row in 10,000 scores 99."""
    probabilities = np.outer([0.01, 0.99], [0.01, 0.99]).ravel()
    scores = np.outer([1 / 0.01, -1 / 0.99], [0.99, -0.01]).ravel()
    counts = rng.multinomial(MINIBATCH_SIZE, probabilities, (minibatch_count, series_count))
    return np.stack([counts @ scores**power for power in range(3)], axis=1)


def draw_heavy_tailed_scores(rng: np.random.Generator, minibatch_count: int, series_count: int) -> Floats:
    """Effect scores on a 90/10 split, for revenue that is 97% zeros and otherwise log-normal (σ = 1.5)."""
    shape = (minibatch_count, series_count, MINIBATCH_SIZE)
    uniforms = rng.random(shape, np.float32)
    revenue = np.zeros(shape)
    has_revenue = (uniforms < 0.003) | (uniforms > 0.973)
    revenue[has_revenue] = rng.lognormal(0, 1.5, has_revenue.sum())
    return compute_step_sums(
        np.where(uniforms < 0.1, 1 / 0.1, -1 / 0.9) * (revenue - 0.03 * np.exp(1.5**2 / 2))
    )


def shift_totals(totals: Floats, shift: float) -> Floats:
    """Return the ``totals`` of the same scores increased by ``shift``."""
    counts, sums, squares = totals.transpose(1, 0, 2)
    return np.stack([counts, sums + shift * counts, squares + shift * (2 * sums + shift * counts)], axis=1)


def replicate_history(empty_history: PyramidalSnapshots, copy_count: int) -> PyramidalSnapshots:
    """Return ``copy_count`` copies of ``empty_history`` as one history, each with its full capacity."""
    return replace(
        empty_history.select_series(np.arange(copy_count * len(empty_history.origin))),
        max_value_count=copy_count * empty_history.max_value_count,
    )


class DriftSimulation:
    """``series_count`` independent series on the same partitions, monitored by one drift detector.

    ``miscovered_series`` holds the series whose interval on the rows since an alarm has ever excluded zero.
    """

    def __init__(
        self,
        seed: int,
        series_count: int,
        partition_count: int,
        score_sampler: ScoreSampler = draw_normal_scores,
    ) -> None:
        self.rng, self.series_count, self.score_sampler = (
            np.random.default_rng(seed),
            series_count,
            score_sampler,
        )
        self.histories = dict.fromkeys(
            range(partition_count),
            replicate_history(
                PyramidalSnapshots.create_empty(np.zeros(1), step_size=MINIBATCH_SIZE), series_count
            ),
        )
        self.timeline, self.detector, self.false_alarm_rate = (
            PartitionProgress(),
            DriftDetector(),
            FALSE_ALARM_RATE,
        )
        self.miscovered_series: set[int] = set()

    @property
    def row_count(self) -> int:
        return sum(history.row_count for history in self.histories.values())

    @property
    def alarm_count(self) -> int:
        return sum(change.sequence_number for change in self.detector.changes.values())

    def append_minibatches(self, partition: int, minibatch_count: int = 1, shift: float = 0.0) -> None:
        """Append ``minibatch_count`` minibatches with mean ``shift`` to ``partition``."""
        totals = shift_totals(self.score_sampler(self.rng, minibatch_count, self.series_count), shift)
        history = self.histories[partition]
        self.histories[partition] = history.append_step_sums(totals, minibatch_count * MINIBATCH_SIZE)

    def detect_changes(self) -> None:
        """Run the detector, and update ``miscovered_series``."""
        row_counts = {partition: history.row_count for partition, history in self.histories.items()}
        self.detector.detect_changes(
            self.histories,
            self.timeline.record_progress(row_counts, [self.row_count], [0]),
            self.false_alarm_rate,
        )
        for series in self.detector.changes.keys() - self.miscovered_series:
            if post_change := create_window_statistics(
                *self.detector.get_totals_since_change(series, self.histories).sum(axis=0)
            ):
                low, high = post_change.compute_interval_after_alarm(1.0, self.row_count, 0.05)
                self.miscovered_series |= {series} if low > 0 or high < 0 else set()

    def run_until(
        self, target_row_count: int, minibatch_counts: Sequence[int], partition_means: Sequence[float]
    ) -> None:
        """Until ``target_row_count``, append ``minibatch_counts`` at ``partition_means`` and detect."""
        while self.row_count < target_row_count:
            for partition, (minibatch_count, mean) in enumerate(
                zip(minibatch_counts, partition_means, strict=True)
            ):
                if minibatch_count:
                    self.append_minibatches(partition, minibatch_count, mean)
            self.detect_changes()


def measure_detection_delays(seed: int, series_count: int, partition_count: int, shift: float) -> list[int]:
    """Return each series' row count from a ``shift`` to its alarm, with an analysis after every minibatch."""
    simulation = DriftSimulation(seed, series_count, partition_count)
    for partition in range(partition_count):
        simulation.append_minibatches(partition, -(-STABLE_ROW_COUNT // MINIBATCH_SIZE // partition_count))
    change_row, delays_by_series = simulation.row_count, {}
    while len(delays_by_series) < series_count and simulation.row_count < change_row + STABLE_ROW_COUNT:
        simulation.append_minibatches(
            (simulation.row_count - change_row) // MINIBATCH_SIZE % partition_count, shift=shift
        )
        simulation.detect_changes()
        delays_by_series = (
            dict.fromkeys(simulation.detector.changes, simulation.row_count - change_row) | delays_by_series
        )
    return [delays_by_series.get(series, STABLE_ROW_COUNT) for series in range(series_count)]


def simulate_backlog_recovery(seed: int, series_count: int, initial_mean: float) -> DriftSimulation:
    """Return 12 partitions whose mean fell from ``initial_mean`` to 0 during an outage.

    The partitions have caught up with their backlog three at a time.
    """
    simulation, partitions = DriftSimulation(seed, series_count, 12), range(12)
    pre_change_count, post_change_count = (
        STABLE_ROW_COUNT // MINIBATCH_SIZE // 12,
        40_000 // MINIBATCH_SIZE // 12,
    )
    unread_counts = simulation.rng.integers(1, pre_change_count // 2, size=12).tolist()
    for partition in partitions:
        simulation.append_minibatches(partition, pre_change_count - unread_counts[partition], initial_mean)
    for partition in partitions:
        if partition % 3 == 0:
            simulation.detect_changes()
        simulation.append_minibatches(partition, unread_counts[partition], initial_mean)
        simulation.append_minibatches(partition, post_change_count)
    simulation.miscovered_series.clear()
    simulation.detect_changes()
    return simulation


def find_miscovered_series_after_settling(simulation: DriftSimulation) -> set[int]:
    """Continue at mean 0, and return the series whose interval excludes 0 after their alarms clear."""
    minibatch_counts, partition_means = [8] * len(simulation.histories), [0] * len(simulation.histories)
    simulation.run_until(
        simulation.row_count + MonitoringSettings().settle_rows, minibatch_counts, partition_means
    )
    simulation.miscovered_series.clear()
    for change in simulation.detector.changes.values():
        change.is_active = False
    simulation.run_until(simulation.row_count + 500_000, minibatch_counts, partition_means)
    return simulation.miscovered_series


def draw_oracle_delay(rng: np.random.Generator, shift: float) -> int:
    """Return the detection delay of a row-wise one-sided CUSUM that knows the baseline and ``shift``."""
    # Siegmund's approximation of the threshold that gives 1 / FALSE_ALARM_RATE rows between false alarms.
    threshold = np.log(shift**2 / 2 / FALSE_ALARM_RATE) - 1.166 * abs(shift)
    burn_in_count = round(10 / shift**2)
    scores = rng.normal(size=burn_in_count + round(200 / shift**2))
    scores[burn_in_count:] += shift
    log_likelihood_ratios = np.cumsum(shift * (scores - shift / 2))
    return (
        int(
            np.argmax(
                (log_likelihood_ratios - np.minimum.accumulate(log_likelihood_ratios))[burn_in_count:]
                > threshold
            )
        )
        + 1
    )
