"""Batches for the link predictor: facts grouped by head and relation, and sampled negatives."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from qgraph.kg.index import FactIndex
from qgraph.tensors import offsets, spans

TAILS_PER_ROW = 8


class Batch(NamedTuple):
    """Entities are given as positions in ``candidates``.

    Attributes:
        candidates: ``[c]``, the entities of the softmax: the batch's own and the sampled ones.
        correction: ``[c]``, minus the log of each one's chance of being there.
        heads, relations, sizes: ``[rows]``. A row has ``sizes`` tails, and they share its softmax.
        row, tails: ``[facts]``, ordered by row.
    """

    candidates: Tensor
    correction: Tensor
    heads: Tensor
    relations: Tensor
    sizes: Tensor
    row: Tensor
    tails: Tensor


class Batches:
    """Every fact, in both directions, once an epoch."""

    def __init__(self, index: FactIndex, batch_size: int, negatives: int) -> None:
        self.index, self.batch_size = index, batch_size
        self.counts = index.pair_ptr.diff()
        pair, part = spans(self.counts * 0, -(-self.counts // TAILS_PER_ROW))
        self.first = index.pair_ptr[pair] + part * TAILS_PER_ROW
        self.sizes = torch.diff(self.first, append=index.pair_ptr[-1:])
        self.keys = index.pairs[pair]
        self.chance = self._chances(negatives)

    def __len__(self) -> int:
        return -(-len(self.first) // self.batch_size)

    def _chances(self, negatives: int) -> Tensor:
        """``[entities]``. Uniform negatives are mostly of the wrong kind and teach little, so most
        of the chance goes to entities in the ranges of common relations and with many roles.
        """
        index = self.index
        if not negatives:
            return torch.ones(index.num_entities, dtype=torch.float64, device=index.device)
        relation, entity = index.pairs // index.num_entities, index.pairs % index.num_entities
        pairs = index.relation_ptr.diff().double()
        in_range = torch.bincount(entity, pairs[relation ^ 1] / pairs[relation], index.num_entities)
        roles = index.head_ptr.diff().double()
        mixture = 0.15 / index.num_entities + 0.25 * roles / roles.sum()
        return (negatives * (mixture + 0.6 * in_range / in_range.sum())).clamp_(max=1)

    def epoch(self, seed: int) -> Iterator[Batch]:
        index, device = self.index, self.index.device
        generator = torch.Generator().manual_seed(seed)

        def shuffled(count: int) -> Tensor:
            return torch.randperm(count, generator=generator).to(device)

        order = shuffled(len(index.tails))  # regroups each pair's tails
        tails = index.tails[order[torch.repeat_interleave(self.counts)[order].argsort(stable=True)]]
        entities = shuffled(index.num_entities)
        line = offsets(self.chance[entities])  # an even comb laid on it hits each at its chance
        comb = torch.arange(int(line[-1].ceil()), device=device, dtype=line.dtype)
        correction = -self.chance.log().float()
        shifts = torch.rand(len(self), generator=generator).tolist()
        for rows, shift in zip(
            shuffled(len(self.first)).split(self.batch_size), shifts, strict=True
        ):
            hit = torch.searchsorted(line, comb + shift, right=True).clamp_(max=len(entities)) - 1
            keys, sizes = self.keys[rows], self.sizes[rows]
            row, edge = spans(self.first[rows], sizes)
            own = torch.cat([keys % index.num_entities, tails[edge]])
            candidates, place = torch.cat([own, entities[hit]]).unique(return_inverse=True)
            yield Batch(
                candidates,
                correction[candidates].index_fill_(0, place[: len(own)], 0),
                place[: len(rows)],
                keys // index.num_entities,
                sizes,
                row,
                place[len(rows) : len(own)],
            )
