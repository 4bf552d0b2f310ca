"""What the recorded facts say about a possible edge: the calibrator's inputs."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from qgraph.kg.index import FactIndex
from qgraph.methods.cache import RowCache
from qgraph.tensors import locate, spans

ENTITY_FEATURES = 6
ROW_FEATURES = 8
LINK_FEATURES = 3
_EXCLUDED = -1e4
_SHARED_MB = 64


class Rules(NamedTuple):
    """How often a pair that one relation links is linked by another too.

    Attributes:
        keys: ``[rules]``, sorted, each ``other * relations + relation``.
        confidence: ``[rules]``, the share of ``other``'s pairs that ``relation`` links.
    """

    keys: Tensor
    confidence: Tensor

    @classmethod
    def mine(cls, index: FactIndex) -> "Rules":
        sizes = index.pair_ptr[index.relation_ptr].diff()
        ends, order = (index.heads * index.num_entities + index.tails).sort()
        relation = torch.repeat_interleave(sizes)[order]
        start, size = locate(ends, ends)
        several = (size > 1).nonzero()[:, 0]
        keys, counts = relation[:0], sizes[:0]
        for edges in several.split(max(2**24 // int(size.max()), 1)):
            owner, other = spans(start[edges], size[edges])
            found = relation[other] * index.num_relations + relation[edges[owner]]
            keys, place = torch.cat([keys, found]).unique(return_inverse=True)
            votes = torch.cat([counts, torch.ones_like(found)])
            counts = torch.zeros_like(keys).index_add_(0, place, votes)
        return cls(keys, counts / (sizes[keys // index.num_relations] + 2))


class Rows(NamedTuple):
    """The evidence for all the edges from ``n`` pairs of a head and a relation.

    Attributes:
        scores: ``[n, entities]``, the log-softmax over the tails that are not recorded.
        features: ``[n, ROW_FEATURES]``.
        recorded: ``[edges]``, the recorded edges, as positions in the flattened ``scores``.
    """

    scores: Tensor
    features: Tensor
    recorded: Tensor


class Links(NamedTuple):
    """The edges, of any relation, that leave the heads of some rows. A head's loop is one too.

    Attributes:
        row: ``[groups]``. A group is the edges of one relation from one row's head.
        features: ``[groups, LINK_FEATURES]``.
        group, position: ``[edges]``, each edge's group and its place in the flattened rows.
    """

    row: Tensor
    features: Tensor
    group: Tensor
    position: Tensor


class Evidence:
    """An entity's *roles* are the relations that it is a head of. It is of the right kind for a
    relation if the entities that share its roles often have that one too.
    """

    def __init__(self, index: FactIndex) -> None:
        self.index, self.width = index, index.num_entities
        self.pair_relation, self.pair_head = index.pairs // self.width, index.pairs % self.width
        self.role_list = self.pair_relation[index.pairs_by_head]  # entity after entity
        self.role_counts = index.head_ptr.diff()
        self.roles = self.role_counts.float()
        self.holders = index.relation_ptr.diff().float()
        self.log_degree = index.degree.float().log1p()
        self.shared = RowCache(self._count_shared, self.roles, index.num_relations, _SHARED_MB)

    def _pairs(self, role: int) -> slice:
        return slice(*self.index.relation_ptr[role : role + 2].tolist())

    def _count_shared(self, roles: Tensor, out: Tensor) -> None:
        """For each of ``roles``, how many of its holders have each role."""
        for position, role in enumerate(roles.tolist()):
            holders = self.pair_head[self._pairs(role)]
            _, at = spans(self.index.head_ptr[holders], self.role_counts[holders])
            others = self.role_list.index_select(0, at)
            out[position] = torch.bincount(others, minlength=len(self.holders))

    def _shared_with(self, roles: Tensor) -> Tensor:
        return self.shared.gather(roles, self.roles.new_empty(len(roles), len(self.holders)))

    def _overlap(self, roles: Tensor) -> Tensor:
        """``[n, relations]``: the share of each other role's holders who have ``roles`` ``[n]``."""
        return self._shared_with(roles).div_(self.holders + 1).scatter_(1, roles[:, None], 0.0)

    def _features(self, entities: Tensor | slice, count: Tensor, votes: Tensor) -> Tensor:
        """``count`` has the entities' edges in a role, and ``votes`` its overlap with each of
        their roles, entity after entity.
        """
        lengths, roles = self.role_counts[entities], self.roles[entities]
        total, best = (
            torch.segment_reduce(votes, how, lengths=lengths, unsafe=True, initial=0)
            for how in ("sum", "max")
        )
        kinds = [
            kind.add_(1e-4).log_().div_(4).add_(1) for kind in (total / roles.clamp(min=1), best)
        ]
        degree = self.log_degree[entities] / 2 - 1
        return torch.stack([*kinds, count.log1p(), 1 - count.sign(), degree, roles.log1p() - 1]).T

    def heads(self, heads: Tensor, relations: Tensor) -> Tensor:
        """``[n, ENTITY_FEATURES]``: how well ``heads`` suit their ``relations``, both ``[n]``."""
        owner, pair = self.index.pairs_from(heads)
        votes = self._overlap(relations)[owner, self.pair_relation[pair]]
        return self._features(heads, self.index.edges_from(heads, relations)[1].float(), votes)

    def tails(self, relation: int) -> Tensor:
        """``[entities, ENTITY_FEATURES]``: the same for every entity as a tail of ``relation``."""
        own, ptr = self._pairs(relation ^ 1), self.index.pair_ptr
        count = torch.zeros_like(self.roles)
        count[self.pair_head[own]] = (ptr[1:][own] - ptr[own]).float()
        overlap = self._overlap(ptr.new_tensor([relation ^ 1]))[0]
        return self._features(slice(None), count, overlap.index_select(0, self.role_list))

    def misfits(self, relation: int) -> Tensor:
        """``[entities]``: those that are plainly of the wrong kind for a tail of ``relation``.

        Each of their roles comes with such tails less than a tenth as often as chance would have
        it, among enough entities to tell.
        """
        shared = self._shared_with(self.pair_head.new_tensor([relation ^ 1]))[0]
        expected = self.holders * (shared[relation ^ 1] / self.width)
        fits = ((shared + 0.2) / (expected + 0.2) >= 0.1).float()[:, None]
        fitting = embedding_bag(self.role_list, fits, self.index.head_ptr[:-1], mode="sum")
        return fitting[:, 0] < self.roles.sign()

    def rows(self, raw: Tensor, heads: Tensor, relations: Tensor) -> Rows:
        """Read the predictor's ``raw`` scores ``[n, entities]``, which are overwritten."""
        row, tail = self.index.neighbours(heads, relations)
        recorded, flat = row * self.width + tail, raw.view(-1)
        known = flat.index_select(0, recorded)
        flat.index_fill_(0, recorded, _EXCLUDED)
        best = raw.amax(1)
        scores = torch.log_softmax(raw, 1, out=raw)  # type: ignore[call-overload]
        peak = scores.amax(1)
        mass = best - peak
        count = torch.bincount(row, minlength=len(raw)).float()
        odds = torch.zeros_like(mass).index_add_(0, row, (known - mass[row]).clamp_(max=20).exp_())
        features = [
            count.log1p(),
            count == 0,
            count == 1,
            self.log_degree[heads] / 2 - 1,
            ((mass - torch.tensor(self.width).log()) / 4).clamp_(-5, 5),
            peak / 3 + 1,
            odds.log1p() / 2,
            ((odds + 1e-6) / count.clamp(min=1)).log() * (count > 0) / 4,
        ]
        return Rows(scores, torch.stack(features, 1), recorded)

    def links(self, heads: Tensor, relations: Tensor, rules: Rules | None) -> Links:
        """The tails that ``heads`` ``[n]`` already reach. Without ``rules``, only themselves."""
        index, rows = self.index, torch.arange(len(heads), device=heads.device)
        loops = self.roles.new_tensor([1, 0, 0]).expand(len(heads), -1)
        if rules is None:
            return Links(rows, loops, rows, rows * self.width + heads)
        row, pair = index.pairs_from(heads)
        keys = self.pair_relation[pair] * index.num_relations + relations[row]
        at, found = locate(rules.keys, keys)
        confidence = self.roles.new_zeros(len(keys))
        confidence[found > 0] = rules.confidence[at[found > 0]]
        features = torch.stack([confidence * 0, confidence, (confidence + 1e-3).log() / 3 + 1], 1)
        start = index.pair_ptr[pair]
        group, edge = spans(start, index.pair_ptr[pair + 1] - start)
        position = index.tails.index_select(0, edge).add_((row * self.width).index_select(0, group))
        return Links(
            torch.cat([row, rows]),
            torch.cat([features, loops]),
            torch.cat([group, rows + len(row)]),
            torch.cat([position, rows * self.width + heads]),
        )
