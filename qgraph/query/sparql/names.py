"""How an IRI or a local name finds its entity or relation, in RDF and in a graph of plain names."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urljoin
from weakref import WeakKeyDictionary

from qgraph.errors import QueryError
from qgraph.kg.readers.rdf import local_name
from qgraph.kg.vocabulary import Names

_ABSOLUTE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:")
_STANDARD = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "owl": "http://www.w3.org/2002/07/owl#",
}
_LOCAL_NAMES: WeakKeyDictionary[Names, dict[str, list[str]]] = WeakKeyDictionary()


class Iri(str):
    """A full IRI. ``plain`` holds what it may be called in a graph that is not RDF."""

    plain: tuple[str, ...] = ()


class Short(str):
    """``:name`` or ``<name>``, with no namespace to complete it."""


class Namespaces:
    """A query's ``BASE`` and ``PREFIX`` declarations."""

    def __init__(self, prologue: Any) -> None:
        self.base, self.prefixes = "", dict(_STANDARD)
        for declaration in prologue:
            iri = self._absolute(str(declaration.iri))
            if declaration.name == "Base":
                self.base = iri
            else:
                self.prefixes[declaration.prefix or ""] = iri

    def _absolute(self, iri: str) -> str:
        if not self.base or _ABSOLUTE.match(iri):
            return iri
        try:
            joined = urljoin(self.base, iri).removesuffix("#") + "#" * iri.endswith("#")
        except ValueError:
            joined = ""
        if not _ABSOLUTE.match(joined):
            raise QueryError(f"<{iri}> cannot be resolved against BASE <{self.base}>")
        return joined

    def iri(self, written: str, *plain: str) -> str:
        """The name for ``<written>``."""
        full = self._absolute(written)
        if not _ABSOLUTE.match(full):
            return Short(full)
        if full == _STANDARD["rdf"] + "type":
            plain += ("rdf:type", "a")
        if "/" in full or "#" in full:  # in GO:0001, the prefix belongs to the name
            plain += (local_name(full),)
        name = Iri(full)
        name.plain = plain
        return name

    def prefixed(self, prefix: str, local: str) -> str:
        """The name for ``prefix:local``."""
        local = re.sub(r"\\(.)", r"\1", local)
        if prefix in self.prefixes:
            return self.iri(self.prefixes[prefix] + local, f"{prefix}:{local}", local)
        return f"{prefix}:{local}" if prefix else Short(local)


def _local_names(names: Names) -> dict[str, list[str]]:
    """RDF resources by local name, and so empty for a graph that is not RDF.

    A saved model does not say where its graph came from, but the RDF reader labels every IRI.
    """
    if names not in _LOCAL_NAMES:
        found = defaultdict(list)
        for name in names.names:
            if name.startswith("_:"):
                found[name].append(name)
            elif name in names.labels and _ABSOLUTE.match(name):
                found[local_name(name)].append(name)
        _LOCAL_NAMES[names] = dict(found)
    return _LOCAL_NAMES[names]


def candidates(text: str, names: Names, labelled: Mapping[str, list[str]]) -> list[str]:
    """What ``text``, which is not itself a name, may stand for. ``labelled`` has names by label."""
    if not isinstance(text, Iri | Short):
        return labelled.get(text) or _local_names(names).get(text, [])
    local = _local_names(names)
    if isinstance(text, Iri) and local:  # in RDF, another namespace means another resource
        return []
    spellings = text.plain if isinstance(text, Iri) else (text,)
    for spelling in (*spellings, *map(unquote, spellings)):
        if spelling in names.ids:
            return [spelling]
        if found := local.get(spelling) or labelled.get(spelling):
            return found
    return []
