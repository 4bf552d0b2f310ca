"""Edge scores for ``propagate``: 1 if recorded, else the probability of being a missing fact."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from qgraph.kg.index import FactIndex
from qgraph.methods.cache import RowCache
from qgraph.methods.evidence import LINK_FEATURES, ROW_FEATURES, Evidence, Rules
from qgraph.methods.roles import ENTITY_FEATURES

if TYPE_CHECKING:
    from qgraph.model import Model

CEILING = 0.9999
"""No predicted edge scores more, so that 1 always means recorded."""

_TAIL_CACHE_MB = 512
_PIECE = 2**14  # entities that pass through a network together


class Term(nn.Module):
    """A small network with a vector for each relation. It starts out as zero."""

    def __init__(self, inputs: int, outputs: int, num_relations: int, hidden: int = 32) -> None:
        super().__init__()
        self.first = nn.Parameter(torch.zeros(hidden, inputs))
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.last = nn.Parameter(torch.zeros(outputs, hidden))
        self.relations = nn.Parameter(torch.zeros(num_relations, hidden))

    def forward(self, features: Tensor, relations: Tensor) -> Tensor:
        """``[outputs, n]`` for ``features`` ``[n, inputs]`` and ``relations`` ``[n or 1]``."""
        bias = self.bias + self.relations.index_select(0, relations)
        return self.last @ torch.addmm(bias.T, self.first, features.T).relu_()


class Calibrator(nn.Module):
    """``logit p(h, r, t) = slope(h, r) · score + shift(h, r) + tail(r, t) + Σ link(r, r')``.

    The score is the log-softmax over unrecorded tails, and the sum runs over the relations ``r'``
    that already link h to t. No network sees all of h, r and t, so calibrating a whole row costs
    a few passes over it, and nothing needs to be cut off.
    """

    rule_keys: Tensor
    rule_confidence: Tensor

    def __init__(self, num_relations: int, rules: Rules | None) -> None:
        """Without ``rules``, it ignores whether a pair is already linked."""
        super().__init__()
        self.linked = rules is not None
        self.register_buffer("rule_keys", rules.keys if rules else torch.empty(0, dtype=torch.long))
        self.register_buffer("rule_confidence", rules.confidence if rules else torch.empty(0))
        self.row_term = Term(ROW_FEATURES + ENTITY_FEATURES, 2, num_relations)
        self.tail_term = Term(ENTITY_FEATURES, 1, num_relations)
        self.link_term = Term(LINK_FEATURES, 1, num_relations)

    @property
    def rules(self) -> Rules | None:
        return Rules(self.rule_keys, self.rule_confidence) if self.linked else None

    def row(self, features: Tensor, head: Tensor, relations: Tensor) -> tuple[Tensor, Tensor]:
        """Slope and shift ``[n]``. ``head`` is ``[n, ENTITY_FEATURES]``."""
        slope, shift = self.row_term(torch.cat([features, head], 1), relations)
        return (slope / 2).exp(), shift + _kind_prior(head) - 1

    def tail(self, features: Tensor, relations: Tensor) -> Tensor:
        """``[n]`` for ``features`` ``[n, ENTITY_FEATURES]``."""
        return self.tail_term(features, relations)[0] + _kind_prior(features)

    def link(self, features: Tensor, relations: Tensor) -> Tensor:
        """``[n]`` for ``features`` ``[n, LINK_FEATURES]``."""
        return self.link_term(features, relations)[0]


def _kind_prior(features: Tensor) -> Tensor:
    """Count against an entity of the wrong kind even where too few facts were held out to learn."""
    return 3 * features[:, 1].clamp(max=0) * features[:, 3]


class LearnedEdges:
    """Writes the calibrator's probabilities for whole rows."""

    def __init__(self, model: Model, index: FactIndex) -> None:
        self.predictor, self.calibrator = model.predictor, model.calibrator
        self.evidence, self.width = Evidence(index), index.num_entities
        self.tails = RowCache(self._tail_terms, self.predictor.entities, self.width, _TAIL_CACHE_MB)

    def _tail_terms(self, relations: Tensor, out: Tensor) -> None:
        for relation, one, row in zip(relations.tolist(), relations[:, None], out, strict=True):
            features, misfits = self.evidence.roles.tails(relation)
            terms = [self.calibrator.tail(piece, one) for piece in features.split(_PIECE)]
            torch.cat(terms, out=row).masked_fill_(misfits, -torch.inf)

    def __call__(self, heads: Tensor, relations: Tensor, out: Tensor) -> None:
        rows = self.evidence.rows(self.predictor(heads, relations, out), heads, relations)
        head = self.evidence.roles.heads(heads, relations)
        slope, shift = self.calibrator.row(rows.features, head, relations)
        out.mul_(slope[:, None]).add_(shift[:, None])
        distinct, counts = relations.unique_consecutive(return_counts=True)
        runs = iter(out.split(counts.tolist()))
        for _, _, slots in self.tails.tiles(distinct[:, None]):
            for slot in slots[:, 0].tolist():
                next(runs).add_(self.tails.rows[slot])
        links = self.evidence.links(heads, relations, self.calibrator.rules)
        term = self.calibrator.link(links.features, relations[links.row])
        out.view(-1).index_add_(0, links.position, term.index_select(0, links.group))
        out.sigmoid_().clamp_(max=CEILING).view(-1).index_fill_(0, rows.recorded, 1.0)


class QtoEdges:
    """The rule of Bai et al. (2023): the softmax times the number of recorded tails."""

    def __init__(self, model: Model, index: FactIndex) -> None:
        self.predictor, self.index = model.predictor, index

    def __call__(self, heads: Tensor, relations: Tensor, out: Tensor) -> None:
        row, tail = self.index.neighbours(heads, relations)
        count = torch.bincount(row, minlength=len(out)).clamp_(min=1)
        torch.softmax(self.predictor(heads, relations, out), 1, out=out)  # type: ignore[call-overload]
        out.mul_(count[:, None].float()).clamp_(max=CEILING).index_put_(
            (row, tail), out.new_ones(())
        )


CALIBRATIONS: dict[str, Callable[[Model, FactIndex], Callable[[Tensor, Tensor, Tensor], None]]] = {
    "learned": LearnedEdges,
    "qto": QtoEdges,
}
