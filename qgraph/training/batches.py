"""Batches for the link predictor: facts grouped by head and relation, and sampled negatives."""

from collections.abc import Iterator
from itertools import pairwise, repeat
from typing import NamedTuple

import torch
from torch import Tensor

from qgraph.distributed import Shard
from qgraph.kg.index import FactIndex
from qgraph.kg.inverses import inverse_of
from qgraph.tensors import offsets, spans

TAILS_PER_ROW = 8
_LISTED = 256  # So many batches are prepared together, so that the host seldom waits for a GPU.
_CERTAIN = 2**30  # Chances are whole numbers up to this, whose sums are the same on every device.


class Rows(NamedTuple):
    """Heads and relations with some of their tails, which share one softmax.

    Attributes:
        heads, relations: ``[rows]``.
        partners: ``[rows]``, one tail of each, for the loss over relations.
        row, tails, weights: ``[facts]``. A fact may stand for several.
    """

    heads: Tensor
    relations: Tensor
    partners: Tensor
    row: Tensor
    tails: Tensor
    weights: Tensor


class Batch(NamedTuple):
    """``rows``, and the part of their softmax that one process computes.

    Attributes:
        candidates: Its entities among those of the softmax: ids ``[c]``, or a slice of all.
        correction: ``[c]``, minus the log of each one's chance of being there. None if all are.
        own: Which of the heads, the partners and the tails, laid end to end, are its entities.
        places: Where each of those lies in ``candidates``.
    """

    rows: Rows
    candidates: Tensor | slice
    correction: Tensor | None
    own: Tensor | slice
    places: Tensor


class Negatives:
    """Draws about ``count`` entities for each batch by systematic sampling, or all if it is 0.

    Uniform negatives are mostly of the wrong kind and teach little, so most of the chance goes to
    entities in the ranges of common relations and with many roles.
    """

    def __init__(self, index: FactIndex, count: int) -> None:
        self.device, self.width, self.count = index.device, index.num_entities, count
        chance = torch.ones(self.width, dtype=torch.float64)
        if count:
            relation, entity = index.pairs.cpu() // self.width, index.pairs.cpu() % self.width
            pairs = index.relation_ptr.cpu().diff().double()
            in_range = entity.bincount(pairs[inverse_of(relation)] / pairs[relation], self.width)
            roles = torch.bincount(entity, minlength=self.width).double()
            mixture = 0.15 / self.width + 0.25 * roles / roles.sum()
            chance = (count * (mixture + 0.6 * in_range / in_range.sum())).clamp_(max=1)
        self.chance = (chance * _CERTAIN).ceil().long().to(self.device)
        self.correction = -chance.log().float().to(self.device)

    def draws(self, generator: torch.Generator) -> Iterator[Tensor | None]:
        """An endless series of draws. None stands for all entities."""
        if not self.count:
            yield from repeat(None)
        entities = torch.randperm(self.width, generator=generator).to(self.device)
        line = offsets(self.chance[entities])
        points = torch.arange(0, int(line[-1]), _CERTAIN, device=self.device)
        while True:
            shift = int(torch.randint(_CERTAIN, (), generator=generator))
            hit = torch.searchsorted(line, points + shift, right=True)
            yield entities[hit.clamp_(max=self.width) - 1]

    def batch(self, rows: Rows, drawn: Tensor | None, shard: Shard) -> Batch:
        """The softmax of ``rows`` over their own entities and those ``drawn``."""
        entities = torch.cat([rows.heads, rows.partners, rows.tails])
        entities = entities[own := shard.owned(entities)]
        if drawn is None:
            return Batch(rows, shard.ids, None, own, entities // shard.size)
        drawn = drawn[shard.owned(drawn)]
        candidates, place = torch.cat([entities, drawn]).unique(return_inverse=True)
        correction = self.correction[candidates].index_fill_(0, place[: len(entities)], 0)
        return Batch(rows, candidates, correction, own, place[: len(entities)])


class Batches:
    """Every fact, in both directions, once an epoch."""

    def __init__(self, index: FactIndex, batch_size: int, negatives: int, shard: Shard) -> None:
        self.index, self.batch_size, self.shard = index, batch_size, shard
        self.counts = index.pair_ptr.diff()
        pair, part = spans(self.counts * 0, -(-self.counts // TAILS_PER_ROW))
        self.first = index.pair_ptr[pair] + part * TAILS_PER_ROW
        self.sizes = torch.diff(self.first, append=index.pair_ptr[-1:])
        self.keys = index.pairs[pair]
        self.negatives = Negatives(index, negatives)

    def __len__(self) -> int:
        return -(-len(self.first) // self.batch_size)

    def epoch(self, seed: int) -> Iterator[Batch]:
        index, generator = self.index, torch.Generator().manual_seed(seed)

        def shuffled(count: int) -> Tensor:
            return torch.randperm(count, generator=generator).to(index.device)

        order = shuffled(len(index.tails))  # A pair's tails fall into other rows in each epoch.
        tails = index.tails[order[torch.repeat_interleave(self.counts)[order].argsort(stable=True)]]
        draws = self.negatives.draws(generator)
        for some in shuffled(len(self.first)).split(self.batch_size * _LISTED):
            first, sizes, keys = self.first[some], self.sizes[some], self.keys[some]
            row, edge = spans(first, sizes)
            by_row = keys % index.num_entities, keys // index.num_entities, tails[first]
            by_fact = row % self.batch_size, tails[edge], torch.ones(len(row), device=row.device)
            cuts = [*offsets(sizes)[: -1 : self.batch_size].tolist(), len(row)]
            for step, (start, stop) in enumerate(pairwise(cuts)):
                chosen = slice(step * self.batch_size, (step + 1) * self.batch_size)
                rows = Rows(*(x[chosen] for x in by_row), *(x[start:stop] for x in by_fact))
                yield self.negatives.batch(rows, next(draws), self.shard)
