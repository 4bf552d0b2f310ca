"""The text syntax: ``?x : r(a, ?y) and not s(?y, ?x)``."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from qgraph.display import pointed
from qgraph.errors import QueryError
from qgraph.query.formula import And, Atom, Different, Exists, Formula, Not, Or, Query, Term, Var

_WORD = r"\w(?:[\w\u0300-\u036f\u0900-\u0dff-]|\.(?=\d))*"  # with accents and Indic vowel signs
_KEYWORDS = ("and", "or", "not", "known", "exists")
_GRAMMAR = rf"""
query: VARIABLE ":" formula
?formula: any | open_any
?any: all | any _OR all -> either
?all: unary | all _AND unary -> both
?unary: _NOT unary -> negation | "(" formula ")" -> group | literal

// A quantifier reaches as far to the right as it can, so it may only end a formula.
?open_any: open_all | any _OR open_all -> either
?open_all: open | all _AND open -> both
?open: _NOT open -> negation | _EXISTS bound ("," bound | _EXISTS bound)* "." formula -> exists

?literal: atom | _KNOWN atom -> known | term _DIFFERENT term -> different
atom: name "(" term "," term ")"
?term: name | VARIABLE -> variable
?name: WORD -> word | STRING -> string
?bound: WORD | VARIABLE

_AND.2: /and(?![\w-])/i | "&&" | "&" | "∧"
_OR.2: /or(?![\w-])/i | "||" | "|" | "∨"
_NOT.2: /not(?![\w-])/i | /!(?!=)/ | "¬"
_KNOWN.2: /known(?![\w-])/i
_EXISTS.2: /exists(?![\w-])/i | "∃"
_DIFFERENT: "!=" | "≠"
VARIABLE: /\?\w+/
WORD: /{_WORD}/
STRING: /"(?:[^"\\]|\\.)*"/s
%ignore /\s+/
"""
_EXPECTED = {
    "VARIABLE": "a ?variable",
    "WORD": "a name",
    "COLON": "':'",
    "LPAR": "'('",
    "COMMA": "','",
    "RPAR": "')'",
    "DOT": "'.'",
    "_DIFFERENT": "'!='",
    "_AND": "'and'",
    "_OR": "'or'",
}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


class _Word(str):
    """An unquoted name: a variable if a quantifier or the head of the query declares it."""


@v_args(inline=True)
class _Builder(Transformer):
    word = staticmethod(_Word)
    negation = staticmethod(Not)
    atom = staticmethod(Atom)
    different = staticmethod(Different)

    def string(self, token: Token) -> str:
        return re.sub(r'\\(["\\ntr])', lambda m: _ESCAPES.get(m[1], m[1]), token[1:-1])

    def variable(self, token: Token) -> Var:
        return Var(token.removeprefix("?"))

    def known(self, atom: Atom) -> Atom:
        return Atom(atom.relation, atom.head, atom.tail, known=True)

    def group(self, formula: Formula) -> Formula:
        return formula

    def both(self, left: Formula, right: Formula) -> And:
        return And((*left.parts, right) if isinstance(left, And) else (left, right))

    def either(self, left: Formula, right: Formula) -> Or:
        return Or((*left.parts, right) if isinstance(left, Or) else (left, right))

    def exists(self, *parts: Any) -> Exists:
        return Exists(tuple(map(self.variable, parts[:-1])), parts[-1])

    def query(self, answer: Token, body: Formula) -> Query:
        return Query(self.variable(answer), body)


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start="query", parser="lalr", transformer=_Builder())


def parse_text(text: str) -> Query:
    """Parse the text syntax.

    >>> parse_text("?M : ∃D . treats(D, M)").body.part
    Atom(relation='treats', head=Var(name='D'), tail=Var(name='M'), known=False)
    """
    try:
        query: Any = _parser().parse(text)
    except UnexpectedInput as error:
        raise QueryError(_describe(text, error)) from None
    query.check_size()
    return Query(query.answer, _declare(query.body, {query.answer.name}))


def _declare(formula: Formula, declared: set[str]) -> Formula:
    """Turn the bare words that name a declared variable into that variable."""

    def term(word: Term) -> Term:
        if not isinstance(word, _Word):
            return word
        return Var(str(word)) if word in declared else str(word)

    match formula:
        case Atom(relation, head, tail, known):
            return Atom(str(relation), term(head), term(tail), known)
        case Different(head, tail):
            return Different(term(head), term(tail))
        case Exists(variables, part):
            return Exists(variables, _declare(part, declared | {v.name for v in variables}))
        case Not(part):
            return Not(_declare(part, declared))
    return type(formula)(tuple(_declare(part, declared) for part in formula.parts))


def _describe(text: str, error: UnexpectedInput) -> str:
    ended = getattr(getattr(error, "token", None), "type", "") == "$END"
    at = len(text.rstrip()) if ended else error.pos_in_stream or 0
    allowed = getattr(error, "accepts", None) or getattr(error, "allowed", ())
    expected = " or ".join(words for name, words in _EXPECTED.items() if name in allowed)
    message = f"expected {expected or 'the end'}"
    if "COLON" in allowed or not text[:at].strip():
        message += " (a query starts with its answer variable, as in '?x : r(a, ?x)')"
    elif not ended:
        message += " (a name that is not a plain word goes in double quotes)"
    return f"syntax error {pointed(text, at, message)}"


def quote(name: str) -> str:
    """Spell a name so that the parser reads it back.

    >>> print(quote("France"), quote("New York"))
    France "New York"
    """
    keyword = re.match(rf"({'|'.join(_KEYWORDS)})(?![\w-])", name, re.IGNORECASE)
    if re.fullmatch(_WORD, name) and not keyword:
        return name
    escapes = {char: f"\\{letter}" for letter, char in _ESCAPES.items()}
    return '"' + re.sub(r'["\\\n\t\r]', lambda m: escapes.get(m[0], "\\" + m[0]), name) + '"'


def to_text(
    query: Query, entity: Callable[[Any], str] = str, relation: Callable[[Any], str] = str
) -> str:
    """Write a query in the text syntax, with ``entity`` and ``relation`` naming any ids."""

    def term(value: Term) -> str:
        if isinstance(value, Var):
            return f"?{value.name}"
        name = quote(entity(value))
        return f'"{name}"' if name in variables else name

    def write(formula: Formula, nested: bool) -> str:
        match formula:
            case Atom(name, head, tail, known):
                return f"{'known ' * known}{quote(relation(name))}({term(head)}, {term(tail)})"
            case Different(head, tail):
                return f"{term(head)} != {term(tail)}"
            case Not(part):
                return f"not {write(part, True)}"
            case Exists(bound, part):
                variables.update(v.name for v in bound)
                text = f"exists {', '.join(map(term, bound))} . {write(part, False)}"
            case _:
                word = " and " if isinstance(formula, And) else " or "
                text = word.join(write(part, True) for part in formula.parts)
        return f"({text})" if nested else text

    variables = {query.answer.name}
    return f"?{query.answer.name} : {write(query.body, False)}"
