"""Path rules: a path of relations from h to t speaks for ``r(h, t)``.

Mining lists the paths between the ends of facts, and then counts how often each holds.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from qgraph.compiled import host, ids, in_parts, kernel
from qgraph.errors import ModelError
from qgraph.evidence.adjacency import Adjacency, find_pair, inverse_role, locate
from qgraph.evidence.facts import Facts
from qgraph.evidence.source import Clue, Given, Pairs, Reasons, Source
from qgraph.evidence.walks import BACKWARD, ENTITY, FORWARD, NODE, WALKS, Trie, Walk, retrace, walk
from qgraph.kg.index import FactIndex
from qgraph.kg.inverses import inverse_of
from qgraph.tensors import Draws, find, rank_within, spans

BUDGET = 1024
"""The edges that a row may follow at each step of its rules."""

_RULES_TRIED = 12  # So many are tried as reasons for one edge.
_ROWS, _EDGES = 32, 128  # A thread walks so many whole rows, or listed edges, at a time.

STEPS = 4
_FACTS = 30_000  # The ends of so many facts are searched for paths, as many for each relation.
_FANS = 24, 8  # The search takes so many edges from an end, and from each neighbour of it.
_MET = 4  # So many halves of paths are joined to one from the other end.
_BREADTHS, _HALVES = (256, 64, 16, 8, 4, 2), 3_000_000  # A wider search lists only so many.
_SPARSE = 12  # Up to this mean degree, paths may have four steps.
_CANDIDATES, _KEPT = 200, 100  # Each relation has so many rules tried, and kept.
_WALKS = 60_000  # Candidates are walked from so many heads, as many for each first step.
_FEW_PAIRS = 8000  # A graph with no more pairs can afford more of those walks.
_MINING_BUDGET = 256
_PRIOR_PAIRS = 200  # The counts from another graph weigh no more than this.

# The columns of a rule's weights. The first four are its odds, in the order of the features.
_ODDS, FORWARD_RATE, BACKWARD_RATE, SURPRISE, CONFIDENCE, IS_SHORT = 4, *range(4, 9)
# The columns of an edge's features, after the best of those odds.
BEST_AHEAD, BEST_BEHIND, ANY_RULE, SUM_AHEAD, SUM_BEHIND, SUM_WALKS, RULES, SHORT = range(4, 12)
_FEATURES = 12
_LOG_2 = np.log(np.float32(2))


class Paths(Source):
    """A relation and its inverse share their rules, so a fact has the same features from both ends,
    as far as neither walk runs out of its budget.

    Attributes:
        relation: ``[rules]``, even.
        bodies: ``[rules, steps]``, padded with -1.
        counts: ``[rules, len(Counts)]``.
    """

    name = "paths"
    pair_features = (
        *("best confidence", "best sure confidence", "best given the head", "best given the tail"),
        *("best from the head", "best from the tail"),
        *("any rule", "sum from the head", "sum from the tail", "walks", "rules", "short rules"),
    )
    rising = True
    relation: Tensor
    bodies: Tensor
    counts: Tensor

    symmetric = True
    _prepared: tuple[Trie, ndarray] | None = None
    _candidates: Tensor | None = None  # A thorough search keeps these for its folds to count.

    @classmethod
    def fit(cls, given: Given) -> Paths:
        if not given.small:
            return cls._mined(given)
        breadth, device = affordable_breadth(given.facts.index), given.facts.index.device
        candidates = find_candidates(given.facts, Draws(given.seed, device), breadth=breadth)
        found = cls._mined(given, candidates)
        found._candidates = candidates
        return found

    @classmethod
    def _mined(
        cls,
        given: Given,
        candidates: Tensor | None = None,
        relations: Tensor | None = None,
        prior: Paths | None = None,
    ) -> Paths:
        """The best of some ``candidates``, or of those that are found for ``relations``."""
        draws = Draws(given.seed, given.facts.index.device)
        if candidates is None:
            candidates = find_candidates(given.facts, draws, relations)
        return best_rules(given.facts, candidates, draws, prior)

    def for_fold(self, given: Given) -> Source:
        return self._mined(given, self._candidates)

    def transferred(self, given: Given, share: Tensor) -> Source:
        return self._mined(given, prior=self)

    def updated(self, given: Given, new: Tensor, shaken: Tensor) -> Source:
        """In a dense graph, shaken relations keep their rules, which cost more and matter less."""
        outdated = new | shaken if is_sparse(given.facts.index) else new
        if not outdated.any():
            return self
        fresh = self._mined(given, relations=2 * outdated[::2].nonzero()[:, 0])
        old, tables = ~outdated[self.relation], self.named_buffers()
        return Paths(**{k: torch.cat([v[old], getattr(fresh, k)]) for k, v in tables})

    def strength(self, features: Tensor) -> Tensor:
        return features[:, :ANY_RULE].mean(1)  # The best rules come before the sums.

    def rules(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.relation, self.bodies, Counts(*self.counts.T).confidence

    def _prepare(self, given: Given) -> tuple[Trie, ndarray]:
        """The rules for both directions as a trie, and their weights ``[2 * rules, 9]``."""
        if self._prepared is not None:
            return self._prepared
        counts, bodies, relation = Counts(*self.counts.cpu().T), self.bodies.cpu(), self.relation
        (forward, backward), relations = counts.rates(), given.facts.index.num_relations
        ids(relation, relations - 1)
        ids(bodies, relations, least=-1)
        if not len(bodies) == len(relation) == len(forward):
            raise ModelError("the tables of rules do not fit together")
        both = (relation, inverse_of(relation)), (bodies, reverse(bodies)), (forward, backward)
        roots, steps, rates = map(torch.cat, both)
        cases = counts.pairs + 2, counts.pairs + 20, counts.with_head + 2, counts.with_tail + 2
        shares = (counts.hits / torch.stack(cases)).clamp(max=1)
        confidence, short = shares[0], ((bodies >= 0).sum(1) == 2) * 1e-3
        others = forward.clamp(max=1), backward.clamp(max=1), -(-confidence).log1p(), confidence
        weights = torch.stack([*(shares / (1.02 - shares)), *others, short], 1)
        self._prepared = Trie.of(roots, steps, rates, relations), host(weights.repeat(2, 1))
        return self._prepared

    def _reach(self, given: Given, heads: Tensor, relations: Tensor, tails: ndarray) -> Pairs:
        graph, (trie, weights) = given.facts.adjacency, self._prepare(given)
        rows, whole = (*given.on_host(heads, relations), tails), bool((tails < 0).any())

        def work(part: slice) -> tuple[ndarray, ndarray, ndarray]:
            state, some = Walk.empty(graph, trie, BUDGET), [x[part] for x in rows]
            most = len(some[0]) * (len(state.stops) if whole else 1)
            ends, sums = np.empty((most, 2), np.int64), np.empty((most, _FEATURES), np.float32)
            count = _reach(graph, trie, weights, *some, state, ends, sums)
            row = ends[:count, 0] + part.start
            position = row * len(graph.degree) + ends[:count, 1] if whole else row
            return row, _features(sums[:count]), position

        parts = zip(*in_parts(work, len(heads), _ROWS if whole else _EDGES), strict=True)
        return Pairs(*(given.tensor(np.concatenate(field)) for field in parts))

    def pairs(self, given: Given, heads: Tensor, relations: Tensor) -> Pairs:
        return self._reach(given, heads, relations, np.full(len(heads), -1))

    def listed(self, given: Given, edges: Tensor) -> Pairs:
        return self._reach(given, edges[:, 0], edges[:, 1], host(edges[:, 2]))

    def reasons(self, given: Given, edges: Tensor) -> Reasons:
        graph, (trie, weights) = given.facts.adjacency, self._prepare(given)
        heads, relations, hidden = given.on_host(*edges.T[:2])
        most = int(trie.rules[relations].sum())
        found, sums = np.empty((most, 3), np.int64), np.empty((most, _FEATURES), np.float32)
        paths = np.empty((most + 1, trie.depth, 3), np.int64)
        state = Walk.empty(graph, trie, BUDGET)
        rows = host(edges), np.lexsort((heads, relations)), hidden
        count = _explain(graph, trie, weights, *rows, state, found, sums, paths)
        features = _features(sums[:count])
        order = np.lexsort((-features[:, :ANY_RULE].sum(1), found[:count, 0]))
        edge = found[order, 0]
        tried = order[np.arange(count) - np.searchsorted(edge, edge) < _RULES_TRIED]
        edge, rule, steps = found[tried].T
        columns = (x.tolist() for x in (edge, weights[rule, CONFIDENCE], paths[tried], steps))
        clues = [
            Clue(place, confidence, tuple(map(tuple, path[length - 1 :: -1])))
            for place, confidence, path, length in zip(*columns, strict=True)
        ]
        return Reasons(clues, given.tensor(features[tried]))


def _features(sums: ndarray) -> ndarray:
    """Every feature is 0 without a rule, and grows with each rule and each walk."""
    features = sums * np.float32(1e3)
    features += 1
    return np.multiply(np.log(features, out=features), 0.25, out=features)


@kernel
def _add_rule(
    sums: ndarray, at: int, weights: ndarray, rule: int, mass: ndarray, stop: int
) -> None:
    """Count a ``rule`` that ends at ``stop`` into the features ``sums[at]``."""
    ahead, behind, walks = mass[stop, FORWARD], mass[stop, BACKWARD], mass[stop, WALKS]
    if rule >= len(weights) // 2:
        ahead, behind = behind, ahead
    ahead, behind = ahead * weights[rule, FORWARD_RATE], behind * weights[rule, BACKWARD_RATE]
    for best in range(_ODDS):
        sums[at, best] = max(sums[at, best], weights[rule, best])
    sums[at, BEST_AHEAD] = max(sums[at, BEST_AHEAD], ahead)
    sums[at, BEST_BEHIND] = max(sums[at, BEST_BEHIND], behind)
    sums[at, ANY_RULE] += weights[rule, SURPRISE]
    sums[at, SUM_AHEAD] += ahead
    sums[at, SUM_BEHIND] += behind
    log_walks = _LOG_2 if walks == 1 else np.log(walks + np.float32(1))
    sums[at, SUM_WALKS] += weights[rule, CONFIDENCE] * log_walks
    sums[at, RULES] += np.float32(1e-3)
    sums[at, SHORT] += weights[rule, IS_SHORT]


@kernel
def _reach(
    graph: Adjacency,
    trie: Trie,
    weights: ndarray,
    heads: ndarray,
    relations: ndarray,
    hidden: ndarray,
    tails: ndarray,
    state: Walk,
    ends: ndarray,
    sums: ndarray,
) -> int:
    """Write the (row, entity) that rules reach to ``ends``, with their ``sums``, and count them.

    A row's tail is the only entity that is wanted, unless it is -1. Neighbouring rows that differ
    only by their tails share one walk.
    """
    stops, mass, slot, count = state.stops, state.mass, state.slot, 0
    reached, shares = 0, False
    for row in range(len(heads)):
        head, relation, tail, begin = heads[row], relations[row], tails[row], count
        walked, shares = shares, row + 1 < len(heads) and not hidden.shape[1]
        shares = shares and heads[row + 1] == head and relations[row + 1] == relation
        if not walked:
            reached = walk(graph, trie, head, relation, hidden[row], -1 if shares else tail, state)
        for stop in range(reached):
            entity, rule = stops[stop, ENTITY], trie.rule[np.uint32(stops[stop, NODE])]
            if rule < 0 or (tail >= 0 and entity != tail):
                continue
            at = np.uint32(slot[np.uint32(entity)])
            if not (begin <= at < count and ends[at, 1] == entity):
                at = np.uint32(count)
                slot[np.uint32(entity)], ends[at, 0], ends[at, 1] = count, row, entity
                count += 1
                for feature in range(_FEATURES):
                    sums[at, feature] = 0
            _add_rule(sums, at, weights, np.uint32(rule), mass, np.uint32(stop))
    return count


@kernel
def _explain(
    graph: Adjacency,
    trie: Trie,
    weights: ndarray,
    edges: ndarray,
    order: ndarray,
    hidden: ndarray,
    state: Walk,
    found: ndarray,
    sums: ndarray,
    paths: ndarray,
) -> int:
    """For each rule that fires for one of ``edges``, write (edge, rule, steps) to ``found``,
    what it gives by itself to ``sums``, and its path to ``paths``. Gives their number.

    In ``order``, edges that can share a walk lie together.
    """
    stops, count, reached, head, relation = state.stops, 0, 0, -1, -1
    for edge in order:
        if hidden.shape[1] or edges[edge, 0] != head or edges[edge, 1] != relation:
            head, relation = edges[edge, 0], edges[edge, 1]
            reached = walk(graph, trie, head, relation, hidden[edge], np.int64(-1), state)
        for stop in range(reached):
            rule = trie.rule[stops[stop, NODE]]
            if stops[stop, ENTITY] != edges[edge, 2] or rule < 0:
                continue
            steps = retrace(graph, trie, hidden[edge], stop, state, paths[count])
            if steps:
                for feature in range(_FEATURES):
                    sums[count, feature] = 0
                at = np.uint32(count)
                _add_rule(sums, at, weights, np.uint32(rule), state.mass, np.uint32(stop))
                found[count, 0], found[count, 1], found[count, 2] = edge, rule, steps
                count += 1
    return count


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


def find_candidates(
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
    """The greatest ``breadth`` for :func:`find_candidates` that takes about a second.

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


