import pytest

from consumer.processing.join_estimation import JoinEstimationTask, JoinSummary
from consumer.processing.stream_task import StreamTask, TaskSummary
from estimators.serialization.errors import StateFormatError
from tests.support.events import HOUR, JoinPipeline, create_exposure, create_order, create_settings

OUTCOMES = [
    {"name": "converted", "type": "binary", "source": "orders"},
    {"name": "early", "type": "binary", "source": "orders", "window": "10m"},
]


def create_frames():
    """Return the pipeline, and the (offset, value) of each frame for 2,000 units exposed over 4 hours."""
    pipeline = JoinPipeline(create_settings(outcomes=OUTCOMES), {"views": 1, "orders": 1})
    values = []
    for start in range(0, 2000, 200):
        units = range(start, start + 200)
        times = {unit: unit * 4 * HOUR // 2000 for unit in units}
        pipeline.produce("views", [create_exposure(unit, times[unit], "ab"[unit % 2]) for unit in times])
        pipeline.produce("orders", [create_order(unit, times[unit] + 60) for unit in units[::3]])
        for topic in pipeline.logs:
            pipeline.poll(topic)
            values += [frame.value for frame in pipeline.flush(topic)]
    return pipeline, list(enumerate(values))


def test_restored_task_equals_undisturbed_task():
    pipeline, frames = create_frames()
    expected, task = JoinEstimationTask(pipeline.plan, 0), JoinEstimationTask(pipeline.plan, 0)
    expected.add_frames(frames, len(frames))
    segments = {}
    for stop in range(1, len(frames) + 1):
        task.add_frames(frames[:stop], stop)
        segments |= task.create_checkpoint().new_segments
        task = StreamTask.from_state(task.to_state(binary=True))
        segments = {name: segments[name] for name in task.segment_names}
        task.restore_join(pipeline.plan, segments.__getitem__)

    summary = TaskSummary.from_state(task.get_summary().to_state(binary=True))
    assert isinstance(summary, JoinSummary)
    assert summary.position == (0, len(frames))
    assert summary.statistics == expected.get_summary().statistics
    assert [window.next_offset for window in summary.windows] == summary.statistics.counts.scored_unit_counts
    assert 0 < summary.windows[1].next_offset < summary.windows[0].next_offset
    for window, expected_window in zip(summary.windows, expected.get_summary().windows, strict=True):
        assert window.to_state(binary=True) == expected_window.to_state(binary=True)


def test_state_cannot_be_stored_with_an_outdated_manifest():
    pipeline, frames = create_frames()
    task = JoinEstimationTask(pipeline.plan, 0)
    task.create_checkpoint()
    task.add_frames(frames, len(frames))
    with pytest.raises(StateFormatError, match="_manifest"):
        task.to_state(binary=True)


def test_corrupt_frame_leaves_the_task_unchanged():
    pipeline, frames = create_frames()
    task = JoinEstimationTask(pipeline.plan, 0)
    with pytest.raises(StateFormatError):
        task.add_frames([frames[0], (1, b"corrupt")], 2)
    assert task.position == (0, 0)
    assert task.get_summary().statistics.counts.exposed_unit_count == 0


def test_heartbeat_reuses_the_estimator_summaries():
    pipeline, frames = create_frames()
    task = JoinEstimationTask(pipeline.plan, 0)
    task.add_frames(frames, len(frames))
    before = task.get_summary()
    task.add_frames([(len(frames), pipeline.flush("views")[0].value)], len(frames) + 1)
    after = task.get_summary()
    assert after.position > before.position
    assert all(first is second for first, second in zip(before.windows, after.windows, strict=True))
