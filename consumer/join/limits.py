"""Bounds the memory of joins: backpressure on the partitions that are ahead, and a stop at the limits."""

from collections.abc import Collection, Mapping

from consumer.config.sources import JoinSettings
from consumer.errors import OlosError
from consumer.join.row_store import RowStore
from consumer.join.statistics import JoinStatistics

MAX_AHEAD_EVENT_COUNT = 2_000_000
MAX_IN_FLIGHT_OFFSET_COUNT = 2_000_000


class JoinCapacityError(OlosError):
    """The join state of this process exceeds ``join.max_units`` or ``join.max_events``."""


def check_capacity(stores: Collection[RowStore], settings: JoinSettings) -> None:
    """Raise JoinCapacityError if ``stores``, which are all those of this process, exceed a limit."""
    for noun, count, limit in (
        ("units", sum(store.unit_count for store in stores), settings.max_units),
        ("events", sum(store.event_count for store in stores), settings.max_events),
    ):
        if count > limit:
            megabytes = sum(store.byte_count for store in stores) / 1e6
            remedy = "remove finished experiments" if noun == "units" else "shorten a window or a lookback"
            raise JoinCapacityError(
                f"the join holds {count:,} {noun} in {megabytes:,.0f} MB, and join.max_{noun} is {limit:,}: "
                f"raise join.max_{noun} if there is memory for it, add workers, or {remedy}"
            )


def select_paused_partitions(
    statistics: JoinStatistics, positions: Mapping[tuple[str, int], int]
) -> set[tuple[str, int]]:
    """Return the (topic, partition) pairs that one experiment should stop reading for now.

    ``statistics`` is merged over all the experiment's tasks, and ``positions`` has the next offset of each
    partition that this worker reads. A partition pauses while it is far ahead of the watermark, unless it
    also holds the watermark, or while the tasks are far behind its position.
    """
    share = max(len(statistics.partitions), 1)
    lowest_watermark = min((status.watermark for status in statistics.partitions), default=0)
    ahead, blocking, in_flight = set(), set(), set()
    for status in statistics.partitions:
        if (key := (status.topic, status.partition)) not in positions:
            continue
        if status.watermark == lowest_watermark:
            blocking.add(key)
        if status.ahead_event_count > MAX_AHEAD_EVENT_COUNT / share:
            ahead.add(key)
        if positions[key] - status.next_offset > MAX_IN_FLIGHT_OFFSET_COUNT / share:
            in_flight.add(key)
    return (ahead - blocking) | in_flight
