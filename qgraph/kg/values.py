"""What a graph records besides its facts: typed literals, and the kinds of its entities."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from qgraph.errors import DataError
from qgraph.kg.iris import ABSOLUTE, local_name

if TYPE_CHECKING:
    import pyarrow as pa

XSD = "http://www.w3.org/2001/XMLSchema#"
RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
RDFS_LABEL = "http://www.w3.org/2000/01/rdf-schema#label"
STRING, LANGUAGE_STRING, INTEGER = XSD + "string", RDF + "langString", XSD + "integer"

COLUMNS = ("head", "relation", "text", "datatype", "language")
# These stand in the place of a relation or a datatype, which is an absolute IRI.
KIND, EMBEDDED, FORMER, LABEL = "#kind", "#embedded", "#former", "#label"

Row = tuple[str, str, str, str, str]


class Literal(str):
    """An RDF literal: a string that also has a ``datatype`` and a ``language``, which may be empty.

    >>> year = Literal("1999", XSD + "gYear")
    >>> year == "1999", year.datatype.rpartition("#")[2], Literal("chat", language="FR").language
    (True, 'gYear', 'fr')
    """

    datatype: str
    language: str

    def __new__(cls, text: str, datatype: str = STRING, language: str = "") -> Literal:
        literal = super().__new__(cls, text)
        literal.datatype = LANGUAGE_STRING if language else datatype
        literal.language = language.lower()
        return literal

    @property
    def is_plain(self) -> bool:
        """Whether it is text without a language."""
        return self.datatype == STRING


def best_labels(rows: Iterable[Row]) -> dict[str, str]:
    """One ``rdfs:label`` for each head that has any, English or untagged if possible."""
    found = [
        (language.partition("-")[0] not in ("", "en"), text.strip(), head)
        for head, relation, text, _, language in rows
        if relation == RDFS_LABEL and text.strip()
    ]
    return {head: text for _, text, head in sorted(found, reverse=True)}


def _tuples(table: pa.Table) -> list[Row]:
    return list(zip(*table.to_pydict().values(), strict=True))


class Values:
    """Distinct rows of ``COLUMNS``. They hold names, so they outlive any change of the ids.

    A row says that ``head`` has a literal as its ``relation``. With the relation ``KIND``, ``text``
    is a kind of the entity ``head``. With ``EMBEDDED``, that entity stands for the literal. With
    ``FORMER``, ``head`` has lost its last fact, and ``text`` is kept for its return: ``datatype``
    says whether it is a ``KIND`` or the ``LABEL``. Such rows are given only where asked for.

    Args:
        content: An Arrow table, or what :meth:`to_bytes` gave, which is unpacked on first use.
        roles: For bytes, the :attr:`roles`, if they are known.

    >>> values = Values.of([("urn:ada", "urn:born", "1815", INTEGER, "")])
    >>> values.relations, Values(values.to_bytes()).counts()
    (('urn:born',), {'values': 1})
    """

    def __init__(
        self, content: pa.Table | bytes | None = None, roles: Sequence[str] | None = None
    ) -> None:
        self._content = content if content is not None and len(content) else None
        if roles is not None or self._content is None:
            self.roles = tuple(roles or ())

    @classmethod
    def of(cls, rows: Iterable[Row]) -> Values:
        """From rows in any order, which may repeat."""
        if not (found := sorted(set(rows))):
            return cls()
        import pyarrow as pa

        columns = [pa.array(column, pa.large_string()) for column in zip(*found, strict=True)]
        return cls(pa.table(columns, COLUMNS))

    def __bool__(self) -> bool:
        return self._content is not None

    def __repr__(self) -> str:
        return f"Values({', '.join(f'{n:,} {what}' for what, n in self.counts().items())})"

    @cached_property
    def table(self) -> pa.Table:
        """All rows."""
        import pyarrow as pa
        from pyarrow import parquet

        schema = pa.schema([(name, pa.large_string()) for name in COLUMNS])
        if not isinstance(self._content, bytes):
            return schema.empty_table() if self._content is None else self._content
        try:
            return parquet.ParquetFile(pa.BufferReader(self._content)).read().cast(schema)
        except (pa.ArrowException, OSError, ValueError) as error:
            raise DataError(f"the table of literals and kinds is damaged: {error}") from error

    @cached_property
    def roles(self) -> tuple[str, ...]:
        """The distinct entries of the column ``relation``, but for ``FORMER``."""
        return tuple(sorted(set(self.table["relation"].unique().to_pylist()) - {FORMER}))

    @cached_property
    def relations(self) -> tuple[str, ...]:
        """The names of the relations that have literals."""
        return tuple(role for role in self.roles if role not in (KIND, EMBEDDED))

    def where(self, *relations: str) -> pa.Table:
        """The rows of some relations."""
        return self.table.filter(self._among("relation", relations))

    def rows(self, *relations: str) -> list[Row]:
        """The rows of some relations as tuples. By default, those of all :attr:`roles`."""
        return _tuples(self.where(*relations or self.roles)) if self else []

    def about(self, heads: Collection[str]) -> list[Row]:
        """The rows of some ``heads``, those of ``FORMER`` included."""
        return _tuples(self.table.filter(self._among("head", heads))) if self and heads else []

    def _among(self, column: str, texts: Collection[str]) -> pa.ChunkedArray:
        import pyarrow as pa
        import pyarrow.compute as pc

        return pc.is_in(self.table[column], pa.array(texts, pa.large_string()))

    def subjects(self) -> list[str]:
        """The distinct heads that have literals."""
        return self.where(*self.relations)["head"].unique().to_pylist() if self.relations else []

    def labels(self, names: Collection[str]) -> dict[str, str]:
        """What RDF shows for some resources: the ``rdfs:label``, or else an IRI's local name."""
        local = {name: local_name(name) for name in names if ABSOLUTE.match(name)}
        return local | best_labels(self.about(names))

    def counts(self) -> dict[str, int]:
        """How many ``values`` and how many distinct ``kinds`` there are, where there are any."""
        if not self:
            return {}
        kinds = len(self.where(KIND)["text"].unique())
        found = {"values": len(self.where(*self.relations)), "kinds": kinds}
        return {what: count for what, count in found.items() if count}

    def changed(self, add: Collection[Row] = (), remove: Collection[Row] = ()) -> Values:
        """With the rows of ``add``, and without those of ``remove``."""
        if not (heads := {row[0] for row in (*add, *remove)}):
            return self
        touched = Values.of({*self.about(heads), *add}.difference(remove))
        if not self:
            return touched
        import pyarrow as pa
        import pyarrow.compute as pc

        others = self.table.filter(pc.invert(self._among("head", heads)))
        return Values(pa.concat_tables([others, touched.table]).sort_by("head"))

    def to_bytes(self) -> bytes:
        """A Parquet file."""
        if isinstance(self._content, bytes):
            return self._content
        import pyarrow as pa
        from pyarrow import parquet

        file = pa.BufferOutputStream()
        parquet.write_table(self.table, file)
        return file.getvalue().to_pybytes()

    def __reduce__(self) -> tuple[Any, ...]:
        return Values, (self.to_bytes() if self else None, self.roles)
