"""What a graph records besides its facts: typed literals, and the kinds of its entities."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from qgraph.errors import DataError

if TYPE_CHECKING:
    import pyarrow as pa

XSD = "http://www.w3.org/2001/XMLSchema#"
RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
RDFS_LABEL = "http://www.w3.org/2000/01/rdf-schema#label"
STRING, LANGUAGE_STRING, INTEGER = XSD + "string", RDF + "langString", XSD + "integer"

COLUMNS = ("head", "relation", "text", "datatype", "language")
KIND, EMBEDDED = "#kind", "#embedded"  # in the place of a relation, which is an absolute IRI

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


class Values:
    """Distinct rows of ``COLUMNS``. They hold names, so they outlive any change of the ids.

    A row says that ``head`` has a literal as its ``relation``. With the relation ``KIND``, ``text``
    is a kind of the entity ``head``. With ``EMBEDDED``, that entity stands for the literal.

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
        """The distinct entries of the column ``relation``."""
        return tuple(sorted(self.table["relation"].unique().to_pylist()))

    @cached_property
    def relations(self) -> tuple[str, ...]:
        """The names of the relations that have literals."""
        return tuple(role for role in self.roles if role not in (KIND, EMBEDDED))

    def where(self, *relations: str) -> pa.Table:
        """The rows of some relations."""
        import pyarrow.compute as pc

        names = self.table["relation"]
        wanted = names.unique().filter([r in relations for r in names.unique().to_pylist()])
        return self.table.filter(pc.is_in(names, wanted))

    def rows(self, *relations: str) -> list[Row]:
        """The same as tuples. By default, all rows."""
        if not self:
            return []
        table = self.where(*relations) if relations else self.table
        return list(zip(*table.to_pydict().values(), strict=True))

    def counts(self) -> dict[str, int]:
        """How many ``values`` and how many distinct ``kinds`` there are, where there are any."""
        if not self:
            return {}
        kinds = len(self.where(KIND)["text"].unique())
        found = {"values": len(self.where(*self.relations)), "kinds": kinds}
        return {what: count for what, count in found.items() if count}

    def changed(self, add: Values | None = None, remove: Values | None = None) -> Values:
        """With all rows of ``add``, and without the literals of ``remove``."""
        gone = remove.rows(*remove.relations) if remove and remove.relations else []
        if not gone and not (self and add):
            return self or add or self
        new = add.rows() if add else []
        if both := len(set(new).intersection(gone)):
            raise DataError(f"{both:,} values are both to be added and to be removed")
        return Values.of({*self.rows(), *new}.difference(gone))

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
