"""The peers' virtual environment.

Quix Streams needs an older confluent-kafka than olos does. That release and Vowpal Wabbit have no build for
olos's Python version, so ``.python-version`` in this directory names the version to use.
"""

import subprocess
from functools import cache
from pathlib import Path

from tests.support.programs import require_program

_ENVIRONMENT_DIRECTORY = Path(".cache/peers")


@cache
def install_peer_environment():
    """Create or update the environment, and return the path of its interpreter."""
    package_directory = Path(__file__).parent
    version = (package_directory / ".python-version").read_text().strip()
    base_python = require_program(f"python{version}", f"install Python {version}, which runs the peers")
    # pyenv selects an interpreter by the working directory.
    subprocess.run(
        [base_python, "-m", "venv", _ENVIRONMENT_DIRECTORY.absolute()], check=True, cwd=package_directory
    )
    python, requirements = _ENVIRONMENT_DIRECTORY / "bin/python", package_directory / "requirements.txt"
    subprocess.run([python, "-m", "pip", "install", "-qq", "--requirement", requirements], check=True)
    return python
