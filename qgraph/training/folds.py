"""Holding parts of the facts out in turn, with the rules and statistics counted again for each."""

import math
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn

from qgraph.evidence.calibrator import Calibrator
from qgraph.evidence.facts import Facts
from qgraph.evidence.source import Given, Source
from qgraph.kg import holdout
from qgraph.kg.index import FactIndex
from qgraph.training.examples import Examples, collect

ROUND = 10
"""The folds in which every fact has its turn."""

ALWAYS = 0.99
"""Mirrors by this share go into a fold together. The others stay, and show what one is worth."""


class Fold(NamedTuple):
    """The facts ``held`` ``[n, 3]``, the others as ``given``, and their ``sources``."""

    held: Tensor
    given: Given
    sources: list[Source]
    examples: Examples


def needed(facts: int, wanted: int, most: int) -> int:
    """How many folds of so many ``facts`` hold out the number ``wanted``, up to ``most`` folds."""
    return min(max(math.ceil(wanted * ROUND / facts), 0), most, facts // 20)


class Folds(NamedTuple):
    """The folds of ``facts`` ``[n, 3]``, whose examples read as if ``missing`` were held out.

    ``whole`` is given those facts, and ``recount`` gives the sources for what is left of them.
    """

    facts: Tensor
    whole: Given
    missing: float
    recount: Callable[[Given], list[Source]]

    def draw(self, count: int, seed: int, mirrored: float = ALWAYS) -> list[Fold]:
        """Up to ``count`` folds of one round. One that could spare no fact is left out."""
        if not count:
            return []
        facts, entities = self.facts, self.whole.facts.index.num_entities
        place = holdout.shuffle(facts, entities, seed, mirrored)
        size, found = math.ceil(len(facts) / ROUND), []
        for number in range(count):
            turned = (place - number * size) % len(facts)
            in_turn = turned < min(size, len(facts) - number * size)
            held = in_turn & holdout.spare(facts, turned, entities)
            if held.any():
                found.append(self._fold(held, seed + number))
        return found

    def _fold(self, held: Tensor, seed: int) -> Fold:
        whole, rest = self.whole.facts.index, self.facts[~held]
        index = FactIndex(rest, whole.num_entities, whole.num_relations).to(whole.device)
        given = self.whole._replace(predictor=nn.Module(), facts=Facts(index), seed=seed)
        sources = self.recount(given)
        calibrator = Calibrator(sources, index.num_relations).to(index.device)
        examples = collect(calibrator, given, self.facts[held], seed=seed)
        shift = math.log(int(held.sum()) / len(rest) / self.missing)
        examples = examples._replace(shift=examples.shift + shift)
        return Fold(self.facts[held], given, sources, examples)
