"""Which row is a header, and which of its columns hold what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from qgraph.errors import DataError
from qgraph.io.readers import spellings
from qgraph.io.readers.reviews import find_decisions
from qgraph.io.readers.spellings import NO, YES, spell
from qgraph.io.readers.triples import Peek, show
from qgraph.kg.matching import Known

CHOOSE = "choose the head, relation and tail with the columns option, by name or position from 0"
SAY_WHETHER = "Say whether it is with the header option: --header or --no-header"
_VERDICTS = f"{YES}|{NO}"
_DIRECTIONS = "directed|undirected|mutual"
_COLUMNS_SHOWN = 200


@dataclass(frozen=True)
class ColumnRoles:
    """Positions of columns.

    Attributes:
        main: The head, relation and tail; or in a table of labels, the name and the label.
        labels: For some of ``main``, the column that holds its labels.
        marks: Columns that may mark rows as false, and whether it is their "yes" that does.
        direction: Gephi's column of Directed and Undirected.
        nodes: The name and the label in rows that describe an entity and not a fact.
        kinds: For some columns of names, the column that holds their kinds.
        decisions: Columns in which a reviewer accepts or rejects each row.
    """

    main: list[int]
    labels: dict[int, int] = field(default_factory=dict)
    marks: dict[int, bool] = field(default_factory=dict)
    direction: int | None = None
    nodes: Sequence[int] = ()
    kinds: dict[int, int] = field(default_factory=dict)
    decisions: Sequence[int] = ()

    @property
    def positions(self) -> list[int]:
        """Every column that has to be read, once."""
        found = [*self.main, *self.labels.values(), *self.marks, self.direction, *self.nodes]
        found += [*self.kinds.values(), *self.decisions]
        return [i for i in dict.fromkeys(found) if i is not None]


def is_numbering(row: Sequence[str]) -> bool:
    """Whether ``row`` is 0, 1, 2 and so on, as pandas heads unnamed columns, after any index."""
    cells = list(row[not row[0] :]) if row else []
    return len(cells) > 1 and cells == [str(i) for i in range(len(cells))]


def _only(cells: Sequence[str], pattern: str) -> bool:
    return any(cells) and all(re.fullmatch(pattern, cell.lower()) for cell in cells if cell)


def relation_columns(words: Sequence[str], peek: Peek, own: str = "") -> list[int]:
    """The columns that fit the relation best. The spelling ``own`` settles a tie."""
    ranks = {
        i: rank
        for i, rank in spellings.relations(words).items()
        if not (words[i] == "type" and _only(peek(i), _DIRECTIONS))
        and not (words[i] == "label" and _only(peek(i), _VERDICTS))
    }
    if len(ranks) > 1:  # An empty column, or one that identifies the rows, does not compete.
        ranks = {
            i: rank
            for i, rank in ranks.items()
            if any(cells := peek(i))
            and not (words[i].endswith("id") and len(set(cells)) == len(cells) > 2)
        } or ranks
    best = [i for i, rank in ranks.items() if rank == min(ranks.values())]
    return [i for i in best if own and words[i].startswith(own)] or best


@dataclass(frozen=True)
class FactColumns:
    """Finds head, relation and tail, as the user has ``chosen`` them or else by their names.

    Attributes:
        known: The names of the model that the table is to change, if there is one.
        learned: Whether new names are taken from the table, so that a header would give some.
        reviewed: Whether a column of decisions says which rows to read.
        header: Whether the first row is a header, if the user or the format has said so.
        validate: Whether to refuse columns that do not look like a graph.
    """

    chosen: Sequence[str | int] | None = None
    known: Known | None = field(default=None, compare=False)
    learned: bool = field(default=False, compare=False)
    reviewed: bool = field(default=True, compare=False)
    header: bool | None = field(default=None, compare=False)
    validate: bool = field(default=False, compare=False)
    count = 3
    needs = "a head, a relation and a tail"

    def is_header(self, row: Sequence[str]) -> bool:
        """Whether the row can hardly be anything else."""
        if names := [column for column in self.chosen or () if isinstance(column, str)]:
            return all(_position(row, name) is not None for name in names)
        words = [word for word in spell(row) if len(word) > 1]  # A letter is often just a name.
        return bool(spellings.relations(words)) and all(spellings.sides(words))

    def may_be_header(self, row: Sequence[str]) -> bool:
        """Whether the row is a header, provided that its cells are not also used as names."""
        words = spell(row)
        ranks = [rank for rank, _ in spellings.relations(words).values()]
        plain = all(spellings.sides([word for word in words if not word[-1:].isdigit()]))
        reviewed = any(map(spellings.DECISIONS.fullmatch, words[self.count :]))
        return plain or reviewed or 0 in ranks or bool(ranks and spellings.ends(words))

    def may_be_fact(self, row: Sequence[str]) -> bool:
        """Whether a possible header reads as well as a fact, like ``Ada, relationship, Bob``."""
        words = spell(row)
        if len(row) != self.count or spellings.ends(words) or any(spellings.sides(words)):
            return False
        capitals = {cell[:1].isupper() for cell in row}
        return row[1] == "relationship" or (1 in spellings.relations(words) and len(capitals) > 1)

    def is_known_fact(self, row: Sequence[str]) -> bool:
        """Whether the model knows the row's relation and one of its ends."""
        if self.known is None or len(row) != self.count:
            return False
        head, relation, tail = row
        entities, relations = self.known.entities, self.known.relations
        return relation in relations and (head in entities or tail in entities)

    def roles(
        self, first: Sequence[str], named: bool, filled: Sequence[int], peek: Peek, where: str
    ) -> ColumnRoles:
        """Assign the ``filled`` columns their roles. The ``first`` row is a header if ``named``."""
        named = named and not is_numbering(first)
        words = spell(first) if named else [""] * len(first)
        words += [""] * (max(filled, default=0) + 1 - len(words))
        free = list(filled)
        if len(free) > self.count and _counts_rows(peek(free[0])):
            free.pop(0)
        marks = _marks(words, peek) if named else {}
        if not named and len(free) == self.count + 1 and _only(peek(free[-1]), _VERDICTS):
            marks = {free[-1]: False}
        free = [i for i in free if i not in marks]
        if len(free) > self.count:  # With no column to spare, "decision" heads the relation.
            free = [i for i in free if not spellings.DECISIONS.fullmatch(words[i])]
        main = self._chosen(first, where) if self.chosen else _find(first, words, free, peek, where)
        others = [i for i in range(len(words)) if i not in main]
        labels = {i: at for i in main if (at := spellings.companion(words, i)) in others}
        kinds = (i for i in others if words[i] == "type" and _only(peek(i), _DIRECTIONS))
        nodes = _name_and_label([word * (i not in main) for i, word in enumerate(words)])
        spare = [i for i in others if i not in marks and self.reviewed]
        return ColumnRoles(
            main,
            {i: at for i, at in labels.items() if at is not None},
            {i: denies for i, denies in marks.items() if i in others},
            next(kinds, None),
            nodes if len(nodes) == 2 and not all(peek(main[0])) else (),
            decisions=find_decisions(first, words, spare, peek, where),
        )

    def _chosen(self, first: Sequence[str], where: str) -> list[int]:
        positions = []
        for column in self.chosen or ():
            position = _position(first, column) if isinstance(column, str) else column
            if position is None or position >= len(first):
                cause = f"there is no column {column!r} in {_all(first)}"
                raise DataError(f"{where}: {cause}: {CHOOSE}")
            positions.append(position)
        if len(set(positions)) < self.count:
            raise DataError(f"{where}: the columns option names one column twice")
        return positions


