"""The calibrator's examples: a weighted sample of the unrecorded edges.

Its loss is a sum over all of them, entities² × relations, which the sample estimates. The sample
includes pairs of a head and a relation that have no held-out fact, or no fact at all: without
them, the calibrator would believe that every pair lacks something.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from qgraph.distributed import ALONE, Shard
from qgraph.evidence.calibrator import Calibrator, Listed
from qgraph.evidence.links import Links
from qgraph.evidence.source import Given, Pairs
from qgraph.kg.holdout import MIRRORED
from qgraph.kg.index import FactIndex, with_inverses
from qgraph.kg.inverses import inverse_of
from qgraph.tensors import Draws, block_rows, find, largest, offsets
from qgraph.training.rows import sample_rows

ROWS = 12_000  # with a held-out fact, in one sample
_SCORES = 2**31  # fewer rows are taken where they would hold more scores than this
_BEST, _REACHED, _DRAWN = 12, 16, 16  # tails of a row: by score, by other evidence, and at random


class Examples(NamedTuple):
    """A sample of edges. The first five fields are by row, and the next six by edge.

    Attributes:
        shift: What is added to the log-odds where another share of the facts was held out.
        row_weight, weight: How many rows a row stands for, and how many tails an edge.
        aside: Held-out facts that are kept out of a first fit, to judge it by.
        pairs: The evidence about single edges, each of which counts as a row of one tail.
    """

    relation: Tensor
    row_features: Tensor
    head_features: Tensor
    shift: Tensor
    row_weight: Tensor
    row: Tensor
    score: Tensor
    tail_features: Tensor
    held_out: Tensor
    aside: Tensor
    weight: Tensor
    pairs: dict[str, Pairs]

    @classmethod
    def join(cls, parts: list[Examples]) -> Examples:
        rows = offsets(torch.tensor([len(part.relation) for part in parts])).tolist()
        edges = offsets(torch.tensor([len(part.row) for part in parts])).tolist()
        pairs = {}
        for name in parts[0].pairs:
            edge = torch.cat(
                [p.pairs[name].row + first for p, first in zip(parts, edges, strict=False)]
            )
            pairs[name] = Pairs(edge, torch.cat([p.pairs[name].features for p in parts]), edge)
        moved = (p._replace(row=p.row + first)[:-1] for p, first in zip(parts, rows, strict=False))
        return cls._make([*map(torch.cat, zip(*moved, strict=True)), pairs])

    def subset(self, rows: Tensor) -> Examples:
        """The part that belongs to the Boolean mask ``rows``."""
        edges = rows[self.row]
        place, pairs = edges.cumsum(0) - 1, {}
        for name, found in self.pairs.items():
            kept = edges[found.row].nonzero()[:, 0]
            edge = place[found.row[kept]]
            pairs[name] = Pairs(edge, found.features[kept], edge)
        places = [rows.nonzero()[:, 0]] * 5 + [edges.nonzero()[:, 0]] * 6
        fields = (x.index_select(0, at) for x, at in zip(self[:-1], places, strict=True))
        part = Examples._make([*fields, pairs])
        return part._replace(row=rows.cumsum(0)[part.row] - 1)

    def without_aside(self, shard: Shard) -> Examples:
        """The same, had the facts that are set aside not been held out."""
        aside, held = (shard.total(mask.sum()) for mask in (self.aside, self.held_out))
        share = (aside / held.clamp(min=1)).clamp(max=0.9)
        held_out, weight = self.held_out & ~self.aside, self.weight * ~self.aside
        return self._replace(shift=self.shift + (-share).log1p(), held_out=held_out, weight=weight)

    def without_scores(self) -> Examples:
        """What a calibrator sees that has no scores from the predictor."""
        return self._replace(
            row_features=self.row_features[:, :0], score=torch.zeros_like(self.score)
        )

    def logits(self, calibrator: Calibrator) -> Tensor:
        """``[edges]``: the calibrator's log-odds."""
        head = calibrator.head(self.row_features, self.head_features, self.relation)
        relation = self.relation.index_select(0, self.row)
        tails = Listed(calibrator.tail(self.tail_features, relation))
        score = self.score[:, None].clone()
        logits = calibrator(score, relation, head.index_select(1, self.row), tails, self.pairs)
        return logits[:, 0]

    def held_out_logits(self, calibrator: Calibrator, logits: Tensor) -> Tensor:
        """``[edges]``: the log-odds of being held out here, from the calibrator's ``logits``."""
        return calibrator.held_out(logits) + self.shift.index_select(0, self.row)


