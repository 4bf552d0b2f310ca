"""Edge scores for ``propagate``: 1 if recorded, else the probability of being a missing fact."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor

from qgraph.cache import RowCache
from qgraph.evidence.calibrator import CachedTails, Calibrator, Listed
from qgraph.evidence.facts import Hidden
from qgraph.evidence.source import Given
from qgraph.kg.index import with_inverses
from qgraph.kg.inverses import inverse_of
from qgraph.limits import check_deadline
from qgraph.nn.predictor import predict

CEILING = 0.9999
"""No predicted edge scores more, so that 1 always means recorded."""

_PIECE = 2**14  # So many entities pass through a network together.
_ROWS = 512  # A CPU walks the paths of so many rows together. With fewer, threads do not pay.


def ends(
    calibrator: Calibrator, given: Given, edges: Tensor
) -> tuple[Tensor, Tensor, Tensor, Listed]:
    """What the calibrator takes for ``edges`` ``[n, 3]``, as rows of one tail, but the pairs."""
    relations = edges[:, 1].contiguous()
    score = torch.zeros(len(edges), device=edges.device)
    row_features = score[:, None][:, :0]
    if calibrator.scores:
        score, row_features = calibrator.scores.edges(given, edges)
    entities, roles, _ = with_inverses(edges).T.contiguous()
    if given.hidden is not None:  # Both ends of an edge lack the same facts.
        given = given.rows(torch.arange(len(edges), device=edges.device).repeat(2))
    of_heads, of_tails = calibrator.entities(given, entities, roles).chunk(2)
    head = calibrator.head(row_features, of_heads, relations)
    tail = calibrator.tail(of_tails, relations)
    return score[:, None], relations, head, Listed(tail)


def log_odds(calibrator: Calibrator, given: Given, edges: Tensor) -> Tensor:
    """``[n]`` for ``edges`` ``[n, 3]``, without whole rows, and with no entity ruled out."""
    logits = []
    for start in range(0, len(edges), _PIECE):
        block, some = edges[start : start + _PIECE], given.rows(slice(start, start + _PIECE))
        pairs = {s.name: s.listed(some, block) for s in calibrator if s.pair_features}
        logits.append(calibrator(*ends(calibrator, some, block), pairs)[:, 0])
    return torch.cat(logits)


def _terms(calibrator: Calibrator, pieces: Iterable[Tensor], relation: Tensor) -> Tensor:
    """``[2, n]`` of the tails of one ``relation``, from their features in some ``pieces``."""
    found = []
    for features in pieces:
        found.append(calibrator.tail(features, relation))
        found[-1][0].masked_fill_(calibrator.ruled_out(features), -1e4)
    return found[0] if len(found) == 1 else torch.cat(found, 1)


def _tail_terms(calibrator: Calibrator, given: Given, relations: Tensor, out: Tensor) -> None:
    """Write each entity's term and context as a tail of ``relations`` ``[n]`` to ``out``.

    Where the sources allow it, entities with no such edge are computed once for each profile.
    """
    index = given.facts.index
    members = profile = torch.arange(index.num_entities, device=index.device)
    if all(source.by_profile for source in calibrator if source.entity_features):
        members, profile = given.facts.profiles
    for relation, one, row in zip(relations.tolist(), relations[:, None], out, strict=True):
        check_deadline()
        own, _ = index.heads_of(inverse_of(relation))
        parts = torch.cat([members, own]).split(_PIECE)
        pieces = (calibrator.entities(given, x, inverse_of(one).expand(len(x))) for x in parts)
        for found, terms in zip(_terms(calibrator, pieces, one), row.view(2, -1), strict=True):
            torch.index_select(found, 0, profile, out=terms)
            terms.index_copy_(0, own, found[len(members) :])


class LearnedEdges:
    """Writes the calibrator's probabilities for whole rows."""

    def __init__(self, calibrator: Calibrator, given: Given) -> None:
        self.calibrator, self.given, self.width = calibrator, given, given.facts.index.num_entities
        fill = partial(_tail_terms, calibrator, given)
        self.tails = RowCache(fill, calibrator.shared, 2 * self.width)
        self.ceiling = calibrator.ceiling(given.facts)

    def scores(self, logits: Tensor) -> Tensor:
        """The scores of edges with the calibrator's ``logits``. Low ones are the odds."""
        return self._level_off(logits - math.log(self.ceiling))

    def _level_off(self, raised: Tensor) -> Tensor:
        """The same in place, for logits from which the log of the ceiling has been taken."""
        raised.sigmoid_()
        return raised.mul_(self.ceiling) if self.ceiling < CEILING else raised.clamp_(max=CEILING)

    def __call__(
        self, heads: Tensor, relations: Tensor, out: Tensor, hidden: Hidden | None = None
    ) -> None:
        """``hidden`` edges count for neither the heads nor the paths, but still score 1."""
        calibrator, given = self.calibrator, self.given._replace(hidden=hidden)
        if source := calibrator.scores:
            row_features = source.rows(given, heads, relations, out)
        else:
            row_features = out.zero_()[:, :0]
        features = calibrator.entities(given, heads, relations)
        head = calibrator.head(row_features, features, relations)
        excluded = ~calibrator.predicts[relations]
        if calibrator.symmetric:
            excluded |= calibrator.ruled_out(features)
        head[1].sub_(math.log(self.ceiling)).masked_fill_(excluded, -1e4)
        size = min(_ROWS if out.is_cpu else len(out), self.tails.capacity)
        for start in range(0, len(heads), size):
            rows = slice(start, start + size)
            pairs = calibrator.pairs(given.rows(rows), heads[rows], relations[rows])
            check_deadline()
            with self.tails.fetch(relations[rows]) as (table, slot):
                tails = CachedTails(table.unflatten(1, (2, -1)), slot)
                logits = calibrator(out[rows], relations[rows], head[:, rows], tails, pairs)
            calibrator.add_dense(given.rows(rows), heads[rows], relations[rows], logits)
            self._level_off(logits)
        out.index_put_(given.facts.index.neighbours(heads, relations), out.new_ones(()))


class QtoEdges:
    """The rule of Bai et al. (2023): the softmax times the number of recorded tails."""

    def __init__(self, calibrator: Calibrator, given: Given) -> None:
        self.predictor, self.index = given.predictor, given.facts.index

    def __call__(self, heads: Tensor, relations: Tensor, out: Tensor) -> None:
        row, tail = self.index.neighbours(heads, relations)
        count = torch.bincount(row, minlength=len(out)).clamp_(min=1)
        torch.softmax(predict(self.predictor, heads, relations, out), 1, out=out)  # type: ignore[call-overload]
        out.mul_(count[:, None].float()).clamp_(max=CEILING)
        out.index_put_((row, tail), out.new_ones(()))


CALIBRATIONS: dict[str, Callable[..., Callable]] = {"learned": LearnedEdges, "qto": QtoEdges}
