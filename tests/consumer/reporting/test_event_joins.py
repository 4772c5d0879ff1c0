"""Raw events through the join, the estimators and the reporter."""

from itertools import chain

import numpy as np
import pytest

from benchmarks.study import events as study
from consumer.decoding.timestamps import to_datetime
from consumer.http.page import render_report
from consumer.join.decoder import EventDecoder
from consumer.join.replay import FileJoin
from consumer.metrics.chart_history import ChartHistory
from consumer.metrics.prometheus import JOIN_METRICS
from consumer.processing.join_estimation import FileEstimation
from consumer.reporting.drift import DriftState
from consumer.reporting.estimates import EstimateRecordBuilder
from consumer.reporting.formatting import describe_join
from consumer.reporting.reporter import Reporter
from tests.support.events import (
    DAY,
    HOUR,
    ORIGIN,
    SOURCES,
    create_exposure,
    create_order,
    create_settings,
    encode_records,
    to_time,
)
from tests.support.join_service import JoinService

CONVERTED = {"name": "converted", "type": "binary", "source": "orders"}
EARLY = CONVERTED | {"name": "early", "window": "10m"}
UNIT_COUNT, DURATION = 4000, 8 * HOUR


def draw_events(control_rate=0.3, arm_rate=0.5, *, start=0, duration=DURATION, seed=0, **fields):
    """Return the exposures and the orders, each a minute after its exposure, of UNIT_COUNT new units."""
    rng = np.random.default_rng(seed)
    exposures, orders = [], []
    for index in range(UNIT_COUNT):
        user, seconds, arm = f"u{start}-{index}", start + index * duration // UNIT_COUNT, rng.integers(2)
        values = {name: draw_value(rng) for name, draw_value in fields.items()}
        exposures.append(create_exposure(user, seconds, "ab"[arm], **values))
        if rng.random() < (control_rate, arm_rate)[arm]:
            orders.append(create_order(user, seconds + 60, order=user, arm="ab"[arm]))
    return exposures, orders


def feed_events(service, exposures, orders):
    service.produce("views", exposures)
    service.produce("orders", orders)
    service.run()
    return service.build_report()


def run_service(exposures, orders, **experiment_keys):
    service = JoinService(create_settings(**{"propensity": {"a": 0.5, "b": 0.5}} | experiment_keys))
    return service, feed_events(service, exposures, orders)


def run_replay(service, exposures, orders, until=None):
    """Return the report of a replay, in reverse order, with the settings of ``service``."""
    settings, plan = service.settings, service.plan
    estimation, reporter = FileEstimation(plan, 2), Reporter(settings, is_live=False)
    with FileJoin(plan, 2, settings.join) as join:
        for name, records in (("orders", orders), ("exposures", exposures)):
            decoder = EventDecoder(settings, [plan], [name], now=to_time(DAY))
            join.add_batches(decoder.decode_json(encode_records(records[::-1]), {}))
        for task, scored in chain.from_iterable(join.release_steps(until)):
            estimation.add_rows(task, scored)
        for summary in estimation.get_summaries(join.get_statistics()):
            reporter.add_summary(summary, 0)
    return reporter.build_report(0, range(2))


def get_result(record):
    return record.verdict, [problem.kind for problem in record.problems]


def test_records_cover_all_windows_in_configured_order_and_share_alpha():
    events = draw_events(plan=lambda rng: "xy"[rng.integers(2)])
    service, report = run_service(*events, outcomes=[CONVERTED, EARLY], segments=["plan"])
    converted, early, *_ = report.records
    assert [(record.segment, record.outcome) for record in report.records] == [
        (segment, outcome) for segment in (None, "plan=x", "plan=y") for outcome in ("converted", "early")
    ]
    assert get_result(converted) == get_result(early) == ("benefit", [])
    assert converted.n < early.n
    assert converted.n + converted.n_pending == early.n + early.n_pending == converted.n_units == UNIT_COUNT
    assert converted.event_time == to_datetime(service.reporter.get_join_statistics("checkout").watermark)
    assert converted.offsets == {str(task.partition): task.next_offset for task in service.tasks}
    _, single_outcome_report = run_service(*events, segments=["plan"], alpha=0.025)
    assert converted.decision_interval == single_outcome_report.records[0].decision_interval


