"""The task of a pool's worker process, which cannot import a function from ``__main__``."""

import time
from pathlib import Path

from benchmarks.cache import run_cached
from benchmarks.chapter.data_set import StudySize, run_data_set


def run_before_deadline(
    cache_directory: Path, size: StudySize, seed: int, deadline: float
) -> dict[str, list[float]] | None:
    """Return the data set's results, or ``None`` if they are not cached and ``deadline`` has passed."""
    path = cache_directory / f"{size.row_count}-{size.covariate_count}-{size.discard}.{seed}.json"
    return run_cached(path, run_data_set, size, seed) if path.exists() or time.time() < deadline else None
