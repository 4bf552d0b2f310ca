"""The likeliest missing facts, found by looking where they have been turning up."""

from collections.abc import Callable

import torch
from torch import Tensor

from qgraph.evidence.shown import ShownEdges, as_recorded
from qgraph.evidence.source import Given, Source
from qgraph.kg.index import decode, encode
from qgraph.kg.inverses import inverse_of
from qgraph.progress import progress_bar
from qgraph.tensors import block_rows, largest

Rows = Callable[[Tensor, Tensor, Tensor], object]
"""``f(heads, relations, out)`` writes the scores ``[n, entities]``, with recorded edges at 1."""

_ROWS, _SCORES = 100_000, 2**31  # the search looks at no more by default,
_LEAST_ROWS = 2**13  # unless that is under this many rows
_BLOCK = 128
_SPARE = 256  # candidates beyond twice the top, which may enter it by their other end,
_SPARE_OF_ALL = 4096  # and as many where every row is searched


def default_rows(num_entities: int) -> int:
    """How many rows of a head and a relation are scored unless the caller says otherwise."""
    return max(min(_ROWS, _SCORES // num_entities), _LEAST_ROWS)


def _queues(roles: Source, given: Given, relations: list[int], most: int) -> list[Tensor]:
    """Two lists of rows for each relation: its heads, the busiest first, and then the other
    entities, those that suit it best first.
    """
    queues, width = [], given.facts.index.num_entities
    for relation in relations:
        features = dict(
            zip(roles.entity_features, roles.all_entities(given, relation).T, strict=True)
        )
        lacks = features["no edge"] > 0
        for members, merit in ((~lacks, features["edges"]), (lacks, features["mean fit"])):
            heads = members.nonzero()[:, 0]
            order = (merit + features["degree"] / 16)[heads].argsort(descending=True, stable=True)
            queues += [heads[order[:most]] + relation * width] if len(heads) else []
    return queues


class _Best:
    """The ``top`` unrecorded edges so far, as ``row * entities + tail``, and their scores."""

    def __init__(self, rows: Rows, width: int, top: int, device: torch.device) -> None:
        self.rows, self.width, self.top = rows, width, top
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
            peaks.append(out.frac_().amax(1))  # a recorded edge's 1 becomes 0
            if len(useful := (peaks[-1] > self.threshold).nonzero()[:, 0]):
                (scores,), (at,) = largest(out[useful].view(1, -1), self.top)
                found = block[useful[at // self.width]] * self.width + at % self.width
                scores, order = torch.cat([self.scores, scores]).sort(descending=True, stable=True)
                kept = order[: self.top][scores[: self.top] > 0]
                self.scores, self.keys = scores[: len(kept)], torch.cat([self.keys, found])[kept]
        return torch.cat(peaks)


def _search(
    rows: Rows,
    roles: Source,
    given: Given,
    relations: list[int],
    top: int,
    budget: int,
    progress: bool,
) -> tuple[Tensor, Tensor, int]:
    """The ``top`` edges as ``row * entities + tail``, their scores, and how many rows were seen.

    If there are more rows than the ``budget``, a few from each queue are tried, and then always the
    next of that queue whose latest rows came closest to the present top.
    """
    index = given.facts.index
    best, total = (
        _Best(rows, index.num_entities, top, index.device),
        len(relations) * index.num_entities,
    )
    queues, seen = _queues(roles, given, relations, budget), 0
    recent = torch.full((len(queues), 2 * _BLOCK), torch.nan, device=index.device)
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
    """The ``top`` edges ``[n, 3]`` by their ``shown`` scores, those, and how many rows were seen.

    A partial search spends its ``budget`` on heads. One of all rows goes on to those of the tails,
    unless no edge that it has passed over could reach the top by its tail.
    """
    width, roles = shown.index.num_entities, next(iter(shown.calibrator))
    complete = shown.two_sided and len(relations) * width <= budget
    size = 2 * top + (_SPARE_OF_ALL if complete else _SPARE)

    def search(relations: list[int]) -> tuple[Tensor, Tensor, int]:
        return _search(shown.rows, roles, shown.given, relations, size, budget, progress)

    keys, near, seen = search(relations)
    edges = decode(keys, width)
    scores = shown(edges, near)
    if complete and len(keys) == size:
        best_passed_over = (near[-1] + shown.rows.ceiling) / 2
        if (scores >= best_passed_over).sum() < top:
            inverse_keys, far, _ = search([inverse_of(relation) for relation in relations])
            inverses = decode(inverse_keys, width)
            new = ~torch.isin(encode(as_recorded(inverses), width), keys)
            edges = torch.cat([edges, as_recorded(inverses[new])])
            scores = torch.cat([scores, shown(inverses[new], far[new])])
    by_id = encode(edges, width).argsort()  # This settles the ties.
    best = by_id[scores[by_id].argsort(descending=True, stable=True)[:top]]
    best = best[scores[best] > 0]
    return edges[best], scores[best], seen