def test_replay_equals_the_service_at_the_same_watermark():
    exposures, orders = draw_events(age=lambda rng: rng.normal())
    service, expected = run_service(exposures, orders, outcomes=[CONVERTED, EARLY], numeric=["age"])
    report = run_replay(
        service, exposures, orders, service.reporter.get_join_statistics("checkout").watermark
    )
    assert [record.model_dump(exclude={"time", "offsets"}) for record in report.records] == [
        record.model_dump(exclude={"time", "offsets"}) for record in expected.records
    ]
    assert report.experiments[0].join.windows == expected.experiments[0].join.windows


def test_outcome_with_only_open_windows_is_warming_up():
    _, report = run_service(*draw_events(), outcomes=[CONVERTED | {"window": "30d"}, EARLY])
    assert list(map(get_result, report.records)) == [("warming_up", []), ("benefit", [])]
    assert (report.records[0].n, report.records[0].n_pending) == (0, UNIT_COUNT)
    assert report.experiments[0].join.windows[1].next_result_time == to_datetime(to_time(30 * DAY + 300))


def test_report_before_any_summary_is_incomplete():
    (record,) = Reporter(create_settings()).build_report(ORIGIN, range(2)).records
    assert (*get_result(record), record.event_time) == ("warming_up", ["incomplete"], None)


def test_heartbeats_advance_the_offsets_without_building_records_again(monkeypatch):
    service, before = run_service(*draw_events())
    monkeypatch.delattr(EstimateRecordBuilder, "build_records")
    service.run(2)
    (record,) = service.build_report().records
    assert record.position > before.records[0].position
    assert record.interval == before.records[0].interval


@pytest.mark.parametrize(("arm_rate", "expected_verdict"), [(0.5, "unhealthy"), (0.1, "harm")])
def test_stalled_source_suppresses_benefit_but_not_harm(arm_rate, expected_verdict):
    service, _ = run_service(*draw_events(arm_rate=arm_rate))
    exposures, orders = draw_events(arm_rate=arm_rate, start=DURATION, seed=1)
    assert get_result(feed_events(service, exposures, []).records[0]) == (
        expected_verdict,
        ["stalled_source"],
    )
    assert not feed_events(service, [], orders).records[0].problems


def test_file_that_ends_early_can_explain_any_harm():
    exposures, orders = draw_events(arm_rate=0.1)
    (record,) = run_replay(JoinService(create_settings()), exposures, orders[:-30], to_time(9 * HOUR)).records
    assert record.decision_interval[1] < 0
    assert get_result(record) == ("unhealthy", ["stalled_source"])


def test_stalled_source_leaves_warming_up_unchanged():
    _, report = run_service(draw_events()[0], [])
    assert get_result(report.records[0]) == ("warming_up", ["stalled_source"])


@pytest.mark.parametrize("read_topics", [["views"], []])
def test_watermark_that_is_held_for_ten_minutes_is_a_problem(read_topics):
    service, _ = run_service(*draw_events())
    feed_events(service, [create_exposure("new", DURATION + 240)], [create_order("new", DURATION)])
    results = []
    for _ in range(2):
        service.clock += 400
        for topic in read_topics:
            service.poll(topic)
            service.deliver(service.flush(topic))
        (record,) = service.build_report().records
        results.append(get_result(record))
    assert results == [("benefit", []), ("unhealthy", ["stalled_source"])]
    assert "topic orders partition 0" in record.problems[0].message


def test_finished_backfill_stays_healthy():
    service, _ = run_service(*draw_events())
    service.run(HOUR, step=300)
    assert get_result(service.build_report().records[0]) == ("benefit", [])


@pytest.mark.parametrize(
    ("late_arm", "arm_rate", "expected_verdict"),
    [("b", 0.3, "unhealthy"), ("b", 0.02, "harm"), ("a", 0.02, "harm")],
)
def test_late_events_are_not_called_harm_if_they_explain_it(late_arm, arm_rate, expected_verdict):
    exposures, orders = draw_events(arm_rate=arm_rate)
    is_late = [order["arm"] == late_arm and index % 2 == 0 for index, order in enumerate(orders)]
    reordered = [order for _, order in sorted(zip(is_late, orders, strict=True), key=lambda pair: pair[0])]
    (record,) = run_service(exposures, reordered)[1].records
    assert record.decision_interval[1] < 0
    assert get_result(record) == (expected_verdict, ["late_events"])


def test_events_without_a_unit_are_rejects_that_can_explain_harm():
    exposures, orders = draw_events(arm_rate=0.3)
    for order in orders[::2]:
        if order["arm"] == "b":
            order["customer"] = {"id": None}
    (record,) = run_service(exposures, orders)[1].records
    assert record.decision_interval[1] < 0
    assert get_result(record) == ("unhealthy", ["rejects"])
    assert "events of source 'orders' were rejected, mostly as missing_unit" in record.problems[0].message


