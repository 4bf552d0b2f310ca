"""SPARQL's repeated rows, which are held as a number for each row until some are returned."""

import numpy as np

from qgraph.errors import QueryError
from qgraph.limits import BUDGETS

_COUNTABLE = 2**53  # Up to here, a float64 tells one row from the next.


def total(times: np.ndarray) -> int:
    """How many rows there are, if each comes ``times`` ``[n]``."""
    return int(min(times.sum(), 2**62))


def window(times: np.ndarray, start: int, stop: int | None) -> np.ndarray:
    """Which rows lie from ``start`` to ``stop``, if each comes ``times`` ``[n]`` in turn.

    >>> window(np.array([2, 2, 1, 1]), 2, None).tolist()
    [1, 1, 2, 3]
    """
    stop = total(times) if stop is None else min(stop, total(times))
    start = min(start, stop)
    if stop - start > BUDGETS.known_answers or stop > _COUNTABLE:
        raise QueryError(
            f"the query has too many rows to list, at {total(times):.3g}: "
            "use DISTINCT, or a smaller LIMIT and OFFSET"
        )
    ends = times.cumsum().clip(start, stop).astype(np.int64)
    return np.arange(len(times)).repeat(np.diff(ends, prepend=start))
