"""Comparison by value: each term has a family, such as number or date, and a sort key in that."""

import operator
import re
from collections.abc import Callable
from datetime import date
from enum import IntEnum
from typing import Any, NamedTuple

from qgraph.kg.values import LANGUAGE_STRING, STRING, XSD


class Family(IntEnum):
    """Only members of one positive family have an order. Languages count up from ``TAGGED``."""

    NAN = -2
    OPAQUE = -1  # a literal of another datatype, or one that does not fit its datatype
    RESOURCE = 0
    NUMBER = 1
    DATE = 2
    MOMENT = 3
    YEAR = 4
    BOOLEAN = 5
    TEXT = 6
    TAGGED = 7


class Magnitude(NamedTuple):
    """The sort keys of some terms. Each field is an array, a number, or an SQL expression.

    Attributes:
        key, rest: The value is their sum, which keeps long integers and fractions of a second.
        named: Whether the term is an entity that has a value only by its name.
    """

    term: Any
    family: Any
    key: Any
    rest: Any
    named: Any


OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "!=": operator.ne,
}
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "=", "!=": "!="}
OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "=": "!=", "!=": "="}


def holds(op: str, a: Magnitude, b: Magnitude, strict: bool) -> Any:
    """Whether ``a op b``. With ``strict``, an opaque literal is not known to differ from another.

    Two entities are equal only if they are the same one, whatever their names read as.
    """
    ordered = (a.family == b.family) & (a.family > 0)
    gap = (a.key - b.key) + (a.rest - b.rest)
    if op not in ("=", "!="):
        return ordered & OPERATORS[op](gap, 0)
    same = (a.term == b.term) & (a.family != int(Family.NAN))
    equal = same | (ordered & (gap == 0) & ~(a.named & b.named))
    if op == "=" or not strict:
        return equal if op == "=" else ~equal
    typed = [(m.family != 0) & (m.family < int(Family.TAGGED)) for m in (a, b)]
    opaque = (a.family == int(Family.OPAQUE)) | (b.family == int(Family.OPAQUE))
    return ~(equal | (typed[0] & typed[1] & opaque))


Reading = tuple[int, float, float]
"""A family, a key and a rest."""

_LARGEST = 8e307  # stands for infinity, and differences stay finite
_WHOLE, _DECIMAL = r"[+-]?[0-9]{1,300}", r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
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
_TIMES = {XSD + "date": Family.DATE} | dict.fromkeys(
    (XSD + "dateTime", XSD + "dateTimeStamp"), Family.MOMENT
)
_TRUTHS = {"false": 0.0, "0": 0.0, "true": 1.0, "1": 1.0}
_ANY_NUMBER, _ANY_WHOLE, _YEAR = map(re.compile, (NUMBER, _WHOLE, r"(-?[0-9]{4,9})" + _ZONE))


def _number(text: str) -> Reading:
    key = float(text)
    if key != key:
        return Family.NAN, 0, 0
    rest = int(text) - int(key) if abs(key) >= 2**53 and _ANY_WHOLE.fullmatch(text) else 0
    return Family.NUMBER, max(-_LARGEST, min(key, _LARGEST)), rest


def _time(text: str) -> Reading | None:
    """Seconds in UTC, which is also the zone of a time that has none."""
    if not (found := _TIME.fullmatch(text)):
        return None
    part = {name: float(cell or 0) for name, cell in found.groupdict().items()}
    cycles, year = divmod(int(part["year"]), 400)  # the calendar repeats, and Python's is short
    try:
        days = date(year + 400, int(part["month"]), int(part["day"])).toordinal() + cycles * 146_097
    except ValueError:
        return None
    zone = abs(part["zone"]) * 60 + part["zone_minutes"]
    minutes = part["h"] * 60 + part["m"] + (zone if (found["zone"] or "")[:1] == "-" else -zone)
    family = Family.MOMENT if found["h"] else Family.DATE
    return family, days * 86_400 + minutes * 60 + part["s"], part["part"]


def read_name(text: str) -> Reading | None:
    """The value of text that reads as a number or as an ISO date, with or without a time.

    >>> read_name("1e3")[1], read_name("2001-09-30") < read_name("2001-10-01"), read_name("Up")
    (1000.0, True, None)
    """
    if _ANY_NUMBER.fullmatch(text):
        return _number(text)
    return (found := _time(text)) and (Family.DATE, *found[1:])


def read_literal(text: str, datatype: str, strict: bool) -> Reading:
    """By its datatype. Unless ``strict``, a number or a date is one whatever its datatype.

    The key of text is left at 0, since it is a rank among other texts.
    """
    if not strict and (found := read_name(text)) and datatype != XSD + "boolean":
        return found
    if datatype in (STRING, LANGUAGE_STRING):
        return Family.TEXT, 0, 0
    if datatype in _NUMERALS and _NUMERALS[datatype].fullmatch(text):
        return _number(text)
    if datatype in _TIMES and (found := _time(text)) and found[0] == _TIMES[datatype]:
        return found
    if datatype == XSD + "gYear" and (year := _YEAR.fullmatch(text)):
        return Family.YEAR if strict else Family.NUMBER, int(year[1]), 0
    if datatype == XSD + "boolean" and text in _TRUTHS:
        return Family.BOOLEAN, _TRUTHS[text], 0
    return Family.OPAQUE, 0, 0
