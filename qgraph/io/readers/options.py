"""The user's choices about how to read, checked once."""

from collections.abc import Sequence
from dataclasses import dataclass

from qgraph.errors import DataError
from qgraph.io.readers.headers import FactColumns
from qgraph.kg.matching import Known

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class Options:
    """See :func:`qgraph.io.readers.read`. In ``columns`` a string is always a name.

    Attributes:
        known, reviewed: As in :class:`FactColumns`. It is the calling code that sets these two.
    """

    columns: tuple[str | int, ...] | None = None
    header: bool | None = None
    separator: str | None = None
    literals: bool = False
    encoding: str | None = None
    sheet: str | None = None
    known: Known | None = None
    reviewed: bool = True

    @classmethod
    def of(
        cls,
        columns: str | Sequence[str | int] | None = None,
        header: bool | None = None,
        separator: str | None = None,
        literals: bool = False,
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> Options:
        """Accept the spellings that a command line gives as well as Python's."""
        if separator is not None:
            separator = _SEPARATOR_NAMES.get(str(separator), str(separator))
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
                raise DataError(
                    f"separator must be 'tab', 'space' or one ASCII character, not {separator!r}"
                )
        try:
            "a".encode("utf-8" if encoding is None else encoding)
        except (LookupError, TypeError, ValueError) as error:
            raise DataError(
                f"unknown encoding {encoding!r}: give one such as utf-16, windows-1252 or gbk"
            ) from error
        chosen = None if columns is None else _columns(columns)
        return cls(chosen, header, separator, literals, encoding, sheet)

    @property
    def learned(self) -> tuple[str, ...]:
        """The splits that may bring new names. A model is changed by validation facts too."""
        return ("train", "valid") if self.known else ("train",)

    def wanted(self, split: str = "train") -> FactColumns:
        """What to look for in the table of ``split``. Only ``train`` is big enough to validate."""
        learned, validate = split in self.learned, split == "train" and not self.columns
        return FactColumns(self.columns, self.known, learned, self.reviewed, self.header, validate)

    def refuse(self, source: str, *names: str) -> None:
        """Raise if any option in ``names`` is set, since it would do nothing to ``source``."""
        for name in names:
            if getattr(self, name) != getattr(Options, name):
                raise DataError(f"the {name} option does not apply to {source}")


def _columns(columns: str | Sequence[str | int]) -> tuple[str | int, ...]:
    parts = columns.split(",") if isinstance(columns, str) else columns
    if not isinstance(parts, Sequence) or len(parts) != 3:
        raise DataError(
            "columns must be the head, the relation and the tail, as three names or positions "
            f"from 0, not {columns!r}"
        )
    names = [str(part).strip() for part in parts]
    return tuple(int(name) if name.isdecimal() and len(name) < 10 else name for name in names)
