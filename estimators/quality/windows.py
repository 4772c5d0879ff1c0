"""Windows of the latest rows of a topic, for checks that older rows must not dilute."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats
from estimators.drift.snapshots import PyramidalSnapshots

# Each window holds this fraction of every partition's rows, so that it depends on the offsets alone.
_LATEST_FRACTIONS = np.concatenate([[15 / 16, 7 / 8, 3 / 4], 0.5 ** np.arange(1, 25)])


class Windows(NamedTuple):
    """Totals over several windows of rows. All but ``row_counts`` have shape (windows, series).

    ``value_counts`` counts the values that are not missing, of which ``means`` are taken.
    """

    row_counts: Floats
    value_counts: Floats
    means: Floats


def get_latest_windows(histories: Collection[PyramidalSnapshots]) -> Windows:
    """Return nested windows that end at the latest row. The first has all rows; the last may be empty."""
    pairs = [
        (history, np.append(0, history.find_nearest_snapshots(history.row_count * (1 - _LATEST_FRACTIONS))))
        for history in histories
    ]
    row_counts = np.sum(
        [history.row_count - history.snapshot_rows[starts] for history, starts in pairs], axis=0
    )
    totals = np.array([history.totals[-1] - history.totals[starts] for history, starts in pairs])
    counts, sums, _ = totals.transpose(2, 0, 1, 3)
    origins = np.array([history.origin for history in histories])[:, None]
    value_counts = counts.sum(axis=0)
    return Windows(
        np.asarray(row_counts, float),
        value_counts,
        (sums + counts * origins).sum(axis=0) / np.maximum(value_counts, 1),
    )
