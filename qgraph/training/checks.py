"""Is the model any good? Its MRR on held-out facts beside that of simple counts, with intervals."""

import logging
from collections import defaultdict
from functools import partial
from typing import Any

import torch
from torch import Tensor

from qgraph.evidence.calibrator import Calibrator
from qgraph.evidence.source import Given
from qgraph.kg.holdout import mirror_groups
from qgraph.kg.index import FactIndex
from qgraph.metrics.baselines import shared_neighbours
from qgraph.metrics.links import SCORES, LinkRanker, link_scorers

log = logging.getLogger(__name__)

Comparison = dict[str, Any]
"""What ``model.settings["comparison"]`` holds: see ``docs/training.md``."""

_TITLES = SCORES | {"neighbours": "shared neighbours"}


def interval(values: Tensor, groups: Tensor) -> tuple[float, float]:
    """The 95% interval of the mean of ``values`` ``[n]``. Those of one of ``groups`` go together.

    A value of 0 and one of 1 are imagined among them, so that a few alike do not look certain.
    """
    mean, (_, group) = values.mean(), groups.unique(return_inverse=True)
    deviations = values.new_zeros(len(values)).index_add_(0, group, values - mean)
    margin = 1.96 * (deviations.square().sum() + 0.5).sqrt() / len(values)
    return float(mean - margin), float(mean + margin)


class Check:
    """Collects the reciprocal ranks of held-out facts, from one split or from many folds."""

    def __init__(self) -> None:
        self.ranks: dict[str, list[Tensor]] = defaultdict(list)
        self.groups: list[Tensor] = []

    def add(self, calibrator: Calibrator, given: Given, known: FactIndex, held: Tensor) -> None:
        """Rank the facts ``held`` ``[n, 3]``, which neither ``calibrator`` nor ``given`` has seen.

        The ``known`` facts are no rivals.
        """
        scorers, ranker = link_scorers(calibrator, given), LinkRanker(known, held)
        scorers["neighbours"] = partial(shared_neighbours, given.facts)
        if not calibrator.scores:
            del scorers["raw"]
        for name, scorer in scorers.items():
            self.ranks[name].append(ranker.by_fact(scorer))
        # A fact and its mirror rank alike, and are no two witnesses.
        earlier = sum(map(len, self.groups))
        self.groups.append(mirror_groups(held, known.num_entities) + earlier)

    def result(self) -> Comparison:
        """The MRRs and their intervals, or nothing if no fact was ranked."""
        if not self.groups:
            return {}
        groups = torch.cat(self.groups)
        ranks = {name: torch.cat(parts) for name, parts in self.ranks.items()}
        intervals = {
            name: [min(max(end, 0), 1) for end in interval(values, groups)]
            for name, values in ranks.items()
        }
        lead, _ = interval(ranks["ask"] - ranks["neighbours"], groups)
        means = {name: float(values.mean()) for name, values in ranks.items()}
        return {"facts": len(groups), **means, "intervals": intervals, "beats_neighbours": lead > 0}


def report(found: Comparison) -> None:
    """Log a comparison in words."""
    if not found:
        return

    def figure(name: str) -> str:
        low, high = found["intervals"][name]
        return f"{_TITLES[name]} {found[name]:.3f} ({low:.2f} to {high:.2f})"

    facts = f"{found['facts']:,} held-out facts"
    if "folds" in found:
        figures = ", ".join(figure(name) for name in _TITLES if name != "raw")
        log.info("MRR on %s in %d folds, with 95%% intervals: %s", facts, found["folds"], figures)
        use = "helps, and the scores use it too" if found["embeds"] else "is left out of the scores"
        log.info("on %d validation facts: %s, which %s", found["raw_facts"], figure("raw"), use)
    else:
        log.info("MRR on %s, with 95%% intervals: %s", facts, ", ".join(map(figure, _TITLES)))
    if not found["beats_neighbours"]:
        verdict = "this model is no better than counting shared neighbours"
        log.warning("as far as %s can tell, %s", facts, verdict)
