"""Mining path rules: list the paths between the ends of facts, then count how often each holds."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from qgraph.compiled import host, in_parts, kernel
from qgraph.evidence.adjacency import Adjacency, find_pair, inverse_role, locate
from qgraph.evidence.facts import Facts
from qgraph.evidence.walks import BACKWARD, ENTITY, FORWARD, NODE, Trie, Walk, walk
from qgraph.kg.index import FactIndex
from qgraph.kg.inverses import inverse_of
from qgraph.tensors import Draws, find, rank_within, spans

STEPS = 4
_FACTS = 30_000  # The ends of so many facts are searched for paths, as many for each relation.
_FANS = 24, 8  # The search takes so many edges from an end, and from each neighbour of it.
_MET = 4  # So many halves of paths are joined to one from the other end.
_BREADTHS, _HALVES = (256, 64, 16, 8, 4, 2), 3_000_000  # A wider search lists only so many.
_SPARSE = 12  # Up to this mean degree, paths may have four steps.
_CANDIDATES, _KEPT = 200, 100  # Each relation has so many rules tried, and kept.
_WALKS = 60_000  # Candidates are walked from so many heads, as many for each first step.
_FEW_PAIRS = 8000  # A graph with no more pairs can afford more of those walks.
_BUDGET = 256
_PRIOR_PAIRS = 200  # The counts from another graph weigh no more than this.

type Mined = dict[str, Tensor]
"""The tables of :class:`~qgraph.evidence.paths.Paths`."""


class Counts(NamedTuple):
    """What was seen of some rules. Each field is ``[rules]``, and a fact is a *hit*.

    Attributes:
        pairs, hits: The pairs that the path joins.
        with_head, with_tail: Those whose head, or whose tail, has an edge of the relation.
        forward, forward_hits, backward, backward_hits: The mass of the walks, as in a ``Walk``.
    """

    pairs: Tensor
    hits: Tensor
    with_head: Tensor
    with_tail: Tensor
    forward: Tensor
    backward: Tensor
    forward_hits: Tensor
    backward_hits: Tensor

    @property
    def confidence(self) -> Tensor:
        """The share of hits, which stays low until there are a few pairs to go by."""
        return self.hits / (self.pairs + 2)

    def rates(self) -> tuple[Tensor, Tensor]:
        """The share of the forward and of the backward mass that ends at a hit."""
        prior = 1 + 2 / self.pairs.clamp(min=1e-9)
        forward = self.forward_hits / (self.forward * prior + 1e-20)
        return forward, self.backward_hits / (self.backward * prior + 1e-20)

    def from_other_end(self) -> Counts:
        """The counts of the same rules for the inverse relation."""
        ends, mass = (self.with_tail, self.with_head), (self.backward, self.forward)
        return Counts(self.pairs, self.hits, *ends, *mass, self.backward_hits, self.forward_hits)


def reverse(bodies: Tensor) -> Tensor:
    """The paths ``[n, steps]``, padded with -1, as they are walked from their other end."""
    steps = torch.arange(bodies.shape[1], device=bodies.device)
    place = (bodies >= 0).sum(1, keepdim=True) - 1 - steps
    return torch.where(place >= 0, inverse_of(bodies.gather(1, place.clamp(min=0))), -1)


class _Halves(NamedTuple):
    """Paths from one end of some facts: ``stops`` and ``steps`` are ``[n, length]``."""

    fact: Tensor
    stops: Tensor
    steps: Tensor
    weight: Tensor


def _extend(facts: Facts, paths: _Halves, fan: int, draws: Draws) -> _Halves:
    """One more step along about ``fan`` edges, with an equal share for each relation."""
    index, entity = facts.index, paths.stops[:, -1]
    start = index.head_ptr[entity]
    roles = index.head_ptr[entity + 1] - start
    path, at = draws.spread(start, roles, fan)
    pair = index.pairs_by_head[at]
    start = index.pair_ptr[pair]
    size = index.pair_ptr[pair + 1] - start
    share = torch.where(index.degree[entity] <= fan, fan, (fan // roles.clamp(min=1)).clamp(min=1))
    owner, edge = draws.spread(start, size, share[path])
    back = torch.from_numpy(facts.adjacency.in_degree[host(edge)]).to(index.device)
    weight = paths.weight[path[owner]] * (size[owner] * back) ** -0.25
    relation, path = index.pairs[pair[owner]] // index.num_entities, path[owner]
    stops = torch.cat([paths.stops[path], index.tails[edge, None]], 1)
    steps = torch.cat([paths.steps[path], relation[:, None]], 1)
    return _Halves(paths.fact[path], stops, steps, weight)


def _meet(left: _Halves, right: _Halves, width: int, most: int) -> tuple[Tensor, Tensor, Tensor]:
    """The fact, steps and weight of each path of two halves that visits no entity twice.

    A left half is joined to at ``most`` so many right ones.
    """
    keys, order = (right.fact * width + right.stops[:, -1]).sort(stable=True)
    wanted = left.fact * width + left.stops[:, -1]
    start = torch.searchsorted(keys, wanted)
    a, b = spans(start, (torch.searchsorted(keys, wanted, right=True) - start).clamp_(max=most))
    b = order[b]
    stops = torch.cat([left.stops[a], right.stops[b, :-1]], 1).sort(1).values
    simple = (stops.diff(dim=1) != 0).all(1)
    a, b = a[simple], b[simple]
    steps = torch.cat([left.steps[a], inverse_of(right.steps[b].flip(1))], 1)
    steps = torch.nn.functional.pad(steps, (0, STEPS - steps.shape[1]), value=-1)
    return left.fact[a], steps, left.weight[a] * right.weight[b]


def _distinct(rows: Tensor) -> tuple[Tensor, Tensor]:
    """``rows.unique(dim=0, return_inverse=True)``, a column at a time, which is far faster."""
    place = rows.new_zeros(len(rows))
    for column in rows.T if len(rows) else ():
        keys, place = (place * (int(column.max()) + 2) + column + 1).unique(return_inverse=True)
    found = rows.new_empty(len(keys) if len(rows) else 0, rows.shape[1])
    return found.index_put_((place,), rows), place


def is_sparse(index: FactIndex) -> bool:
    return len(index.tails) <= _SPARSE * index.num_entities


def candidates(
    facts: Facts, draws: Draws, relations: Tensor | None = None, breadth: int = 1
) -> Tensor:
    """``[rules, 1 + STEPS]``: for each of ``relations``, the paths that most often join its ends.

    A path counts for less the more ways it branches, or those through hubs would be all there is.
    The search samples the edges of a hub, and ``breadth`` multiplies how many it takes.
    """
    index = facts.index
    if relations is None:
        relations = torch.arange(0, index.num_relations, 2, device=index.device)
    start = index.edge_ptr[relations]
    size = index.edge_ptr[relations + 1] - start
    owner, edge = draws.spread(start, size, min(max(_FACTS // len(relations), 30), 2000))
    near_fan, far_fan = (breadth * fan for fan in _FANS)
    rules, merits = [], []
    for relation, edges in zip(relations[owner].split(2048), edge.split(2048), strict=True):
        ids, halves = torch.arange(len(edges), device=index.device), []
        no_steps, whole = ids.new_empty(len(ids), 0), torch.ones_like(ids).float()
        for end in (index.heads[edges], index.tails[edges]):
            none = _Halves(ids, end[:, None], no_steps, whole)
            first_step = _extend(facts, none, near_fan, draws)
            one_step = _extend(facts, none, 8 * near_fan, draws)
            halves.append((one_step, _extend(facts, first_step, far_fan, draws)))
        (near, far), (last, before) = halves
        sides = [(near, last), (far, last), (near, before)] + [(far, before)] * is_sparse(index)
        paths = (_meet(a, b, index.num_entities, _MET * breadth) for a, b in sides)
        fact, steps, weight = map(torch.cat, zip(*paths, strict=True))
        found, rule = _distinct(torch.cat([relation[fact, None], steps], 1))
        keys, place = (rule * len(ids) + fact).unique(return_inverse=True)
        best = weight.new_zeros(len(keys)).scatter_reduce_(0, place, weight, "amax")
        rules.append(found)
        merits.append(weight.new_zeros(len(found)).index_add_(0, keys // len(ids), best))
    found, rule = _distinct(torch.cat(rules))
    merit = torch.zeros(len(found), device=index.device).index_add_(0, rule, torch.cat(merits))
    return found[rank_within(found[:, 0], merit) < _CANDIDATES * breadth]


def affordable_breadth(index: FactIndex) -> int:
    """The greatest ``breadth`` for :func:`candidates` that takes about a second.

    In a small and sparse graph it finds every path, so that no rule depends on the seed.
    """
    at_end, at_middle = index.degree[index.heads], index.degree[index.tails]
    for breadth in _BREADTHS:
        near_fan, far_fan = (breadth * fan for fan in _FANS)
        if (at_end.clamp(max=near_fan) * at_middle.clamp(max=far_fan)).sum() <= _HALVES:
            return breadth
    return 1


def _heads(index: FactIndex, starts: Tensor, draws: Draws) -> tuple[Tensor, ...]:
    """For ``starts`` ``[n, 2]`` of a relation and a first step, a sample of the step's heads.

    Gives each one's start, the entity, and how many it stands for. Heads that have the relation
    are drawn apart from the others, since only they can have hits.
    """
    least = 8 if len(index.pairs) > _FEW_PAIRS else 512
    each = min(max(_WALKS // len(starts) // 2, least), 2000)
    first, size = index.pairs_of(starts[:, 1])
    start, pair = draws.spread(first, size, 16 * each)
    heads = index.pairs[pair] % index.num_entities
    stratum = 2 * start + find(index.pairs, starts[start, 0] * index.num_entities + heads)[1]
    members = stratum.bincount()[stratum]
    quota = torch.where(stratum % 2 == 1, 3 * each // 2, each // 2)
    weight = (size / size.clamp(max=16 * each))[start] * members / members.clamp(max=quota)
    kept = rank_within(stratum, draws.uniform(len(stratum))) < quota
    return start[kept], heads[kept], weight[kept]


@kernel
def _tally(
    graph: Adjacency,
    trie: Trie,
    heads: ndarray,
    roots: ndarray,
    relations: ndarray,
    weights: ndarray,
    nothing: ndarray,
    state: Walk,
    totals: ndarray,
) -> None:
    """Add each weighted row's ``Counts`` to ``totals``, and in a last column its plain pairs."""
    first, role, start, size, tails, _, _, marks, shift = graph
    stops, mass = state.stops, state.mass
    for row in range(len(heads)):
        head, relation, weight = heads[row], relations[row], weights[row]
        own = find_pair(marks, shift, first, role, head, relation)
        for stop in range(walk(graph, trie, head, roots[row], nothing, np.int64(-1), state)):
            tail, rule = stops[stop, ENTITY], trie.rule[stops[stop, NODE]]
            if rule >= 0:
                hit = own >= 0 and locate(tails, start[own], size[own], tail) >= 0
                entered = find_pair(marks, shift, first, role, tail, inverse_role(relation)) >= 0
                ahead, behind = mass[stop, FORWARD] * 1.0, mass[stop, BACKWARD] * 1.0
                seen = 1.0, hit * 1.0, (own >= 0) * 1.0, entered * 1.0
                for column, x in enumerate((*seen, ahead, behind, hit * ahead, hit * behind)):
                    totals[rule, column] += weight * x
                totals[rule, -1] += 1