def _all(first: Sequence[str]) -> str:
    return show(first, _COLUMNS_SHOWN)


def _counts_rows(cells: list[str]) -> bool:
    numbers = [str(i) for i in range(len(cells) + 1)]
    return len(cells) > 1 and cells in (numbers[:-1], numbers[1:])


def _marks(words: Sequence[str], peek: Peek) -> dict[int, bool]:
    return {
        i: denies
        for i, word in enumerate(words)
        if (denies := bool(spellings.DENIALS.fullmatch(word)))
        or (spellings.TRUTHS.fullmatch(word) and any(_only([c], _VERDICTS) for c in peek(i)))
    }


def _find(
    first: Sequence[str], words: list[str], free: list[int], peek: Peek, where: str
) -> list[int]:
    """The head, relation and tail by their spellings, or else by their order."""
    pairs = spellings.ends(words)
    head = words[pairs[0][0]] if pairs else ""
    own = "predicate" if head.startswith("sub") else "relation" * head.startswith("head")
    relations = relation_columns(words, peek, own)
    if len(pairs) == 1 and not relations:
        relations = _other_columns(words, free, pairs[0], peek)
        if not relations:
            raise DataError(
                f"{where}: no column of {_all(first)} holds a relation, so this looks like an "
                f"edge list: add a relation column, or {CHOOSE}"
            )
    readings = [[h, r, t] for h, t in pairs for r in relations]
    if not pairs and len(free) == FactColumns.count:
        heads, tails = spellings.sides(words)
        for relation in filter(free.__contains__, relations or free[1:2]):
            h, t = (i for i in free if i != relation)
            if {*heads} <= {h} and {*tails} <= {t}:
                readings.append([h, relation, t])
    if len(readings) == 1:
        return readings[0]
    if readings:
        either = " or as ".join(f"({show([first[i] for i in at])})" for at in readings[:4])
        raise DataError(
            f"{where}: the columns {_all(first)} can be read as {either} equally well: {CHOOSE}"
        )
    if len(free) < FactColumns.count:
        raise DataError(
            f"{where}: {_all(first)} is not {FactColumns.needs}. A column is missing or empty, "
            "as in an edge list, or the separator option is needed"
        )
    raise DataError(
        f"{where}: cannot tell which of {_all(first)} are {FactColumns.needs}. If this is a "
        f"table of triples and not other data or prose, {CHOOSE}"
    )


