"""Tables of bindings in NumPy: each is a dict of columns ``[rows]``.

A variable's column holds terms. Every table also has these:

- ``SCORE``, the truth degree of the parts that it has passed;
- ``WEIGHT``, the most that the enclosing query gives to a row that scores 1;
- ``WAYS``, its multiplicity: how many bindings were merged into the row.

Any other column is a part of a row's witness, and stays with the best of some merged rows.
"""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from qgraph.kg.edges import spread
from qgraph.limits import watched
from qgraph.query.formula import Var

Table = dict[Hashable, np.ndarray]
SCORE, WEIGHT, WAYS = "score", "weight", "ways"


def table(columns: dict[Var, np.ndarray], rows: int) -> Table:
    ones = np.ones(rows)
    return {**columns, SCORE: ones, WEIGHT: ones, WAYS: ones}  # type: ignore[dict-item]


def length(rows: Table) -> int:
    return len(rows[SCORE])


def take(rows: Table, which: np.ndarray | slice) -> Table:
    if isinstance(which, np.ndarray) and which.dtype == bool:
        which = which.nonzero()[0]
    return {key: column[which] for key, column in rows.items()}


def stack(parts: Sequence[Table]) -> Table:
    """One beneath the other. A witness's column that a part lacks is 0 there."""
    kinds = {key: column.dtype for part in parts for key, column in part.items()}
    return {
        key: np.concatenate([p[key] if key in p else np.zeros(length(p), kind) for p in parts])
        for key, kind in kinds.items()
    }


def _dense(keys: np.ndarray, span: int) -> tuple[np.ndarray, int]:
    if span > 4 * len(keys) + 1024:
        distinct, labels = np.unique(keys, return_inverse=True)
        return labels, len(distinct)
    seen = np.zeros(span, bool)
    seen[keys] = True
    ranks = seen.cumsum()
    return ranks[keys] - 1, int(ranks[-1])


def group_ids(columns: Iterable[np.ndarray], rows: int) -> tuple[np.ndarray, int]:
    """A number ``[rows]`` for each distinct row of ``columns``, in their order, and how many."""
    keys, span = np.zeros(rows, np.int64), 1
    for column in columns if rows else ():
        low = int(column.min())
        size = int(column.max()) - low + 1
        if span * size >= 2**62:
            keys, span = _dense(keys, span)
        keys, span = column - low if span == 1 else keys * size + (column - low), span * size
    return watched(rows, _dense, keys, span)


def grouped(rows: Table, by: Iterable[Var]) -> tuple[np.ndarray, int]:
    return group_ids((rows[variable] for variable in by), length(rows))


def largest(label: np.ndarray, count: int, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's largest of ``values``, and the first row that has it. Both are ``[count]``."""
    best, first = np.zeros(count), np.empty(count, np.int64)
    np.maximum.at(best, label, values)
    rows = (values == best[label]).nonzero()[0][::-1]
    first[label[rows]] = rows
    return best, first


def project(rows: Table, by: Sequence[Var], kept: int = 1) -> Table:
    """The ``kept`` best rows for each binding of ``by``, without the other variables."""
    label, count = grouped(rows, by)
    rows = {key: column for key, column in rows.items() if key in by or not isinstance(key, Var)}
    if count == len(label):
        return rows
    if kept > 1:
        order = np.lexsort((-rows[SCORE], label))
        sizes = np.bincount(label)
        return take(rows, order[spread(np.zeros_like(sizes), sizes)[1] < kept])
    ways = np.bincount(label, rows[WAYS], count)
    return take(rows, largest(label, count, rows[SCORE])[1]) | {WAYS: ways}


def distinct(rows: Table, on: Sequence[Var]) -> Table:
    """The distinct bindings of ``on``, from which an inner plan starts."""
    label, count = grouped(rows, on)
    weight, first = largest(label, count, rows[WEIGHT] * rows[SCORE])
    return table({variable: rows[variable][first] for variable in on}, count) | {WEIGHT: weight}


def matches(left: Table, right: Table, on: Sequence[Var]) -> tuple[np.ndarray, ...]:
    """An order of ``right``'s rows, and the start and size in it of each ``left`` row's own."""
    split = length(left)
    both = (np.concatenate([left[variable], right[variable]]) for variable in on)
    label, count = group_ids(both, split + length(right))
    sizes = np.bincount(label[split:], minlength=count)
    starts = sizes.cumsum() - sizes
    return label[split:].argsort(kind="stable"), starts[label[:split]], sizes[label[:split]]


def has_match(left: Table, right: Table, on: Sequence[Var]) -> np.ndarray:
    """``[rows of left]``: whether some row of ``right`` agrees with each ``on`` these variables."""
    return matches(left, right, on)[2] > 0


def left_join(left: Table, right: Table, on: Sequence[Var]) -> tuple[Table, Table]:
    """A left outer join, as two aligned tables. Where ``right`` has no row, it holds zeros."""
    order, start, size = matches(left, right, on)
    owner, at = spread(np.where(size > 0, start, len(order)), np.maximum(size, 1))
    found = np.append(order, len(order))[at]
    aligned = {key: np.append(column, column.dtype.type(0))[found] for key, column in right.items()}
    return take(left, owner), aligned


def witness_columns(rows: Table) -> Table:
    """The columns that belong to witnesses."""
    return {key: column for key, column in rows.items() if isinstance(key, tuple)}