def count(facts: Facts, rules: Tensor, draws: Draws) -> Tensor:
    """``[rules, len(Counts)]`` for ``rules`` ``[rules, 1 + STEPS]``, walked from both ends.

    The sample is weighted, and then scaled back to the number of pairs that were really seen.
    """
    index, graph = facts.index, facts.adjacency
    relations = torch.cat([rules[:, 0], inverse_of(rules[:, 0])])
    bodies = torch.cat([rules[:, 1:], reverse(rules[:, 1:])])
    starts, root = _distinct(torch.stack([relations, bodies[:, 0]], 1))
    trie = Trie.of(root, bodies, torch.ones_like(root).float(), len(starts))
    start, heads, weight = map(host, _heads(index, starts, draws))
    totals, owner = np.zeros((len(bodies), len(Counts._fields) + 1)), host(starts[:, 0])

    def work(roots: slice) -> None:  # No two roots share a rule.
        part = slice(*np.searchsorted(start, [roots.start, roots.stop]))
        rows = heads[part], start[part], owner[start[part]], weight[part], np.empty((0, 3), "i8")
        _tally(graph, trie, *rows, Walk.empty(graph, trie, _BUDGET), totals)

    in_parts(work, len(starts), len(starts) // 64 + 1)
    sums = torch.from_numpy(totals).float().T.to(index.device)
    sums = sums[:-1] * (sums[-1] / sums[0].clamp(min=1))
    ahead, behind = sums.chunk(2, 1)
    return ((ahead + torch.stack(Counts(*behind).from_other_end())) / 2).T


def best_rules(facts: Facts, rules: Tensor, draws: Draws, prior: Mined | None = None) -> Mined:
    """Those of the candidate ``rules`` that hold best. Their counts add to a ``prior``'s."""
    if prior is not None:
        earlier = torch.cat([prior["relation"][:, None], prior["bodies"]], 1)
        rules, place = _distinct(torch.cat([earlier, rules]))
    counts = torch.zeros(len(rules), len(Counts._fields), device=rules.device)
    if len(rules):
        counts += count(facts, rules, draws)
    if prior is not None:
        weight = 1 / (1 + Counts(*prior["counts"].T).pairs / _PRIOR_PAIRS)
        counts.index_add_(0, place[: len(earlier)], prior["counts"] * weight[:, None])
    seen = Counts(*counts.T)
    forward, backward = seen.rates()
    merit = seen.hits.sqrt() * (seen.confidence + (forward * backward).sqrt())
    kept = (seen.hits > 0) & (rank_within(rules[:, 0], merit) < _KEPT)
    return {"relation": rules[kept, 0], "bodies": rules[kept, 1:], "counts": counts[kept]}
