"""Access to reference data from tests."""

import pytest

from benchmarks.reference_data import MissingReferenceDataError, get_reference_path


def require_reference_file(file_name):
    """Return the path of the reference file ``file_name``, or skip the test if the file is missing."""
    try:
        return get_reference_path(file_name)
    except MissingReferenceDataError as error:
        pytest.skip(str(error))
