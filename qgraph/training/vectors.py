"""Solving some vectors from their facts, while all others stay as they are."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from qgraph.distributed import ALONE
from qgraph.kg.index import FactIndex
from qgraph.nn.predictor import LinkPredictor
from qgraph.tensors import Draws, find, spans
from qgraph.training.batches import Negatives, Rows
from qgraph.training.gradients import adagrad, gradients
from qgraph.training.settings import Settings

_STEPS = 800  # There are fewer epochs where they would take more steps, but at least three.
_ROWS, _NEGATIVES = 128, 200  # Each step takes so many.
_RATE = 0.75  # The learning rate is this many times a typical coordinate.
_FIXED_TAILS = 6  # So many tails whose vectors stay fixed stand for all those of a pair.


def _examples(
    index: FactIndex, pairs: Tensor, entities: Tensor, sought: Tensor, draws: Draws
) -> tuple[Tensor, Tensor, Tensor]:
    """(row, tail, weight) for ``pairs`` ``[n]``: each ``sought`` edge, and a few for the others.

    ``sought`` is sorted, and holds the edges of those pairs that lead to one of ``entities``.
    """
    start, stop = index.pair_ptr[pairs], index.pair_ptr[pairs + 1]
    first, last = torch.searchsorted(sought, start), torch.searchsorted(sought, stop)
    row, at = spans(first, last - first)
    most = torch.where(entities[index.heads[start]], 16, 1) * _FIXED_TAILS
    other, edge = draws.spread(start, stop - start, most)
    fixed = ~entities[index.tails[edge]]
    other, edge = other[fixed], edge[fixed]
    share = (stop - start - last + first)[other] / other.bincount()[other]
    row, order = torch.cat([row, other]).sort(stable=True)
    weights = torch.cat([torch.ones_like(at), share])
    return row, index.tails[torch.cat([sought[at], edge])[order]], weights[order]


def solve_vectors(
    predictor: LinkPredictor,
    index: FactIndex,
    entities: Tensor,
    relations: Tensor,
    trained: Mapping[str, Any],
    epochs: int = 4,
) -> None:
    """Train the vectors in the masks ``entities`` and ``relations`` afresh, in place.

    The loss is the trainer's, with the settings in ``trained``. It runs over the rows in which they
    take part and a weighted sample of the others. Without those, a new entity would be a likely
    tail of everything. A few rows get more than so many ``epochs``.
    """
    width, dim = index.num_entities, predictor.dim
    draws = Draws(trained.get("seed", 0), index.device)
    sought = entities[index.tails].nonzero()[:, 0]
    involved = entities[index.pairs % width] | relations[index.pairs // width]
    involved[torch.searchsorted(index.pair_ptr, sought, right=True) - 1] = True
    pairs, free = involved.nonzero()[:, 0], entities.nonzero()[:, 0]
    rate = _RATE * float(predictor.entities[: 2**16].square().mean().sqrt()) or 0.1
    for table, mask in ((predictor.entities, entities), (predictor.relations, relations)):
        table[mask] = draws.uniform(int(mask.sum()) * dim).view(-1, dim).sub_(0.5).mul_(rate / 50)
    if not len(pairs):
        return
    squares = predictor.entities.new_zeros(len(free), dim)
    relation_squares = torch.zeros_like(predictor.relations)
    settings, negatives = Settings(n3=trained.get("n3", 0.05)), Negatives(index, _NEGATIVES)
    counts = index.pair_ptr.diff()
    others = (counts * ~involved).cumsum(0)
    sampled = min(len(pairs) + _ROWS // 4, len(counts) - len(pairs))
    drawn, parts = negatives.draws(draws.generator), -(-(len(pairs) + sampled) // _ROWS)
    epochs = max(min(epochs + 16 // parts, _STEPS // parts), 3)
    for epoch in range(epochs):
        extra = torch.searchsorted(others, draws.below(others[-1].expand(sampled)), right=True)
        scale = torch.cat([torch.ones_like(pairs), others[-1] / counts[extra] / max(sampled, 1)])
        rows = torch.cat([pairs, extra])
        order = draws.uniform(len(rows)).argsort()
        for step, at in enumerate(order.tensor_split(parts), epoch * parts):
            row, tails, weights = _examples(index, some := rows[at], entities, sought, draws)
            heads, ways = index.pairs[some] % width, index.pairs[some] // width
            examples = Rows(heads, ways, heads, row, tails, weights * scale[at[row]])
            batch = negatives.batch(examples, next(drawn), ALONE)
            assert isinstance(batch.candidates, Tensor)
            vectors, for_entities, for_relations = gradients(predictor, batch, settings, ALONE)
            now = rate * (1 - step / (epochs * parts))
            slot, moves = find(free, batch.candidates)
            slot, sums = slot[moves], squares[slot[moves]]
            predictor.entities[free[slot]] = adagrad(vectors[moves], sums, for_entities[moves], now)
            squares[slot] = sums
            adagrad(predictor.relations, relation_squares, for_relations * relations[:, None], now)
