"""Edges that already link a head to a tail: the rules of one step."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from qgraph.compiled import host, kernel
from qgraph.evidence.adjacency import Adjacency, count_hidden, locate
from qgraph.evidence.source import Clue, Given, Pairs, Reasons, RelationSource, Source
from qgraph.evidence.terms import Mlp
from qgraph.kg.inverses import is_inverse
from qgraph.tensors import add_tables, find, merge_tables


class Found(NamedTuple):
    """Recorded edges of some rows. Those of one row and role are a *group*.

    Attributes:
        row, role, value: ``[groups]``. The value is that of the rule for the role, or 0.
        group, tail: ``[edges]``.
    """

    row: ndarray
    role: ndarray
    value: ndarray
    group: ndarray
    tail: ndarray


class Links(RelationSource):
    """Each relation that links a pair speaks for or against the others, and so does a loop.

    Several links of one pair count as one, which fails only if all of them do. Without tables,
    it only tells whether the head is the tail.

    Attributes:
        keys: ``[rules]``, sorted, each ``other * relations + relation``.
        confidence: ``[rules]``, the share of ``other``'s pairs that ``relation`` links.
        width: The number of relations.
        additive: Only in a model of format 1, where each link has a term of its own.
    """

    name = "links"
    pair_features = ("loop", "confidence", "log confidence")
    keys: Tensor
    confidence: Tensor
    width: Tensor

    @classmethod
    def fit(cls, given: Given) -> Links:
        if not given.linked:
            return cls()
        index, (keys, counts) = given.facts.index, given.facts.shared_pairs
        confidence = counts / (index.edge_ptr.diff()[keys // index.num_relations] + 2)
        return cls(keys=keys, confidence=confidence, width=keys.new_tensor(index.num_relations))

    @property
    def linked(self) -> bool:
        return bool(self._buffers)

    def start(self, term: Mlp) -> None:
        """A link speaks for an edge from a confidence of a half on, by up to 9."""
        term.first.data[0] = 0
        term.first.data[0, self.pair_features.index("confidence")] = 6
        term.bias.data[0], term.last.data[0, 0] = -3, 3

    def merged(self, fresh: Links, new: Tensor) -> Source:
        earlier, later = (self.keys, self.confidence), (fresh.keys, fresh.confidence)
        keys, confidence = merge_tables(earlier, int(self.width), later, new)
        tables = {"keys": keys, "confidence": confidence, "width": fresh.width}
        return Links(**dict(self.named_buffers()) | tables)

    def transferred(self, given: Given, share: Tensor) -> Source:
        if not self.linked:
            return Links()
        fresh = self.fit(given)
        earlier = self.keys, self.confidence * share[self.keys // self.width]
        later = fresh.keys, fresh.confidence * (1 - share[fresh.keys // fresh.width])
        keys, confidence = add_tables(earlier, int(self.width), later, int(fresh.width))
        return Links(keys=keys, confidence=confidence, width=fresh.width)

    def rules(self) -> tuple[Tensor, Tensor, Tensor]:
        if not self.linked:
            return super().rules()
        relation, body = self.keys % self.width, self.keys // self.width
        kept = ~is_inverse(relation) & (relation != body)
        return relation[kept], body[kept, None], self.confidence[kept]

    def mirrors(self, share: float) -> Tensor:
        """``[relations]``: another one with which each shares ``share`` of its pairs, or -1."""
        body, relation = self.keys // self.width, self.keys % self.width
        back = self.confidence[find(self.keys, relation * self.width + body)[0]]
        both = (torch.minimum(self.confidence, back) >= share) & (body != relation)
        none = self.keys.new_full((int(self.width),), -1)
        return none.scatter_reduce_(0, relation[both], body[both], "amax")

    def _links(
        self, given: Given, heads: Tensor, relations: Tensor, tails: Tensor | None, merged: bool
    ) -> Found:
        if not self.linked:
            none = np.empty(0, np.int64)
            return Found(none, none, np.empty(0, np.float32), none, none)
        rules = self.on_host["keys"], self.on_host["confidence"]
        return list_links(given, rules, heads, relations, tails, merged)

    def pairs(self, given: Given, heads: Tensor, relations: Tensor, tails: Any = None) -> Pairs:
        """With ``tails`` ``[n]``, each row has that tail alone."""
        found = self._links(given, heads, relations, tails, not hasattr(self, "additive"))
        loops = np.arange(len(heads)) if tails is None else np.flatnonzero(host(tails == heads))
        row, links = np.concatenate([found.row, loops]), len(found.row)
        features = np.zeros((len(row), 3), np.float32)
        features[:links], features[links:, 0] = _features(found.value), 1
        group = np.concatenate([found.group, np.arange(links, len(row))])
        position = row[group]
        if tails is None:
            position *= given.facts.index.num_entities
            position += np.concatenate([found.tail, host(heads)])
        return Pairs(*map(given.tensor, (row, features, position, group)))

    def listed(self, given: Given, edges: Tensor) -> Pairs:
        return self.pairs(given, edges[:, 0], edges[:, 1], edges[:, 2])

    def reasons(self, given: Given, edges: Tensor) -> Reasons:
        heads, _, tails = host(edges.T)
        found = self._links(given, edges[:, 0], edges[:, 1], edges[:, 2], merged=False)
        row, link, confidence = (x[found.value > 0] for x in (found.row, found.role, found.value))
        links = map(tuple, np.stack([heads[row], link, tails[row]], 1).tolist())
        columns = row.tolist(), confidence.tolist(), links
        clues = [Clue(edge, share, (link,)) for edge, share, link in zip(*columns, strict=True)]
        return Reasons(clues, given.tensor(_features(confidence)))


def list_links(
    given: Given,
    rules: tuple[ndarray, ndarray],
    heads: Tensor,
    relations: Tensor,
    tails: Tensor | None,
    merged: bool = False,
    ruled_only: bool = False,
) -> Found:
    """The recorded edges from ``heads`` to ``tails``, both ``[n]``, or to any entity.

    Args:
        rules: Sorted keys ``other * relations + relation``, and their values.
        merged: Whether a tail with several links has one edge, in a group of its own.
        ruled_only: Whether to leave out the links that no rule is about.
    """
    graph, rows = given.facts.adjacency, given.on_host(heads, relations)
    if tails is None:
        wanted, most = np.full(len(heads), -1), int(graph.degree[rows[0]].sum())
    else:
        wanted, most = host(tails), int((graph.first[rows[0] + 1] - graph.first[rows[0]]).sum())
    table = rules[0][: len(rules[1])], rules[1], given.facts.index.num_relations
    groups, values = np.empty((2 * most, 2), np.int64), np.empty(2 * most, np.float32)
    edges, slot = np.empty((most, 2), np.int64), np.empty(len(graph.degree), np.int32)
    outputs = groups, values, edges
    made, count = _list_links(graph, *table, *rows, wanted, merged, ruled_only, slot, *outputs)
    (row, role), (group, tail) = groups[:made].T.copy(), edges[:count].T.copy()
    return Found(row, role, values[:made], group, tail)


def _features(confidence: ndarray) -> ndarray:
    return np.stack([confidence * 0, confidence, np.log(confidence + 1e-3) / 3 + 1], 1)


@kernel
def _list_links(
    graph: Adjacency,
    keys: ndarray,
    shares: ndarray,
    width: int,
    heads: ndarray,
    relations: ndarray,
    hidden: ndarray,
    tails: ndarray,
    merged: bool,
    ruled_only: bool,
    slot: ndarray,
    groups: ndarray,
    confidence: ndarray,
    edges: ndarray,
) -> tuple[int, int]:
    """Write what :func:`list_links` gives, and count the groups and the edges."""
    made = count = 0
    for row in range(len(heads)):
        head, begin = heads[row], count
        for pair in range(graph.first[head], graph.first[head + 1]):
            role, start, size = graph.role[pair], graph.start[pair], graph.size[pair]
            if tails[row] >= 0:
                start, size = locate(graph.tails, start, size, tails[row]), 1
                if start < 0 or count_hidden(hidden[row], head, role, tails[row]):
                    continue
            rule, group = locate(keys, 0, len(keys), role * width + relations[row]), made
            if ruled_only and rule < 0:
                continue
            groups[group, 0], groups[group, 1] = row, role
            confidence[group] = shares[rule] if rule >= 0 else 0
            made += 1
            for edge in range(start, start + size):
                tail = graph.tails[edge]
                if hidden.shape[1] and count_hidden(hidden[row], head, role, tail):
                    continue
                at = slot[tail]
                if not (merged and begin <= at < count and edges[at, 1] == tail):
                    slot[tail], edges[count, 0], edges[count, 1] = count, group, tail
                    count += 1
                    continue
                own = edges[at, 0]
                misses = (1 - confidence[own]) * (1 - confidence[group])
                if groups[own, 1] >= 0:
                    own, made = made, made + 1
                    edges[at, 0], groups[own, 0], groups[own, 1] = own, row, -1
                confidence[own] = 1 - misses
    return made, count
