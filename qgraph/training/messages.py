"""Fitting Var2Vec's message function to facts: it minimises ``Σ ‖f(head, relation) - tail‖``."""

import torch
from torch import Generator, Tensor, nn

from qgraph.kg.index import FactIndex
from qgraph.nn.messages import Design, MessageFunction
from qgraph.nn.predictor import LinkPredictor
from qgraph.tensors import spans

_PAIRS_PER_DIM = 50
_TAILS = 16
_ROUNDS = 2
_BLOCK = 2048
_RIDGE = 1e-3
_STEPS = 2000


def fit_message(
    predictor: LinkPredictor, index: FactIndex, design: Design, seed: int = 0
) -> MessageFunction:
    """Fit one function, to a sample of the (head, relation) pairs that grows with its size."""
    function = MessageFunction(design, predictor.dim).to(index.device)
    fit = _least_squares if design.layers == 1 else _descend
    fit(function, predictor, index, Generator().manual_seed(seed))
    return function.requires_grad_(False)


def _least_squares(
    function: MessageFunction, predictor: LinkPredictor, index: FactIndex, generator: Generator
) -> None:
    """Reweighted least squares: dividing each fact by its last error turns squares into norms."""
    counts = index.pair_ptr.diff()
    # A pair is drawn with a chance that follows its facts, and weighted to make up for it.
    chance = (counts * (_PAIRS_PER_DIM * predictor.dim / len(index.tails))).clamp(max=1)
    draws = torch.rand(len(counts), 2, generator=generator).to(index.device)
    pairs = (draws[:, 0] < chance).nonzero()[:, 0]
    (weight,), (bias,) = function.weights, function.biases
    size = weight.shape[1] + 1
    for done in range(_ROUNDS):
        gram = weight.new_zeros(size, size, dtype=torch.float64)
        cross = weight.new_zeros(size, predictor.dim, dtype=torch.float64)
        for block in pairs.split(_BLOCK):
            keys, count = index.pairs[block], counts[block]
            head = predictor.entities[keys % index.num_entities]
            inputs = function.inputs(predictor, head, keys // index.num_entities)
            used = count.clamp(max=_TAILS)
            row, nth = spans(used * 0, used)
            spread = ((nth + draws[block, 1][row].double()) * (count / used)[row]).long()
            edge = index.pair_ptr[block][row] + torch.minimum(spread, count[row] - 1)
            tails = predictor.entities[index.tails[edge]]
            share = (count / used / chance[block])[row]
            if done:
                error = (nn.functional.linear(inputs, weight, bias)[row] - tails).norm(dim=1)
                share /= error.clamp(min=1e-2 * float(error.mean()) + 1e-12)
            mass = share.new_zeros(len(block)).index_add_(0, row, share).sqrt_()[:, None]
            target = torch.zeros_like(head).index_add_(0, row, tails.mul_(share[:, None]))
            inputs = torch.cat([inputs, torch.ones_like(mass)], 1).mul_(mass)
            gram += inputs.T @ inputs
            cross += inputs.T @ target.div_(mass)
        gram.diagonal().mul_(1 + _RIDGE).add_(1e-12)
        solution = torch.linalg.solve(gram, cross).T
        weight.data.copy_(solution[:, :-1])
        bias.data.copy_(solution[:, -1])


def _descend(
    function: MessageFunction, predictor: LinkPredictor, index: FactIndex, generator: Generator
) -> None:
    """Adam on batches of facts, for the networks."""
    for weight in function.weights:
        weight.data.copy_(torch.randn(weight.shape, generator=generator) * weight.shape[1] ** -0.5)
    optimiser = torch.optim.Adam(function.parameters())
    batch_size = min(512, len(index.tails))
    steps = min(_STEPS, 50 + 30 * len(index.tails) // batch_size)
    for step in range(steps):
        edge = torch.randint(len(index.tails), (batch_size,), generator=generator).to(index.device)
        pair: Tensor = torch.searchsorted(index.pair_ptr, edge, right=True) - 1
        relation = index.pairs[pair] // index.num_entities
        with torch.enable_grad():
            guess = function(predictor, predictor.entities[index.heads[edge]], relation)
            (guess - predictor.entities[index.tails[edge]]).norm(dim=1).mean().backward()
        optimiser.param_groups[0]["lr"] = 3e-3 * (1 - step / steps)
        optimiser.step()
        optimiser.zero_grad()
