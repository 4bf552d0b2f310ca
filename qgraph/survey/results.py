"""What the calls on a whole graph return, and how it shows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from qgraph.asking.answers import Edge, format_score
from qgraph.display import Tabular
from qgraph.errors import require


@dataclass(frozen=True, repr=False)
class Listing[T](Tabular, Sequence[T]):
    """Some scored items under a title.

    An item's ``columns`` are exported, and those ``shown`` are printed before its score.
    """

    title: str
    items: tuple[T, ...]
    notes: list[str] = field(default_factory=list)
    columns = shown = tuple[str, ...]()

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, position: Any) -> Any:
        return self.items[position]

    def _why(self, item: T) -> list[str]:
        return []

    def records(self) -> list[dict[str, Any]]:
        """A flat dictionary for each item."""
        return [{key: self._cell(item, key) for key in self.columns} for item in self]

    def _cell(self, item: T, key: str) -> Any:
        if key == "explanation":
            return "; ".join(map(str.strip, self._why(item)))
        return getattr(item, key)

    def to_dataframe(self) -> Any:
        """A pandas DataFrame of :meth:`records`. It needs the ``viz`` extra."""
        return require("pandas", "viz").DataFrame(self.records(), columns=self.columns)

    def _table(self) -> tuple[list[list[Any]], list[list[str]]]:
        rows = [
            [str(place), *(row[key] for key in self.shown), format_score(row["score"])]
            for place, row in enumerate(self.records(), 1)
        ]
        return [["", *self.shown, "score"], *rows], list(map(self._why, self))

    def _around(self) -> tuple[str, list[str]]:
        return self.title, self.notes if self.items else ["None.", *self.notes]


class Edges(Listing[Edge]):
    """What ``suggest`` and ``audit`` give: a sequence of ``Edge`` objects that prints as a table.

    Attributes:
        notes: Hints for the reader, such as that the search did not cover the whole graph.

    >>> from qgraph import Model
    >>> edges = Model.embedded().suggest("borders", top=3)
    >>> len(edges), edges[0].relation, list(edges.records()[0])
    (3, 'borders', ['head', 'relation', 'tail', 'score', 'head_id', 'tail_id', 'explanation'])
    """

    shown = ("head", "relation", "tail")
    columns = (*shown, "score", "head_id", "tail_id", "explanation")

    def _why(self, item: Edge) -> list[str]:
        lines = [line for reason in item.reasons for line in reason.lines()]
        # A recorded fact is listed in spite of its paths, and not because of them.
        return [re.sub("^because", "despite", line) for line in lines] if item.known else lines

    def to_dict(self) -> dict[str, Any]:
        """The ``edges`` with their reasons, and the ``notes``, as JSON can hold them."""
        return {"edges": [edge.to_dict() for edge in self], "notes": self.notes}


@dataclass(frozen=True)
class Neighbour:
    """An entity that ``similar`` found.

    Attributes:
        entity, id: Its label, and its name in the data.
        score: The cosine of its vector with that of the entity that was asked about.

    >>> from qgraph import Model
    >>> -1 <= Model.embedded().similar("Peru")[0].score <= 1
    True
    """

    entity: str
    id: str
    score: float


class Neighbours(Listing[Neighbour]):
    """What ``similar`` gives: a sequence of :class:`Neighbour` objects that prints as a table.

    >>> from qgraph import Model
    >>> found = Model.embedded().similar("Peru", top=3)
    >>> len(found), found[0].score >= found[1].score
    (3, True)
    """

    shown = ("entity",)
    columns = (*shown, "id", "score")

    def to_dict(self) -> dict[str, Any]:
        """The :meth:`records` under ``entities``, as JSON can hold them."""
        return {"entities": self.records()}
