"""From the patterns and conditions of rdflib's parse tree to formulas."""

from collections.abc import Callable, Mapping, Set
from enum import Enum, auto
from functools import partial
from itertools import count
from typing import Any

from qgraph.errors import QueryError
from qgraph.kg.magnitudes import NEGATED
from qgraph.kg.values import STRING, Literal
from qgraph.query import formula as fol
from qgraph.query.formula import FALSE, MAX_ATOMS, TRUE, Formula, Query, Term, Var
from qgraph.query.sparql import cases
from qgraph.query.sparql.cases import UNIT, Cases, Domain, both, closed, extend, gather, in_scope
from qgraph.query.sparql.names import Namespaces
from qgraph.query.sparql.syntax import INVERSE, unsupported
from qgraph.query.sparql.tree import check_new, introduced, kind_of, mentions, refusal, unwrap

Comparison = Callable[[str, Any, Any], Formula]
_NONE: Domain = frozenset()
_TERMS = ("Variable", "BNode", "URIRef", "pname", "literal", "Literal")


def _negate(formula: Formula) -> Formula:
    if formula is TRUE or formula is FALSE:
        return FALSE if formula is TRUE else TRUE
    return formula.part if isinstance(formula, fol.Not) else fol.Not(formula)


def _case(formula: Formula) -> Cases:
    return {frozenset(fol.free(formula)): formula}


class Repeats(Enum):
    """What a translation makes of solutions that are repeated."""

    IGNORED = auto()
    WITNESSED = auto()  # Each is one witness, which joins count without listing them.
    TAGGED = auto()  # Each has a binding of its own, so that it can be a member of a count.


