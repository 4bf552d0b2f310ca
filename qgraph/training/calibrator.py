"""Fitting the calibrator to held-out facts, by log-loss over every unrecorded edge.

That sum has entities² × relations terms, so it is estimated from a weighted sample. The sample
includes pairs of a head and a relation that have no held-out fact, or no fact at all: without
them, the calibrator would believe that every pair lacks something.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from qgraph.kg.index import FactIndex
from qgraph.methods.base import block_rows
from qgraph.methods.calibration import Calibrator
from qgraph.methods.evidence import Evidence, Rules
from qgraph.predictors import LinkPredictor
from qgraph.tensors import locate

_ROWS = 16_000  # pairs with a held-out fact. As many others join them.
_SCORES = 2**31  # fewer pairs are taken where all their rows would hold more scores than this
_DRAWS = 32  # tails drawn in each row
_BATCH = 1024
_STEPS = 400
_PRIOR = 2.0  # the weight of the squared output weights, in held-out facts
_DECAY = 5.0  # the same for the relations' vectors


class Examples(NamedTuple):
    """A sample of edges. Fields are by row, then by edge, then by link between an edge's ends."""

    relation: Tensor
    row_features: Tensor
    head_features: Tensor
    row: Tensor
    score: Tensor
    tail_features: Tensor
    held_out: Tensor
    weight: Tensor
    edge: Tensor
    link_features: Tensor

    @classmethod
    def join(cls, parts: list["Examples"]) -> "Examples":
        rows = edges = 0
        for part in parts:
            part.row.add_(rows)
            part.edge.add_(edges)
            rows, edges = rows + len(part.relation), edges + len(part.row)
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def subset(self, rows: Tensor) -> "Examples":
        """The part that belongs to the Boolean mask ``rows``."""
        edges = rows[self.row]
        links = edges[self.edge]
        masks = [rows] * 3 + [edges] * 5 + [links] * 2
        part = Examples(*(field[mask] for field, mask in zip(self, masks, strict=True)))
        return part._replace(row=rows.cumsum(0)[part.row] - 1, edge=edges.cumsum(0)[part.edge] - 1)

    def logits(self, calibrator: Calibrator) -> Tensor:
        """``[edges]``."""
        terms = calibrator.row(self.row_features, self.head_features, self.relation)
        slope, shift, relation = (x.index_select(0, self.row) for x in (*terms, self.relation))
        logits = slope * self.score + shift + calibrator.tail(self.tail_features, relation)
        return logits.index_add(
            0, self.edge, calibrator.link(self.link_features, relation[self.edge])
        )

    def loss(self, calibrator: Calibrator) -> Tensor:
        logits = self.logits(calibrator)
        return softplus(torch.where(self.held_out, -logits, logits)) @ self.weight


