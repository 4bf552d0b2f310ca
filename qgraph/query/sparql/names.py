"""Turning the IRIs and prefixed names of a SPARQL query into names to look up."""

import re
from typing import Any
from urllib.parse import urljoin

from qgraph.errors import QueryError
from qgraph.kg.iris import ABSOLUTE, Iri, Short, local_name
from qgraph.kg.values import RDF, XSD

_STANDARD = {
    "rdf": RDF,
    "xsd": XSD,
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "owl": "http://www.w3.org/2002/07/owl#",
}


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
        if not self.base or ABSOLUTE.match(iri):
            return iri
        try:
            joined = urljoin(self.base, iri).removesuffix("#") + "#" * iri.endswith("#")
        except ValueError:
            joined = ""
        if not ABSOLUTE.match(joined):
            raise QueryError(f"<{iri}> cannot be resolved against BASE <{self.base}>")
        return joined

    def iri(self, written: str, *plain: str) -> str:
        """The name for ``<written>``."""
        full = self._absolute(written)
        if not ABSOLUTE.match(full):
            return Short(full)
        if full == _STANDARD["rdf"] + "type":
            plain += ("rdf:type", "a")
        if "/" in full or "#" in full:  # In an IRI such as GO:0001, the prefix belongs to the name.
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
