"""Everything that is registered keeps its contract, and the checks can fail."""

from dataclasses import dataclass

import pytest

from qgraph.evidence.calibrator import SOURCES
from qgraph.evidence.popularity import Popularity
from qgraph.methods import METHODS
from qgraph.methods.search import Beam
from qgraph.nn.scorers import SCORERS, DistMult
from qgraph.testing import check_method, check_scorer, check_source, example_facts


@pytest.mark.parametrize("name", SCORERS)
def test_a_scorer(name):
    check_scorer(SCORERS[name]())


@pytest.mark.parametrize("name", METHODS)
def test_a_method(name):
    check_method(name, **({"steps": 20} if name == "cqd-co" else {}))


@pytest.mark.parametrize("name", [name for name in SOURCES if "qgraph" in SOURCES[name].__module__])
def test_a_source(name):
    given = example_facts()
    check_source(SOURCES[name].fit(given))


class Careless(DistMult):
    def match_relations(self, head, tail, relations):
        return self.match(tail, relations)


@dataclass(eq=False)
class Unbounded(Beam):
    def edge_scores(self):
        return self.weights.predictor


class Inconsistent(Popularity):
    def entities(self, given, entities, relations):
        return super().entities(given, entities, relations.sort().values)


def test_the_checks_notice_faults(monkeypatch):
    monkeypatch.setitem(METHODS, "unbounded", f"{__name__}:Unbounded")
    with pytest.raises(AssertionError, match="match_relations is off"):
        check_scorer(Careless())
    with pytest.raises(AssertionError, match="not in 0..1"):
        check_method("unbounded")
    with pytest.raises(AssertionError, match="depends on other rows"):
        check_source(Inconsistent.fit(example_facts()))