def test_new_rejections_after_many_valid_events_are_rejects_and_not_new_harm():
    exposures, orders = draw_events(arm_rate=0.3)
    service, _ = run_service(exposures, [order for order in orders for _ in range(20)])
    exposures, orders = draw_events(arm_rate=0.3, start=DURATION, seed=1)
    orders = [order | {"customer": {}} if order["arm"] == "b" else order for order in orders]
    (record,) = feed_events(service, exposures, orders).records
    assert record.since_change
    assert record.decision_interval[1] < 0
    assert get_result(record) == ("unhealthy", ["rejects"])
    assert "of the latest events of source 'orders'" in record.problems[0].message


def test_exposures_rejected_in_one_arm_are_differential_attrition():
    exposures, orders = draw_events()
    for index, exposure in enumerate(exposures):
        exposure["age"] = "old" if exposure["arm"] == "b" and index % 20 == 0 else 30
    _, report = run_service(exposures, orders, numeric=["age"])
    assert get_result(report.records[0]) == ("unhealthy", ["missing_outcomes"])
    assert report.experiments[0].rejected_by_arm == {
        "a": 0,
        "b": report.experiments[0].rejected["bad_covariate"],
    }


def test_rejections_in_proportion_to_repeated_exposures_are_not_attrition():
    exposures, orders = draw_events()
    repeated = [dict(exposure) for exposure in exposures for _ in range(8 if exposure["arm"] == "b" else 2)]
    for index, exposure in enumerate(repeated):
        exposure["age"] = 30 if index % 33 else "old"
    assert get_result(run_service(repeated, orders, numeric=["age"])[1].records[0]) == ("benefit", [])


def test_crossovers_are_a_problem():
    exposures, orders = draw_events()
    exposures += [create_exposure(exposure["user"], DURATION, "b") for exposure in exposures[::10]]
    assert get_result(run_service(exposures, orders)[1].records[0]) == ("unhealthy", ["crossover"])


def test_unmatched_source_concerns_only_its_outcomes():
    exposures, orders = draw_events()
    refunds = [order | {"account": f"other-{index}", "kind": "refund"} for index, order in enumerate(orders)]
    sources = [
        SOURCES[0],
        SOURCES[1] | {"where": {"kind": "order"}},
        SOURCES[1] | {"name": "refunds", "unit": "account", "where": {"kind": "refund"}},
    ]
    events = sorted(
        [order | {"kind": "order"} for order in orders] + refunds, key=lambda event: event["time"]
    )
    outcomes = [CONVERTED, CONVERTED | {"name": "refunded", "source": "refunds"}]
    _, report = run_service(exposures, events, sources=sources, outcomes=outcomes)
    assert list(map(get_result, report.records)) == [("benefit", []), ("unhealthy", ["unmatched_units"])]


def test_filter_that_keeps_no_exposure_is_a_problem():
    _, report = run_service(*draw_events(test=lambda rng: "search"), where={"test": "checkout"})
    assert get_result(report.records[0]) == ("unhealthy", ["unmatched"])


def test_expired_events_are_a_data_gap_that_can_explain_harm():
    service, _ = run_service(*draw_events(arm_rate=0.2))
    lost_end = len(service.logs["orders"][0]) + 500
    service.deliver(
        service.repartitioners["orders"].skip_lost_records("checkout", 0, lost_end, to_time(service.clock), 1)
    )
    assert get_result(service.build_report().records[0]) == ("unhealthy", ["data_gap"])


def test_each_window_has_stored_effect_alarms_and_covariate_drift_is_raised_once():
    service, _ = run_service(
        *draw_events(0.1, 0.8, age=lambda rng: rng.normal()), outcomes=[CONVERTED, EARLY], numeric=["age"]
    )
    report = feed_events(
        service, *draw_events(0.8, 0.1, start=DURATION, seed=1, age=lambda rng: rng.normal(2))
    )
    converted, early = ({alarm.kind: alarm for alarm in record.drift} for record in report.records)
    assert (converted["effect"].outcome, early["effect"].outcome) == ("converted", "early")
    assert converted["covariate"] == early["covariate"]
    assert [len(record.drift) for record in report.records] == [2, 2]
    assert [record.verdict for record in report.records] == ["harm", "harm"]

    stored = service.reporter.drift_states["checkout"].to_state(binary=True)
    successor = Reporter(service.settings)
    successor.drift_states["checkout"] = DriftState.from_state(stored)
    for task in service.tasks:
        successor.add_summary(task.get_summary(), ORIGIN + service.clock)
    records = successor.build_report(ORIGIN + service.clock, range(2), detect_drift=False).records
    assert [record.drift for record in records] == [record.drift for record in report.records]


