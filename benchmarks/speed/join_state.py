"""The join without Kafka at 1 and 10 million open units: CPU, memory, checkpoint size and restore time.

Repartitioning, joining and restoring each run in a new process, and exchange frames and segments through
files. The resident memory of a process therefore excludes the event generator and the stored checkpoints.
"""

import pickle
import resource
import tempfile
import time
import tomllib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.events import HOUR_MS, WINDOW_MS, EventStream
from benchmarks.speed.measure import print_table
from consumer.config import Settings
from consumer.join.frames import decode_frame
from consumer.join.plan import create_join_plans
from consumer.join.repartition import Repartitioner
from consumer.join.task import JoinTask

UNIT_COUNTS = (1_000_000, 10_000_000)
PARTITION_COUNT = TASK_COUNT = 6
POLL_RECORD_COUNT = 10_000
CHECKPOINT_INTERVAL_BATCH_COUNT = 10
CLOSING_UNIT_COUNT = 1_000
MAX_OPEN_UNIT_BYTES, MAX_CLOSED_UNIT_BYTES, MAX_RESTORE_SECONDS, MAX_CHECKPOINT_GROWTH = 200, 32, 60, 1.25
LABELS = {
    "event_count": "Events",
    "repartition_microseconds": "Decode and repartition, CPU µs an event",
    "store_microseconds": "Store and checkpoint, CPU µs an event",
    "close_microseconds": "Close windows, CPU µs a unit",
    "open_array_bytes": "Open: array bytes a unit",
    "open_resident_bytes": "Open: resident bytes a unit",
    "closed_array_bytes": "Closed: array bytes a unit",
    "closed_resident_bytes": "Closed: resident bytes a unit",
    "peak_megabytes": "Peak resident MB",
    "last_event_count": "Events since the previous checkpoint",
    "checkpoint_megabytes": "Checkpoint MB for those events",
    "stored_megabytes": "Stored MB",
    "restore_seconds": "Restore, wall s",
    "restore_cpu_seconds": "Restore, CPU s",
    "restored_resident_bytes": "Restored: resident bytes a unit",
}


def main(scale, _repeat_count):
    unit_counts = [int(unit_count * scale) for unit_count in UNIT_COUNTS]
    results = [measure_join_state(unit_count) for unit_count in unit_counts]
    large = results[-1]
    print_table(
        f"Join state with 10 covariates, in {TASK_COUNT} tasks",
        ["Measure", *(f"{unit_count:,} units" for unit_count in unit_counts)],
        [
            (label, *(f"{result[key]:,.{0 if key.endswith('count') else 2}f}" for result in results))
            for key, label in LABELS.items()
        ],
    )
    for state, limit in (("open", MAX_OPEN_UNIT_BYTES), ("closed", MAX_CLOSED_UNIT_BYTES)):
        for kind in ("array", "resident"):
            yield (
                f"at most {limit} {kind} bytes for each {state} unit",
                large[f"{state}_{kind}_bytes"] <= limit,
            )
    small_size, large_size = (
        result["checkpoint_megabytes"] / result["last_event_count"] for result in results
    )
    yield (
        f"a checkpoint grows at most {MAX_CHECKPOINT_GROWTH} times with 10 times the state",
        large_size <= MAX_CHECKPOINT_GROWTH * small_size,
    )
    yield f"a restore within {MAX_RESTORE_SECONDS} s", large["restore_seconds"] <= MAX_RESTORE_SECONDS


def measure_join_state(unit_count):
    """Return the values of LABELS by key, for ``unit_count`` units whose windows are all open together."""
    stream = EventStream(unit_count, WINDOW_MS - HOUR_MS)
    result = {}
    with (
        tempfile.TemporaryDirectory() as directory,
        ProcessPoolExecutor(1, max_tasks_per_child=1) as executor,
    ):
        for measure_stage in (_measure_repartitioning, _measure_tasks, _measure_restore):
            result |= executor.submit(measure_stage, stream, Path(directory)).result()
    for stage in ("repartition", "store"):
        result[f"{stage}_microseconds"] = 1e6 * result[f"{stage}_seconds"] / result["event_count"]
    return result


def _measure_repartitioning(stream, directory):
    """Write the frames of ``stream``, and those of a short later stream that closes all its windows."""
    settings, plan = _create_plan(stream)
    repartitioners = {topic: Repartitioner(settings, [plan], topic, TASK_COUNT) for topic in plan.topics}
    for repartitioner in repartitioners.values():
        for partition in range(PARTITION_COUNT):
            repartitioner.open_partition(plan.experiment.name, partition, 0)
    closing_stream = replace(
        stream,
        unit_count=CLOSING_UNIT_COUNT,
        first_unit=stream.unit_count,
        start_time_ms=stream.start_time_ms + 2 * WINDOW_MS,
    )
    event_counts, cpu_seconds = _write_frames(stream, repartitioners, directory / "open")
    _write_frames(closing_stream, repartitioners, directory / "closing")
    return {
        "event_count": sum(event_counts),
        "last_event_count": event_counts[-1],
        "repartition_seconds": cpu_seconds,
    }


