"""From a query in any spelling to the engine that suits it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from qgraph.asking import question, repeats, tuples
from qgraph.asking.answers import Answers
from qgraph.asking.hints import hints
from qgraph.engine.plan import Kind, Step, plan
from qgraph.errors import QueryError
from qgraph.joins import recorded
from qgraph.joins.limits import Clock, Runaway
from qgraph.joins.plan import Planner
from qgraph.joins.search import Search
from qgraph.joins.tables import WAYS
from qgraph.kg.terms import Terms, Universe
from qgraph.methods.base import Method
from qgraph.query.formula import Exists, Or, Query, Var, walk
from qgraph.query.group import Group
from qgraph.query.resolve import Resolved, resolve
from qgraph.query.shape import ANSWER, Encoded, encode, parse
from qgraph.query.spelling import to_formula
from qgraph.query.text import to_text

if TYPE_CHECKING:
    from qgraph.query.batch import Queries

_COUNTED = 2**22  # bindings that a query over sets of entities may spend on counting witnesses
_ENUMERABLE = 2**16  # bindings of a query's cut variables that sets of entities get through quickly


def read(query: Queries, terms: Terms) -> tuple[Resolved, Encoded | None]:
    """The query in ids, and also as a graph if it came as one."""
    if isinstance(query, str | Query):
        return resolve(parse(query) if isinstance(query, str) else query, terms), None
    from qgraph.query.batch import unbatch

    found = unbatch(query, terms.vocabulary)
    if len(found) != 1:
        raise QueryError(f"ask takes one query, not {len(found)}: use score or top_k")
    Group.gather(found, [0]).check(terms.vocabulary)
    answer = Var(found[0].name(ANSWER)[1:])
    return resolve(Query(answer, to_formula(found[0], found[0].shape.root, {})), terms), found[0]


def ask(
    query: Queries,
    terms: Terms,
    method: Method,
    top: int | None | Literal["auto"],
    count: int,
    new: bool,
    clock: Clock,
) -> Answers:
    """See :meth:`Model.ask`. ``count`` is the number of witnesses for each answer."""
    resolved, graph = read(query, terms)
    text, limit = query if isinstance(query, str) else None, resolved.query.limit
    if top == "auto":
        top = 10 if limit is None else None
    whole = replace(resolved, query=replace(resolved.query, limit=None)) if limit else resolved
    graph = None if whole.form else graph or encode(whole.query)
    if graph is None or (tuples.can_answer(method) and _needs_joins(graph, resolved)):
        text = text or to_text(resolved.query, resolved.label, resolved.relation_label)
        answers = tuples.ask(resolved, text, method, top, count, new, clock)
    else:
        typed, terms = terms, terms.plain
        top = min((n for n in (top, limit) if n), default=None)
        repeating = resolved.query.solutions is not None
        ways, notes = (None, []) if new and not repeating else _ways(resolved.query, terms, clock)
        most = min(top or terms.num_entities, terms.num_entities)
        answers = question.ask(graph, terms.vocabulary, text, method, most, count, new, ways)
        total = repeats.total(ways) if repeating and ways is not None else answers.num_known
        answers = replace(
            answers, num_known=min(total, limit or total), notes=notes + answers.notes
        )
        if typed.has_embedded_literals:
            ids = terms.vocabulary.entities.ids
            found = tuple(answer._replace(ids=(typed.names[ids[answer.id]],)) for answer in answers)
            answers = replace(answers, answers=found)
        answers = repeats.repeated(answers, top) if repeating else answers
    notes = [*resolved.notes, *hints(resolved, terms.edges, answers.num_known > 0), *answers.notes]
    return replace(answers, notes=notes)


def _cuts(step: Step) -> Iterator[Step]:
    for inner in step.walk():
        if inner.kind == Kind.CUT:
            yield inner
            yield from (cut for part in (inner.cut.weight, inner.cut.body) for cut in _cuts(part))


def _needs_joins(graph: Encoded, resolved: Resolved) -> bool:
    """Whether a query's cycles would have sets of entities computed for too many bindings.

    Sets still do better where a variable is in no positive atom, as they can be nearly everything.
    """
    try:
        step = plan(graph.shape)
    except QueryError:
        return True
    if step.nested_cuts < 2 and all(cut.anchored for cut in _cuts(step)):
        return False
    planner = Planner(resolved.universe, False)
    planner.plan(resolved.query.body, (), resolved.query.head)
    return planner.terms.num_entities ** (step.nested_cuts + 1) > _ENUMERABLE and not planner.ranges


def _ways(query: Query, terms: Terms, clock: Clock) -> tuple[np.ndarray | None, list[str]]:
    """Each entity's number ``[entities]`` of recorded witnesses if any can have two, and notes."""
    formula = query.solutions or query.body
    if not isinstance(formula, Exists) and not any(isinstance(p, Or) for p in walk(formula)):
        return None, []
    universe = Universe(terms, False)
    steps = Planner(universe, False).plan(formula, (), query.head)
    try:
        found = Search(universe, clock, max(_COUNTED, terms.edges.size)).run(steps)
    except Runaway:
        if query.solutions is None:  # The answers do not depend on it.
            return None, ["There are too many witnesses to count, so each known answer shows one."]
        found = recorded.known(formula, query.head, universe, clock)
    return np.bincount(found[query.head[0]], found[WAYS], terms.num_entities), []
