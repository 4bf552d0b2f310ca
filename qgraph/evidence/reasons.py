"""Which of the rules that fire for an edge really raise its score, and which edges are like it."""

import math
from collections import defaultdict
from itertools import chain

import torch
from torch import Tensor
from torch.nn.functional import normalize

from qgraph.evidence.calibrator import Calibrator, Listed
from qgraph.evidence.edges import ends, log_odds
from qgraph.evidence.facts import Hidden
from qgraph.evidence.source import Clue, Fact, Given, Pairs
from qgraph.kg.index import FactIndex, with_inverses
from qgraph.kg.inverses import inverse_of
from qgraph.tensors import rank_within, spans

SHOWN = 3  # One edge has at most so many reasons.
_LEAST_GAIN, _LEAST_LOSS = 0.1, 0.002  # A rule must add, and its path cost, so many log-odds.
_CHECKED = 5  # So many paths are checked for one edge.
_COMPARED = 512  # So many recorded edges are compared at each end.


def strongest_clues(calibrator: Calibrator, given: Given, edges: Tensor) -> list[list[Clue]]:
    """For each of the distinct ``edges`` ``[n, 3]``, the clues that do most for it.

    A path counts only if the mean score of the edge's two ends really falls without its facts.
    """
    found = _gains(calibrator, given, edges)
    if not (clues := [clue for some in found for _, clue in some]):
        return [[] for _ in found]
    cases = [Clue(edge, 0, ()) for edge in range(len(edges))] + clues
    steps = max(1, *(len(clue.path) for clue in clues))
    paths = [[*case.path, *[(-1, -1, -1)] * (steps - len(case.path))] for case in cases]
    edge, hidden = edges.new_tensor([case.edge for case in cases]), edges.new_tensor(paths)
    lacking = given._replace(hidden=Hidden.of(hidden.repeat(2, 1, 1)))
    from_both_ends = log_odds(calibrator, lacking, with_inverses(edges[edge]))
    logits = from_both_ends.double().sigmoid().view(2, -1).mean(0).logit()
    losses = (logits[edge] - logits)[len(edges) :].tolist()
    merits: list[list[tuple[float, Clue]]] = [[] for _ in found]
    for (gain, clue), loss in zip(chain.from_iterable(found), losses, strict=True):
        if loss > _LEAST_LOSS or clue.source:
            merits[clue.edge].append((gain + 2 * loss, clue))
    return list(map(_best, merits))


def likely_clues(calibrator: Calibrator, given: Given, edges: Tensor) -> list[list[Clue]]:
    """The same without that check, where some facts are hidden already."""
    return list(map(_best, _gains(calibrator, given, edges)))


def _by_gain(pair: tuple[float, Clue]) -> tuple:
    return pair[0], pair[1].edge, pair[1].confidence, pair[1].path


def _best(clues: list[tuple[float, Clue]]) -> list[Clue]:
    """Those with the most merit, the most confident first."""
    best = sorted(clues, key=lambda pair: -pair[0])[:SHOWN]
    return sorted((clue for _, clue in best), key=lambda clue: -clue.confidence)


def _gains(calibrator: Calibrator, given: Given, edges: Tensor) -> list[list[tuple[float, Clue]]]:
    """Each source's best clues, with what each would add to the edge's log-odds by itself.

    Paths by the same entities say much the same, so only the best of them is taken.
    """
    score, relations, head, tail = ends(calibrator, given, edges)
    found: list[list[tuple[float, Clue]]] = [[] for _ in edges]
    for source in calibrator:
        if source.pair_features and source.learned:
            clues, features = source.reasons(given, edges)
            edge = edges.new_tensor([clue.edge for clue in clues])
            each = torch.arange(len(clues), device=edges.device)
            context = score[edge], relations[edge], head[:, edge], Listed(tail.values[:, edge])
            gains = calibrator.pair_term(source.name, Pairs(each, features, each), *context)
            taken: dict[int, set[tuple[int, ...]]] = defaultdict(set)
            with_gains = zip(gains.tolist(), clues, strict=True)
            for gain, clue in sorted(with_gains, key=_by_gain, reverse=True):
                stops, others = tuple(tail for _, _, tail in clue.path), taken[clue.edge]
                if gain >= _LEAST_GAIN and stops not in others and len(others) < _CHECKED:
                    others.add(stops)
                    share = 1 - math.exp(-gain) if clue.source else clue.confidence
                    found[clue.edge].append((gain, clue._replace(confidence=share)))
    return found


def like_edges(vectors: Tensor, index: FactIndex, edges: Tensor) -> list[list[Fact]]:
    """For each of ``edges`` ``[n, 3]``, recorded ones with a similar entity at one end.

    Similarity is the cosine of ``vectors`` ``[entities, dim]``.
    """
    heads, relations, tails = edges.T
    kept, replaced = torch.cat([heads, tails]), torch.cat([tails, heads])
    ways = torch.cat([relations, inverse_of(relations)])
    start, size = index.edges_from(kept, ways)
    owner, at = spans(start, size.clamp(max=_COMPARED))
    others = vectors.index_select(0, index.tails[at])
    lengths = torch.linalg.vector_norm(others, dim=1).clamp_(min=1e-12)
    likeness = others.mul_(normalize(vectors[replaced]).index_select(0, owner)).sum(1) / lengths
    edge = owner % len(edges)
    best = ((rank_within(edge, likeness) < SHOWN) & (likeness > 0)).nonzero()[:, 0]
    best = best[likeness[best].argsort(descending=True, stable=True)]
    found: list[list[Fact]] = [[] for _ in edges]
    columns = edge[best], kept[owner[best]], ways[owner[best]], index.tails[at[best]]
    for place, head, relation, tail in torch.stack(columns, 1).tolist():
        found[place].append((head, relation, tail))
    return found
