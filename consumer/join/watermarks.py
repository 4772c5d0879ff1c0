"""The watermark of each source partition, including the policy for idle partitions and stalled sources.

The tracker reads no clock. Frames carry the writers' clock readings and whether a partition was at its end,
so the watermarks are a function of a task's log, and a restore repeats every decision.
"""

import math
from collections.abc import Iterator

from msgspec import Struct

from consumer.decoding.timestamps import NO_TIME, SECOND
from consumer.join.frames import FrameHeader
from consumer.join.plan import JoinPlan
from consumer.join.statistics import PartitionStatus, SourceStatus

IDLE_TIMEOUT = 5 * SECOND
# A backfill may write one partition after another, and a second of it may hold days of event time.
BACKFILL_IDLE_TIMEOUT = 60 * SECOND
# After a backfill of one topic, the backfill of the next may start this much later.
BACKFILL_SETTLING_TIME = 600 * SECOND
MAX_EXPOSURE_OUTAGE = 7 * 24 * 3600 * SECOND
_MIN_LIVE_TOLERANCE = 60 * SECOND
_MAX_HEARTBEAT_AGE = 10 * SECOND
_MAX_SILENCE_LOG_ODDS = math.log(1e6)
_RATE_EVENT_COUNT = 2000
_MILESTONE_EVENT_COUNT = 10_000


class PartitionProgress(Struct):
    """One partition of one source.

    Exposures at or before ``exposure_cutoff`` are late. ``interval_count`` intervals between recent events
    took ``interval_sum``. ``milestones`` are (watermark, ``event_count``) pairs, of which only the first
    may be behind the join's watermark. ``end_clock`` is when the partition was last seen at its end, or
    NO_TIME if it has since had a backlog.
    """

    watermark: int = NO_TIME
    exposure_cutoff: int = NO_TIME
    next_offset: int = 0
    latest_time: int = NO_TIME
    event_count: int = 0
    interval_count: float = 0.0
    interval_sum: float = 0.0
    milestones: list[tuple[int, int]] = []
    event_clock: int = NO_TIME
    end_clock: int = NO_TIME
    lost_offset_count: int = 0
    missing_frames_offset: int = 0


class WatermarkState(Struct):
    """``partitions`` is indexed by source and then by partition.

    ``burst_clock`` is when events last began to arrive after IDLE_TIMEOUT without any. ``stale_clock`` is
    when old events last arrived. ``is_live`` says whether the latest event time was ever recent when read.
    """

    partitions: list[list[PartitionProgress]]
    latest_time: int = NO_TIME
    max_exposure_time: int = NO_TIME
    is_live: bool = False
    clock: int = NO_TIME
    event_clock: int = NO_TIME
    burst_clock: int = NO_TIME
    stale_clock: int = NO_TIME


