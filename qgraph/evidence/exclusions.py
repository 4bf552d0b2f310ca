"""What the recorded facts rule out: the rules that speak against an edge."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from qgraph.compiled import host, kernel
from qgraph.evidence.adjacency import Adjacency, count_hidden, find_pair, inverse_role
from qgraph.evidence.facts import Facts
from qgraph.evidence.links import list_links
from qgraph.evidence.source import Fact, Given, Pairs, RelationSource, Source
from qgraph.kg.index import with_inverses
from qgraph.kg.inverses import inverse_of
from qgraph.tensors import Sparse, add_tables, look_up, merge_tables

CASES, EXCEPTIONS, EXPECTED = range(3)
_LEAST_EXPECTED = 8  # Chance would leave none of so many once in 3,000 times.
_TOLERATED = 0.05  # So many exceptions are tolerated for each that was expected.
_SAMPLED = 1000  # The ends of so many edges of a relation stand for those of all.
UNIT = 8
"""The feature ``excluded`` is a strength in units of so many log-odds."""


class Conflict(NamedTuple):
    """A recorded ``fact`` that speaks against an edge. It leaves one of the edge's ends.

    Attributes:
        relation: That of the edge, as seen from the fact's head.
        same_pair: Whether the exclusion is about the pair, and not about that end alone.
        confidence: How often the exclusion holds.
    """

    fact: Fact
    relation: int
    same_pair: bool
    confidence: float


def strength(counts: Tensor) -> Tensor:
    """``[n]``: what exclusions with ``counts`` ``[n, 3]`` take from an edge's log-odds."""
    # Exceptions are more often mistakes than signs of further facts, so the ratio is cubed.
    return 3 * ((counts[:, EXPECTED] + 0.1) / (counts[:, EXCEPTIONS] + 0.1)).log()