def describe(
    calibrator: Calibrator,
    given: Given,
    heads: Tensor,
    relations: Tensor,
    position: Tensor,
    scores: tuple[Tensor, Tensor] | None,
    pairs: dict[str, Pairs],
) -> Examples:
    """The edges at the sorted ``position`` in the flattened rows, each with weight 1."""
    width = given.facts.index.num_entities
    row, listed = position // width, {name: found.at(position) for name, found in pairs.items()}
    ones = torch.ones(len(heads), device=heads.device)
    return Examples(
        relations,
        scores[1] if scores else ones[:, None][:, :0],
        calibrator.entities(given, heads, relations),
        ones * 0,
        ones,
        row,
        scores[0].take(position) if scores else ones[row] * 0,
        calibrator.entities(given, position % width, inverse_of(relations[row])),
        row < 0,
        row < 0,
        ones[row],
        listed,
    )


def _strength(source: Any, found: Pairs) -> Tensor:
    """``[edges]``: the odds with which each edge that a source knows of is sampled."""
    odds = (2 * source.strength(found.features)).exp()
    return odds if found.group is None else odds[found.group]


class _Collector:
    def __init__(
        self, calibrator: Calibrator, given: Given, held_out: Tensor, aside: int, seed: int
    ) -> None:
        self.calibrator, self.given = calibrator, given
        self.index = index = given.facts.index
        self.width, self.draws = index.num_entities, Draws(seed, index.device)
        self.held, self.aside = (
            FactIndex(facts.cpu(), self.width, index.num_relations).to(index.device)
            for facts in (held_out, held_out[:aside])
        )
        self.mirrors = self._unseen_mirrors(with_inverses(held_out.to(index.device)))

    def _unseen_mirrors(self, held: Tensor) -> Tensor:
        """``[relations]``: each one's mirror, if the ``held`` facts never leave it behind, or -1.

        Edges with such a mirror are no examples: they are false only by how facts were held out.
        """
        links = self.calibrator.sources["links"]
        assert isinstance(links, Links)
        if not links.linked:
            return held.new_full((self.index.num_relations,), -1)
        mirrors = links.mirrors(MIRRORED - 0.05)
        return mirrors.index_fill(0, held[self._mirrored(mirrors, *held.T), 1], -1)

    def _mirrored(self, mirrors: Tensor, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        found = mirrors[relations] >= 0
        edges = torch.stack([heads, mirrors[relations], tails], 1)[found]
        return found.masked_scatter(found, self.index.contains(edges))

    def drawn(self, relations: Tensor) -> tuple[Tensor, Tensor]:
        """Random tails of each row, by their edges of the relation, by their degree, and alike."""
        index, draws, width = self.index, self.draws, self.width
        row = torch.arange(len(relations), device=relations.device).repeat(_DRAWN // 4)
        start = index.edge_ptr[relations]
        size = index.edge_ptr[relations + 1] - start
        twice = row.repeat(2)[size[row.repeat(2)] > 0]
        tails = [
            twice * width + index.tails[start[twice] + draws.below(size[twice])],
            row * width + index.tails[draws.below(torch.full_like(row, len(index.tails)))],
            row * width + draws.below(torch.full_like(row, width)),
        ]
        position, times = torch.cat(tails).unique(return_counts=True)
        row, tail = position // width, position % width
        own = index.edges_from(tail, inverse_of(relations[row]))[1] / size[row].clamp(min=1)
        return position, times / (2 * own + index.degree[tail] / len(index.tails) + 1 / width) / (
            _DRAWN // 4
        )

    def block(self, keys: Tensor, row_weight: Tensor, out: Tensor | None) -> Examples:
        """All held-out and best-scored tails, and a sample of those with evidence and the rest."""
        width, given, calibrator = self.width, self.given, self.calibrator
        heads, relations = keys % width, keys // width
        first = torch.arange(len(keys), device=keys.device) * width
        edges = (
            index.neighbours(heads, relations) for index in (self.held, self.aside, self.index)
        )
        held, aside, recorded = (first[row] + tail for row, tail in edges)
        certain, scores = [held, first + heads], None
        if out is not None and (source := calibrator.scores):
            scores = out, source.rows(given, heads, relations, out)
            out.view(-1).index_fill_(0, recorded, -1e4)
            certain.append((largest(out, _BEST)[1] + first[:, None]).flatten())
        pairs = calibrator.pairs(given, heads, relations)
        dense = {source.name: source.rows(given, heads, relations) for source in calibrator.dense}
        certain += [(largest(rows, _BEST)[1] + first[:, None]).flatten() for rows in dense.values()]
        strengths = [_strength(calibrator.sources[name], found) for name, found in pairs.items()]
        reached, place = torch.cat([p.position for p in pairs.values()]).unique(return_inverse=True)
        strength = row_weight.new_zeros(len(reached)).index_add_(0, place, torch.cat(strengths))
        strength *= ~find(recorded, reached)[1]
        total = torch.zeros_like(row_weight).index_add_(0, reached // width, strength)
        chance = (strength * _REACHED / total[reached // width].clamp(min=1e-9)).clamp_(max=1)
        taken = self.draws.uniform(len(reached)) < chance
        drawn, share = self.drawn(relations)
        apart = ~find(reached, drawn)[1]
        sure = torch.cat(certain).unique()
        position = torch.cat([reached[taken], drawn[apart]])
        weight = torch.cat([1 / chance[taken], share[apart]])
        apart = ~find(sure, position)[1]
        position, order = torch.cat([sure, position[apart]]).sort()
        weight = torch.cat([torch.ones_like(sure), weight[apart]])[order]
        row, tail = position // width, position % width
        mirrored = self._mirrored(self.mirrors, heads[row], relations[row], tail)
        usable = ~find(recorded, position)[1] & ~mirrored
        position, weight = position[usable], weight[usable]
        examples = describe(calibrator, given, heads, relations, position, scores, pairs)
        each = torch.arange(len(position), device=position.device)
        for name, rows in dense.items():
            examples.pairs[name] = Pairs(each, rows.take(position)[:, None], each)
        held, aside = (find(some, position)[1] for some in (held, aside))
        return examples._replace(row_weight=row_weight, weight=weight, held_out=held, aside=aside)


def collect(
    calibrator: Calibrator,
    given: Given,
    held_out: Tensor,
    rows: int = ROWS,
    seed: int = 0,
    aside: int = 0,
    shard: Shard = ALONE,
) -> Examples:
    """Sample the edges that the ``given`` facts lack, among them ``held_out`` ``[n, 3]``.

    About ``rows`` pairs of a head and a relation with a held-out fact are taken, and as many
    others. The first ``aside`` facts are marked as set aside. Each ``shard`` gets its own rows.
    """
    index = given.facts.index
    collector, size, out = _Collector(calibrator, given, held_out, aside, seed), 512, None
    if calibrator.scores or calibrator.dense:
        rows = max(min(rows, _SCORES // 2 // index.num_entities), 1000)
        size = block_rows(index.num_entities, index.device)
        out = torch.empty(size, index.num_entities, device=index.device)
    roles, held = next(iter(calibrator)), collector.held.pairs
    sample = sample_rows(given, roles, held, rows, collector.draws)
    blocks = zip(*(x[shard.ids].contiguous().split(size) for x in sample), strict=True)
    return Examples.join(
        [
            collector.block(keys, weight, None if out is None else out[: len(keys)])
            for keys, weight in blocks
        ]
    )
