import os
import re
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import pytest

from consumer.config import HttpSettings
from tests.support.ports import HOST, find_free_port
from tests.support.waiting import TIMEOUT_SECONDS, wait_until
from tests.support.workers import OLOS_EXECUTABLE, run_olos


@contextmanager
def run_demo(**environment):
    # A shell ignores SIGINT in background jobs, and the demo would inherit that disposition.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([OLOS_EXECUTABLE, "demo"], env=os.environ | environment, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, expected_text):
    text = ""
    while expected_text not in text:
        line = process.stdout.readline()
        assert line, f"the demo exited before {expected_text!r}:\n{text}{process.stderr.read()}"
        text += line
    return text


def get_worker_pids(process):
    read_until(process, "Ctrl-C")
    children = subprocess.run(
        ["pgrep", "-P", str(process.pid)], capture_output=True, text=True
    ).stdout.split()
    assert len(children) == 2
    return children


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return state != "" and not state.startswith("Z")


def test_the_scenario_completes_with_an_occupied_port_and_foreign_environment_settings():
    environment = {
        "OLOS_KAFKA__BOOTSTRAP_SERVERS": f"{HOST}:{find_free_port()}",
        "OLOS_KAFKA__INPUT_TOPIC": "real",
    }
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(socket.create_server((HOST, HttpSettings().port)))
        output = read_until(stack.enter_context(run_demo(**environment)), "The verdict is harm")
    assert re.search("finds the benefit.*effect reverses.*Drift alarm", output, re.DOTALL)
    last_benefit = [
        line for line in output.partition("effect reverses")[0].splitlines() if line.endswith("benefit")
    ][-1]
    truth, naive, adjusted = map(float, last_benefit.split()[2:5])
    assert truth == 0.060
    assert naive < 0
    assert adjusted == pytest.approx(truth, abs=0.02)


@pytest.mark.parametrize(("signal_name", "status"), [("SIGINT", 0), ("SIGTERM", -15), ("SIGKILL", -9)])
def test_workers_exit_with_the_demo(signal_name, status):
    with run_demo() as process:
        workers = get_worker_pids(process)
        process.send_signal(signal.Signals[signal_name])
        assert process.wait(TIMEOUT_SECONDS) == status
        assert process.stderr.read() == ""
    wait_until(lambda: not any(map(is_running, workers)), "the workers to exit")


def test_a_worker_exit_stops_the_demo_with_a_one_line_error():
    with run_demo() as process:
        first, second = get_worker_pids(process)
        os.kill(int(first), signal.SIGKILL)
        assert process.wait(TIMEOUT_SECONDS) == 1
        assert re.fullmatch("olos: a worker exited with status -9.*\n", process.stderr.read())
    assert not is_running(second)


def test_a_duration_too_short_for_an_estimate_fails():
    result = run_olos("demo", "--duration", "0")
    assert result.returncode == 1
    assert "longer --duration" in result.stderr
