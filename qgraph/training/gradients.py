"""The gradient of the link predictor's loss: a softmax over tails, one over relations, and N3."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adagrad import adagrad as torch_adagrad

from qgraph.distributed import Shard
from qgraph.nn.predictor import LinkPredictor
from qgraph.training.batches import Batch
from qgraph.training.settings import Settings

_RELATIONS_A_ROW = 2000  # With n times as many, every n-th row stands for all in the relation loss.
_ADAGRAD: Any = {"eps": 1e-10, "lr_decay": 0, "weight_decay": 0, "maximize": False}


def gradients(
    predictor: LinkPredictor, batch: Batch, settings: Settings, shard: Shard, mixed: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """The candidates' vectors ``[c, dim]``, and the loss's gradients for them and all relations.

    Each process scores its own entities. They exchange only what belongs to the rows, and do
    other work while that is on its way. If ``mixed``, the scores and their errors are in bfloat16.
    """
    scorer, rows, count = predictor.scorer, batch.rows, len(batch.rows.heads)
    totals = rows.weights.new_zeros(count).index_add_(0, rows.row, rows.weights)
    none, n3 = rows.row.new_zeros(2 * count), settings.n3 or 0.0
    ends = shard.own_rows(predictor.entities, torch.cat([rows.heads, rows.partners]))
    with shard.adding_up(ends):
        vectors = take(predictor.entities, batch.candidates)
        uses = torch.cat([totals, none[:count], rows.weights])[batch.own]
        changes = scorer.n3_gradient(vectors.index_select(0, batch.places), n3 * uses)
    leaves = [x.detach().requires_grad_() for x in (vectors, predictor.relations, *ends.chunk(2))]
    candidates, table, head, partner = leaves
    with torch.enable_grad():
        query = scorer.compose(head, table.index_select(0, rows.relations))
        precision = torch.bfloat16 if mixed else query.dtype
        outputs = [scorer.match(query.to(precision), candidates.to(precision))]

    # The gradient of cross-entropy is softmax minus target. It takes the scores' own memory.
    errors = [outputs[0].detach()]
    if batch.correction is not None:
        errors[0].add_(batch.correction)
    with shard.softmax_(errors[0], totals):
        if settings.relation_loss:
            stride = max(len(table) // _RELATIONS_A_ROW, 1)
            some = slice(shard.rank * stride, None, shard.size * stride)
            with torch.enable_grad():
                outputs.append(scorer.match_relations(head[some], partner[some], table))
            wanted, sizes = rows.relations[some, None], totals[some, None]
            errors.append(outputs[1].softmax(1).scatter_add_(1, wanted, -torch.ones_like(sizes)))
            errors[1] *= settings.relation_loss * stride * sizes
        row, weights = (torch.cat([none, x])[batch.own] for x in (rows.row, rows.weights))
    errors[0].view(-1).index_add_(0, row * len(vectors) + batch.places, -weights.to(precision))

    for_relations, *for_ends = torch.autograd.grad(
        outputs, leaves[1:], errors, retain_graph=True, materialize_grads=True
    )
    with shard.adding_up(ends := torch.cat(for_ends), for_relations := for_relations.contiguous()):
        (for_entities,) = torch.autograd.grad(outputs[0], candidates, errors[0])
    ends = ends[batch.own if isinstance(batch.own, slice) else batch.own[batch.own < 2 * count]]
    changes[: len(ends)] += ends
    uses = totals.new_zeros(len(table)).index_add_(0, rows.relations, totals)
    for_relations += scorer.n3_gradient(predictor.relations, n3 * uses)
    return vectors, for_entities.contiguous().index_add_(0, batch.places, changes), for_relations


def take(table: Tensor, rows: Tensor | slice) -> Tensor:
    """``table[rows]``, but faster where ``rows`` is a tensor."""
    return table[rows] if isinstance(rows, slice) else table.index_select(0, rows)


def adagrad(values: Tensor, squares: Tensor, gradient: Tensor, rate: float) -> Tensor:
    """One step in place, and in one pass unless the rows are a process's share of a table."""
    state = [values], [gradient], [squares], [values.new_zeros(())]
    torch_adagrad(*state, fused=values.is_contiguous(), lr=rate, **_ADAGRAD)
    return values
