"""Making solved vectors no bolder than trained ones.

A vector that is solved while all others stay cannot memorise its facts, so it leans towards
everything that resembles them. The calibrator would read that as facts that are missing.
"""

import torch
from torch import Tensor

from qgraph.kg.index import FactIndex
from qgraph.nn.predictor import LinkPredictor
from qgraph.nn.scorers.base import DistanceScorer
from qgraph.tensors import Draws

_ROWS, _SCORES = 512, 2**23  # At most so many are compared on each side.
_FEWEST, _DOUBT = 32, 50  # Fewer rows than the first say nothing, and the second are half believed.
_LEAST = 0.85  # A vector keeps at least this share of its length.


def temper(predictor: LinkPredictor, index: FactIndex, solved: Tensor, seed: int) -> None:
    """Shorten the vectors in the mask ``solved`` ``[entities]`` by one factor, in place.

    Their rows then give as much to unrecorded tails as those of trained entities like them.
    """
    if isinstance(predictor.scorer, DistanceScorer):  # There a length is no measure of boldness.
        return
    if index.degree[solved].sum() < _FEWEST:  # A small update need not look through all rows.
        return
    own, peers = _matched_rows(index, solved, Draws(seed, index.device))
    if len(own) < _FEWEST:
        return
    ours, theirs = (_unrecorded(predictor, index, rows, solved) for rows in (own, peers))
    full, short, wanted = (float(x.logsumexp(1).mean()) for x in (ours, _LEAST * ours, theirs))
    if full > max(wanted, short):
        share = min((full - wanted) / (full - short), 1) * len(own) / (len(own) + _DOUBT)
        predictor.entities[solved] *= 1 - share * (1 - _LEAST)


def _matched_rows(index: FactIndex, solved: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """Some pairs ``[n]`` with a ``solved`` head, and for each a pair ``[n]`` with a trained one.

    The two have the same relation, and heads of about the same degree.
    """
    heads, relations = index.pairs % index.num_entities, index.pairs // index.num_entities
    own = solved[heads].nonzero()[:, 0]
    count = min(max(_SCORES // index.num_entities, _FEWEST), _ROWS)
    own = own[draws.uniform(len(own)).argsort()]
    group = 64 * relations + index.degree[heads].float().log2().long()
    peers = (~solved[heads]).nonzero()[:, 0]
    groups, order = group[peers].sort(stable=True)
    start, stop = (torch.searchsorted(groups, group[own] + step) for step in (0, 1))
    matched = (stop > start).nonzero()[:count, 0]
    drawn = start[matched] + draws.below((stop - start)[matched])
    return index.pairs[own[matched]], index.pairs[peers[order[drawn]]]


def _unrecorded(
    predictor: LinkPredictor, index: FactIndex, pairs: Tensor, solved: Tensor
) -> Tensor:
    """``[n, entities]``: the scores of ``pairs`` ``[n]``, but for recorded and solved tails."""
    heads, relations = pairs % index.num_entities, pairs // index.num_entities
    scores = predictor(heads, relations).masked_fill_(solved, -1e4)
    return scores.index_put_(index.neighbours(heads, relations), scores.new_tensor(-1e4))