def _other_columns(
    words: list[str], free: list[int], pair: tuple[int, int], peek: Peek
) -> list[int]:
    """The possible relations where no column is spelt like one. ``source_type`` is about an end."""
    heads, tails = spellings.sides(words)
    about_ends = tuple(words[i] for i in pair if len(words[i]) > 1)
    rest = [
        i
        for i in free
        if i not in (*pair, *heads, *tails)
        and not words[i].startswith(about_ends)
        and not spellings.NO_RELATIONS.fullmatch(words[i])
        and not _only(peek(i), _DIRECTIONS)
    ]
    return [i for i in rest if pair[0] < i < pair[1]] or rest


def _position(header: Sequence[str], name: str) -> int | None:
    for form in (str.strip, lambda cell: cell.strip().casefold()):
        if form(name) in (cells := [form(cell) for cell in header]):
            return cells.index(form(name))
    return None


def _keys(words: list[str]) -> list[int]:
    """The columns that may hold the names in a table of labels, the likeliest first."""
    spelt = [key + ending for key in spellings.KEYS for ending in ("", "id", "index")]
    return [i for key in spelt for i, word in enumerate(words) if word == key]


def _name_and_label(words: list[str]) -> list[int]:
    """Beside an id and a name, a ``label`` is a class. Without an id, the name is the key."""
    labels = [words.index(word) for word in spellings.LABELS if word in words]
    return next(([key, label] for key in _keys(words) for label in labels if key != label), [])


def _described(header: Sequence[str]) -> ColumnRoles | None:
    """The columns of a table of labels, kinds or both. With kinds alone, a name labels itself."""
    words = spell(header)
    main = _name_and_label(words)
    spelt = (*spellings.KINDS, "label") if main else spellings.KINDS
    kinds = [i for kind in spelt for i, word in enumerate(words) if word == kind and i not in main]
    if kinds and not main and (keys := _keys(words)):  # The second column may still hold labels.
        main = [0, 1] if keys[0] == 0 and kinds[0] > 1 else [keys[0]] * 2
    if kinds and main:
        return ColumnRoles(main, kinds={main[0]: kinds[0]})
    return ColumnRoles(main) if main else None


class LabelColumns(FactColumns):
    """Finds the name and the label: by the header, or else as the first two columns."""

    count = 2
    needs = "a name and its label"

    def is_header(self, row: Sequence[str]) -> bool:
        return False  # Wikidata, for one, has relations labelled "name" and "title".

    def may_be_header(self, row: Sequence[str]) -> bool:
        return _described(row) is not None

    def may_be_fact(self, row: Sequence[str]) -> bool:
        return False

    def roles(
        self, first: Sequence[str], named: bool, filled: Sequence[int], peek: Peek, where: str
    ) -> ColumnRoles:
        if named and (roles := _described(first)):
            return roles
        if len(filled) < self.count:
            raise DataError(f"{where}: {show(first)} is not {self.needs}")
        return ColumnRoles(list(filled[: self.count]))