class _Collector:
    def __init__(
        self,
        predictor: LinkPredictor,
        index: FactIndex,
        held: FactIndex,
        rules: Rules | None,
        seed: int,
    ) -> None:
        self.predictor, self.index, self.held, self.rules = predictor, index, held, rules
        self.evidence, self.width = Evidence(index), index.num_entities
        self.generator = torch.Generator().manual_seed(seed)
        self.budget = max(min(_ROWS, _SCORES // 2 // self.width), 1000)

    def random(self, count: int) -> Tensor:
        return torch.rand(count, generator=self.generator).to(self.index.device)

    def collect(self) -> Examples:
        parts, block = [], block_rows(self.width, self.index.device)
        for forward in range(0, self.index.num_relations, 2):
            features = self.evidence.tails(forward), self.evidence.tails(forward + 1)
            for relation, (tails, heads) in ((forward, features), (forward + 1, features[::-1])):
                chance = self.chances(relation, heads)
                for rows in (self.random(self.width) < chance).nonzero()[:, 0].split(block):
                    if len(rows):
                        parts.append(self.draw(relation, rows, 1 / chance[rows], heads, tails))
        return Examples.join(parts)

    def chances(self, relation: int, features: Tensor) -> Tensor:
        """``[entities]``: how likely each is to be taken as a head, given its ``features``."""
        index, held = self.index, self.held
        rate = self.budget / 2 / len(index.pairs)
        suitable = features[:, 0].sub(1).mul_(4).exp_().sqrt_().mul_(features[:, 3])
        wanted = rate * float(index.relation_ptr[relation + 1] - index.relation_ptr[relation]) + 4
        chance = (suitable * (wanted / suitable.sum().clamp(min=1e-9))).add_(
            1 - features[:, 3], alpha=rate
        )
        lacking = held.pairs[slice(*held.relation_ptr[relation : relation + 2].tolist())]
        return chance.index_fill_(0, lacking % self.width, self.budget / len(held.pairs)).clamp_(
            max=1
        )

    def draw(
        self, relation: int, heads: Tensor, weight: Tensor, as_head: Tensor, as_tail: Tensor
    ) -> Examples:
        """All held-out tails of each row, and others by a chance that follows their scores."""
        relations, width = torch.full_like(heads, relation), self.width
        rows = self.evidence.rows(self.predictor(heads, relations), heads, relations)
        row, tail = self.held.neighbours(heads, relations)
        held_out = row * width + tail
        mass = rows.scores.mul(0.7).exp_()
        mass.div_(mass.sum(1, keepdim=True)).add_(0.1 / width)
        mass.view(-1).index_fill_(0, torch.cat([rows.recorded, held_out]), 0)
        line = mass.cumsum(1)
        gap = line[:, -1:] / _DRAWS
        comb = (torch.arange(_DRAWS, device=line.device) + self.random(len(heads))[:, None]) * gap
        hit = torch.searchsorted(line, comb, right=True).clamp_(max=width - 1)
        hit += torch.arange(len(heads), device=hit.device)[:, None] * width
        drawn, times = hit[mass.take(hit) > 0].unique_consecutive(return_counts=True)
        share = times * gap[drawn // width, 0] / mass.take(drawn)
        position, order = torch.cat([held_out, drawn]).sort()
        share = torch.cat([share.new_ones(len(held_out)), share])[order]
        links = self.evidence.links(heads, relations, self.rules)
        edge, found = locate(position, links.position)
        row = position // width
        return Examples(
            relations,
            rows.features,
            as_head[heads],
            row,
            rows.scores.take(position),
            as_tail[position % width],
            order < len(held_out),
            share * weight[row],
            edge[found > 0],
            links.features[links.group[found > 0]],
        )


def collect(
    predictor: LinkPredictor, index: FactIndex, held_out: Tensor, rules: Rules | None, seed: int = 0
) -> Examples:
    """Sample the edges that ``index`` lacks, among them the facts ``held_out`` ``[n, 3]``."""
    held = FactIndex(held_out, index.num_entities, index.num_relations).to(index.device)
    return _Collector(predictor, index, held, rules, seed).collect()


def fit_calibrator(
    predictor: LinkPredictor, index: FactIndex, held_out: Tensor, linked: bool = True, seed: int = 0
) -> Calibrator:
    """Fit to the facts ``held_out`` ``[n, 3]``, which neither ``predictor`` nor ``index`` has seen.

    With none, the calibrator stays at its prior: a softmax that shuns entities of the wrong kind.
    """
    calibrator = Calibrator(index.num_relations, Rules.mine(index) if linked else None)
    calibrator.to(index.device)
    if len(held_out):
        optimise(calibrator, collect(predictor, index, held_out, calibrator.rules, seed), seed)
    return calibrator.requires_grad_(False)


def optimise(calibrator: Calibrator, examples: Examples, seed: int) -> None:
    """Adam, with a Gaussian prior that keeps a small graph's calibrator near its starting point."""
    generator = torch.Generator().manual_seed(seed)
    terms = calibrator.row_term, calibrator.tail_term, calibrator.link_term
    for term in terms:
        for parameter in (term.first, term.bias):
            parameter.data.copy_(0.4 * torch.randn(parameter.shape, generator=generator))
    rows = len(examples.relation)
    count = -(-rows // _BATCH)
    place = torch.randperm(rows, generator=generator).to(examples.row.device) % count
    batches = [examples.subset(place == batch) for batch in range(count)]
    facts = float(examples.held_out.sum())
    scale = count / float(examples.weight[examples.held_out].sum().clamp(min=1))
    steps = min(_STEPS, 100 + 20 * count)
    optimiser = torch.optim.Adam(calibrator.parameters(), betas=(0.9, 0.99), fused=True)
    for step in range(steps):
        with torch.enable_grad():
            prior = sum(
                _PRIOR * term.last.square().sum() + _DECAY * term.relations.square().sum()
                for term in terms
            )
            (scale * batches[step % count].loss(calibrator) + prior / max(facts, 1)).backward()
        optimiser.param_groups[0]["lr"] = 0.03 * min(1 - step / steps, (step + 1) / 10)
        optimiser.step()
        optimiser.zero_grad()
