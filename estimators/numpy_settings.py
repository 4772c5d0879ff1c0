"""NumPy and BLAS settings for arithmetic on small matrices."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController


@contextmanager
def use_small_matrix_settings() -> Iterator[None]:
    """Limit BLAS to one thread and NumPy's ufunc buffer to 512 elements, within the context.

    On matrices this small, more threads cost up to ten times the CPU time and change the last digit. NumPy
    copies a broadcast operand whose rows are shorter than the buffer, which triples the cost.
    """
    with _get_threadpool_controller().limit(limits=1, user_api="blas"), np.errstate():
        np.setbufsize(512)
        yield


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    # SciPy bundles a separate BLAS, which the controller finds only once loaded. Importing scipy.optimize
    # here also keeps the import's latency out of the first fit, which would delay a worker's first estimates.
    import scipy.optimize  # noqa: F401

    return ThreadpoolController()
