"""What ``draw_variables`` shows of each variable: its vector, and the entities that may fill it."""

from typing import Any

from torch import Tensor

from qgraph.engine.family import Family
from qgraph.errors import QueryError
from qgraph.methods.vectors import VectorMethod
from qgraph.model import Model
from qgraph.query.formula import Exists, Query, Var
from qgraph.query.group import Group
from qgraph.query.shape import ANSWER, Encoded, Op, Part
from qgraph.query.spelling import to_formula

_PLAUSIBLE = 0.1  # An entity needs this share of the best filler's score.


def variable_vectors(query: Encoded, model: Model, **options: Any) -> dict[int, Tensor]:
    """Var2Vec's vector ``[dim]`` for each variable's node. The answer has none."""
    method = model.snapshot.method("var2vec", **options)
    assert isinstance(method, VectorMethod)
    group = Group.gather([query], [0])
    group.check(model.vocabulary)
    _, x = method.vectors([Family.of(group, method.plan(group.shape)).to(model.device)])
    if len(query.shape.variables) == 1:
        raise QueryError("this query has no variable but its answer, which gets no vector")
    return {node: x[node] for node in sorted(query.shape.variables - {ANSWER})}


def fillers(query: Encoded, node: int, model: Model, top: int) -> list[int]:
    """The best answers of ``propagate`` when the query is asked about this variable instead."""
    shape = query.shape

    def home(part: Part) -> Part:
        """The smallest sub-formula that says all there is about the variable."""
        edges = {e for e in part.edges() if node in (shape.head[e], shape.tail[e])}
        for inner in part.parts:
            negates = inner.op == Op.NOT and node in inner.variables
            if inner.op is not None and not negates and edges <= set(inner.edges()):
                return home(inner)
        return part._replace(op=Op.AND) if part.op == Op.NOT else part

    part = home(shape.root)
    variables = {n: Var(query.name(n)[1:]) for n in sorted(part.variables | part.bound)}
    asked, body = variables.pop(node), to_formula(query, part._replace(bound=frozenset()), {})
    answers = model.ask(Query(asked, Exists(tuple(variables.values()), body)), top=top)
    least = _PLAUSIBLE * max((answer.score for answer in answers), default=0)
    return [model.vocabulary.entities.ids[a.id] for a in answers if a.known or a.score >= least]
