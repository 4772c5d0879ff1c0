"""Locates the published data sets and reference results, which are not distributed with olos."""

import os
from pathlib import Path

ENVIRONMENT_VARIABLE = "OLOS_REFERENCE_DATA"


class MissingReferenceDataError(Exception):
    """A reference file is unavailable, so the study cell or test that needs the file is skipped."""


def get_reference_path(file_name: str) -> Path:
    """Return the path of ``file_name`` in the directory that ``OLOS_REFERENCE_DATA`` names.

    Raises ``MissingReferenceDataError`` if the variable is unset or the file does not exist.
    """
    directory = os.environ.get(ENVIRONMENT_VARIABLE)
    if not directory or not (path := Path(directory, file_name)).is_file():
        raise MissingReferenceDataError(
            f"set {ENVIRONMENT_VARIABLE} to a directory that contains {file_name}; see docs/accuracy.md"
        )
    return path.resolve()
