"""From a table's columns to facts: false and rejected rows left out, its own labels kept."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from qgraph.errors import DataError
from qgraph.io.readers.headers import ColumnRoles, is_numbering
from qgraph.io.readers.reviews import REJECTED_ROWS, UNDECIDED_ROWS, read_decisions
from qgraph.io.readers.spellings import NO, YES, spell
from qgraph.io.readers.triples import Column, Fetch, Triples, show
from qgraph.kg.values import KIND


def gather(origin: str, header: Sequence[str] | None, roles: ColumnRoles, cells: Fetch) -> Triples:
    """The rows of a table, where ``cells`` gives the column at a position."""
    columns = {i: Column.of(cells(i), origin) for i in roles.positions}
    triples = Triples(origin, [], headings=roles.main)

    def leave_out(rows: np.ndarray, why: str) -> None:
        triples.skipped[why] += int(rows.sum())
        if rows.any():
            columns.update({i: column.take(~rows) for i, column in columns.items()})

    if header is not None and max(roles.main) < len(header) and not is_numbering(header):
        triples.headings = [header[i] for i in roles.main]
        repeated = np.all([columns[i].equals(header[i]) for i in roles.main], 0)
        leave_out(repeated, "repeated headers")
        _take_labels(triples, columns, roles, spell(header))
    for i, denies in roles.marks.items():
        name = header[i] if header is not None and not is_numbering(header) else None
        whole = _whole(columns, roles)
        false = np.zeros_like(whole)
        false[whole] = _false_rows(columns[i].take(whole), denies, name, origin)
        leave_out(false, "rows marked false")
    for i in roles.decisions:
        whole = _whole(columns, roles)
        rejected, undecided = np.zeros((2, len(whole)), bool)
        heading = header[i] if header is not None and i < len(header) else i
        rejected[whole], undecided[whole] = read_decisions(columns[i].take(whole), heading, origin)
        leave_out(rejected, REJECTED_ROWS)
        leave_out(undecided[~rejected], UNDECIDED_ROWS)
    triples.columns = [columns[i] for i in roles.main]
    for i, at in roles.kinds.items():
        for name, cell in zip(columns[i].cells(), columns[at].cells(), strict=True):
            kinds = filter(None, map(str.strip, re.split("[;|]", cell)))
            triples.values += [(name, KIND, kind, "", "") for kind in kinds]
    if len(set(roles.main)) == 1:  # A table of kinds gives no labels.
        triples.drop(np.ones(len(triples), bool))
    if roles.direction is not None:
        both = columns[roles.direction].matches("undirected|mutual")
        sides = zip(triples.columns, triples.columns[::-1], strict=True)
        triples.columns = [Column.of(a.cells() + b.take(both).cells(), origin) for a, b in sides]
    triples.drop_empty()
    return triples


def _whole(columns: dict[int, Column], roles: ColumnRoles) -> np.ndarray:
    """``[rows]``: the rows that state a fact. What stands in a row of totals is no verdict."""
    return ~np.any([columns[at].equals("") for at in roles.main], 0)


def _false_rows(column: Column, denies: bool, name: str | None, origin: str) -> np.ndarray:
    """``[rows]``: the rows that a column marks false, which is none if it holds something else."""
    yes, no = column.matches(YES), column.matches(NO)
    odd = ~(yes | no | column.equals(""))
    if not odd.any():
        may_be_times = name is None and column.equals("0").all()  # Zeros alone prove no verdict.
        return yes if denies else no & (not may_be_times)
    others = column.take(odd).names
    numbers = column.matches(r"-?[\d.]+")[odd].all()  # Numbers are classes or scores.
    if denies or (name is not None and odd.mean() < 0.5 and not numbers):
        raise DataError(
            f"{origin}: the column {name!r} says which rows are false, but it holds "
            f"{show(others[:3].to_pylist())}: write true or false there, or rename the column"
        )
    return np.zeros_like(odd)


def _take_labels(
    triples: Triples, columns: dict[int, Column], roles: ColumnRoles, words: list[str]
) -> None:
    for i, at in roles.labels.items():
        found = triples.relation_labels if i == roles.main[1] else triples.labels
        found |= labels_of(columns[i], columns[at]) | found
    spellings = [words[at] for i, at in roles.labels.items() if i != roles.main[1]]
    if roles.nodes:
        lone = columns[roles.main[0]].equals("") & columns[roles.main[2]].equals("")
        triples.labels |= labels_of(*(columns[i].take(lone) for i in roles.nodes))
        spellings.append(words[roles.nodes[1]])
    if any(word.endswith("label") for word in spellings) and are_classes(triples.labels):
        triples.labels = {}


def labels_of(names: Column, texts: Column) -> dict[str, str]:
    """Each name's first label that is not empty."""
    rows = np.flatnonzero(~(names.equals("") | texts.equals("")))[::-1]
    first = np.full(len(names.names), -1)
    first[names.codes[rows]] = rows
    rows = first[first >= 0]
    return dict(zip(names.take(rows).cells(), texts.take(rows).cells(), strict=True))


def are_classes(labels: Mapping[str, str]) -> bool:
    """Whether so many entities share their "label" that it is a class, as the word is in Neo4j."""
    return 3 * len(set(labels.values())) <= 2 * len(labels)
