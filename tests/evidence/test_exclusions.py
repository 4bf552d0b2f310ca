"""Relations that stay apart: finding them, and what they do to scores, reasons and the audit."""

import random
from collections import defaultdict
from pathlib import Path

import pytest
import torch

import qgraph
from qgraph import KnowledgeGraph
from qgraph.evidence.exclusions import CASES, EXCEPTIONS, Exclusions
from qgraph.evidence.facts import Facts
from qgraph.evidence.source import Given

RIVALS = Path(__file__).parents[1] / "cases" / "45_rival_relation.csv"
QUICK = {"dim": 16, "epochs": 3, "progress": False, "device": "cpu"}


def society(seed, people=160, prefix=""):
    """Planted: one father each, sons and daughters, and nobody both likes and shuns a club.

    Who reads or owns which book is left to chance, and so is everything about the many rocks.
    """
    rng, facts = random.Random(seed), set()
    for number in range(1, people):
        child, father = f"{prefix}p{number}", f"{prefix}p{2 * rng.randrange((number + 1) // 2)}"
        facts |= {(father, "father_of", child)}
        facts |= {(child, "daughter_of" if number % 2 else "son_of", father)}
        for club in rng.sample(range(8), 4):
            facts.add((child, rng.choice(["likes", "shuns"]), f"{prefix}club{club}"))
        for relation in ("reads", "owns"):
            facts |= {(child, relation, f"{prefix}book{rng.randrange(8)}") for _ in range(2)}
    facts |= {(f"{prefix}rock{i}", "on", f"{prefix}rock{i + 1}") for i in range(8 * people)}
    return sorted(facts)


def found(facts, **options):
    """The exclusions about heads and about pairs, by name, with their cases and exceptions."""
    kg = KnowledgeGraph.load(facts)
    source = Exclusions.fit(Given(None, Facts(kg.index()), **options))
    names = [name + way for name in kg.vocabulary.relations.names for way in ("", "^")]
    return [
        {
            (names[key // len(names)], names[key % len(names)]): (row[CASES], row[EXCEPTIONS])
            for key, row in zip(keys.tolist(), counts.tolist(), strict=True)
        }
        for keys, counts in (source.heads, source.links)
    ]


@pytest.mark.parametrize("seed", range(4))
def test_planted_exclusions_are_found_and_chance_is_not(seed):
    heads, pairs = found(society(seed))
    assert heads["son_of", "daughter_of"] == (80, 0) and heads["daughter_of", "son_of"] == (79, 0)
    assert ("son_of", "father_of") not in heads and ("father_of", "daughter_of") in heads
    one_value = {relation for relation, other in heads if relation == other}
    assert one_value == {"son_of", "daughter_of", "father_of^", "on", "on^"}
    ways = [("likes", "shuns"), ("son_of", "daughter_of")]
    assert set(pairs) == {
        (a + x, b + x) for two in ways for a, b in (two, two[::-1]) for x in ("", "^")
    }
    assert not found(society(seed), linked=False)[1]


@pytest.mark.parametrize("seed", range(4))
def test_the_counts_of_exclusions_are_those_of_the_facts(seed):
    facts = [*society(seed), ("p1", "son_of", "p0"), ("p4", "son_of", "p6")]
    edges = defaultdict(set)
    for head, relation, tail in facts:
        edges[relation].add((head, tail))
        edges[relation + "^"].add((tail, head))
    heads, pairs = found(facts)
    assert heads["son_of", "daughter_of"] == (80, 1) == pairs["daughter_of", "son_of"]
    for (relation, other), counts in heads.items():
        own, theirs = ([head for head, _ in edges[name]] for name in (relation, other))
        broken = {h for h in set(theirs) if own.count(h) > (relation == other)}
        assert counts == (len(set(theirs)), len(broken))
    for (other, relation), counts in pairs.items():
        assert counts == (len(edges[other]), len(edges[other] & edges[relation]))


def test_too_few_facts_or_too_many_exceptions_make_no_exclusion():
    assert ("son_of", "daughter_of") not in found(society(0, people=12))[0]
    both = [(f"p{number}", "son_of", "p0") for number in range(1, 30, 2)]
    assert ("son_of", "daughter_of") not in found(society(0) + both)[0]


@pytest.mark.slow
def test_a_recorded_daughter_is_not_suggested_as_a_son():
    model = qgraph.train(RIVALS, dim=64, progress=False)
    assert not [e for e in model.suggest(top=25) if e.relation == "son_of" and e.head[0] == "f"]


@pytest.fixture(scope="module")
def model():
    return qgraph.train([*society(0), ("p7", "son_of", "p2")], **QUICK)


@pytest.mark.slow
def test_excluded_edges_score_next_to_nothing_and_the_others_still_score_high(model):
    facts = society(0)
    sons = [(h, "son_of", t) for h, r, t in facts if r == "daughter_of" and h != "p7"]
    shunned = [(h, "likes", t) for h, r, t in facts if r == "shuns"]
    assert model.score_facts(sons + shunned).max() < 0.01
    newer = model.update(add=[("p0", "father_of", "boy"), ("boy", "father_of", "baby")])
    son, daughter = newer.score_facts([("boy", "son_of", "p0"), ("boy", "daughter_of", "p0")])
    assert son > 100 * daughter


@pytest.mark.slow
def test_a_reason_names_the_fact_that_speaks_against_an_edge(model):
    (answer,) = model.ask("son_of(p1, p0)", explain=True)
    reason = answer.witness.edges[0].reasons[-1]
    assert reason.kind == "exclusion" and reason.confidence > 0.9
    assert reason.rule.startswith("not son_of(X, Y) if daughter_of(X, ")
    assert [fact.atom for fact in reason.facts] == ["daughter_of(p1, p0)"]
    assert reason.lines()[0] == "in spite of daughter_of(p1, p0)"


@pytest.mark.slow
def test_the_audit_finds_the_fact_that_breaks_an_exclusion(model):
    (worst,) = model.audit("son_of", top=1)
    assert worst.atom == "son_of(p7, p2)" and worst.reasons[0].kind == "exclusion"
    assert worst.reasons[0].facts[0].atom.startswith("daughter_of(p7, ")


@pytest.mark.slow
def test_exclusions_survive_saving_and_reach_a_family_too_small_to_show_them(model, tmp_path):
    model.save(tmp_path)
    again, denied = qgraph.Model.load(tmp_path), [("p1", "son_of", "p0")]
    assert torch.equal(again.score_facts(denied), model.score_facts(denied))
    small = again.transfer(society(1, people=8, prefix="q"))
    assert small.score_facts([("qp1", "son_of", "qp0")]) < 0.01
