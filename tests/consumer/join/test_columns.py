"""The memory of freed columns."""

import mmap
import platform
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from consumer.join.columns import release_free_memory


def read_resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tests the allocator of glibc")
def test_free_pages_between_live_arrays_are_released():
    backend_name = pa.default_memory_pool().backend_name
    # Each array is below glibc's threshold for a separate mapping.
    arrays = [np.ones(10_000) for _ in range(1000)]
    allocated_bytes, peak_bytes = sum(array.nbytes for array in arrays), read_resident_bytes()
    arrays = arrays[::-100]
    release_free_memory()
    assert peak_bytes - read_resident_bytes() > 0.8 * allocated_bytes
    assert pa.default_memory_pool().backend_name == backend_name
