"""Scores that were once wrong under default settings."""

import logging
import random
from pathlib import Path

import networkx as nx
import pytest
import torch
from reference import both_ends, random_model, shown_scores

import qgraph
from qgraph import KnowledgeGraph
from qgraph.engine import traversal
from qgraph.kg.holdout import mirror_groups
from qgraph.limits import BUDGETS
from qgraph.training.pipeline import with_validation

CASES = Path(__file__).parents[1] / "cases"
QUICK = {"dim": 16, "epochs": 5, "progress": False, "device": "cpu"}


def pairs(facts):
    return {frozenset((h, t)) for h, _, t in facts.tolist()}


def two_way_graphs():
    edges = list(nx.gnm_random_graph(80, 400, seed=0).edges)
    yield CASES / "37_both_directions" / "train.tsv"
    yield nx.relabel_nodes(nx.Graph([(a, b, {"relation": "knows"}) for a, b in edges]), str)
    yield [f for a, b in edges for f in [(f"e{a}", "parent", f"e{b}"), (f"e{b}", "child", f"e{a}")]]
    yield [(f"e{a}", name, f"e{b}") for a, b in edges for name in ("cites", "refers_to")]


@pytest.mark.parametrize("source", list(two_way_graphs()))
@pytest.mark.parametrize("split", ["valid", "test"])
def test_a_fact_is_held_out_with_its_mirror(source, split):
    kg = KnowledgeGraph.load(source).hold_out(split, 60)
    held = getattr(kg, split)
    assert 58 <= len(held) <= 62
    assert len(pairs(held) & pairs(kg.train)) <= 1  # a random pair may have been drawn twice


def test_relations_that_only_overlap_are_not_mirrors():
    facts = [(i, 0, i + 1) for i in range(100)] + [(i, 2, i + 1) for i in range(40)]
    assert len(mirror_groups(torch.tensor(facts), 101).unique()) == 140


