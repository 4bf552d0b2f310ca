"""The calibrator's examples: a weighted sample of the unrecorded edges.

Its loss is a sum over all of them, entities² × relations, which the sample estimates. The sample
includes pairs of a head and a relation that have no held-out fact, or no fact at all: without
them, the calibrator would believe that every pair lacks something.
"""

from itertools import accumulate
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
from qgraph.tensors import Draws, block_rows, find, largest
from qgraph.training.rows import sample_rows

ROWS = 12_000  # A sample has about so many rows with a held-out fact.
_SCORES = 2**31  # Fewer rows are taken where they would hold more scores than this.
_BEST, _REACHED, _DRAWN = 12, 16, 16  # A row's tails are taken by score, by evidence and at random.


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
        rows = accumulate((len(part.relation) for part in parts), initial=0)
        edges = list(accumulate((len(part.row) for part in parts), initial=0))
        pairs = {}
        for name in parts[0].pairs:
            found = [part.pairs[name] for part in parts]
            edge = torch.cat([one.row + first for one, first in zip(found, edges, strict=False)])
            pairs[name] = Pairs(edge, torch.cat([one.features for one in found]), edge)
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
        """These examples as they would be, had the facts that are set aside not been held out."""
        aside, held = (shard.total(mask.sum()) for mask in (self.aside, self.held_out))
        share = (aside / held.clamp(min=1)).clamp(max=0.9)
        held_out, weight = self.held_out & ~self.aside, self.weight * ~self.aside
        return self._replace(shift=self.shift + (-share).log1p(), held_out=held_out, weight=weight)

    def without_scores(self) -> Examples:
        """What a calibrator sees that has no scores from the predictor."""
        zeros = torch.zeros_like(self.score)
        return self._replace(row_features=self.row_features[:, :0], score=zeros)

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
        """Random tails of each row: by their edges of the relation, by degree, and uniformly."""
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
        chance = 2 * own + index.degree[tail] / len(index.tails) + 1 / width
        return position, times / chance / (_DRAWN // 4)

    def sampled(
        self, relations: Tensor, pairs: dict[str, Pairs], recorded: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Tails drawn by evidence or at random: their places in the flattened rows, and weights."""
        sources, width = self.calibrator.sources, self.width
        strengths = torch.cat([_strength(sources[name], found) for name, found in pairs.items()])
        reached, place = torch.cat([p.position for p in pairs.values()]).unique(return_inverse=True)
        strength = strengths.new_zeros(len(reached)).index_add_(0, place, strengths)
        strength *= ~find(recorded, reached)[1]
        total = strength.new_zeros(len(relations)).index_add_(0, reached // width, strength)
        chance = (strength * _REACHED / total[reached // width].clamp(min=1e-9)).clamp_(max=1)
        taken = self.draws.uniform(len(reached)) < chance
        drawn, share = self.drawn(relations)
        apart = ~find(reached, drawn)[1]
        position = torch.cat([reached[taken], drawn[apart]])
        return position, torch.cat([1 / chance[taken], share[apart]])

    def block(self, keys: Tensor, row_weight: Tensor, out: Tensor | None) -> Examples:
        """All held-out and best-scored tails, and a sample of those with evidence and the rest."""
        width, given, calibrator = self.width, self.given, self.calibrator
        heads, relations = keys % width, keys // width
        first = torch.arange(len(keys), device=keys.device) * width
        edges = (part.neighbours(heads, relations) for part in (self.held, self.aside, self.index))
        held, aside, recorded = (first[row] + tail for row, tail in edges)
        certain, scores, row_features = [held, first + heads], None, row_weight[:, None][:, :0]
        if out is not None and (source := calibrator.scores):
            scores = out[: len(keys)]
            row_features = source.rows(given, heads, relations, scores)
            scores.view(-1).index_fill_(0, recorded, -1e4)
            certain.append((largest(scores, _BEST)[1] + first[:, None]).flatten())
        pairs = calibrator.pairs(given, heads, relations)
        dense = {source.name: source.rows(given, heads, relations) for source in calibrator.dense}
        certain += [(largest(rows, _BEST)[1] + first[:, None]).flatten() for rows in dense.values()]

        sure = torch.cat(certain).unique()
        position, weight = self.sampled(relations, pairs, recorded)
        apart = ~find(sure, position)[1]
        position, order = torch.cat([sure, position[apart]]).sort()
        weight = torch.cat([torch.ones_like(sure), weight[apart]])[order]
        row, tail = position // width, position % width
        mirrored = self._mirrored(self.mirrors, heads[row], relations[row], tail)
        usable = ~find(recorded, position)[1] & ~mirrored
        position, weight, row, tail = position[usable], weight[usable], row[usable], tail[usable]

        listed = {name: found.at(position) for name, found in pairs.items()}
        each = torch.arange(len(position), device=position.device)
        for name, rows in dense.items():
            listed[name] = Pairs(each, rows.take(position)[:, None], each)
        return Examples(
            relation=relations,
            row_features=row_features,
            head_features=calibrator.entities(given, heads, relations),
            shift=torch.zeros_like(row_weight),
            row_weight=row_weight,
            row=row,
            score=torch.zeros_like(weight) if scores is None else scores.take(position),
            tail_features=calibrator.entities(given, tail, inverse_of(relations[row])),
            held_out=find(held, position)[1],
            aside=find(aside, position)[1],
            weight=weight,
            pairs=listed,
        )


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
    return Examples.join([collector.block(keys, weight, out) for keys, weight in blocks])
