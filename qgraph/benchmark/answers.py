"""Easy and hard answers, derived exactly from the graphs before and after a split."""

from collections.abc import Sequence
from functools import cached_property

from qgraph.errors import choose
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import FactIndex
from qgraph.kg.sets import Sets
from qgraph.methods.boolean import Boolean
from qgraph.query.family import Family
from qgraph.query.plan import plan

EARLIER = {"valid": "train", "test": "valid"}


def answers(index: FactIndex, families: Sequence[Family]) -> Sets:
    """What the facts in ``index`` prove, for the families' queries laid end to end."""
    planned = [family.at(plan(family.shape)) for family in families]
    return Sets.join(list(Boolean(index).stream(planned)))


class Stage:
    """The step from the facts known before a split to those known with it."""

    def __init__(self, kg: KnowledgeGraph, split: str) -> None:
        self.kg, self.split, self.earlier = kg, split, choose("split", split, EARLIER)

    @cached_property
    def before(self) -> FactIndex:
        return self.kg.index(self.earlier)

    @cached_property
    def after(self) -> FactIndex:
        return self.kg.index(self.split)