@pytest.mark.slow
def test_on_a_two_way_graph_the_printed_mrr_and_the_scores_are_true():
    kg = KnowledgeGraph.load(CASES / "37_both_directions")
    model = qgraph.train(kg, **QUICK)
    report = qgraph.evaluate_links(model, kg)
    assert model.settings["validation_mrr"] == pytest.approx(report.mrr, abs=0.15)
    names = kg.vocabulary
    queries = [f'?x : {r}("{e}", ?x)' for r in names.relations.names for e in names.entities.names]
    scores = model.score(queries)
    assert float(scores[scores < 1].sum()) == pytest.approx(len(model.graph.valid), rel=0.5)
    # Holding mirrors out together must not teach the model that a mirror speaks against an edge.
    head, relation, tail = kg.test[0].tolist()
    fact = (
        names.entities.names[head],
        names.relations.names[relation // 2],
        names.entities.names[tail],
    )
    best = model.update(add=[fact]).ask(f'?x : {fact[1]}("{fact[2]}", ?x)', new=True)[0]
    assert best.id == fact[0] and best.score > 0.5


def test_a_relation_or_graph_that_can_spare_no_fact_is_named(caplog):
    with caplog.at_level(logging.WARNING, "qgraph"):
        kg = with_validation(KnowledgeGraph.load(CASES / "39_relation_never_held_out.tsv"))
        assert len(kg.valid) and "could be held out" in caplog.text
        assert not len(with_validation(KnowledgeGraph.load([("a", "r", "b")])).valid)
    assert "no fact can be held out" in caplog.text


@pytest.mark.parametrize("scores", [None, 8 * 908], ids=["whole beam", "refined"])
@pytest.mark.slow
def test_an_existential_scores_no_lower_than_its_best_instance(countries, monkeypatch, scores):
    if scores:  # as on a large graph
        monkeypatch.setattr(BUDGETS, "asking_scores", scores)
    instances, ids = both_ends(countries, "city_in"), countries.vocabulary.entities.ids
    best = shown_scores(instances).amax(0)
    europe = both_ends(countries, "in_continent")[:, :, ids["Europe"]]
    for answer in countries.ask("?x : city_in(?y, ?x)", new=True):
        assert answer.score == pytest.approx(float(best[ids[answer.id]]), rel=1e-3)
    query = "?x : in_continent(?x, Europe) and not city_in(?y, ?x)"
    expected = shown_scores(europe) * (1 - best) ** 8
    for answer in countries.ask(query):
        assert answer.score == pytest.approx(float(expected[ids[answer.id]]), rel=1e-2, abs=1e-7)
    in_rows = europe[1] * (1 - instances[0].amax(0)) ** 8
    torch.testing.assert_close(countries.score(query)[0], in_rows, atol=1e-4, rtol=1e-2)


@pytest.mark.slow
def test_bindings_past_the_allowance_are_scored_beneath_a_negation(monkeypatch):
    rng, size = random.Random(0), 400
    facts = [(f"e{i}", "manages", f"e{(i + 1) % size}") for i in range(size)]
    facts += [(h, "mentors", t) for h, _, t in facts if rng.random() < 0.9]
    model = qgraph.train(facts, **QUICK)
    monkeypatch.setattr(BUDGETS, "cut_scores", 5 * size)  # as with 14,000 entities
    query = "?x : manages(?y, ?x) and not mentors(?y, ?x)"
    answers, scores = model.ask(query, explain=True), model.score(query)[0]
    for answer in answers:
        boss, place = answer.witness.bindings["?y"], model.vocabulary.entities.ids[answer.id]
        written = model.score(query.replace("?y", boss))[0, place]
        assert answer.score == pytest.approx(float(written), rel=1e-3) and answer.score < 0.9
        assert "none found" not in "".join(answer.explanation())
    assert scores.max() < 0.9


@pytest.mark.slow
def test_a_handful_of_facts_make_no_confident_rule():
    """A few films star themselves, and by chance two held-out facts have one direct itself."""
    rng = random.Random(0)
    facts = [(f"film{i}", "director", f"d{rng.randrange(150)}") for i in range(600)]
    facts += [(f"film{i}", "stars", f"a{rng.randrange(300)}") for i in range(600) for _ in "ab"]
    facts += [(f"film{i}", "stars", f"film{i}") for i in range(17)]
    kg = KnowledgeGraph.load(facts).hold_out("valid", 180)
    ids, director = kg.vocabulary.entities.ids, 2 * kg.vocabulary.relations.find("director")
    lucky = torch.tensor([[ids[f"film{i}"], director, ids[f"film{i}"]] for i in range(2)])
    model = qgraph.train(
        KnowledgeGraph(kg.vocabulary, kg.train, torch.cat([kg.valid, lucky])), **QUICK
    )
    loops = both_ends(model, "director")[0].diagonal()[[ids[f"film{i}"] for i in range(2, 17)]]
    assert loops.max() < 0.3


def test_the_tie_breaker_does_not_grow_with_the_graph(model):
    size, search = 2**20, model.snapshot.method("propagate").traversal
    index = qgraph.kg.index.FactIndex(torch.tensor([[0, 0, size - 1]]), size, 2)
    values = torch.zeros(1, size)
    values[0, 1], values[0, -1] = 0.5, 0.499
    large = traversal.Traversal(index, search.edges, search.logic, 1, 0.0, 1)
    assert large.strongest(values, None, 1).item() == 1


@pytest.mark.parametrize("known", ["", "known "])
def test_the_best_binding_survives_any_pruning(known):
    model, query = random_model(), f"?x : {known}r0(e1, ?y) and {known}r1(?y, ?x)"
    exact = model.score(query, "exact") == 1
    assert exact.any() and torch.equal(model.score(query, prune=1, k=1) == 1, exact)


def test_a_union_in_de_morgans_form_costs_what_the_union_costs(countries):
    union = "borders(Peru, ?y) or borders(Mali, ?y)"
    restated = "not (not borders(Peru, ?y) and not borders(Mali, ?y))"
    rows = []
    for inner in (union, restated):
        countries.to("cpu").ask(f"?x : ({inner}) and speaks(?y, ?x)")
        rows.append(countries.snapshot.method("propagate").edges.computed)
    assert rows == [10, 10]
