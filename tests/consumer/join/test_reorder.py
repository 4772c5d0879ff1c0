"""With ``time`` and ``grace`` on a single topic, rows are held and scored in order of time."""

from itertools import chain

import numpy as np

from consumer.join.decoder import EventDecoder
from consumer.join.plan import INPUT_SOURCE_NAME, create_join_plans
from consumer.join.replay import FileJoin
from consumer.join.statistics import Category
from tests.support.events import (
    DAY,
    JoinPipeline,
    create_exposure,
    create_settings,
    encode_records,
    flatten_rows,
    to_time,
)

SETTINGS = create_settings(
    [],
    source=None,
    window=None,
    time="time",
    grace="31d",
    unit="user",
    outcomes=[{"field": "died", "type": "binary"}],
)


def list_patients(rng):
    """Deaths are sent on the day of admission, and survivors 30 days later. Times are whole days."""
    patients = [
        create_exposure(user // 2, user // 20 * DAY, "ab"[user % 2], died=bool(rng.random() < 0.3))
        for user in range(2000)
    ]
    return sorted(patients, key=lambda patient: patient["time"] + 30 * DAY * (not patient["died"]))


def run_service(patients):
    pipeline = JoinPipeline(SETTINGS, {"observations": 2}, task_count=2)
    for start in range(0, len(patients), 100):
        pipeline.produce("observations", patients[start : start + 100])
        pipeline.run()
        pipeline.restore_task(start // 100 % 2)
    return pipeline


def test_rows_are_scored_in_order_of_time_as_in_a_file():
    patients = list_patients(np.random.default_rng(0))
    pipeline = run_service(patients)
    pipeline.run(10, step=5)
    plans, file_rows = create_join_plans(SETTINGS), {}
    decoder = EventDecoder(SETTINGS, plans, [INPUT_SOURCE_NAME], now=to_time(400 * DAY))
    with FileJoin(plans[0], 2, SETTINGS.join) as join:
        for start in range(0, len(patients), 333):
            join.add_batches(decoder.decode_json(encode_records(patients[start : start + 333]), {}))
        for task, scored in chain.from_iterable(join.release_steps()):
            file_rows.setdefault((task, 0), []).extend(flatten_rows(scored))
            assert scored.rows.units.all()
    assert file_rows == pipeline.rows
    assert all(rows == sorted(rows) for rows in file_rows.values())
    due_time = max(patient["time"] for patient in patients) - 31 * DAY
    due = [(patient["died"],) for patient in patients if patient["time"] <= due_time]
    assert sorted(pipeline.list_outcomes()) == sorted(due)
    assert pipeline.get_statistics().counts.pending_unit_counts == [len(patients) - len(due)]


def test_a_late_row_is_scored_and_counted():
    rows = [
        create_exposure(user, day * DAY, died=user == 2)
        for user, day in enumerate([100, 100, 1, 100, 200, 200])
    ]
    pipeline = run_service(rows)
    assert pipeline.list_outcomes() == [(1,), (0,), (0,), (0,)]
    assert pipeline.get_statistics().counts.exposures.get_count(Category.LATE) == 1
