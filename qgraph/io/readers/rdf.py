"""RDF in all its forms, parsed by pyoxigraph. A resource's name is its full IRI."""

import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from qgraph.errors import DataError, QGraphError, require
from qgraph.io.readers import limits
from qgraph.io.readers.triples import Triples
from qgraph.kg.iris import ABSOLUTE, local_name
from qgraph.kg.values import EMBEDDED, RDFS_LABEL, Row, best_labels

# XML and JSON are left out, since they are known by their content.
SYNTAXES = {".nt": "N_QUADS", ".nq": "N_QUADS", ".ttl": "TURTLE", ".n3": "TURTLE", ".trig": "TRIG"}
_TITLES = {
    "N_QUADS": "N-Triples or N-Quads",
    "TURTLE": "Turtle",
    "TRIG": "Turtle or TriG",
    "RDF_XML": "RDF/XML",
    "JSON_LD": "JSON-LD",
}
_BASE = "file:///"  # With the file's own address as their base, IRIs would differ by machine.
_OPENINGS = {
    "TRIG": rb"(?i)@?(prefix\s+[\w.-]*:|base)\s*<",
    "N_QUADS": rb"(<[^\s<>]*>|_:\S+)[ \t]+<[^\s<>]+>[ \t]+[^\r\n]+\.[ \t]*(?![^\r\n])",
}


def find_syntax(content: bytes, suffix: str) -> str | None:
    """pyoxigraph's name for the syntax that the suffix or the first statement shows, if any."""
    start = re.sub(rb"\A(?:\s++|#[^\r\n]*+)*+", b"", content[:100_000])
    found = (syntax for syntax, opening in _OPENINGS.items() if re.match(opening, start))
    return SYNTAXES.get(suffix) or next(found, None)


def is_json_ld(document: Any) -> bool:
    """Whether parsed JSON has a context or a graph, or is in the expanded form."""
    first = document[0] if isinstance(document, list) and document else document
    if not isinstance(first, Mapping):
        return False
    expanded = "@id" in first and any(ABSOLUTE.match(key) or key == "@type" for key in first)
    return expanded or "@context" in first or "@graph" in first or list(first) == ["@id"]


def read_rdf(content: bytes, path: Path, syntax: str, literals: bool, split: str) -> Triples:
    """The statements of all graphs in a file. ``split`` keeps files' unnamed nodes apart."""
    try:
        oxigraph = require("pyoxigraph", "rdf")
    except QGraphError as error:
        raise DataError(f"{path} is RDF, and {error}") from error
    stem = "_:b" if split == "train" else f"_:{split}"
    iris: dict[str, str] = {}
    blanks: dict[str, str] = {}

    def name(term: Any) -> str:
        text = term.value
        if type(term) is not oxigraph.BlankNode:
            return iris.get(text) or iris.setdefault(text, _absolute(text))
        if syntax == "N_QUADS":
            return f"_:{text}"
        return blanks.get(text) or blanks.setdefault(text, f"{stem}{len(blanks) + 1}")

    rows, values, skipped = list[tuple[str, ...]](), list[Row](), Counter[str]()
    for head, relation, tail, _ in _statements(oxigraph, content, path, syntax):
        if type(tail) is oxigraph.Triple:
            skipped["statements about statements"] += 1
        elif type(tail) is not oxigraph.Literal:
            rows.append((name(head), name(relation), name(tail)))
        else:
            typed = tail.value, tail.datatype.value, (tail.language or "").lower()
            values.append((name(head), name(relation), *typed))
    default_labels = {iri: local_name(iri) for iri in iris.values()}
    labels = best_labels(values)
    if literals:
        facts, values = embed(values, {*default_labels, *blanks.values()})
        rows += facts
    triples = Triples.of_rows(str(path), rows, range(3))
    triples.skipped.update(skipped)
    triples.labels = triples.relation_labels = labels
    triples.default_labels, triples.values = default_labels, values
    return triples


def embed(values: list[Row], taken: Container[str]) -> tuple[list[tuple[str, ...]], list[Row]]:
    """Literals as facts whose tails are named by their text, and the rows that remain values.

    Of the literals with one text, only the commonest can have that name. Labels stay labels.
    """
    counts = Counter(row[2:] for row in values if row[1] != RDFS_LABEL)
    chosen = {
        literal[0]: literal
        for literal in sorted(counts, key=lambda literal: (counts[literal], literal))
        if literal[0] == literal[0].strip() != "" and literal[0] not in taken
    }
    facts, kept = list[tuple[str, ...]](), list[Row]()
    for row in values:
        if row[1] != RDFS_LABEL and chosen.get(row[2]) == row[2:]:
            facts.append(row[:3])
        else:
            kept.append(row)
    return facts, kept + [(text, EMBEDDED, *literal) for text, literal in chosen.items()]


def _absolute(iri: str) -> str:
    """The parser of N-Quads has no base, so it leaves relative IRIs as they are."""
    if ABSOLUTE.match(iri):
        return iri
    return urljoin(_BASE, iri.replace("[", "%5B").replace("]", "%5D"))


def _statements(oxigraph: Any, content: bytes, path: Path, syntax: str) -> Iterator[Any]:
    """Parse in the file's order. Real dumps hold IRIs that are not strictly valid, so they pass."""
    if b"<<(" in content:  # The parser recurses into these, and a full stack ends the process.
        depth = max(part.count(b"<<(") for part in content.split(b")>>"))
        limits.check(f"triples nested in one another in {path}", depth, limits.NESTED_TRIPLES)
    form = getattr(oxigraph.RdfFormat, syntax)
    try:
        yield from oxigraph.parse(content, form, base_iri=_BASE, lenient=True)
    except (SyntaxError, ValueError, MemoryError) as error:
        if "remote context" in str(error):
            raise DataError(
                f"{path} has its @context in another document, and nothing is fetched: "
                "put the context itself in the file"
            ) from error
        line = getattr(error, "lineno", None)
        where = f"{path}, line {line}" if line else str(path)
        cause = re.sub(r"^Parser error [^:]*: ", "", str(getattr(error, "msg", error)))[:200]
        raise DataError(f"{where}: this is not valid {_TITLES[syntax]}: {cause!r}") from error
