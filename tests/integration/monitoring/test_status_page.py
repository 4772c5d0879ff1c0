"""The status page in a real browser."""

from itertools import islice

import pytest
from playwright.sync_api import expect

from consumer.config import HttpSettings, load_settings
from consumer.demo.traffic import generate_messages
from consumer.http.server import run_http_server
from consumer.metrics.worker_status import WorkerStatus
from tests.support.monitoring import DEPLOY_DIRECTORY
from tests.support.ports import HOST
from tests.support.reports import create_alarm, create_record, create_report, create_settings
from tests.support.workers import run_olos

MARKUP = '</title></svg><img src=x onerror="alert(1)"><script>alert(2)</script>{{ 7 * 7 }}'


@pytest.fixture
def status():
    status = WorkerStatus(create_settings())
    for seconds in (10, 50, 100):
        status.update_report(
            create_report(create_record(seconds), create_record(seconds, segment="city=Oslo")),
            is_publisher=False,
        )
    return status


def test_the_page_refreshes_and_shows_a_banner_when_the_worker_stops(page, status):
    with run_http_server(status, HttpSettings(port=0)) as port:
        page.goto(f"http://{HOST}:{port}")
        expect(page.locator(".explanation")).to_contain_text("Benefit")
        page.get_by_text("Diagnostics").click()
        status.update_report(
            create_report(create_record(110, verdict="harm", drift=[create_alarm()])), is_publisher=False
        )
        expect(page.locator(".explanation")).to_contain_text("Harm")
        expect(page.locator(".alarm-marker text")).to_have_text("effect drift")
        expect(page.get_by_text("Rejected as")).to_be_visible()
        expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.get_by_role("alert")).to_contain_text("out of date")


def test_markup_in_names_is_escaped(page):
    status = WorkerStatus(create_settings(name=MARKUP, arm=MARKUP, field="<b>y</b>"))
    names = {"experiment": MARKUP, "arm": MARKUP, "outcome": "<b>y</b>"}
    problem_fields = {
        "drift": [create_alarm(message=MARKUP)],
        "problems": [{"kind": "overlap", "message": MARKUP}],
    }
    for seconds in (10, 100):
        records = (
            create_record(seconds, **names, **problem_fields),
            create_record(seconds, segment=MARKUP, **names),
        )
        status.update_report(create_report(*records, accepted_by_arm={MARKUP: 1}), is_publisher=False)
    with run_http_server(status, HttpSettings(port=0)) as port:
        page.goto(f"http://{HOST}:{port}")
        expect(page.locator("h2")).to_have_text(MARKUP)
        expect(page.locator("h3")).to_have_text(f"<b>y</b> · {MARKUP} against none")
        expect(page.locator(".alarm-marker title")).to_have_text(MARKUP)
        expect(page.locator("img, #page script")).to_have_count(0)


def test_the_page_fits_a_narrow_viewport(page, status):
    page.set_viewport_size({"width": 375, "height": 800})
    with run_http_server(status, HttpSettings(port=0)) as port:
        page.goto(f"http://{HOST}:{port}")
        page.get_by_text("Segments").click()
        assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_a_replay_report_is_self_contained_and_renders_its_chart(page, tmp_path):
    config_path, data_path, report_path = (
        DEPLOY_DIRECTORY / "olos.toml",
        tmp_path / "rows.jsonl",
        tmp_path / "report.html",
    )
    data_path.write_bytes(b"\n".join(islice(generate_messages(load_settings(config_path), seed=1), 30_000)))
    result = run_olos("replay", data_path, "-c", config_path, "--report", report_path)
    assert result.returncode == 0, result.stderr
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report_path.as_uri())
    expect(page.locator(".explanation")).to_contain_text("Benefit coupon raises purchase")
    assert page.locator(".effect").inner_text() in result.stdout
    width = page.locator(".chart").bounding_box()["width"]
    for shape in (".band", ".line.estimate", ".line.recent", ".line.unadjusted"):
        assert page.locator(f".chart {shape}").bounding_box()["width"] > width / 2, shape
    assert requests == [report_path.as_uri()]
