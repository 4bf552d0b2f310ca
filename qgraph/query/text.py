"""The text syntax: ``?x : r(a, ?y) and not s(?y, ?x)``."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from qgraph.display import pointed
from qgraph.errors import QueryError
from qgraph.kg.magnitudes import MIRRORED, NUMBER
from qgraph.query import formula as fol
from qgraph.query.formula import Formula, Query, Term, Var

# A word may hold combining accents and Indic vowel signs, which \w leaves out.
_WORD = r"\w(?:[\w\u0300-\u036f\u0900-\u0dff-]|\.(?=\d))*"
_KEYWORDS = ("and", "or", "not", "known", "exists")
_GRAMMAR = rf"""
query: (VARIABLE ("," VARIABLE)* ":" | ":")? formula
?formula: any | open_any
?any: all | any _OR all -> either
?all: unary | all _AND unary -> both
?unary: _NOT unary -> negation | "(" formula ")" | literal

// A quantifier reaches as far to the right as it can, so it may only end a formula.
?open_any: open_all | any _OR open_all -> either
?open_all: open | all _AND open -> both
?open: _NOT open -> negation | _EXISTS bound ("," bound | _EXISTS bound)* "." formula -> exists

?literal: atom | _KNOWN atom -> known | term COMPARISON term -> compare
    | count COMPARISON term -> at_count | term COMPARISON count -> mirrored_count
atom: relation "(" term "," term ")"
    | relation "(" term ")" -> kind
    | relation REPEAT "(" term "," term ")" -> closure
?relation: name | VARIABLE -> variable
count: _COUNT "(" bound ("," bound)* ":" formula ")" -> exists
?term: name | VARIABLE -> variable | SIGNED -> word
?name: WORD -> word | STRING -> string
?bound: WORD | VARIABLE

