"""The calibrator's starting point, its loss, and the descent from one to the other."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch.optim.adam import adam  # The class Adam would spend a second on importing the compiler.

from qgraph.distributed import ALONE, Shard
from qgraph.evidence.calibrator import Calibrator
from qgraph.evidence.terms import Gain, Mlp
from qgraph.training.examples import Examples

_BATCH_ROWS = 512
_STEPS = 900
_RATE = 0.03
_ADAM: Any = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "weight_decay": 0, "fused": True}
_ADAM |= {"amsgrad": False, "maximize": False}
_PRIOR = 2.0  # The squared change in a shared weight counts as so many held-out facts.
_DECAY = 5.0  # The squared change in a relation's own weight counts as so many.
_SURE, _EXCESS = 6, 0.02  # Log-odds beyond the first have a cost, which the second scales.
_UNLEVELLED = 0.3  # This share of the log-odds keeps sure edges in order at the ceiling.
_MOST_UNSEEN = 1.5  # With more, the one ceiling would flatten even the rules that never fail.


def initialise(calibrator: Calibrator) -> Calibrator:
    """Varied hidden units, and the prior that rules and confident links speak for an edge.

    The Gaussian prior is centred here, so this point is part of the method and no seed moves it.
    """
    generator = torch.Generator().manual_seed(0)
    for term in calibrator.modules():
        if isinstance(term, Mlp):
            for parameter in (term.first, term.bias):
                parameter.data.copy_(0.3 * torch.randn(parameter.shape, generator=generator))
        if isinstance(term, Gain):
            term.rising.data.copy_(0.3 * torch.rand(term.rising.shape, generator=generator))
            term.last.data.fill_(0.1)
            term.bias.data.sub_(1)
            term.first.data[:, -1] = 0  # This input is the score, which a first fit does not have.
    context = calibrator.tail_term.last.data[1]
    context.copy_(0.2 * torch.randn(context.shape, generator=generator))
    for name, term in calibrator.pair_terms.items():
        calibrator.sources[name].start(term)  # type: ignore[operator]
    return calibrator


def rank_losses(examples: Examples, logits: Tensor) -> Tensor:
    """For each held-out edge, its log loss against the others of its row, by ``logits`` ``[n]``."""
    row, held = examples.row, examples.held_out
    odds = logits.clamp(max=30).exp() * examples.weight * ~held
    rivals = torch.zeros_like(examples.shift).index_add(0, row, odds)
    return softplus((rivals[row[held]] + 1e-12).log() - logits[held])


def loss(examples: Examples, calibrator: Calibrator) -> Tensor:
    """The log loss over all edges, plus :func:`rank_losses`, which serve the top of each row."""
    logits, held = examples.logits(calibrator), examples.held_out
    weight = examples.weight * examples.row_weight[examples.row]
    held_out = examples.held_out_logits(calibrator, logits)
    likelihood = softplus(torch.where(held, -held_out, held_out)) @ weight
    # A rule that never fails would grow without bound, and drown any exclusion.
    excess = _EXCESS * (logits[held] - _SURE).relu().square()
    # Sure edges that were not held out are mostly unseen facts. As full rivals, they would hold
    # down the log-odds of all sure edges, and the ceiling would not be learned.
    ranking = rank_losses(examples, held_out.lerp(logits, _UNLEVELLED))
    return likelihood + (ranking + excess) @ weight[held]


def centre(
    calibrator: Calibrator, examples: Examples, facts: float | None = None, shard: Shard = ALONE
) -> None:
    """Shift the log-odds until the scores add up to ``facts``: by default, those held out."""
    weight = examples.weight * examples.row_weight[examples.row]
    logits, shift = examples.logits(calibrator), 0.0
    if facts is None:
        facts = float(shard.total(weight[examples.held_out].sum()))
    for _ in range(12 if facts and len(logits) else 0):
        chances = examples.held_out_logits(calibrator, logits + shift).sigmoid()
        expected = shard.total(chances @ weight)
        shift += float((facts / expected).log().clamp(-3, 3))
    calibrator.shared.data[1] += shift


def optimise(
    calibrator: Calibrator,
    examples: Examples,
    seed: int,
    effort: float = 1,
    most: int = _STEPS,
    shard: Shard = ALONE,
    firmness: float = 1,
    batch: int = _BATCH_ROWS,
) -> None:
    """Adam, with a Gaussian prior that keeps a weight near its start unless many facts move it.

    ``effort`` scales the learning rate and the steps, of which there are at ``most`` so many.
    Each ``shard`` has its own ``examples``. ``firmness`` scales the prior, and a step takes a
    ``batch`` of rows.
    """
    if not (facts := int(shard.total(examples.held_out.sum()))):
        return
    rows = len(examples.relation)
    count = -(-int(shard.total(examples.relation.new_tensor(rows))) // batch)
    place = torch.randperm(rows, generator=torch.Generator().manual_seed(seed)) % count
    place = place.to(examples.row.device)
    steps = int(effort * min(most, 60 + 20 * count, 10 + facts))
    batches = [examples.subset(place == part) for part in range(min(count, steps))]
    centre(calibrator, Examples.join(batches[:16]), shard=shard)
    scale = count / float(shard.total(examples.row_weight[examples.row[examples.held_out]].sum()))
    parameters = dict(calibrator.named_parameters())
    start = {name: value.detach().clone() for name, value in parameters.items()}
    moments = {
        name: (torch.zeros_like(value), torch.zeros_like(value), value.new_zeros(()))
        for name, value in parameters.items()
    }
    calibrator.requires_grad_()
    for step in range(steps):
        with torch.enable_grad():
            (scale * loss(batches[step % count], calibrator)).backward()
        grads = {name: value.grad for name, value in parameters.items() if value.grad is not None}
        shard.add_up(*grads.values())
        for name, grad in grads.items():
            pull = 2 * firmness * _prior_weight(name) / facts
            grad.add_(parameters[name] - start[name], alpha=pull)
        nn.utils.clip_grad_norm_(parameters.values(), 5.0)
        rate = effort * _RATE * min(1 - step / steps, (step + 1) / 10)
        means, squares, counts = map(list, zip(*map(moments.get, grads), strict=True))
        values: list[Tensor] = [parameters[name] for name in grads]
        adam(values, list(grads.values()), means, squares, [], counts, lr=rate, **_ADAM)
        calibrator.unseen.data.clamp_(max=math.log(_MOST_UNSEEN))
        for value in values:
            value.grad = None
    calibrator.requires_grad_(False)


def _prior_weight(name: str) -> float:
    return _DECAY if name.endswith("relations") else _PRIOR * (1 if name.endswith("last") else 0.1)
