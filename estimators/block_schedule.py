"""Block sizes. They depend on counts alone, so the state does not depend on how calls split the rows."""

_MIN_FIT_ROWS = 100
_MAX_INITIAL_BATCH_ROWS = _MAX_BLOCK_ROWS = 3200
# Buffered rows are part of the state, so blocks of wide rows are shorter.
_MAX_INITIAL_BATCH_VALUES, _MAX_BLOCK_VALUES = 4_000_000, 1_000_000
_HISTORY_TO_BLOCK_RATIO = 4


def get_min_fit_rows(minibatch_size: int) -> int:
    """Return the minimum row count of a fit, which is a multiple of ``minibatch_size``."""
    return -(-_MIN_FIT_ROWS // minibatch_size) * minibatch_size


def round_down_to_fit_rows(limit: int, minibatch_size: int) -> int:
    """Return the largest power-of-two multiple of ``get_min_fit_rows`` up to ``limit``, or 0 if none fits.

    >>> [round_down_to_fit_rows(limit, 100) for limit in (99, 100, 799, 800)]
    [0, 100, 400, 800]
    """
    min_rows = get_min_fit_rows(minibatch_size)
    return min_rows * (1 << (limit // min_rows).bit_length() >> 1)


def get_next_block_size(row_count: int, covariate_count: int, minibatch_size: int) -> int:
    """Return the size of the block that follows the first ``row_count`` rows.

    The first block is the initial batch. A later block is at most a quarter of ``row_count``, so the models
    that score it are never far out of date.

    >>> [get_next_block_size(rows, 10, 100) for rows in (0, 3200, 100_000)]
    [3200, 800, 3200]
    """
    if not row_count:
        limit = min(_MAX_INITIAL_BATCH_ROWS, _MAX_INITIAL_BATCH_VALUES // (covariate_count + 1))
        return round_down_to_fit_rows(limit, minibatch_size) or get_min_fit_rows(minibatch_size)
    size = min(
        row_count // _HISTORY_TO_BLOCK_RATIO, _MAX_BLOCK_ROWS, _MAX_BLOCK_VALUES // (covariate_count + 1)
    )
    return max(size // minibatch_size, 1) * minibatch_size