_AND.2: /and(?![\w-])/i | "&&" | "&" | "∧"
_OR.2: /or(?![\w-])/i | "||" | "|" | "∨"
_NOT.2: /not(?![\w-])/i | /!(?!=)/ | "¬"
_KNOWN.2: /known(?![\w-])/i
_EXISTS.2: /exists(?![\w-])/i | "∃"
_COUNT.2: /count(?=\s*\(\s*\??\w+\s*(,\s*\??\w+\s*)*:)/i
COMPARISON: /[<>!=]=|[<>=≠≤≥]/
REPEAT: /[+*]/
SIGNED.2: /[+-][0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?/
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
    "COMPARISON": "a comparison",
    "_AND": "'and'",
    "_OR": "'or'",
}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_OPERATORS = {"==": "=", "≠": "!=", "≤": "<=", "≥": ">="}
STEP = Var("#from"), Var("#to")
"""The ends of one step of a closure."""

# People try these forms. A row has what stands before the error, what follows it, and the reply.
_LACKING = [
    (r"\b(sum|avg|mean|min|max)\s*\(\s*\?\w+\s*", ":", "count is the only aggregate"),
    (r"\bcount\s*\([^:]*", "", "a count is written count(?m : r(?m, ?x)) >= 3"),
    (r"\bfor_?all\s*|^", r"∀|\?\w+\s*\.", "there is no 'for all': write not (… and not …)"),
    ("", "∀", "there is no 'for all': write not (… and not …)"),
    ("|=|-", r"[-=]?>|→|⇒|implies\b", "there is no implication: write not (… and not …)"),
    (r"\((?:[^(),]*,)[^(),]*", ",", "a relation has two arguments, and a kind has one"),
    (r"[<>=]\s*\S+\s*", "[<>]", "comparisons do not chain: join them with 'and'"),
    (r"\?\w+\s*|[<>=]\s*[0-9.]+\s*", r"[-+*/]", "there is no arithmetic"),
    (r"\?\w+\s*[+*]\s*", r"[\w?]", "there is no arithmetic"),
    ("", r"(order|sort|group)\s+by\b|(limit|offset)\b", "that clause needs SPARQL"),
    (r"\?\w+\s+", r"(not\s+)?in\b", "there are no lists: write (?x = a or ?x = b)"),
    (r"\?\w+\s*", r"(like|contains|matches)\b|~", "text cannot be searched, only compared whole"),
    (r"\w", r"[?{^]|/\w+\(", "paths other than r+ and r* need SPARQL"),
]


class _Word(str):
    """An unquoted name: a variable if a quantifier or the head of the query declares it."""


@v_args(inline=True)
class _Builder(Transformer):
    word = staticmethod(_Word)
    negation = staticmethod(fol.Not)
    atom = staticmethod(fol.Atom)
    known = staticmethod(fol.as_known)

    def string(self, token: Token) -> str:
        return re.sub(r'\\(["\\ntr])', lambda m: _ESCAPES.get(m[1], m[1]), token[1:-1])

    def variable(self, token: Token) -> Var:
        return Var(token.removeprefix("?"))

    def kind(self, kind: Term, term: Term) -> fol.Kind:
        if not isinstance(kind, str):
            raise QueryError("a kind cannot be a variable")
        return fol.Kind(str(kind), term)

    def closure(self, relation: Term, repeat: Token, head: Term, tail: Term) -> fol.Closure:
        if isinstance(relation, Var):
            raise QueryError("a closure needs a relation by its name, not a variable")
        return fol.Closure(STEP, fol.Atom(relation, *STEP), head, tail, int(repeat == "+"))

    def compare(self, head: Term, token: Token, tail: Term) -> Formula:
        op = _OPERATORS.get(token, str(token))
        return fol.Different(head, tail) if op == "!=" else fol.Compare(op, head, tail)

    def at_count(self, count: fol.Exists, token: str, number: Any) -> fol.Count:
        if not isinstance(number, Var):
            if not re.fullmatch(NUMBER, number) or not abs(float(number)) < 1e15:
                raise QueryError(f"a count is compared with a number or a ?variable: {number!r}")
            number = float(number)
        return fol.Count(count.variables, count.part, _OPERATORS.get(token, str(token)), number)

    def mirrored_count(self, number: Term, token: Token, count: fol.Exists) -> fol.Count:
        return self.at_count(count, MIRRORED[_OPERATORS.get(token, str(token))], number)

    def both(self, left: Formula, right: Formula) -> fol.And:
        return fol.And((*fol.operands(fol.And, left), right))

    def either(self, left: Formula, right: Formula) -> fol.Or:
        return fol.Or((*fol.operands(fol.Or, left), right))

    def exists(self, *parts: Any) -> fol.Exists:
        return fol.Exists(tuple(map(self.variable, parts[:-1])), parts[-1])

    def query(self, *parts: Any) -> Query:
        head = tuple(map(self.variable, parts[:-1]))
        return Query(head[0] if len(head) == 1 else head, parts[-1])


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
    return Query(query.answer, _declare(query.body, set(query.head)))


def _declare(formula: Formula, variables: set[Var]) -> Formula:
    """Turn the bare words that name a declared variable into that variable."""

    def term(word: Term) -> Term:
        if not isinstance(word, _Word):
            return word
        return Var(str(word)) if Var(word) in variables else str(word)

    if isinstance(formula, fol.Atom) and isinstance(formula.relation, str):
        formula = replace(formula, relation=str(formula.relation))
    inside = [_declare(part, variables.union(fol.declared(formula))) for part in fol.parts(formula)]
    formula = fol.with_terms(formula, [term(word) for word in fol.terms(formula)])
    return fol.with_parts(formula, inside)


def _describe(text: str, error: UnexpectedInput) -> str:
    ended = getattr(getattr(error, "token", None), "type", "") == "$END"
    at = len(text.rstrip()) if ended else error.pos_in_stream or 0
    allowed = getattr(error, "accepts", None) or getattr(error, "allowed", ())
    expected = " or ".join(words for name, words in _EXPECTED.items() if name in allowed)
    message = f"expected {expected or 'the end'}"
    before, after = text[max(at - 200, 0) : at], text[at:]
    lacking = (
        reply
        for left, right, reply in _LACKING
        if re.search(f"(?:{left})\\Z", before, re.I) and re.match(right, after, re.I)
    )
    if reply := next(lacking, None):
        message = reply
    elif "COLON" in allowed or not before.strip() or after[:1] == ":" and ":" not in before:
        message += " (a query starts with its answer variables, as in '?x : r(a, ?x)')"
    elif not ended and (after[0] in "'‘“" or re.search(r"[(,<>=]\s*[\w.-]*\s*\Z", before)):
        message += " (a name that is not a plain word goes in double quotes)"
    return f"syntax error {pointed(text, at, message)}"


@lru_cache(maxsize=4096)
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
    head = ", ".join(f"?{variable.name}" for variable in query.head)
    return f"{head} : " * bool(head) + spell(query.body, entity, relation, query.head)


def spell(
    body: Formula,
    entity: Callable[[Any], str] = str,
    relation: Callable[[Any], str] = str,
    head: Iterable[Var] = (),
) -> str:
    """:func:`to_text` for a formula. What only SPARQL can say is written for people alone."""

    def term(value: Term) -> str:
        if isinstance(value, Var):
            return f"?{value.name.replace('#', '_')}"
        name = quote(entity(value))
        return f'"{name}"' if Var(name) in variables else name

    def name(atom: fol.Atom) -> str:
        word = atom.relation
        written = term(word) if isinstance(word, Var) else quote(relation(word))
        return f"known {written}" if atom.known else written

    def write(formula: Formula, nested: bool) -> str:
        variables.update(fol.declared(formula))
        bound = ", ".join(map(term, fol.declared(formula)))
        match formula:
            case fol.Atom(_, head, tail):
                return f"{name(formula)}({term(head)}, {term(tail)})"
            case fol.Different(head, tail):
                return f"{term(head)} != {term(tail)}"
            case fol.Compare(op, head, tail):
                return f"{term(head)} {op.replace('is not', '!=').replace('is', '=')} {term(tail)}"
            case fol.Kind(kind, member) | fol.OneOf([member], _, kind) if kind:
                return f"{quote(kind)}({term(member)})"
            case fol.OneOf(members, rows):
                some = ", ".join(" ".join(map(term, row)) for row in rows[:4])
                more = ", …" if len(rows) > 4 else ""
                return f"{' '.join(map(term, members))} in ({some}{more})"
            case fol.Not(part):
                return f"not {write(part, True)}"
            case fol.Count(_, part, op, number):
                limit = f"{number:.15g}" if isinstance(number, float) else term(number)
                return f"count({bound} : {write(part, False)}) {op} {limit}"
            case fol.Closure(ends, part, head, tail, least):
                plain = isinstance(part, fol.Atom) and (part.head, part.tail) == ends
                step = name(part) if plain else f"({bound} : {write(part, False)})"  # type: ignore[arg-type]
                return f"{step}{'*+'[least]}({term(head)}, {term(tail)})"
            case fol.Exists(_, part):
                text = f"exists {bound} . {write(part, False)}"
            case _:
                word = " and " if isinstance(formula, fol.And) else " or "
                text = word.join(write(part, True) for part in fol.parts(formula))
        return f"({text})" if nested else text

    variables = set(head)
    return write(body, False)
