"""Names of entities and relations, and how a user's spelling finds its id."""

import difflib
import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

from qgraph.errors import QueryError
from qgraph.kg.iris import ABSOLUTE, Iri, Short, local_name

_CANDIDATES_SHOWN = 10
_RELATIONS_SHOWN = 20
_COMPARED = 2000  # At most so many names are compared in full with a misspelt one.


class Names:
    """Unique names in id order. A name may have a readable label, which need not be unique.

    Args:
        kind: ``"entity"`` or ``"relation"``, for messages.
        names: The names. A name's position is its id.
        labels: Labels by name. Those of other names are left out.

    >>> names = Names("entity", ["Q1", "Q2"], {"Q1": "otter"})
    >>> names.find("otter"), names.find("Q2"), names.label(0)
    (0, 1, 'otter')
    """

    def __init__(
        self, kind: str, names: Sequence[str], labels: Mapping[str, str] | None = None
    ) -> None:
        self.kind = kind
        self.names = list(names)
        self.labels = {n: labels[n] for n in self.names if n in labels} if labels else {}

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"Names({len(self):,} {self.kind} names, {len(self.labels):,} labelled)"

    @cached_property
    def ids(self) -> dict[str, int]:
        """The id of each name."""
        return {name: i for i, name in enumerate(self.names)}

    @cached_property
    def _labelled(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name, label in self.labels.items():
            names[label].append(name)
        return dict(names)

    @cached_property
    def _local(self) -> dict[str, list[str]]:
        """RDF resources by local name. The RDF reader labels every IRI, which marks them."""
        names = defaultdict(list)
        for name in self.names:
            if name.startswith("_:"):
                names[name].append(name)
            elif name in self.labels and ABSOLUTE.match(name):
                names[local_name(name)].append(name)
        return dict(names)

    @property
    def is_rdf(self) -> bool:
        """Whether some name is a blank node or a labelled IRI."""
        return bool(self._local)

    def has(self, text: str) -> bool:
        """Whether ``text`` stands for any name, so that :meth:`find` will not call it unknown.

        >>> Names("entity", ["Q1"], {"Q1": "otter"}).has("otter")
        True
        """
        return text in self.ids or bool(self.candidates(text))

    def label(self, index: int) -> str:
        """What a person is shown for an id: its label, or else its name.

        >>> names = Names("entity", ["Q1", "Q2"], {"Q1": "otter"})
        >>> names.label(0), names.label(1)
        ('otter', 'Q2')
        """
        name = self.names[index]
        return self.labels.get(name, name)

    def find(self, text: str) -> int:
        """The id of a name or, failing that, of the only name with that label or local name.

        Raises:
            QueryError: ``text`` stands for several names, or for none. The message gives the
                candidates or similar spellings, and for a relation, those that exist.

        >>> Names("relation", ["eats", "lives_in"]).find("hunts")
        Traceback (most recent call last):
        qgraph.errors.QueryError: unknown relation 'hunts'. The relations are 'eats', 'lives_in'
        """
        if text in self.ids:
            return self.ids[text]
        names = self.candidates(text)
        if len(names) == 1:
            return self.ids[names[0]]
        if names:
            shown = _some(names, _CANDIDATES_SHOWN)
            raise QueryError(f"the {self.kind} {text!r} is ambiguous: write one of {shown}")
        close = ", ".join(map(repr, self._similar(text)))
        hint = f": did you mean {close}?" if close else ""
        if self.kind != "entity" and self.names:
            shown = _some([self.label(i)[:100] for i in range(len(self))], _RELATIONS_SHOWN)
            hint = f"{hint or '.'} The {self.kind}s are {shown}"
        raise QueryError(f"unknown {self.kind} {text!r}{hint}")

    def ambiguity(self, text: str) -> str | None:
        """A line that says what :meth:`find` took, if ``text`` is a name and another's label.

        Returns:
            The note, or ``None`` if ``text`` is not both.

        >>> print(Names("entity", ["0", "2"], {"0": "2", "2": "trout"}).ambiguity("2"))
        took '2' for the entity with that name, shown as 'trout'; it is also the label of '0'
        """
        if text not in self.ids:
            return None
        if not (others := [name for name in self._labelled.get(text, ()) if name != text]):
            return None
        shown = f", shown as {label!r}" if (label := self.labels.get(text, text)) != text else ""
        return (
            f"took {text!r} for the {self.kind} with that name{shown}; "
            f"it is also the label of {_some(others, _CANDIDATES_SHOWN)}"
        )

    def candidates(self, text: str) -> list[str]:
        """What ``text``, which is not itself a name, may stand for."""
        if not isinstance(text, Iri | Short):
            return self._labelled.get(text) or self._local.get(text, [])
        if isinstance(text, Iri) and self._local:  # In RDF, another namespace is another resource.
            return []
        spellings = text.plain if isinstance(text, Iri) else (text,)
        for spelling in (*spellings, *map(unquote, spellings)):
            if spelling in self.ids:
                return [spelling]
            if found := self._local.get(spelling) or self._labelled.get(spelling):
                return found
        return []

    def _similar(self, text: str) -> list[str]:
        wanted = text.casefold()[:200]
        spellings = {s.casefold(): s for s in (*self.names, *self._labelled)}
        pool = list(spellings)
        if len(pool) > _COMPARED:  # Difflib is slow, so only names that share most pieces stay.
            pieces = {wanted[i : i + 3] for i in range(0, max(len(wanted) - 2, 1), 2)}
            pool.sort(key=lambda s: (-sum(p in s for p in pieces), abs(len(s) - len(wanted))))
            pool = pool[:_COMPARED]
        close = difflib.get_close_matches(wanted, pool, n=3, cutoff=0.7)
        holding = sorted((s for s in pool if wanted and wanted in s), key=len)
        return [spellings[s] for s in dict.fromkeys(close + holding)][:3]


def _some(names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


@dataclass(frozen=True)
class Vocabulary:
    """The entities and relations of a graph.

    The ``k``-th relation has the id ``2k`` and its inverse ``2k + 1``.

    Attributes:
        entities: Their names, by id.
        relations: Their names, by ``k``. Inverses have none.

    >>> names = Vocabulary.of(["otter", "trout"], ["eats", "fears"])
    >>> names.num_entities, names.num_relations, 2 * names.relations.find("fears")
    (2, 4, 2)
    """

    entities: Names
    relations: Names

    @classmethod
    def of(
        cls,
        entities: Sequence[str],
        relations: Sequence[str],
        labels: Mapping[str, str] | None = None,
    ) -> Vocabulary:
        """Build from names in id order, inverses left out, and one table of labels for both.

        >>> Vocabulary.of(["Q1"], ["P1"], {"Q1": "otter", "P1": "eats"}).relations.label(0)
        'eats'
        """
        return cls(Names("entity", entities, labels), Names("relation", relations, labels))

    @property
    def num_entities(self) -> int:
        """The number of entity ids."""
        return len(self.entities)

    @property
    def num_relations(self) -> int:
        """The number of relation ids, inverses included."""
        return 2 * len(self.relations)

    def relation_label(self, relation: int) -> str:
        """The label of the relation with that id, or whose inverse has it."""
        return self.relations.label(relation // 2)

    @cached_property
    def fingerprint(self) -> int:
        """A hash of the names and their order. Labels do not count."""
        text = json.dumps([self.entities.names, self.relations.names])
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])