class Translator:
    """Translates the patterns of one query.

    Args:
        variables: The names that new variables must avoid.
        uses: How often each variable stands in the query's patterns.
        wanted: The variables that the answers need.

    Attributes:
        blanks: The variable for each blank node, and the basic pattern that the node is in.
        branched: Whether a union or a table may have given the same solution twice.
        warnings: What is valid, and probably a mistake.
    """

    def __init__(
        self,
        prologue: Any,
        variables: Set[str],
        uses: Mapping[Var, int],
        wanted: Set[Var],
        repeats: Repeats,
    ) -> None:
        self.namespaces, self.uses = Namespaces(prologue), uses
        self.fresh = (Var(f"_{n}") for n in count(1) if f"_{n}" not in variables)
        self.tags = (Var(f"#t{n}") for n in count(1))
        self.blanks: dict[str, tuple[Var, object]] = {}
        self.wanted, self.repeats = wanted, repeats
        self.atoms, self.branched, self.warnings = 0.0, False, set[str]()

    def keeps(self, variable: Var) -> bool:
        return self.repeats is Repeats.TAGGED or variable in self.wanted

    def once(self, formula: Formula) -> Formula:
        """A test or a path that gives one solution, in however many ways it holds."""
        return fol.once(formula) if self.repeats is Repeats.WITNESSED else formula

    def padded(self, found: Cases, node: Any) -> Cases:
        """The cases of ``node``, as few as the variables that stand nowhere else allow."""
        own = mentions(node)
        settled = {v for v in in_scope(found) if own[v] == self.uses.get(v, 0)}
        return cases.padded(found, settled, self.keeps)

    def union(self, branches: list[Cases], node: Any = None) -> Cases:
        if len(branches) == 1:
            return branches[0]
        self.branched = True
        # Two empty branches would be simplified to one, and so lose a witness.
        empty = any(branch.get(_NONE) is TRUE for branch in branches)
        if self.repeats is Repeats.TAGGED or (self.repeats is Repeats.WITNESSED and empty):
            tag = next(self.tags)
            branches = [both(b, _case(fol.OneOf((tag,), ((i,),)))) for i, b in enumerate(branches)]
        return self.padded(gather(case for branch in branches for case in branch.items()), node)

    def existentially(self, translate: Callable[[], Cases]) -> Cases:
        """A pattern of which it only matters whether it holds."""
        before = self.repeats, self.wanted
        self.repeats, self.wanted = Repeats.IGNORED, _NONE
        found = translate()
        self.repeats, self.wanted = before
        return found

    def group(self, node: Any, outer: Domain) -> Cases:
        """The cases of ``{ ... }``. Inside an EXISTS, it also sees the ``outer`` variables."""
        found, filters = self.patterns(node, outer)
        for condition in filters:
            self.check_seen(condition, {*in_scope(found), *outer}, bool(found))
        return self.filtered(found, filters, outer)

    def check_seen(self, condition: Any, visible: Set[Var], possible: bool) -> None:
        """A comparison that no solution could pass is surely a mistake."""
        node = unwrap(condition)
        if kind_of(node) == "RelationalExpression" and possible:
            for variable in mentions(node).keys() - visible:
                raise unsupported(
                    f"FILTER on ?{variable.name}, which its own group does not bind,",
                    "move the FILTER into the braces that hold the variable's pattern",
                )

    def patterns(self, node: Any, outer: Domain) -> tuple[Cases, list[Any]]:
        """A group without its filters, and those. MINUS and OPTIONAL apply to what precedes."""
        if node.name != "GroupGraphPatternSub":
            raise refusal(node.name)
        self.count(1 / 16)
        found, filters, basic = UNIT, [], id(node)
        for at, part in enumerate(node.part or ()):
            if part.name == "Filter":
                filters.append(part.expr)
                continue
            if part.name == "TriplesBlock":
                terms = [term for triples in part.triples for term in triples]
                for head, path, tail in zip(terms[::3], terms[1::3], terms[2::3], strict=True):
                    ends = self.term(head, basic), self.term(tail, basic)
                    found = both(found, self.path(path, *ends))
                continue
            basic = id(part)
            if part.name == "GroupOrUnionGraphPattern":
                found = both(found, self.union([self.group(g, outer) for g in part.graph], part))
            elif part.name == "MinusGraphPattern":
                found = self.minus(found, part.graph, outer)
            elif part.name == "OptionalGraphPattern":
                found = self.optional(found, part.graph, outer)
            elif part.name == "InlineData":
                found = both(found, self.values(part))
            elif part.name == "Bind":
                check_new(variable := Var(str(part.var)), introduced(node.part[:at]) | outer)
                found = self.bind(found, variable, part.expr, outer)
            else:
                raise refusal(part.name)
            Query((), fol.And(tuple(found.values()))).check_size()  # Each part may double the size.
        return found, filters

    def minus(self, left: Cases, node: Any, outer: Domain) -> Cases:
        right = self.existentially(partial(self.group, node, _NONE))
        shared = in_scope(left) & in_scope(right)
        if outer and (not shared or outer & mentions(node).keys()):
            # Engines disagree on whether outer variables count as shared.
            what = "MINUS inside EXISTS, on an outer variable or on no shared one,"
            raise unsupported(what, "use FILTER NOT EXISTS")
        if not shared:
            warning = "a MINUS shares no variable with what precedes it, so it removes nothing"
            self.warnings.add(warning)

        def absent(domain: Domain) -> Cases:
            found = [formula for bound, formula in right.items() if bound & domain]
            return {_NONE: _negate(closed(found, domain))}

        return extend(left, shared, absent)

    def optional(self, left: Cases, node: Any, outer: Domain) -> Cases:
        """A solution stays as it is unless recorded facts extend it. Predicted ones may too."""
        right, filters = self.patterns(node, outer)

        def options(domain: Domain) -> Cases:
            found = self.filtered(right, filters, domain | outer)
            absent = _negate(fol.as_known(closed(found.values(), domain | outer)))
            every = [*((bound | domain, f) for bound, f in found.items()), (domain, absent)]
            return self.padded(gather(every), node)

        return extend(left, mentions(node).keys(), options)

    def values(self, node: Any) -> Cases:
        variables = [Var(str(variable)) for variable in node.var or ()]
        if len(set(variables)) < len(variables):
            raise QueryError("SPARQL: a variable is listed twice in this VALUES")
        self.branched = True
        tags = [] if self.repeats is Repeats.IGNORED else [next(self.tags)]
        found: dict[tuple[Var, ...], list[tuple[Any, ...]]] = {}
        for number, row in enumerate(node.value or ()):
            cells = list(row) if kind_of(row) == "ParseResults" else [row]
            if not variables and kind_of(row) == "URIRef":
                cells = []
            if len(cells) != len(variables):
                raise QueryError(f"SPARQL: each row of this VALUES needs {len(variables)} terms")
            pairs = zip(variables, cells, strict=True)
            given = {v: self.term(c) for v, c in pairs if type(c) is not str}  # UNDEF is a str.
            found.setdefault((*given, *tags), []).append((*given.values(), *[number] * len(tags)))
        tables: Cases = {frozenset(v): fol.OneOf(v, tuple(rows)) for v, rows in found.items()}
        return self.padded(tables, node)

    def bind(self, left: Cases, variable: Var, node: Any, outer: Domain) -> Cases:
        """The cases of ``left``, extended by ``(node AS ?variable)``."""
        if not isinstance(term := self.term(unwrap(node)), Var):
            return both(left, _case(fol.OneOf((variable,), ((term,),))))
        same: Cases = {frozenset([variable]): fol.Compare("is", variable, term)}
        return extend(left, {term}, lambda domain: same if term in domain | outer else UNIT)

    def filtered(self, found: Cases, filters: list[Any], outer: Domain) -> Cases:
        """The cases with ``filters`` applied, which see the ``outer`` variables too."""

        def passes(domain: Domain) -> Cases:
            conditions = [self.condition(node, domain | outer, True) for node in filters]
            tests = fol.operands(fol.And, fol.join(fol.And, conditions))
            return {_NONE: fol.join(fol.And, [self.once(test) for test in tests])}

        return extend(found, mentions(filters).keys(), passes)

    def condition(
        self, node: Any, visible: Domain, truth: bool, compare: Comparison | None = None
    ) -> Formula:
        """That ``node`` comes to ``truth``. An error, such as an unbound variable, is neither."""
        node, inner = unwrap(node), partial(self.condition, visible=visible, compare=compare)
        compare = compare or partial(self.comparison, visible)
        match kind := kind_of(node):
            case "ConditionalAndExpression" | "ConditionalOrExpression":
                tests = [inner(part, truth=truth) for part in (node.expr, *node.other)]
                return _connect((kind == "ConditionalAndExpression") == truth, tests)
            case "UnaryNot":
                return inner(node.expr, truth=not truth)
            case "Builtin_EXISTS" | "Builtin_NOTEXISTS":
                pattern = self.existentially(partial(self.group, node.graph, visible))
                found = closed(pattern.values(), visible)
                return found if (kind == "Builtin_EXISTS") == truth else _negate(found)
            case "Builtin_BOUND":
                return TRUE if (Var(str(node.arg)) in visible) == truth else FALSE
            case "Builtin_sameTerm":
                return compare("is" if truth else "is not", node.arg1, node.arg2)
            case "Builtin_LANGMATCHES":
                return self.language(node.arg1, node.arg2, visible, True, truth)
            case "RelationalExpression" if node.op.endswith("IN"):
                # An empty list is parsed as the IRI rdf:nil.
                others = [] if kind_of(node.other) == "URIRef" else node.other
                op = "=" if (node.op == "IN") == truth else "!="
                return _connect(op == "!=", [compare(op, node.expr, other) for other in others])
            case "RelationalExpression":
                return compare(node.op if truth else NEGATED[node.op], node.expr, node.other)
        raise unsupported("a FILTER on a bare term") if kind in _TERMS else refusal(kind)

    def comparison(self, visible: Domain, op: str, left: Any, right: Any) -> Formula:
        sides = unwrap(left), unwrap(right)
        for tagged, other in sides, sides[::-1]:
            if kind_of(tagged) == "Builtin_LANG" and op in ("=", "!="):
                return self.language(tagged, other, visible, False, op == "=")
        found = fol.Compare(op, *map(self.term, sides))
        return found if fol.free(found).keys() <= visible else FALSE

    def language(
        self, tagged: Any, wanted: Any, visible: Domain, by_range: bool, truth: bool
    ) -> Formula:
        tagged, language = unwrap(tagged), self.term(unwrap(wanted))
        plain = isinstance(language, Literal) and language.is_plain
        if kind_of(tagged) != "Builtin_LANG" or not plain:
            raise refusal("Builtin_LANG")
        if not isinstance(variable := self.term(unwrap(tagged.arg)), Var):
            raise unsupported("LANG of a constant")
        if not by_range and str(language)[:1].isupper():  # The case that the file had is not kept.
            raise unsupported("a language in capitals", "write it in lower case")
        found = fol.Language(variable, str(language), by_range, truth)
        return found if variable in visible else FALSE

    def path(self, node: Any, head: Term, tail: Term) -> Cases:
        match kind := kind_of(node):
            case "PathAlternative":
                return self.union([self.path(part, head, tail) for part in node.part])
            case "PathSequence":
                found, stops = UNIT, [head, *(next(self.fresh) for _ in node.part[1:]), tail]
                for step in map(self.path, node.part, stops, stops[1:], strict=False):
                    found = both(found, step)
                return found
            case "PathEltOrInverse":
                return self.path(node.part, tail, head)
            case "PathElt" if node.mod:
                ends = next(self.tags), next(self.tags)
                optional = node.mod == "?"
                between = (head, tail) if optional else ends
                steps = self.existentially(partial(self.path, node.part, *between)).values()
                move = closed(steps, {end for end in between if isinstance(end, Var)})
                if optional:
                    return _case(self.once(fol.Or((fol.Closure(ends, FALSE, head, tail, 0), move))))
                return _case(fol.Closure(ends, move, head, tail, int(node.mod == "+")))
            case "PathElt":
                return self.path(node.part, head, tail)
            case "PathNegatedPropertySet":
                return self.union(self.negated_set(list(node.part or ()), head, tail))
            case "URIRef" | "pname" | "Variable":
                return _case(self.atom(self.term(node), head, tail))
        raise refusal(kind)

    def count(self, atoms: float) -> None:
        """Stop early: a path before a list of objects multiplies, and so do cases and filters."""
        self.atoms += atoms
        if self.atoms > 2 * MAX_ATOMS:
            raise QueryError(f"a query may have at most {MAX_ATOMS} atoms")

    def atom(self, relation: Term, head: Term, tail: Term) -> fol.Atom:
        self.count(1)
        return fol.Atom(relation, head, tail)

    def negated_set(self, listed: list[Any], head: Term, tail: Term) -> list[Cases]:
        """``!(a|^b)`` is any other relation forwards, or any other backwards."""
        excluded: dict[bool, list[str]] = {} if listed else {False: []}
        for before, node in zip([None, *listed], listed, strict=False):
            if str(node) != INVERSE:
                excluded.setdefault(str(before) == INVERSE, []).append(self.name(node))
        branches = []
        for inverse, names in excluded.items():
            relation = next(self.tags)
            atom = self.atom(relation, *((tail, head) if inverse else (head, tail)))
            branches.append(_case(fol.And((atom, fol.OtherRelation(relation, tuple(names))))))
        return branches

    def name(self, node: Any) -> str:
        if kind_of(node) == "URIRef":
            return self.namespaces.iri(str(node))
        return self.namespaces.prefixed(node.prefix or "", node.localname or "")

    def term(self, node: Any, basic: object = None) -> Term:
        """The term for ``node``. ``basic`` identifies the basic pattern that it is in."""
        match kind := kind_of(node):
            case "Variable":
                return Var(str(node))
            case "BNode":
                if str(node) not in self.blanks:
                    self.blanks[str(node)] = next(self.fresh), basic
                variable, home = self.blanks[str(node)]
                if home != basic:
                    raise QueryError(f"SPARQL: _:{node} is in two basic patterns: use a ?variable")
                return variable
            case "URIRef" | "pname":
                return self.name(node)
            case "literal":
                datatype = STRING if node.datatype is None else self.name(node.datatype)
                return Literal(str(node.string), str.__str__(datatype), str(node.lang or ""))
            case "Literal":
                return Literal(str(node), str(node.datatype))
        raise refusal(kind)


def _connect(every: bool, tests: list[Formula]) -> Formula:
    """The formula that ``every`` one of ``tests`` holds, or else that any does."""
    kind, decisive = (fol.And, FALSE) if every else (fol.Or, TRUE)
    return decisive if any(test is decisive for test in tests) else fol.join(kind, tests)
