"""Runs ``olos`` until its standard input closes, so that it exits even if its parent is killed."""

import os
import sys
from threading import Thread

from consumer.cli.main import main


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    Thread(target=_exit_with_parent, daemon=True).start()
    main()