def _write_frames(stream, repartitioners, output_directory):
    """Write one file of frames for each batch. Return the batches' event counts, and the CPU seconds."""
    output_directory.mkdir()
    event_counts, cpu_seconds = [], 0.0
    for batch_index, batch in enumerate(stream.generate_batches()):
        values_by_topic = {"exposures": batch.encode_exposures(), "orders": batch.encode_orders()}
        start_cpu_seconds = time.process_time()
        frames = [
            frame
            for topic, values in values_by_topic.items()
            for frame in _repartition_records(repartitioners[topic], values)
        ]
        cpu_seconds += time.process_time() - start_cpu_seconds
        event_counts.append(batch.event_count)
        (output_directory / f"{batch_index:06}").write_bytes(pickle.dumps(frames))
    return event_counts, cpu_seconds


def _repartition_records(repartitioner, values):
    """Return the frames for ``values``, which are appended round-robin to the topic's partitions."""
    now = time.time_ns() // 1000
    for start_index in range(0, len(values), POLL_RECORD_COUNT):
        polled = values[start_index : start_index + POLL_RECORD_COUNT]
        indices = sum(repartitioner.get_offsets().values()) + np.arange(len(polled))
        offsets, partitions = np.divmod(indices, PARTITION_COUNT)
        rejects = repartitioner.add_records(
            polled, partitions, offsets, np.full(len(polled), now // 1000), now
        )
        assert not rejects, rejects[0]
    return repartitioner.flush(now, PARTITION_COUNT, {})


def _measure_tasks(stream, directory):
    """Join the frames, store checkpoints while all windows are open, and then close the windows."""
    _, plan = _create_plan(stream)
    tasks = [JoinTask(plan) for _ in range(TASK_COUNT)]
    checkpoint_directory = directory / "checkpoints"
    checkpoint_directory.mkdir()
    baseline_bytes, start_cpu_seconds = _read_resident_bytes(), time.process_time()
    paths = sorted((directory / "open").iterdir())
    for index, path in enumerate(paths, 1):
        assert _process_frames(tasks, path) == 0, "a window closed during the stream"
        # The last checkpoint covers exactly one batch, whatever the size of the state.
        if index % CHECKPOINT_INTERVAL_BATCH_COUNT == 0 or index >= len(paths) - 1:
            checkpoint_bytes = _store_checkpoints(tasks, checkpoint_directory)
    result = {
        "store_seconds": time.process_time() - start_cpu_seconds,
        "checkpoint_megabytes": checkpoint_bytes / 1e6,
        "stored_megabytes": sum(path.stat().st_size for path in checkpoint_directory.iterdir()) / 1e6,
        **_measure_memory("open", tasks, baseline_bytes, stream.unit_count),
    }
    start_cpu_seconds = time.process_time()
    scored_count = sum(_process_frames(tasks, path) for path in (directory / "closing").iterdir())
    assert scored_count == stream.unit_count, f"scored {scored_count} of {stream.unit_count} units"
    return result | {
        "close_microseconds": 1e6 * (time.process_time() - start_cpu_seconds) / stream.unit_count,
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
        **_measure_memory("closed", tasks, baseline_bytes, stream.unit_count),
    }


def _process_frames(tasks, path):
    """Add the frames in ``path`` to ``tasks``, and return the number of rows that the tasks release."""
    for frame in pickle.loads(path.read_bytes()):
        tasks[frame.task].add_frame(decode_frame(frame.value))
    path.unlink()
    return sum(len(scored.rows) for task in tasks for scored in task.release_rows())


def _store_checkpoints(tasks, output_directory):
    """Write a checkpoint of each of ``tasks``, and return the number of bytes written."""
    byte_count = 0
    for task_index, task in enumerate(tasks):
        checkpoint = task.create_checkpoint()
        for name, data in (checkpoint.new_segments | {f"manifest-{task_index}": checkpoint.manifest}).items():
            byte_count += (output_directory / name).write_bytes(data)
        task.acknowledge_checkpoint(checkpoint)
    return byte_count


def _measure_restore(stream, directory):
    def read_file(name):
        return (directory / "checkpoints" / name).read_bytes()

    _, plan = _create_plan(stream)
    baseline_bytes = _read_resident_bytes()
    start_time, start_cpu_seconds = time.perf_counter(), time.process_time()
    tasks = [JoinTask.restore(plan, read_file(f"manifest-{index}"), read_file) for index in range(TASK_COUNT)]
    result = {
        "restore_seconds": time.perf_counter() - start_time,
        "restore_cpu_seconds": time.process_time() - start_cpu_seconds,
    }
    restored_count = sum(task.store.unit_count for task in tasks)
    assert restored_count == stream.unit_count, f"restored {restored_count} of {stream.unit_count} units"
    return result | _measure_memory("restored", tasks, baseline_bytes, stream.unit_count)


def _measure_memory(state, tasks, baseline_bytes, unit_count):
    return {
        f"{state}_array_bytes": sum(task.store.byte_count for task in tasks) / unit_count,
        f"{state}_resident_bytes": (_read_resident_bytes() - baseline_bytes) / unit_count,
    }


def _read_resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def _create_plan(stream):
    settings = Settings.model_validate(tomllib.loads(stream.build_config()))
    return settings, create_join_plans(settings)[0]
