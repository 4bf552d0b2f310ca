"""Holding parts of the facts out in turn, with the rules and statistics counted again for each."""

import math
from typing import NamedTuple

from torch import Tensor, nn

from qgraph.evidence.calibrator import Calibrator
from qgraph.evidence.exclusions import Exclusions
from qgraph.evidence.facts import Facts
from qgraph.evidence.links import Links
from qgraph.evidence.paths import Paths
from qgraph.evidence.popularity import Popularity
from qgraph.evidence.roles import Roles
from qgraph.evidence.source import Given, Source
from qgraph.kg import holdout
from qgraph.kg.index import FactIndex
from qgraph.training.examples import Examples, collect
from qgraph.training.rules import mine

ROUND = 10
"""The folds in which every fact has its turn."""

ALWAYS = 0.99
"""Mirrors by this share go into a fold together. The others stay, and show what one is worth."""

_POOLED = 200  # the most facts of a relation that those of another graph count as


class Fold(NamedTuple):
    """The facts ``held`` ``[n, 3]``, the others as ``given``, and their ``sources``."""

    held: Tensor
    given: Given
    sources: list[Source]
    examples: Examples


def count_sources(
    given: Given,
    linked: bool,
    seed: int,
    parent: Calibrator | None = None,
    among: Tensor | None = None,
) -> list[Source]:
    """The sources that need no vectors, pooled with those of a ``parent`` from another graph.

    ``among`` is as in :func:`mine`.
    """
    sources = [Roles.fit(given), Popularity.fit(given), Links.fit(given) if linked else Links()]
    if parent is None:
        return [*sources, Exclusions.fit(given, linked), mine(given.facts, seed, among=among)]
    theirs = {source.name: source for source in parent}
    rules, sizes, own = theirs["paths"], theirs["popularity"], sources[1]
    assert (
        isinstance(rules, Paths) and isinstance(sizes, Popularity) and isinstance(own, Popularity)
    )
    edges = nn.functional.pad(sizes.edges, (0, len(own.edges) - len(sizes.edges)))
    edges = edges / (1 + edges / _POOLED)
    share = edges / (edges + own.edges).clamp(min=1e-9)
    pooled = [source.pooled(theirs[source.name], share) for source in sources]
    exclusions = Exclusions.fit(given, linked, parent.exclusions)
    return [*pooled, exclusions, mine(given.facts, seed, rules, among=among)]


def needed(facts: int, wanted: int, most: int) -> int:
    """How many folds of so many ``facts`` hold out the number ``wanted``, up to ``most`` folds."""
    return min(max(math.ceil(wanted * ROUND / facts), 0), most, facts // 20)


class Folds(NamedTuple):
    """The folds of ``facts`` ``[n, 3]``, whose examples read as if ``missing`` were held out.

    ``whole`` is the index of those facts. The last three go to :func:`count_sources`.
    """

    facts: Tensor
    whole: FactIndex
    missing: float
    linked: bool
    parent: Calibrator | None = None
    among: Tensor | None = None

    def draw(self, count: int, seed: int, mirrored: float = ALWAYS) -> list[Fold]:
        """Up to ``count`` folds of one round. One that could spare no fact is left out."""
        if not count:
            return []
        facts, entities = self.facts, self.whole.num_entities
        place = holdout.shuffle(facts, entities, seed, mirrored)
        size, found = math.ceil(len(facts) / ROUND), []
        for number in range(count):
            turned = (place - number * size) % len(facts)
            held = (turned < min(size, len(facts) - number * size)) & holdout.spare(
                facts, turned, entities
            )
            if held.any():
                found.append(self._fold(held, seed + number))
        return found

    def _fold(self, held: Tensor, seed: int) -> Fold:
        whole, rest = self.whole, self.facts[~held]
        index = FactIndex(rest, whole.num_entities, whole.num_relations).to(whole.device)
        given = Given(nn.Module(), Facts(index))
        sources = count_sources(given, self.linked, seed, self.parent, self.among)
        calibrator = Calibrator(sources, index.num_relations).to(index.device)
        examples = collect(calibrator, given, self.facts[held], seed=seed)
        shift = math.log(int(held.sum()) / len(rest) / self.missing)
        examples = examples._replace(shift=examples.shift + shift)
        return Fold(self.facts[held], given, sources, examples)