class Exclusions(RelationSource):
    """Relations that stay apart, although chance would often have brought them together.

    A head of one is never a head of the other, or they never link the same pair, or a head of one
    never has a second tail. The rules for an edge would not notice, as they only add evidence.

    Attributes:
        head_keys: ``[n]``, sorted, each ``relation * relations + other``.
        pair_keys: ``[m]``, sorted, each ``other * relations + relation``.
        head_counts, pair_counts: ``[n, 3]`` and ``[m, 3]``: the ``CASES`` of the other relation,
            the ``EXCEPTIONS`` among them, and how many of those were ``EXPECTED``.
        width: The number of relations.
    """

    name = "exclusions"
    entity_features = ("excluded",)
    pair_features = ("excluded",)
    by_profile = True
    learned = False
    head_keys: Tensor
    head_counts: Tensor
    pair_keys: Tensor
    pair_counts: Tensor
    width: Tensor

    @classmethod
    def fit(cls, given: Given, parent: Exclusions | None = None) -> Exclusions:
        """Those of a ``parent`` from another graph stay, unless these facts break them."""
        facts, index = given.facts, given.facts.index
        width = index.num_relations
        heads = _candidates(expected_heads(facts, _LEAST_EXPECTED))
        pairs = _candidates(expected_pairs(facts, _LEAST_EXPECTED if given.linked else np.inf))
        if parent is not None:
            heads = add_tables(parent.heads, int(parent.width), heads, width)
            pairs = add_tables(parent.links, int(parent.width), pairs, width)
        relation, other = heads[0] // width, heads[0] % width
        shared = look_up(facts.shared_roles, heads[0])
        heads[1][:, CASES] += index.relation_ptr.diff()[other]
        heads[1][:, EXCEPTIONS] += torch.where(relation == other, _plural(facts)[other], shared)
        pairs[1][:, CASES] += index.edge_ptr.diff()[pairs[0] // width]
        pairs[1][:, EXCEPTIONS] += look_up(facts.shared_pairs, pairs[0])
        return cls._of(_holding(heads), _holding(pairs), width)

    @classmethod
    def _of(cls, heads: Sparse, pairs: Sparse, width: int) -> Exclusions:
        tables = dict(zip(("head_keys", "head_counts"), heads, strict=True))
        tables |= dict(zip(("pair_keys", "pair_counts"), pairs, strict=True))
        return cls(**tables, width=heads[0].new_tensor(width))

    @property
    def heads(self) -> Sparse:
        return self.head_keys, self.head_counts

    @property
    def links(self) -> Sparse:
        return self.pair_keys, self.pair_counts

    def transferred(self, given: Given, share: Tensor) -> Source:
        return self.fit(given, self)

    def merged(self, fresh: Exclusions, new: Tensor) -> Source:
        heads = merge_tables(self.heads, int(self.width), fresh.heads, new)
        pairs = merge_tables(self.links, int(self.width), fresh.links, new)
        return self._of(heads, pairs, len(new))

    @cached_property
    def _strengths(self) -> tuple[ndarray, ndarray]:
        """Those of the rules about heads ``[n]`` and about pairs ``[m]``, as features."""
        return host(strength(self.head_counts) / UNIT), host(strength(self.pair_counts) / UNIT)

    def _strongest(self, given: Given, entities: Tensor, relations: Tensor) -> ndarray:
        """``[n]``: the strongest rule against each entity as a head of its relation, or -1."""
        rule_of = np.full(given.facts.index.num_relations, -1)
        found = np.empty(len(entities), np.int64)
        rules = self.on_host["head_keys"], self._strengths[0]
        rows = given.on_host(entities, relations)
        _find_strongest(given.facts.adjacency, *rules, *rows, rule_of, found)
        return found

    def entities(self, given: Given, entities: Tensor, relations: Tensor) -> Tensor:
        rule = self._strongest(given, entities, relations)
        found = np.zeros((len(rule), 1), np.float32)
        found[rule >= 0, 0] = self._strengths[0][rule[rule >= 0]]
        return given.tensor(found)

    def pairs(self, given: Given, heads: Tensor, relations: Tensor, tails: Any = None) -> Pairs:
        """With ``tails`` ``[n]``, each row has that tail alone."""
        rules = self.on_host["pair_keys"], self._strengths[1]
        found = list_links(given, rules, heads, relations, tails, ruled_only=True)
        row = found.row[found.group]
        position = row if tails is not None else row * given.facts.index.num_entities + found.tail
        return Pairs(*map(given.tensor, (found.row, found.value[:, None], position, found.group)))

    def term(self, features: Tensor) -> Tensor:
        return -UNIT * features[:, 0]

    def listed(self, given: Given, edges: Tensor) -> Pairs:
        return self.pairs(given, *edges.T)

    def conflicts(self, given: Given, edges: Tensor) -> list[Conflict | None]:
        """For each of ``edges`` ``[n, 3]``, the surest conflict with a recorded fact, if any."""
        found: list[list[Conflict]] = [[] for _ in edges]
        for edge, conflict in self._of_pairs(given, edges):
            found[edge].append(conflict)
        for seen in with_inverses(edges).chunk(2):
            for edge, conflict in self._of_heads(given, seen):
                found[edge].append(conflict)
        return [max(some, key=lambda c: c.confidence, default=None) for some in found]

    def _of_pairs(self, given: Given, edges: Tensor) -> Iterator[tuple[int, Conflict]]:
        rules = self.on_host["pair_keys"], _confidence(self.on_host["pair_counts"])
        links = list_links(given, rules, edges[:, 0], edges[:, 1], edges[:, 2], ruled_only=True)
        for edge, role, confidence in zip(*(x.tolist() for x in links[:3]), strict=True):
            head, relation, tail = edges[edge].tolist()
            yield edge, Conflict((head, role, tail), relation, True, confidence)

    def _of_heads(self, given: Given, edges: Tensor) -> Iterator[tuple[int, Conflict]]:
        graph, tables = given.facts.adjacency, self.on_host
        heads, relations, hidden = given.on_host(edges[:, 0], edges[:, 1])
        rules = self._strongest(given, edges[:, 0], edges[:, 1])
        for edge in np.flatnonzero(rules >= 0).tolist():
            head, rule = int(heads[edge]), rules[edge]
            role = int(tables["head_keys"][rule] % tables["width"].item())
            pair = find_pair(graph.marks, graph.shift, graph.first, graph.role, head, role)
            tails = map(int, graph.tails[graph.start[pair] :][: graph.size[pair]])
            tail = next(t for t in tails if not count_hidden(hidden[edge], head, role, t))
            confidence = float(_confidence(tables["head_counts"][rule]))
            yield edge, Conflict((head, role, tail), int(relations[edge]), False, confidence)


def _confidence(counts: ndarray) -> ndarray:
    """As for other rules, two failures are added to the cases in ``counts`` ``[..., 3]``."""
    return (counts[..., CASES] - counts[..., EXCEPTIONS]) / (counts[..., CASES] + 2)


def _candidates(expected: Sparse) -> Sparse:
    """A table of counts of which only the ``expected`` ones are known."""
    keys, values = expected
    counts = values.new_zeros(len(keys), 3)
    counts[:, EXPECTED] = values
    return keys, counts


def _holding(table: Sparse) -> Sparse:
    keys, counts = table
    holds = counts[:, EXCEPTIONS] <= _TOLERATED * counts[:, EXPECTED]
    return keys[holds], counts[holds]


def _plural(facts: Facts) -> Tensor:
    """``[relations]``: how many heads of each have several tails."""
    index = facts.index
    relations = index.pairs[index.pair_ptr.diff() > 1] // index.num_entities
    return relations.bincount(minlength=index.num_relations).float()


@kernel
def _find_strongest(
    graph: Adjacency,
    keys: ndarray,
    strengths: ndarray,
    entities: ndarray,
    relations: ndarray,
    hidden: ndarray,
    rule_of: ndarray,
    found: ndarray,
) -> None:
    """Write what :meth:`Exclusions._strongest` gives to ``found``. ``rule_of`` is all -1.

    An entity that has the relation already is past the rules about other relations.
    """
    width, relation, low, high = len(rule_of), -1, 0, 0
    for row in range(len(entities)):
        if relations[row] != relation:
            for rule in range(low, high):
                rule_of[keys[rule] - relation * width] = -1
            relation = relations[row]
            low = high = int(np.searchsorted(keys, relation * width))
            while high < len(keys) and keys[high] < (relation + 1) * width:
                rule_of[keys[high] - relation * width] = high
                high += 1
        entity, best = entities[row], -1
        for pair in range(graph.first[entity], graph.first[entity + 1]):
            role = graph.role[pair]
            if hidden.shape[1] and count_hidden(hidden[row], entity, role, -1) >= graph.size[pair]:
                continue
            rule = rule_of[role]
            if role == relation:
                best = rule
                break
            if rule >= 0 and (best < 0 or strengths[rule] > strengths[best]):
                best = rule
        found[row] = best


def expected_heads(facts: Facts, least: float) -> Sparse:
    """How many entities would be heads of both relations, where that is at ``least`` so many.

    Keys are ``relation * relations + other``. Where the two are the same, the value is how many
    heads would have a second tail.
    """
    index, found = facts.index, []
    width, sizes = index.num_relations, host(index.relation_ptr.diff())
    table = _rows(facts.shared_roles, width, least)
    for relation in np.flatnonzero(sizes >= least).tolist():
        expected = sizes * (sizes[relation] / index.num_entities)
        _through_a_third(*table, sizes, relation, expected)
        expected[relation] /= 2  # Two draws from one relation have no order.
        found.append(_entries(relation * width, expected, least))
    return _joined(found, index.device)


def expected_pairs(facts: Facts, least: float) -> Sparse:
    """How many pairs both relations would link, where that is at ``least`` so many.

    Keys are ``other * relations + relation``, and the pairs are those of ``other``.
    """
    index, graph, found = facts.index, facts.adjacency, []
    width, bounds = index.num_relations, host(index.edge_ptr)
    sizes, heads = np.diff(bounds), host(index.heads)
    table, inverses = _rows(facts.shared_pairs, width, least), inverse_of(np.arange(width))
    for other in (2 * np.flatnonzero(sizes[::2] >= least)).tolist():
        stride = -(-sizes[other] // _SAMPLED)
        edges, expected = np.arange(bounds[other], bounds[other + 1], stride), np.zeros(width)
        _by_degrees(graph, sizes, heads[edges], graph.tails[edges], expected)
        expected *= sizes[other] / len(edges)
        _through_a_third(*table, sizes, other, expected)
        expected[other] = 0
        found.append(_entries(other * width, expected, least))
        found.append(_entries(inverse_of(other) * width, expected[inverses], least))
    return _joined(found, index.device)


def _rows(table: Sparse, width: int, least: float) -> tuple[ndarray, ndarray, ndarray]:
    """Where each row of a square ``table`` starts, and its columns and counts of ``least`` up."""
    keys, counts = (host(x[table[1] >= least]) for x in table)
    return np.searchsorted(keys, np.arange(width + 1) * width), keys % width, counts.astype(float)


def _entries(first: int, row: ndarray, least: float) -> tuple[ndarray, ndarray]:
    columns = np.flatnonzero(row >= least)
    return first + columns, row[columns]


def _joined(rows: list[tuple[ndarray, ndarray]], device: torch.device) -> Sparse:
    keys = np.concatenate([np.empty(0, np.int64), *(keys for keys, _ in rows)])
    values = np.concatenate([np.empty(0), *(values for _, values in rows)])
    return torch.from_numpy(keys).to(device), torch.from_numpy(values).float().to(device)


@kernel
def _through_a_third(
    start: ndarray,
    columns: ndarray,
    counts: ndarray,
    sizes: ndarray,
    relation: int,
    expected: ndarray,
) -> None:
    """Raise ``expected`` ``[relations]`` to the overlap that chance gives within a third relation.

    Sons and daughters may be few among all entities, yet each is half of those with a father.
    """
    for at in range(start[relation], start[relation + 1]):
        third = columns[at]
        if third == relation:
            continue
        share = counts[at] / sizes[third]
        for beside in range(start[third], start[third + 1]):
            other = columns[beside]
            if other != third:
                expected[other] = max(expected[other], share * counts[beside])


@kernel
def _by_degrees(
    graph: Adjacency, sizes: ndarray, heads: ndarray, tails: ndarray, expected: ndarray
) -> None:
    """Add to ``expected`` ``[relations]`` each one's chance of linking ``heads`` to ``tails``,
    were its edges shuffled so that every entity kept its number of them.
    """
    first, role, _, size, _, _, _, marks, shift = graph
    for edge in range(len(heads)):
        for leaving in range(first[heads[edge]], first[heads[edge] + 1]):
            relation = role[leaving]
            entering = find_pair(marks, shift, first, role, tails[edge], inverse_role(relation))
            if entering >= 0:
                mean = np.float64(size[leaving]) * size[entering] / sizes[relation]
                expected[relation] += 1 - np.exp(-mean)
