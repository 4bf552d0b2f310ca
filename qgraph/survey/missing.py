"""The likeliest missing facts, found by looking where they have been turning up."""

import torch
from torch import Tensor

from qgraph.evidence.shown import ShownEdges, as_recorded
from qgraph.kg.index import decode, encode
from qgraph.kg.inverses import inverse_of
from qgraph.progress import progress_bar
from qgraph.tensors import block_rows, largest

_MOST_ROWS, _MOST_SCORES, _LEAST_ROWS = 100_000, 2**31, 2**13
_BLOCK = 128
_SPARE = 256  # So many candidates beyond twice the top are kept, as their other end may lift them.
_SPARE_OF_ALL = 4096  # This takes its place where every row is searched.


def default_rows(num_entities: int) -> int:
    """How many rows of a head and a relation are scored unless the caller says otherwise."""
    return max(min(_MOST_ROWS, _MOST_SCORES // num_entities), _LEAST_ROWS)


def _queues(shown: ShownEdges, relations: list[int], most: int) -> list[Tensor]:
    """Two lists of rows for each relation: its heads, the busiest first, and then the other
    entities, those that suit it best first.
    """
    queues, width, roles = [], shown.index.num_entities, next(iter(shown.calibrator))
    every = torch.arange(width, device=shown.index.device)
    for relation in relations:
        columns = roles.entities(shown.given, every, torch.full_like(every, relation)).T
        features = dict(zip(roles.entity_features, columns, strict=True))
        lacks = features["no edge"] > 0
        for members, merit in ((~lacks, features["edges"]), (lacks, features["mean fit"])):
            heads = members.nonzero()[:, 0]
            order = (merit + features["degree"] / 16)[heads].argsort(descending=True, stable=True)
            queues += [heads[order[:most]] + relation * width] if len(heads) else []
    return queues


class _Best:
    """The ``top`` unrecorded edges so far, as ``row * entities + tail``, and their scores."""

    def __init__(self, shown: ShownEdges, top: int) -> None:
        width, device = shown.index.num_entities, shown.index.device
        self.rows, self.width, self.top = shown.rows, width, top
        self.scores = torch.empty(0, device=device)
        self.keys = self.scores.long()
        self.out = self.scores.new_empty(min(block_rows(width, device), _BLOCK), width)

    @property
    def threshold(self) -> float:
        return float(self.scores[-1]) if len(self.scores) == self.top else 0.0

    def look(self, keys: Tensor) -> Tensor:
        """Score the rows ``keys`` ``[n]``, and give the best score ``[n]`` of each."""
        peaks = []
        for block in keys.split(len(self.out)):
            self.rows(block % self.width, block // self.width, out := self.out[: len(block)])
            peaks.append(out.frac_().amax(1))  # A recorded edge scores 1, which thus becomes 0.
            if len(useful := (peaks[-1] > self.threshold).nonzero()[:, 0]):
                (scores,), (at,) = largest(out[useful].view(1, -1), self.top)
                found = block[useful[at // self.width]] * self.width + at % self.width
                scores, order = torch.cat([self.scores, scores]).sort(descending=True, stable=True)
                kept = order[: self.top][scores[: self.top] > 0]
                self.scores, self.keys = scores[: len(kept)], torch.cat([self.keys, found])[kept]
        return torch.cat(peaks)


def _search(
    shown: ShownEdges, relations: list[int], top: int, budget: int, progress: bool
) -> tuple[Tensor, Tensor, int]:
    """The ``top`` edges as ``row * entities + tail``, their scores, and how many rows were seen.

    If there are more rows than the ``budget``, a few from each queue are tried, and then always the
    next of that queue whose latest rows came closest to the present top.
    """
    best, total = _Best(shown, top), len(relations) * shown.index.num_entities
    queues, seen = _queues(shown, relations, budget), 0
    recent = torch.full((len(queues), 2 * _BLOCK), torch.nan, device=shown.index.device)
    probe = budget if total <= budget else min(max(budget // 4 // len(queues), 1), _BLOCK)
    untried = list(reversed(range(len(queues))))
    with progress_bar("searching", min(total, budget), "row", progress) as bar:
        while untried or seen < min(total, budget):
            if untried:
                at, size = untried.pop(), probe
            else:
                bar_odds = torch.tensor(best.threshold).logit(1e-12).item()
                promise = (recent - bar_odds).clamp_(max=0).exp_().nanmean(1).nan_to_num_(-1)
                at, size = int(promise.argmax()), _BLOCK
            keys, queues[at] = queues[at][:size], queues[at][size:]
            recent[at] = torch.cat([recent[at], best.look(keys).logit(1e-12)])[-2 * _BLOCK :]
            if not len(queues[at]):
                recent[at] = torch.nan
            seen += len(keys)
            bar.update(len(keys))
    return best.keys, best.scores, seen


def likeliest(
    shown: ShownEdges, relations: list[int], top: int, budget: int, progress: bool
) -> tuple[Tensor, Tensor, int]:
    """The ``top`` edges ``[n, 3]``, their ``shown`` scores ``[n]``, and how many rows were seen.

    A partial search spends its ``budget`` on heads. One of all rows goes on to those of the tails,
    unless no edge that it has passed over could reach the top by its tail.
    """
    width = shown.index.num_entities
    complete = shown.two_sided and len(relations) * width <= budget
    size = 2 * top + (_SPARE_OF_ALL if complete else _SPARE)
    keys, near, seen = _search(shown, relations, size, budget, progress)
    edges = decode(keys, width)
    scores = shown(edges, near)
    if complete and len(keys) == size:
        best_passed_over = (near[-1] + shown.rows.ceiling) / 2
        if (scores >= best_passed_over).sum() < top:
            backwards = [inverse_of(relation) for relation in relations]
            inverse_keys, far, _ = _search(shown, backwards, size, budget, progress)
            inverses = decode(inverse_keys, width)
            new = ~torch.isin(encode(as_recorded(inverses), width), keys)
            edges = torch.cat([edges, as_recorded(inverses[new])])
            scores = torch.cat([scores, shown(inverses[new], far[new])])
    by_id = encode(edges, width).argsort()  # This settles the ties.
    best = by_id[scores[by_id].argsort(descending=True, stable=True)[:top]]
    best = best[scores[best] > 0]
    return edges[best], scores[best], seen