def test_alarm_in_a_later_window_raises_the_stored_revision():
    outcomes = [CONVERTED, EARLY | {"window": "30s"}]
    service, _ = run_service(*draw_events(0.1, 0.8), outcomes=outcomes)
    revision = service.reporter.drift_states["checkout"].revision
    report = feed_events(service, *draw_events(0.8, 0.1, start=DURATION, seed=1))
    assert [len(record.drift) for record in report.records] == [1, 0]
    assert service.reporter.drift_states["checkout"].revision > revision


def test_counts_reconcile_in_the_report_the_text_the_metrics_and_the_page():
    exposures = [
        create_exposure(1, 0),
        create_exposure(1, 5, "b"),
        create_exposure(None, 9),
        create_exposure(2, 3 * HOUR),
    ]
    purchases = [(1, 60, "x"), (1, 60, "x"), (3, 70, "y"), (1, 2 * HOUR, "z"), (2, 3 * HOUR + 60, "w")]
    orders = [create_order(user, seconds, order=order) for user, seconds, order in purchases]
    service, report = run_service(exposures, orders, outcomes=[CONVERTED | {"name": "<b>"}])
    (experiment,) = report.experiments
    assert (experiment.consumed, experiment.accepted, experiment.filtered) == (4, 2, 1)
    assert describe_join(experiment.join) == [
        "exposures: 4 exposures read, 2 first, 1 repeat, 1 missing_unit",
        "orders: 5 events read, 2 in_window, 1 outside_window, 1 unexposed, 1 duplicate",
        "units: 2 exposed, 1 crossed over",
        "window 1h: 1 scored, 1 pending, next result due at event time 2026-01-01 04:05:00 UTC",
        "watermark: 2026-01-01 02:55:00 UTC, lowest on topic views partition 0",
    ]
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for metric in JOIN_METRICS
        for sample in metric.build_family([({}, experiment.join)]).samples
    }
    assert samples["olos_join_records", "orders", "events", "duplicate"] == 1
    assert samples["olos_join_pending_units", "1h"] == 1
    assert samples["olos_join_watermark_timestamp_seconds",] == ORIGIN + 3 * HOUR - 300
    history = ChartHistory(service.settings)
    history.add_report(report)
    page = render_report(history, "events")
    assert "watermark 2026-01-01 02:55:00 UTC, lowest on topic views partition 0" in page
    assert "<td>&lt;b&gt;</td>" in page


def test_finished_rows_are_scored_in_order_of_time_and_reported_under_their_name():
    """Deaths are sent at once and survivors after 2 hours, so only the closed rows have the true rate."""
    rows = [
        create_exposure(index, 6 * index, "ab"[index % 2], died=index % 20 < 2) for index in range(UNIT_COUNT)
    ]
    rows.sort(key=lambda row: row["time"] + (0 if row["died"] else 2 * HOUR))
    outcomes = [{"field": "died", "name": "mortality", "type": "binary", "better": "lower"}]
    settings = create_settings([], source=None, window=None, time="time", grace="3h", outcomes=outcomes)
    topic = settings.kafka.input_topic
    service = JoinService(settings, topics=[topic])
    service.produce(topic, rows[:3000])
    service.run()
    (record,) = service.build_report().records
    assert (record.outcome, record.n + record.n_pending, record.problems) == ("mortality", 3000, [])
    assert record.control_mean.estimate == pytest.approx(0.1, abs=0.01)


def test_arm_that_only_converts_sooner_is_not_called_at_the_full_window():
    outcomes = [study.CONVERTED, study.CONVERTED | {"name": "early", "window": "1h"}]
    settings = study.create_settings(propensity="propensity", outcomes=outcomes)
    reports = list(study.stream_events(settings, study.draw_ramp_events(0), 12))
    assert {report.records[0].verdict for report in reports} == {"warming_up", "inconclusive"}
    assert reports[-1].records[1].verdict == "benefit"
    assert not any(study.run_ramp(seed)["is_called"] for seed in range(1, 6))


def test_lookback_covariate_that_explains_half_the_variance_narrows_the_interval():
    results = [study.run_lookback(seed) for seed in range(5)]
    assert 0.68 < np.mean([result["width_ratio"] for result in results]) <= 0.75
    assert all(result["is_covered"] for result in results)
