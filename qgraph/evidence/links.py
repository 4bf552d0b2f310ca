"""Edges that already link a head to a tail: the rules of one step."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from qgraph.compiled import host, kernel
from qgraph.evidence.adjacency import Adjacency, count_hidden, locate
from qgraph.evidence.source import Clue, Given, Pairs, Reasons, Source
from qgraph.tensors import add_tables, find, merge_tables, offsets, spans


class Links(Source):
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
        index = given.facts.index
        sizes = index.edge_ptr.diff()
        ends, order = (index.heads * index.num_entities + index.tails).sort()
        relation = torch.repeat_interleave(sizes)[order]
        _, pair, size = ends.unique_consecutive(return_inverse=True, return_counts=True)
        start, size = offsets(size)[pair], size[pair]
        several = (size > 1).nonzero()[:, 0]
        keys, counts = relation[:0], sizes[:0]
        for edges in several.split(max(2**24 // int(size.max()), 1)):
            owner, other = spans(start[edges], size[edges])
            found = relation[other] * index.num_relations + relation[edges[owner]]
            keys, place = torch.cat([keys, found]).unique(return_inverse=True)
            votes = torch.cat([counts, torch.ones_like(found)])
            counts = torch.zeros_like(keys).index_add_(0, place, votes)
        confidence = counts / (sizes[keys // index.num_relations] + 2)
        return cls(keys=keys, confidence=confidence, width=keys.new_tensor(index.num_relations))

    @property
    def linked(self) -> bool:
        return bool(self._buffers)

    def grown(self, fresh: Source, new: Tensor) -> Source:
        if not self.linked:
            return self
        assert isinstance(fresh, Links)
        keys, confidence = merge_tables(
            (self.keys, self.confidence), int(self.width), (fresh.keys, fresh.confidence), new
        )
        tables = {"keys": keys, "confidence": confidence, "width": fresh.width}
        return Links(**dict(self.named_buffers()) | tables)

    def pooled(self, other: Source, share: Tensor) -> Source:
        assert isinstance(other, Links)
        if not self.linked:
            return self
        theirs = other.keys, other.confidence * share[other.keys // other.width]
        own = self.keys, self.confidence * (1 - share[self.keys // self.width])
        keys, confidence = add_tables(theirs, int(other.width), own, int(self.width))
        return Links(keys=keys, confidence=confidence, width=self.width)

    def rules(self) -> tuple[Tensor, Tensor, Tensor]:
        if not self.linked:
            return super().rules()
        relation, body = self.keys % self.width, self.keys // self.width
        kept = (relation % 2 == 0) & (relation != body)
        return relation[kept], body[kept, None], self.confidence[kept]

    def mirrors(self, share: float) -> Tensor:
        """``[relations]``: another one with which each shares ``share`` of its pairs, or -1."""
        body, relation = self.keys // self.width, self.keys % self.width
        back = self.confidence[find(self.keys, relation * self.width + body)[0]]
        both = (torch.minimum(self.confidence, back) >= share) & (body != relation)
        none = self.keys.new_full((int(self.width),), -1)
        return none.scatter_reduce_(0, relation[both], body[both], "amax")

    def _links(
        self, given: Given, rows: tuple[ndarray, ...], tails: ndarray, merged: bool
    ) -> tuple[ndarray, ndarray, ndarray]:
        """The edges from the heads of ``rows`` to their ``tails``, or to any where that is -1.

        Gives each group's (row, role) and confidence, and each edge's (group, tail). The edges of a
        role are a group. If ``merged``, a tail with several has one edge, in a group of its own.
        """
        graph, tables, heads = given.facts.adjacency, self.on_host, rows[0]
        if not self.linked:
            return np.empty((0, 2), np.int64), np.empty(0, np.float32), np.empty((0, 2), np.int64)
        roles = graph.first[heads + 1] - graph.first[heads]
        most = int(np.where(tails < 0, graph.degree[heads], roles).sum())
        rules = (
            tables["keys"][: len(self.confidence)],
            tables["confidence"],
            given.facts.index.num_relations,
        )
        groups, confidence = np.empty((2 * most, 2), np.int64), np.empty(2 * most, np.float32)
        edges, slot = np.empty((most, 2), np.int64), np.empty(len(graph.degree), np.int32)
        made, count = _list_links(
            graph, *rules, *rows, tails, merged, slot, groups, confidence, edges
        )
        return groups[:made], confidence[:made], edges[:count]

    def _pairs(self, given: Given, rows: tuple[ndarray, ...], tails: ndarray) -> Pairs:
        heads, merged = rows[0], not hasattr(self, "additive")
        groups, confidence, edges = self._links(given, rows, tails, merged)
        loops = np.flatnonzero((tails < 0) | (tails == heads))
        row = np.concatenate([groups[:, 0], loops])
        features = np.zeros((len(row), 3), np.float32)
        features[: len(groups)], features[len(groups) :, 0] = _features(confidence), 1
        group = np.concatenate([edges[:, 0], np.arange(len(groups), len(row))])
        position = row[group]
        if len(tails) and tails[0] < 0:
            position *= given.facts.index.num_entities
            position += np.concatenate([edges[:, 1], heads])
        return Pairs(*map(given.tensor, (row, features, position, group)))

    def pairs(self, given: Given, heads: Tensor, relations: Tensor) -> Pairs:
        return self._pairs(given, given.on_host(heads, relations), np.full(len(heads), -1))

    def listed(self, given: Given, edges: Tensor) -> Pairs:
        return self._pairs(given, given.on_host(*edges.T[:2]), host(edges[:, 2]))

    def reasons(self, given: Given, edges: Tensor) -> Reasons:
        heads, _, tails = host(edges.T)
        groups, confidence, _ = self._links(given, given.on_host(*edges.T[:2]), tails, False)
        (row, link), confidence = groups[confidence > 0].T, confidence[confidence > 0]
        links = map(tuple, np.stack([heads[row], link, tails[row]], 1).tolist())
        columns = row.tolist(), confidence.tolist(), links
        clues = [Clue(edge, share, (link,)) for edge, share, link in zip(*columns, strict=True)]
        return Reasons(clues, given.tensor(_features(confidence)))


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
    slot: ndarray,
    groups: ndarray,
    confidence: ndarray,
    edges: ndarray,
) -> tuple[int, int]:
    """Write what :meth:`Links._links` gives, and count the groups and the edges."""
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