class WatermarkTracker:
    """Follows the frame headers of one task. No watermark or cutoff ever decreases."""

    def __init__(self, plan: JoinPlan, state: WatermarkState | None = None) -> None:
        self._plan = plan
        self._shortest_window = plan.windows[0].length
        self._live_tolerance = max(plan.grace, _MIN_LIVE_TOLERANCE)
        self.state = state or WatermarkState([[] for _ in plan.sources])

    @property
    def watermark(self) -> int:
        """The lowest partition watermark, or NO_TIME while a source has sent no frame."""
        return min(
            min((progress.watermark for progress in partitions), default=NO_TIME)
            for partitions in self.state.partitions
        )

    @property
    def exposure_cutoff(self) -> int:
        """The time up to which the exposures are final."""
        return min((progress.exposure_cutoff for progress in self.state.partitions[0]), default=NO_TIME)

    def get_progress(self, header: FrameHeader) -> PartitionProgress:
        """Return the progress of ``header``'s partition. New partitions start at the join's watermark."""
        partitions = self.state.partitions[header.source_index]
        if (new_count := max(header.partition_count, header.partition + 1) - len(partitions)) > 0:
            watermark, cutoff = self.watermark, self.exposure_cutoff
            partitions += [PartitionProgress(watermark, cutoff) for _ in range(new_count)]
        return partitions[header.partition]

    def apply_header(self, header: FrameHeader) -> bool:
        """Advance past a frame, and return whether the frame continues its partition's offsets.

        A frame that ends below the partition's offset is a repeat. One that starts above it follows a frame
        that was not delivered; its records must be sent again, in order. Neither moves a watermark.
        """
        progress = self.get_progress(header)
        if header.first_offset > progress.next_offset:
            progress.missing_frames_offset = max(progress.missing_frames_offset, header.first_offset)
        if not header.first_offset <= progress.next_offset <= header.next_offset:
            return False
        new_offset_count = header.next_offset - progress.next_offset
        progress.lost_offset_count += new_offset_count * header.is_lost
        if new_offset_count and header.event_count:
            new_fraction = new_offset_count / (header.next_offset - header.first_offset)
            self._record_events(progress, header, math.ceil(header.event_count * new_fraction))
        progress.next_offset = header.next_offset
        progress.end_clock = header.clock if header.is_at_end else NO_TIME
        self.state.clock = max(self.state.clock, header.clock)
        if header.is_at_end and self._is_idle(progress, header.clock):
            self._advance_idle_partition(progress, header.source_index, header.clock)
        return True

    def trim_milestones(self) -> None:
        """Drop the milestones that the watermark has passed, except the last of them."""
        watermark = self.watermark
        for progress in self._iterate_partitions():
            passed_count = sum(
                milestone_watermark <= watermark for milestone_watermark, _ in progress.milestones
            )
            del progress.milestones[: max(passed_count - 1, 0)]

    def get_source_statuses(self) -> list[SourceStatus]:
        """A source is reported as stalled only once it is read to its end, since a backlog is no outage."""
        clock = self.state.clock
        return [
            SourceStatus(
                self._get_latest_time(index),
                self.state.latest_time != NO_TIME
                and self._is_at_end(index, clock)
                and self._is_stalled(index, clock),
            )
            for index in range(len(self._plan.sources))
        ]

    def get_partition_statuses(self) -> list[PartitionStatus]:
        watermark = self.watermark
        return [
            PartitionStatus(
                source_index,
                self._plan.sources[source_index].source.topic,
                partition,
                progress.next_offset,
                progress.watermark,
                _count_events_ahead(progress, watermark),
                progress.lost_offset_count,
                progress.missing_frames_offset > progress.next_offset,
            )
            for source_index, partitions in enumerate(self.state.partitions)
            for partition, progress in enumerate(partitions)
        ]

    def _record_events(self, progress: PartitionProgress, header: FrameHeader, event_count: int) -> None:
        state, latest_time = self.state, header.watermark + self._plan.grace
        _update_event_rate(progress, event_count, latest_time, header.median_time)
        progress.latest_time = max(progress.latest_time, latest_time)
        progress.watermark = max(progress.watermark, header.watermark)
        progress.exposure_cutoff = max(progress.exposure_cutoff, header.watermark - self._shortest_window)
        progress.event_count += event_count
        progress.event_clock = header.clock
        if (
            not progress.milestones
            or progress.event_count - progress.milestones[-1][1] >= _MILESTONE_EVENT_COUNT
        ):
            progress.milestones.append((progress.watermark, progress.event_count))
        if header.source_index == 0:
            state.max_exposure_time = max(state.max_exposure_time, header.max_time)
        if latest_time > state.latest_time:
            state.latest_time = latest_time
            state.is_live |= header.clock - latest_time <= self._live_tolerance
        if header.clock - header.median_time > self._live_tolerance:
            state.stale_clock = max(state.stale_clock, header.clock)
        if header.clock - state.event_clock >= IDLE_TIMEOUT:
            state.burst_clock = header.clock
        state.event_clock = max(state.event_clock, header.clock)

    def _is_idle(self, progress: PartitionProgress, clock: int) -> bool:
        if clock - self.state.stale_clock < IDLE_TIMEOUT:
            return clock - max(progress.event_clock, self.state.burst_clock) >= BACKFILL_IDLE_TIMEOUT
        return clock - progress.event_clock >= IDLE_TIMEOUT

    def _advance_idle_partition(self, progress: PartitionProgress, source_index: int, clock: int) -> None:
        complete_time = self._estimate_complete_time(source_index, clock)
        progress.watermark = max(progress.watermark, complete_time - self._plan.grace)
        # Closing every known unit needs no cutoff beyond the last exposure. Stopping there admits the
        # exposures that a producer sends after an outage, but retains the events that they may need.
        cutoff = progress.watermark - self._shortest_window
        bounded_cutoff = min(cutoff, self.state.max_exposure_time)
        if self._is_settled_live(clock):
            bounded_cutoff = max(bounded_cutoff, cutoff - MAX_EXPOSURE_OUTAGE)
        progress.exposure_cutoff = max(progress.exposure_cutoff, bounded_cutoff)

    def _estimate_complete_time(self, source_index: int, clock: int) -> int:
        """Return the event time that an idle partition of a source is assumed to have reached."""
        source_time = self._get_latest_time(source_index)
        if self._is_stalled(source_index, clock):
            return source_time
        if not self._is_at_end(0, clock) and source_index != 0:
            # A stall is judged against the exposures, so a source must not pass those that were read.
            return max(source_time, self._get_latest_time(0))
        is_everything_read = all(self._is_at_end(index, clock) for index in range(len(self._plan.sources)))
        if not (self.state.is_live and is_everything_read):
            return self.state.latest_time
        # An outage that is shorter than grace so far differs from the end of all traffic only in that
        # exposures continue.
        if self._is_outage_possible(source_index, clock - source_time) and not self._have_exposures_stopped(
            clock
        ):
            return max(source_time, self._get_latest_time(0))
        return clock

    def _is_stalled(self, source_index: int, clock: int) -> bool:
        if (source_time := self._get_latest_time(source_index)) == NO_TIME:
            return not self._is_settled_live(clock)
        silence = self._get_latest_time(0) - source_time
        return silence > self._plan.grace and self._is_outage_possible(source_index, silence)

    def _is_outage_possible(self, source_index: int, silence: int) -> bool:
        has_outcomes = any(not measure.is_lookback for measure in self._plan.sources[source_index].measures)
        return has_outcomes and self._is_silence_improbable(source_index, silence)

    def _have_exposures_stopped(self, clock: int) -> bool:
        silence = clock - max(progress.event_clock for progress in self.state.partitions[0])
        return silence >= IDLE_TIMEOUT and (
            self._get_latest_time(0) == NO_TIME or self._is_silence_improbable(0, silence)
        )

    def _is_silence_improbable(self, source_index: int, silence: int) -> bool:
        """After n Poisson intervals that took S, the predictive probability of silence d is (1 + d/S)^-n."""
        partitions = self.state.partitions[source_index]
        if silence <= 0 or not (interval_count := sum(progress.interval_count for progress in partitions)):
            return False
        duration = (
            sum(progress.interval_count * progress.interval_sum for progress in partitions) / interval_count
        )
        return is_silence_improbable(silence, duration, interval_count)

    def _is_settled_live(self, clock: int) -> bool:
        return self.state.is_live and clock - self.state.stale_clock >= BACKFILL_SETTLING_TIME

    def _is_at_end(self, source_index: int, clock: int) -> bool:
        partitions = self.state.partitions[source_index]
        return bool(partitions) and all(
            clock - progress.end_clock <= _MAX_HEARTBEAT_AGE for progress in partitions
        )

    def _get_latest_time(self, source_index: int) -> int:
        return max(
            (progress.latest_time for progress in self.state.partitions[source_index]), default=NO_TIME
        )

    def _iterate_partitions(self) -> Iterator[PartitionProgress]:
        for partitions in self.state.partitions:
            yield from partitions


def _update_event_rate(
    progress: PartitionProgress, event_count: int, latest_time: int, median_time: int
) -> None:
    if progress.latest_time == NO_TIME:  # Unlike the earliest time, the median is robust to an old outlier.
        progress.interval_count, progress.interval_sum = (
            event_count - 1,
            2 * max(latest_time - median_time, 0),
        )
    else:
        progress.interval_count += event_count
        progress.interval_sum += max(latest_time - progress.latest_time, 0)
    scale = _RATE_EVENT_COUNT / max(progress.interval_count, _RATE_EVENT_COUNT)
    progress.interval_count *= scale
    progress.interval_sum *= scale


def _count_events_ahead(progress: PartitionProgress, watermark: int) -> int:
    if progress.watermark <= watermark:
        return 0
    passed_counts = (
        count for milestone_watermark, count in progress.milestones if milestone_watermark <= watermark
    )
    return progress.event_count - max(passed_counts, default=0)


def is_silence_improbable(silence: int, duration: float, interval_count: float) -> bool:
    """Whether ``silence`` is an outage, after ``interval_count`` gaps between events in ``duration``."""
    return interval_count * math.log1p(silence / max(duration, SECOND)) > _MAX_SILENCE_LOG_ODDS
