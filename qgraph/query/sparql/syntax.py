"""From SPARQL text to rdflib's parse tree, in bounded time and with errors at the right column."""

import re
import sys
import threading
from functools import cache
from typing import Any

from qgraph.display import pointed
from qgraph.errors import QueryError, require
from qgraph.kg.values import XSD
from qgraph.query.formula import MAX_ATOMS, MAX_DEPTH, MAX_LENGTH

MAX_TOKENS = 20 * MAX_ATOMS
_FRAMES = 100 * MAX_DEPTH + 20 * MAX_ATOMS  # The parser recurses for each bracket and each triple.
_PARSING = threading.Lock()
_TOO_LARGE = (
    f"a SPARQL query may have at most {MAX_ATOMS} atoms, {MAX_TOKENS:,} tokens and "
    f"{MAX_LENGTH:,} characters, and may nest at most {MAX_DEPTH} deep"
)
_ESCAPE = re.compile(r"\\\\|\\u([0-9A-Fa-f]{4})|\\U(000[0-9A-Fa-f]{5}|0010[0-9A-Fa-f]{4})")
_KEYWORD = re.compile(
    "(?i)a|base|prefix|select|ask|distinct|where|filter|not|exists|in|minus|union|optional|values"
    "|bind|as|group|order|by|having|limit|offset|asc|desc|count|undef|true|false"
)
INVERSE = "urn:qgraph:inverse"
"""In a negated property set, it stands before each inverse, since rdflib would lose those."""

_TOKEN = re.compile(
    r"""\#[^\r\n]*
    | <[^<>"{}|^`\\\x00-\x20]*+>
    | ("{3}|'{3}) (?:\\.|(?!\1).)*+ \1?
    | (["']) (?:\\.|(?!\2)[^\r\n])*+ \2?
    | [?$]\w+
    | (?P<number>[+-]?(?:[0-9]+\.[0-9]*(?=[eE][+-]?[0-9])|[0-9]*\.[0-9]+|[0-9]+)
        (?:[eE][+-]?[0-9]+)?)
    | (?:[\w:%-]|\\.) (?:[\w:%-]|\\.|\.++(?=[\w:%-]))*+
    | \S""",
    re.VERBOSE | re.DOTALL,
)


def unsupported(what: str, advice: str = "") -> QueryError:
    """The error that refuses a construct by name."""
    return QueryError(f"SPARQL: {what} is not supported" + (f": {advice}" if advice else ""))


class _Tracked(str):
    """Remembers how far it was read: pyparsing backtracks, then blames the start of the clause."""

    furthest = 0

    def __getitem__(self, key: Any) -> str:
        if isinstance(key, int) and key > self.furthest:
            self.furthest = key
        return str.__getitem__(self, key)


@cache
def _grammar() -> Any:
    require("rdflib", "rdf")
    return require("rdflib.plugins.sparql.parser", "rdf").Query.copy().parse_with_tabs()


def read(text: str) -> tuple[Any, Any, set[str]]:
    """The prologue and the query as rdflib parses them, and the names of all variables."""
    if len(text) > MAX_LENGTH:
        raise QueryError(_TOO_LARGE)
    # Escapes are expanded here, since rdflib takes eight digits after a small u wherever it can.
    source, variables = _scan(_ESCAPE.sub(_unescape, text))
    grammar = _grammar()
    # If the respelt text fails, a second try on the text's own columns finds the place to blame.
    tracked = _Tracked(_TOKEN.sub(_without_negative_decimal, source))
    with _PARSING:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + _FRAMES)
        try:
            for attempt in _respelt(source), tracked:
                try:
                    prologue, query = grammar.parse_string(attempt, parse_all=True)
                    break
                except RecursionError:
                    raise QueryError(_TOO_LARGE) from None
                except Exception:  # The parse actions of rdflib raise more than pyparsing's errors.
                    continue
            else:
                raise QueryError(_describe(text, min(tracked.furthest, len(source.rstrip()))))
        finally:
            sys.setrecursionlimit(limit)
    if attempt is tracked:  # Only the likes of ``?a -1``, whose sign is an operator, get this far.
        raise unsupported("arithmetic")
    return prologue, query, variables


def _respelt(source: str) -> str:
    """Write numbers as typed literals, so that they keep their spelling, and put in ``INVERSE``."""
    matches = list(_TOKEN.finditer(source))
    tokens = [match[0] for match in matches]
    # The outline has one letter for each token, so a pattern can find the negated property sets.
    outline = "".join(token if token in "!()|^" else "n" for token in tokens)
    for found in re.finditer(r"!\^n|!\((\^?n\|)*\^?n\)", outline):
        for at in range(*found.span()):
            tokens[at] = f"<{INVERSE}>|" if tokens[at] == "^" else tokens[at]
        if found[0] == "!^n":
            tokens[found.start()], tokens[at] = "!(", f"{tokens[at]})"
    for at, match in enumerate(matches):
        if match["number"] and tokens[at - 1].upper() not in ("LIMIT", "OFFSET"):
            exact = "decimal" if "." in match[0] else "integer"
            kind = "double" if "e" in match[0].lower() else exact
            tokens[at] = f' "{match[0]}"^^<{XSD}{kind}>'
    respelt = iter(tokens)
    return _TOKEN.sub(lambda _: next(respelt), source)


def _without_negative_decimal(match: re.Match[str]) -> str:
    """The token, or an integer of the same length in place of a number that rdflib fails on."""
    return match[0].replace(".", "0") if (match["number"] or "")[:1] == "-" else match[0]


def _unescape(match: re.Match[str]) -> str:
    digits = match[1] or match[2]
    return chr(int(digits, 16)) if digits else match[0]


def _scan(text: str) -> tuple[str, set[str]]:
    """Refuse what rdflib would be slow on. Gives the text, comments blanked, and its variables."""
    depth = count = 0
    variables = set()

    def visit(match: re.Match[str]) -> str:
        nonlocal depth, count
        token = match[0]
        if token[0] == "#":
            return " " * len(token)
        if token[0] in "?$":
            variables.add(token[1:])
        if token.upper() == "SERVICE":  # Each one would make rdflib parse the whole text again.
            raise unsupported("SERVICE", "only the model's own graph is queried")
        if re.match(r"-?\d{1000}", token):  # A huge integer would make rdflib log a traceback.
            raise unsupported("a number this long")
        count += 1
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if depth > MAX_DEPTH or count > MAX_TOKENS:
            raise QueryError(_TOO_LARGE)
        return token

    return _TOKEN.sub(visit, text), variables


def _describe(text: str, at: int) -> str:
    """Point at ``at``, which counts an escape as one character."""
    for match in _ESCAPE.finditer(text):
        if match.start() < at:
            at += len(match[0]) - len(_unescape(match))
    for last in list(_TOKEN.finditer(text, 0, at))[-1:]:
        if re.fullmatch(r"[^\W\d][\w-]*", last[0]) and not _KEYWORD.fullmatch(last[0]):
            at = last.start()  # A bare name was read as a prefix, and only its colon was missed.
    token = _TOKEN.match(text, at)
    found = f"unexpected {token[0][:30]!r}" if token else "unexpected end"
    if token and token[0][0].isalpha():
        found += ' (a name is written :name, <name> or "name")'
    return f"SPARQL syntax error {pointed(text, at, found)}"
