"""From a query in any spelling to the engine that suits it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from qgraph.asking.answers import Answer, Answers
from qgraph.asking.assembly import explained, listed
from qgraph.asking.by_joins import JoinFindings
from qgraph.asking.by_sets import SetFindings
from qgraph.asking.filters import Filtered, find_filters, without
from qgraph.asking.hints import hints
from qgraph.asking.witnesses import WitnessWriter
from qgraph.engine.plan import Step, StepKind, plan
from qgraph.errors import QueryError, at_least
from qgraph.joins.plan import Planner
from qgraph.kg.terms import Terms, Universe
from qgraph.limits import BUDGETS
from qgraph.methods.base import Method
from qgraph.methods.search import Exact, Propagate
from qgraph.query.formula import Query, Var
from qgraph.query.group import Group
from qgraph.query.resolve import Resolved, resolve
from qgraph.query.shape import ANSWER, Encoded, encode_scoped, parse
from qgraph.query.spelling import spell_query, to_formula
from qgraph.query.text import to_text

if TYPE_CHECKING:
    from qgraph.query.batch import Queries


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
) -> Answers:
    """See :meth:`Model.ask`. ``count`` is the number of witnesses for each answer."""
    at_least(1, top=None if top == "auto" else top)
    if not 0 <= count <= BUDGETS.witnesses:
        raise QueryError(f"an answer can have 0 to {BUDGETS.witnesses} witnesses, not {count}")
    resolved, graph = read(query, terms)
    if top == "auto":
        top = 10 if resolved.query.limit is None else None
    filtered = _route(resolved, graph, method)
    if (graph := filtered.graph) and not filtered.filters and not terms.has_embedded_literals:
        resolved = replace(resolved, universe=Universe(terms.plain, False))
        filtered = filtered._replace(whole=resolved)
    found = (SetFindings if graph else JoinFindings)(filtered, method, top, count, new)
    answers: Sequence[Answer] = listed(found, resolved)
    if count:
        answers = explained(answers, found, WitnessWriter(filtered, method))
    if not isinstance(query, str) and graph and not filtered.filters:
        query = spell_query(graph, terms.vocabulary)
    elif not isinstance(query, str):
        query = to_text(resolved.query, resolved.label, resolved.relation_label)
    notes = [*resolved.notes, *hints(resolved, found.num_known > 0), *found.notes]
    variables = tuple(f"?{variable.name}" for variable in resolved.query.head)
    return Answers(query, method.name, answers, found.num_known, notes, variables, found.plan)


def _route(resolved: Resolved, graph: Encoded | None, method: Method) -> Filtered:
    """What to search for, and by which engine. A query that came as a ``graph`` keeps it."""
    can_join = isinstance(method, Exact | Propagate)  # They score recorded edges at 1.
    filters = find_filters(resolved) if isinstance(method, Propagate) else []
    filtered = without(resolved, filters)
    core = filtered.core
    if core.query.limit:  # Sets can stop at a limit too.
        core = replace(core, query=replace(core.query, limit=None))
    if not core.form:
        graph = graph if graph and not filters else encode_scoped(core.query)
        if not can_join or not _needs_joins(graph, core):
            return filtered._replace(graph=graph)
    if not can_join:
        raise QueryError(
            f"{method.name} cannot answer a query with {resolved.form}: use the method propagate, "
            "or exact for the known answers alone"
        )
    # Joins can start from a filter that excludes something, and so spend their budget on the rest.
    return without(resolved, [one for one in filters if one.allowed.all()])


def _cuts(step: Step) -> Iterator[Step]:
    for inner in step.walk():
        if inner.kind == StepKind.CUT:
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
    bindings = planner.terms.num_entities ** (step.nested_cuts + 1)
    return bindings > BUDGETS.quick_cut_bindings and not planner.ranges
