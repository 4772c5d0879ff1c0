"""Both ways of installing olos give a command that works outside the checkout."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.programs import require_program

CHECKOUT = Path(__file__).resolve().parents[2]
ENVIRONMENT_WITHOUT_PYTHONPATH = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

# The first test's duration includes both installations.
pytestmark = pytest.mark.timeout(1800)


def run_command(directory, *command):
    result = subprocess.run(
        command, cwd=directory, env=ENVIRONMENT_WITHOUT_PYTHONPATH, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_wheel(directory):
    run_command(directory, sys.executable, "-m", "build", "--wheel", "--outdir", directory, CHECKOUT)
    return next(directory.glob("*.whl"))


def get_repository_url(_):
    require_program("git", "install Git, which pip uses to install from a repository")
    return f"git+{CHECKOUT.as_uri()}"


def install_and_run_demo(get_source, directory):
    run_command(directory, sys.executable, "-m", "venv", "--without-pip", "venv")
    pip = [sys.executable, "-m", "pip", "--python", "venv"]
    run_command(
        directory, *pip, "install", "--constraint", CHECKOUT / "constraints.txt", get_source(directory)
    )
    # The simulated benefit lasts for half of the duration, which must cover the workers' startup.
    return run_command(directory, directory / "venv/bin/olos", "demo", "--duration", "60")


@pytest.fixture(scope="module")
def demo_futures(tmp_path_factory):
    # The demos run concurrently, because each is mostly idle.
    with ThreadPoolExecutor() as executor:
        yield {
            get_source: executor.submit(
                install_and_run_demo, get_source, tmp_path_factory.mktemp(get_source.__name__)
            )
            for get_source in (build_wheel, get_repository_url)
        }


@pytest.mark.parametrize("get_source", [build_wheel, get_repository_url])
def test_installed_package_runs_the_demo(demo_futures, get_source):
    assert "the estimate finds the benefit" in demo_futures[get_source].result()