def count_rules(facts: Facts, rules: Tensor, draws: Draws) -> Tensor:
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
        _tally(graph, trie, *rows, Walk.empty(graph, trie, _MINING_BUDGET), totals)

    in_parts(work, len(starts), len(starts) // 64 + 1)
    sums = torch.from_numpy(totals).float().T.to(index.device)
    sums = sums[:-1] * (sums[-1] / sums[0].clamp(min=1))
    ahead, behind = sums.chunk(2, 1)
    return ((ahead + torch.stack(Counts(*behind).from_other_end())) / 2).T


def best_rules(facts: Facts, rules: Tensor, draws: Draws, prior: Paths | None) -> Paths:
    """Those of the candidate ``rules`` that hold best. Their counts add to a ``prior``'s."""
    if prior is not None:
        earlier = torch.cat([prior.relation[:, None], prior.bodies], 1)
        rules, place = _distinct(torch.cat([earlier, rules]))
    counts = torch.zeros(len(rules), len(Counts._fields), device=rules.device)
    if len(rules):
        counts += count_rules(facts, rules, draws)
    if prior is not None:
        weight = 1 / (1 + Counts(*prior.counts.T).pairs / _PRIOR_PAIRS)
        counts.index_add_(0, place[: len(earlier)], prior.counts * weight[:, None])
    seen = Counts(*counts.T)
    forward, backward = seen.rates()
    merit = seen.hits.sqrt() * (seen.confidence + (forward * backward).sqrt())
    kept = (seen.hits > 0) & (rank_within(rules[:, 0], merit) < _KEPT)
    return Paths(relation=rules[kept, 0], bodies=rules[kept, 1:], counts=counts[kept])
