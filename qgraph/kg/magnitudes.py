"""Comparison by value: each term has a family, such as number or date, and a sort key in that."""

import operator
import re
from collections.abc import Callable, Collection
from datetime import date
from decimal import Decimal
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from qgraph.kg.values import LANGUAGE_STRING, STRING, XSD


class ValueSpace(IntEnum):
    """Only members of one positive family have an order. Languages count up from ``TAGGED``."""

    NAN = -2
    OPAQUE = -1  # The literal has another datatype, or does not fit its own.
    RESOURCE = 0
    NUMBER = 1
    DATE = 2
    MOMENT = 3
    YEAR = 4
    BOOLEAN = 5
    TEXT = 6
    TAGGED = 7


class Precision(IntEnum):
    """Two numbers are compared at the higher of theirs, which is SPARQL's type promotion."""

    EXACT = 0
    FLOAT = 1
    DOUBLE = 2
    ZONELESS = 3  # The date or year may be meant in any time zone.


class Magnitude(NamedTuple):
    """The sort keys of some terms. Each field is an array, a number, or an SQL expression.

    Attributes:
        key: The nearest float64 to a number, the seconds of a time, or the rank of a text.
        rest: The order among terms with the same key.
        single: The key, rounded to float32.
        named: Whether the term is an entity that has a value only by its name.
    """

    term: Any
    family: Any
    key: Any
    rest: Any
    precision: Any
    single: Any
    named: Any


OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "!=": operator.ne,
}
NEGATED = {"=": "!=", "!=": "="} | {op: f"not {op}" for op in ("<", "<=", ">", ">=")}
"""``not <`` is ``>=`` except at NaN, which is neither smaller than a number nor at least one."""

OPPOSITE = {"not <": ">=", "not <=": ">", "not >": "<=", "not >=": "<"}
MIRRORED = {op: op.translate(str.maketrans("<>", "><")) for op in (*OPERATORS, *OPPOSITE)}
_WIDEST_ZONE = 14 * 3600


def holds(op: str, a: Magnitude, b: Magnitude, strict: bool) -> Any:
    """Whether ``a op b``. With ``strict``, an opaque literal is not known to differ from another.

    Two entities are equal only if they are the same one, whatever their names read as.
    """
    if op in OPPOSITE:
        nan = [m.family == int(ValueSpace.NAN) for m in (a, b)]
        number = [m.family == int(ValueSpace.NUMBER) for m in (a, b)]
        unordered = (nan[0] & (nan[1] | number[1])) | (number[0] & nan[1])
        return unordered | holds(OPPOSITE[op], a, b, strict)
    alike = (a.family == b.family) & (a.family > 0)
    open_question = alike & _depends_on_zone(a, b)
    ordered = alike & ~open_question
    if op not in ("=", "!="):
        return ordered & _by_value(op, a, b)
    same = (a.term == b.term) & (a.family != int(ValueSpace.NAN))
    equal = same | (ordered & _by_value("=", a, b) & ~(a.named & b.named))
    if op == "=" or not strict:
        return equal if op == "=" else ~equal
    typed = [(m.family != 0) & (m.family < int(ValueSpace.TAGGED)) for m in (a, b)]
    opaque = (a.family == int(ValueSpace.OPAQUE)) | (b.family == int(ValueSpace.OPAQUE))
    return ~(equal | open_question | (typed[0] & typed[1] & opaque))


def _by_value(op: str, a: Magnitude, b: Magnitude) -> Any:
    """``a op b`` for members of one family."""
    test = OPERATORS[op]
    double = (a.precision == int(Precision.DOUBLE)) | (b.precision == int(Precision.DOUBLE))
    single = (a.precision == int(Precision.FLOAT)) | (b.precision == int(Precision.FLOAT))
    tied = a.key == b.key
    exactly = (tied & test(a.rest, b.rest)) | (~tied & test(a.key, b.key))
    narrowly = (single & test(a.single, b.single)) | (~single & exactly)
    return (double & test(a.key, b.key)) | (~double & narrowly)


def _depends_on_zone(a: Magnitude, b: Magnitude) -> Any:
    """Whether just one of two dates has a zone, and that of the other would decide their order."""
    zoneless = [m.precision == int(Precision.ZONELESS) for m in (a, b)]
    near = (a.key <= b.key + _WIDEST_ZONE) & (b.key <= a.key + _WIDEST_ZONE)
    return near & (zoneless[0] != zoneless[1])


def to_single(values: Any) -> Any:
    """``values`` rounded to float32, in which a large one is infinite."""
    with np.errstate(over="ignore"):
        return np.float32(values)


class Parsed(NamedTuple):
    """The value of one term. Its first four fields are those of a :class:`Magnitude`.

    Attributes:
        digits: An integer or a decimal that its key does not spell. Its ``rest`` depends on the
            others with that key, so it is left to :func:`rests`.
    """

    family: float
    key: float = 0
    rest: float = 0
    precision: int = Precision.EXACT
    digits: Decimal | None = None


def rests(key: float, numbers: Collection[Decimal]) -> list[int]:
    """The ranks of ``numbers`` that round to ``key``, counted from the one that it is written as.

    >>> rests(0.1, [Decimal("0.10000000000000000001"), Decimal("0.09999999999999999999")])
    [1, -1]
    """
    origin = Decimal(repr(key))
    rank = {number: place for place, number in enumerate(sorted({origin, *numbers}))}
    return [rank[number] - rank[origin] for number in numbers]


