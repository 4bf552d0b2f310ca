"""Which rows the calibrator learns from: a weighted sample of all pairs of a head and a relation.

Most rows lack nothing and score nothing. The sample leans to those in which a wrong edge could
score high, since a calibrator that never meets them grows too sure of itself.
"""

import torch
from torch import Tensor

from qgraph.evidence.source import Given, Source
from qgraph.tensors import Draws, find, look_up

_LEAST_ROWS = 512  # Each kind of row without a held-out fact has so many, unless the graph is tiny.
_OFFERED = 8  # So many rows are looked at for each that is wanted.
_PIECE = 2**14


def sample_rows(
    given: Given, roles: Source, held: Tensor, wanted: int, draws: Draws
) -> tuple[Tensor, Tensor]:
    """Sorted keys ``relation * entities + head``, and how many rows each stands for.

    About ``wanted`` are taken of the sorted rows ``held`` ``[n]``, which have a held-out fact.
    """
    index = given.facts.index
    chance = min(wanted / max(len(held), 1), 1)
    lacking = held[draws.uniform(len(held)) < chance]
    cells = index.num_entities * index.num_relations
    count = max(len(lacking) // 2, min(cells // 16, _LEAST_ROWS), 16)
    others, weight = _other_rows(given, roles, count, draws)
    apart = ~find(held, others)[1]
    keys, order = torch.cat([lacking, others[apart]]).sort()
    return keys, torch.cat([torch.ones_like(lacking) / chance, weight[apart]])[order]


def _other_rows(given: Given, roles: Source, count: int, draws: Draws) -> tuple[Tensor, Tensor]:
    """About ``count`` rows of each kind: recorded, suitable for their head, and within reach."""
    index = given.facts.index
    width, pairs = index.num_entities, len(index.pairs)
    cells, offered = width * index.num_relations, _OFFERED * count
    # A rare relation is offered more often than its size would have it, to a busy entity.
    odds = ((index.relation_ptr.diff() + 1).sqrt() * 16).long()
    recorded = index.pairs[draws.below(odds.new_full((count + offered,), pairs))]
    busy = draws.weighted(odds, offered) * width + recorded[count:] % width
    anything = draws.below(odds.new_full((count,), cells))
    drawn = [recorded[:count], busy, anything, _within_reach(given, count, draws)]
    keys, times = torch.cat(drawn).unique(return_counts=True)

    heads, relations = keys % width, keys // width
    there, reached = find(index.pairs, keys)[1], count * _chance_of_reach(given, heads, relations)
    offers = (odds / odds.sum())[relations].double() * index.head_ptr.diff()[heads] / pairs
    expected = there * (count / pairs) + offered * offers + count / cells + reached

    pieces = zip(heads.split(_PIECE), relations.split(_PIECE), strict=True)
    column = roles.entity_features.index("mean fit")
    fit = torch.cat([roles.entities(given, *piece)[:, column] for piece in pieces])
    suitable = fit.sub(1).mul(2).exp() * ~there
    shares = (x * (count / x.sum().clamp(min=1e-9)) for x in (suitable, there))
    keep = sum(shares, reached / expected).clamp(max=1)
    kept = draws.uniform(len(keys)) < keep
    return keys[kept], (times / expected / keep)[kept].float()


def _within_reach(given: Given, count: int, draws: Draws) -> Tensor:
    """Rows whose head has a role that comes with their relation. Only there can a rule fire."""
    index, (keys, shared) = given.facts.index, given.facts.shared_roles
    chosen = keys[draws.weighted(shared.long(), count)]
    relations = chosen // index.num_relations
    start, size = index.pairs_of(chosen % index.num_relations)
    heads = index.pairs[start + draws.below(size)] % index.num_entities
    return relations * index.num_entities + heads


def _chance_of_reach(given: Given, heads: Tensor, relations: Tensor) -> Tensor:
    """``[n]``: the chance that one draw of :func:`_within_reach` gives each row."""
    index, table = given.facts.index, given.facts.shared_roles
    row, pair = index.pairs_from(heads)
    role = index.pairs[pair] // index.num_entities
    shared = look_up(table, relations[row] * index.num_relations + role).double()
    votes = shared / index.relation_ptr.diff()[role]
    return votes.new_zeros(len(heads)).index_add_(0, row, votes) / table[1].double().sum()
