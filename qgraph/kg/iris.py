"""IRIs as names."""

import re
from urllib.parse import unquote

ABSOLUTE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:")


class Iri(str):
    """A full IRI in a query. ``plain`` holds what it may be called in a graph that is not RDF."""

    plain: tuple[str, ...] = ()


class Short(str):
    """``:name`` or ``<name>`` in a query, with no namespace to complete it."""


def local_name(iri: str) -> str:
    """The decoded end of an IRI: what follows its ``#``, or else its last ``/`` or ``:``.

    >>> local_name("http://example.org/album/Caf%C3%A9:_Live")
    'Café:_Live'
    """
    stem = iri.rstrip("/#")
    mark = next((mark for mark in "#/" if mark in stem), ":")
    return unquote(stem.rpartition(mark)[2]) or iri
