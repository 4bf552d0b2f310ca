"""Looking at rdflib's parse tree. Its algebra is not used: that reorders and drops patterns."""

from collections import Counter
from collections.abc import Container, Iterator
from typing import Any

from qgraph.errors import QueryError
from qgraph.query.formula import Var
from qgraph.query.sparql.syntax import unsupported

_SPELLINGS = {
    "ConstructQuery": "CONSTRUCT",
    "DescribeQuery": "DESCRIBE",
    "datasetClause": "FROM",
    "GraphGraphPattern": "GRAPH",
    "ServiceGraphPattern": "SERVICE",
    "SubSelect": "a subquery",
    "DistinctPath": "DISTINCT in a path",
    "Function": "a function call",
    "Aggregate_Count": "COUNT outside SELECT, HAVING and ORDER BY",
    "Aggregate_GroupConcat": "GROUP_CONCAT",
    "Builtin_LANG": "LANG, other than with = or != and a string, or in LANGMATCHES,",
    **dict.fromkeys(
        ("RelationalExpression", "ConditionalAndExpression", "ConditionalOrExpression", "UnaryNot"),
        "a condition as a value",
    ),
    **dict.fromkeys(
        ("AdditiveExpression", "MultiplicativeExpression", "UnaryPlus", "UnaryMinus"), "arithmetic"
    ),
}
_ADVICE = {
    "datasetClause": "only the model's own graph is queried",
    "GraphGraphPattern": "named graphs are merged when they are read",
}


def kind_of(node: Any) -> str:
    return node.name if isinstance(node, dict) else type(node).__name__  # type: ignore[attr-defined]


def refusal(kind: str) -> QueryError:
    what = _SPELLINGS.get(kind) or kind.partition("_")[2].upper() or kind
    if kind.startswith("Aggregate") and kind not in _SPELLINGS:
        return unsupported(what, "COUNT is the only aggregate")
    return unsupported(what, _ADVICE.get(kind, ""))


def check_new(variable: Var, taken: Container[Var]) -> None:
    if variable in taken:
        raise QueryError(f"SPARQL: AS needs a new variable, and ?{variable.name} is bound")


def unwrap(node: Any) -> Any:
    """Skip the levels of operator precedence that hold no operator."""
    while kind_of(node).endswith("Expression") and node.other is None:
        node = node.expr
    return node


def _children(node: Any) -> list[Any]:
    if isinstance(node, dict):
        return list(dict.values(node))
    return [] if node is None or isinstance(node, str) else list(node)


def nodes(node: Any) -> Iterator[Any]:
    """``node`` and all beneath it, in the order of the text."""
    stack = [node]
    while stack:
        yield (node := stack.pop())
        stack += reversed(_children(node))


def mentions(node: Any) -> Counter[Var]:
    """How often each variable stands in ``node``, in the order of the text."""
    return Counter(Var(str(part)) for part in nodes(node) if kind_of(part) == "Variable")


def introduced(node: Any) -> set[Var]:
    """The variables that some patterns bring into scope, whether or not they can ever bind them."""
    match kind_of(node):
        case "Filter" | "MinusGraphPattern":
            return set()
        case "Bind":
            return {Var(str(node.var))}
        case "Variable":
            return {Var(str(node))}
    return set().union(*map(introduced, _children(node)))
