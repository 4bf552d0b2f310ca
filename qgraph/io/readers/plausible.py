"""Tells three columns that are not head, relation and tail from three that are."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qgraph.errors import DataError
from qgraph.io.readers.headers import CHOOSE, SAY_WHETHER, FactColumns
from qgraph.io.readers.spellings import FOREIGN_RELATIONS, ends, spell
from qgraph.io.readers.triples import Column, Triples, show
from qgraph.kg.matching import Known

_INTEGER = r"^\d+$"
_FRACTION = r"^[-+]?(\d*[.,]\d+([eE][-+]?\d+)?|\d+[eE]-\d+)$"
_NUMBER = rf"{_FRACTION}|^[-+]?\d+$"
_WORDS = r"[^\W\d][^:/]*"
_MANY = 1000  # Few real graphs have more relations, and those have far more entities still.
_SEVERAL = 20  # With fewer relations or rows than this, counts say nothing.


def check_plausible(
    triples: Triples, header: Sequence[str] | None, wanted: FactColumns, where: str
) -> None:
    """Refuse an unlikely graph. A ``header`` that names the roles is trusted further."""
    named = header is not None and wanted.is_header(header)
    cause = _doubt(triples, named) if len(triples) else None
    if wanted.known and not named and _misordered(triples, wanted.known):
        cause = "by the model's names, the columns are in another order"
    if cause:
        raise DataError(
            f"{where}: {show(triples.first())} is probably not a head, a relation and a tail: "
            f"{cause}. To read it anyway, or in another order, {CHOOSE}"
        )


def check_first_row(triples: Triples, where: str, known: Known | None, least: int = 1) -> None:
    """Refuse to guess about a first row that stands out as a header in unknown words would.

    Such a row has plain words that occur nowhere else, and a relation that is not ``known``. Its
    standing out counts only if at ``least`` so many rows follow it.
    """
    if not len(triples) or not all(re.fullmatch(_WORDS, cell) for cell in triples.first()):
        return
    (heads, relations, tails), (head, relation, tail) = triples.columns, triples.first()
    if relations.equals(relation)[1:].any() or (known and relation in known.relations):
        return
    if any(side.equals(end)[1:].any() for side in (heads, tails) for end in (head, tail)):
        return
    below = [column.take(np.arange(1, len(triples))) for column in triples.columns]
    first = f"{where}: {show(triples.first())}"
    if len(triples) > 1 and all(_share(column.names, _NUMBER) == 1 for column in below):
        raise DataError(
            f"{first} is a header, as it has words above columns of numbers, and it calls no "
            f"column a relation. If the rows are triples, turn the header option on, and {CHOOSE}"
        )
    if spell([relation])[0] in FOREIGN_RELATIONS.split():
        raise DataError(f"{first} may be a header, as {relation!r} means relation. {SAY_WHETHER}")
    if len(triples) > least and _stands_out(triples, below, known):
        raise DataError(
            f"{first} may be a header, as none of these names occurs again. {SAY_WHETHER}"
        )


def _stands_out(triples: Triples, below: list[Column], known: Known | None) -> bool:
    """Whether it is unusual, for the columns ``below``, that the first row shares no name."""
    first, once = triples.first(), np.bincount(triples.columns[1].codes) == 1
    if len(triples) >= _SEVERAL and once.sum() <= max(len(triples) / 100, 1):
        return True
    if (known and known.has_part_of(first)) or any(map(_has_sibling, first, below, strict=True)):
        return False
    has_digits = re.search(r"\d", "".join(first))
    above_ids = not has_digits and all(_share(side.names, r"\d") == 1 for side in below[::2])
    if above_ids or ends(spell(first)):
        return True
    return all(known and known.has_part_of(fact) for fact in _lone_facts(below))


def _lone_facts(columns: list[Column]) -> Iterator[tuple[str, ...]]:
    """The rows that share neither their relation nor an entity with another."""
    heads, relations, tails = columns
    entities = pa.chunked_array([heads.names, tails.names]).unique()
    ids = np.stack([heads.ids(entities), tails.ids(entities)])  # [2, rows]
    lone = (np.bincount(ids.flatten())[ids] == 1).all(0)
    lone &= np.bincount(relations.codes)[relations.codes] == 1
    return zip(*(column.take(lone).cells() for column in columns), strict=True)


def _has_sibling(name: str, column: Column) -> bool:
    """Whether a name in ``column`` differs from ``name`` by a number alone, as e2 does from e1."""
    stems = pc.replace_substring_regex(column.names, r"\d+", "0")
    return stems.index(re.sub(r"\d+", "0", name)).as_py() >= 0


def _misordered(triples: Triples, known: Known) -> bool:
    """Whether the model has as relations the names of another column, and none of the second."""
    heads, relations, tails = (c.names[:_SEVERAL].to_pylist() for c in triples.columns)
    if any(name in known.relations for name in relations):
        return False
    return any(
        all(name in known.relations and name not in known.entities for name in side)
        for side in (heads, tails)
    )


def _doubt(triples: Triples, named: bool) -> str | None:
    heads, relations, tails = (column.names for column in triples.columns)
    count, rows = len(relations), len(triples)
    fewest = min(len(heads), len(tails))
    if _share(relations, _FRACTION) > 0.5:
        return "the relations are fractions, so this looks like an edge list with weights"
    crowded = count >= _MANY and count > max(len(heads), len(tails)) / 2
    if not named:
        lonely = count > rows / 2
        crowded |= count >= _SEVERAL and count > 5 * fewest and (lonely or fewest > 1)
        crowded |= count >= 5 * _SEVERAL and lonely
        # Numeric ids of entities and of relations overlap by nature, so they prove nothing.
        telling = count > 1 and _share(relations, _INTEGER) < 1
        linked = telling and _within(relations, heads) >= 0.5
        led = telling and count >= _SEVERAL and _within(relations, tails) >= 0.5
        fractions = _share(tails, _FRACTION) > 0.5
        unlike_facts = linked or crowded or (fractions and lonely and rows > 2)
        if _share(tails, _NUMBER) == 1 and unlike_facts:
            return "the last column is all numbers, so this looks like an edge list with weights"
        misplaced = (linked and len(tails) <= count) or (led and len(heads) <= count)
        if misplaced and not _within(tails, heads):
            return "the second column holds entities, so the columns seem to be in another order"
    if crowded:
        return (
            f"{rows:,} rows would give {count:,} relations, so the columns seem to be in another "
            "order, or the table holds something else"
        )
    return None


def _share(names: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(names, pattern)).as_py()


def _within(names: pa.Array, others: pa.Array) -> float:
    """The share of distinct ``names`` that are among the distinct ``others``."""
    return pc.is_in(others, names).true_count / len(names)
