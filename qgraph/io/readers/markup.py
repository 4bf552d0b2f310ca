"""XML made safe to hand to a parser, and GraphML."""

import io
import re
import warnings
from pathlib import Path
from xml.sax import SAXParseException
from xml.sax.saxutils import XMLGenerator

from qgraph.errors import DataError
from qgraph.io.readers.headers import FactColumns
from qgraph.io.readers.objects import read_networkx
from qgraph.io.readers.triples import Triples

XML = re.compile(rb"(?i)\s*<(\?xml|!doctype|!--|rdf:rdf|graphml)")
_ROOT = re.compile(rb"<(?![?!])(?:[\w.-]+:)?([\w.-]+)([^>]*)")
_RDF = b"http://www.w3.org/1999/02/22-rdf-syntax-ns#"


def plain_xml(content: bytes, path: Path) -> tuple[bytes, str]:
    """Well-formed XML without a document type, and whether it is ``graphml`` or ``rdf``.

    Ontologies abbreviate IRIs with entities, so Expat expands those, within its limit on growth.
    """
    from defusedxml import DefusedXmlException, sax

    out = io.StringIO()
    content = re.sub(rb"\A\s*<\?xml\s[^>]*>", b"", content)  # Its encoding is UTF-8 by now.
    try:
        sax.parseString(content, XMLGenerator(out, "utf-8"), forbid_entities=False)
    except SAXParseException as error:
        where, cause = f"{path}, line {error.getLineNumber()}", error.getMessage()
        raise DataError(f"{where}: this is not valid XML: {cause}") from error
    except DefusedXmlException as error:
        raise DataError(
            f"{path} refers to another file or address, and those are never opened: "
            "remove the reference from its DOCTYPE"
        ) from error
    plain = out.getvalue().encode()
    root = _ROOT.search(plain)
    if root and root[1] == b"graphml":
        return plain, "graphml"
    if root and root[1] != b"Ontology" and _RDF in root[2]:  # OWL/XML declares RDF too.
        return plain, "rdf"
    raise DataError(f"{path} is XML, but neither RDF/XML nor GraphML: convert it to one of them")


def read_graphml(content: bytes, path: Path, wanted: FactColumns) -> Triples:
    """The first graph of XML that :func:`plain_xml` gave."""
    import networkx as nx

    try:
        with warnings.catch_warnings(action="ignore"):
            graph = nx.read_graphml(io.BytesIO(content), force_multigraph=True)
    except Exception as error:  # On bad input networkx raises nearly anything.
        raise DataError(f"{path} is not valid GraphML: {str(error)[:200]!r}") from error
    wanted = FactColumns(wanted.chosen, reviewed=wanted.reviewed, validate=not wanted.chosen)
    # Edge ids repeat only where networkx wrote a multigraph's keys there.
    keys = [key for *_, key in graph.edges(keys=True)]
    return read_networkx(graph, str(path), wanted, keyed=len(set(keys)) < len(keys))
