"""The gradient of the link predictor's loss: a softmax over tails, one over relations, and N3."""

import torch
from torch import Tensor

from qgraph.distributed import Shard
from qgraph.nn.predictor import LinkPredictor
from qgraph.training.batches import Batch
from qgraph.training.settings import Settings


def gradients(
    predictor: LinkPredictor, batch: Batch, settings: Settings, shard: Shard
) -> tuple[Tensor, Tensor, Tensor]:
    """The candidates' vectors ``[c, dim]``, and the loss's gradients for them and all relations.

    Each process scores its own entities, and they exchange only what belongs to the rows.
    """
    scorer, rows, count = predictor.scorer, batch.rows, len(batch.rows.heads)
    totals = rows.weights.new_zeros(count).index_add_(0, rows.row, rows.weights)
    ends = shard.rows(predictor.entities, torch.cat([rows.heads, rows.partners]))
    vectors, some = take(predictor.entities, batch.candidates), shard.ids
    leaves = [vectors.detach(), predictor.relations.detach(), *(x.detach() for x in ends.chunk(2))]
    with torch.enable_grad():
        candidates, table, head, partner = (leaf.requires_grad_() for leaf in leaves)
        query = scorer.compose(head, table.index_select(0, rows.relations))
        outputs = [scorer.match(query, candidates)]
        if settings.relation_loss:
            outputs.append(scorer.match_relations(head[some], partner[some], table))

    # The gradient of cross-entropy is softmax minus target. It takes the scores' own memory.
    errors, width = [output.detach() for output in outputs], len(vectors)
    if batch.correction is not None:
        errors[0].add_(batch.correction)
    none = rows.row.new_zeros(2 * count)
    row, weights = (torch.cat([none, x])[batch.own] for x in (rows.row, rows.weights))
    shard.softmax_(errors[0], totals)
    errors[0].view(-1).index_add_(0, row * width + batch.places, weights, alpha=-1)
    if settings.relation_loss:
        wanted, sizes = rows.relations[some, None], totals[some, None]
        errors[1] = errors[1].softmax(1).scatter_add_(1, wanted, -torch.ones_like(sizes))
        errors[1] *= settings.relation_loss * sizes
    for_entities, for_relations, *for_ends = torch.autograd.grad(
        outputs, leaves, errors, materialize_grads=True
    )
    ends = torch.cat(for_ends)
    shard.add_up(ends, for_relations := for_relations.contiguous())

    weight = settings.n3 or 0.0
    uses = torch.cat([totals, none[:count], rows.weights])[batch.own]
    changes = scorer.n3_gradient(vectors.index_select(0, batch.places), weight * uses)
    ends = ends[batch.own if isinstance(batch.own, slice) else batch.own[batch.own < 2 * count]]
    changes[: len(ends)] += ends
    uses = totals.new_zeros(len(table)).index_add_(0, rows.relations, totals)
    for_relations += scorer.n3_gradient(predictor.relations, weight * uses)
    return vectors, for_entities.contiguous().index_add_(0, batch.places, changes), for_relations


def take(table: Tensor, rows: Tensor | slice) -> Tensor:
    """``table[rows]``, sooner."""
    return table[rows] if isinstance(rows, slice) else table.index_select(0, rows)


def adagrad(values: Tensor, squares: Tensor, gradient: Tensor, rate: float) -> Tensor:
    scale = squares.addcmul_(gradient, gradient).sqrt().add_(1e-10)
    return values.addcdiv_(gradient, scale, value=-rate)
