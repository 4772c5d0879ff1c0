"""Locates the external programs that tests run. A missing program fails the test, and never skips it."""

import shutil


def require_program(program, install_hint):
    """Return the path of ``program``, or raise an error that includes ``install_hint``."""
    path = shutil.which(program)
    if path is None:
        raise RuntimeError(f"{program} is not on PATH: {install_hint}")
    return path