_SURE_DIGITS = 15  # A float64 gives back any decimal of so many digits.
_WHOLE, _DECIMAL = r"[+-]?[0-9]+", r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
NUMBER = _DECIMAL + r"(?:[eE][+-]?[0-9]+)?"
_ZONE = r"(?:Z|(?P<zone>[+-][0-9]{2}):(?P<zone_minutes>[0-5][0-9]))?"
_DAY = r"(?P<year>-?[0-9]{4,9})-(?P<month>[0-9]{2})-(?P<day>[0-9]{2})"
_CLOCK = r"[T ](?P<h>[01][0-9]|2[0-4]):(?P<m>[0-5][0-9])(?::(?P<s>[0-5][0-9])(?P<part>\.[0-9]+)?)?"
_TIME = re.compile(f"{_DAY}(?:{_CLOCK})?{_ZONE}")
_INTEGERS = "integer long int short byte nonNegativeInteger positiveInteger nonPositiveInteger"
_INTEGERS += " negativeInteger unsignedLong unsignedInt unsignedShort unsignedByte"
_FLOATING = NUMBER + "|[+-]?INF|NaN"
_NUMERALS = {XSD + name: re.compile(_WHOLE) for name in _INTEGERS.split()} | {
    XSD + "decimal": re.compile(_DECIMAL),
    XSD + "float": re.compile(_FLOATING),
    XSD + "double": re.compile(_FLOATING),
}
_MOMENTS = XSD + "dateTime", XSD + "dateTimeStamp"
_TRUTHS = {"false": 0.0, "0": 0.0, "true": 1.0, "1": 1.0}
_PRECISIONS = {XSD + "float": Precision.FLOAT, XSD + "double": Precision.DOUBLE}
_ANY_NUMBER, _YEAR = map(re.compile, (NUMBER, r"(-?[0-9]{4,9})" + _ZONE))
_ZONED = re.compile(r"(Z|:[0-9]{2})$")


def _number(text: str, precision: Precision) -> Parsed:
    key = float(text)
    if key != key:
        return Parsed(ValueSpace.NAN)
    if precision == Precision.FLOAT:
        key = float(to_single(key))
    long = precision == Precision.EXACT and len(text) > _SURE_DIGITS and text != repr(key)
    digits = Decimal(text) if long and Decimal(text) != Decimal(repr(key)) else None
    return Parsed(ValueSpace.NUMBER, key, 0, precision, digits)


def _time(text: str) -> Parsed | None:
    """Seconds in UTC, which is also the zone of a time that has none."""
    if not (found := _TIME.fullmatch(text)):
        return None
    part = {name: float(cell or 0) for name, cell in found.groupdict().items()}
    cycles, year = divmod(int(part["year"]), 400)  # The calendar repeats, and Python's is short.
    try:
        days = date(year + 400, int(part["month"]), int(part["day"])).toordinal() + cycles * 146_097
    except ValueError:
        return None
    zone = abs(part["zone"]) * 60 + part["zone_minutes"]
    minutes = part["h"] * 60 + part["m"] + (zone if (found["zone"] or "")[:1] == "-" else -zone)
    family = ValueSpace.MOMENT if found["h"] else ValueSpace.DATE
    return Parsed(family, days * 86_400 + minutes * 60 + part["s"], part["part"])


def _day(text: str, family: ValueSpace) -> Parsed | None:
    """The start of an ``xsd:date``, as a member of ``family``."""
    if not (found := _time(text)) or found.family != ValueSpace.DATE:
        return None
    precision = Precision.EXACT if _ZONED.search(text) else Precision.ZONELESS
    return Parsed(family, found.key, 0, precision)


def read_name(text: str) -> Parsed | None:
    """The value of text that reads as a number or as an ISO date, with or without a time.

    >>> read_name("1e3")[1], read_name("2001-09-30") < read_name("2001-10-01"), read_name("Up")
    (1000.0, True, None)
    """
    if _ANY_NUMBER.fullmatch(text):
        return _number(text, Precision.DOUBLE if "e" in text.lower() else Precision.EXACT)
    return (found := _time(text)) and found._replace(family=ValueSpace.DATE)


def read_literal(text: str, datatype: str, strict: bool) -> Parsed:
    """By its datatype. Unless ``strict``, a number or a date is one whatever its datatype.

    The key of text is left at 0, since it is a rank among other texts.
    """
    if not strict and (found := read_name(text)) and datatype != XSD + "boolean":
        rounded = found.family == ValueSpace.NUMBER and datatype in _PRECISIONS
        return _number(text, Precision.DOUBLE) if rounded else found
    if datatype in (STRING, LANGUAGE_STRING):
        return Parsed(ValueSpace.TEXT)
    if datatype in _NUMERALS and _NUMERALS[datatype].fullmatch(text):
        return _number(text, _PRECISIONS.get(datatype, Precision.EXACT))
    if datatype in _MOMENTS and (found := _time(text)) and found.family == ValueSpace.MOMENT:
        return found
    if datatype == XSD + "date" and (found := _day(text, ValueSpace.DATE)):
        return found
    if datatype == XSD + "gYear" and (year := _YEAR.fullmatch(text)):
        new_year = f"{year[1]}-01-01{text.removeprefix(year[1])}"
        if found := _day(new_year, ValueSpace.YEAR) if strict else read_name(year[1]):
            return found
    if datatype == XSD + "boolean" and text in _TRUTHS:
        return Parsed(ValueSpace.BOOLEAN, _TRUTHS[text])
    return Parsed(ValueSpace.OPAQUE)
