"""Few facts: scores that do not hang on the seed, and a check that says how little it knows."""

import logging
import random
from dataclasses import replace

import networkx as nx
import pytest
import torch
from reference import adjacency, random_graph, random_model

import qgraph
from qgraph import KnowledgeGraph
from qgraph.evidence.facts import Facts
from qgraph.evidence.source import Given
from qgraph.kg.index import FactIndex
from qgraph.metrics.baselines import shared_neighbours
from qgraph.metrics.links import LinkRanker
from qgraph.training.calibrator import fit_across_folds
from qgraph.training.checks import interval
from qgraph.training.predictor import Trainer
from qgraph.training.settings import Settings

QUICK = {"dim": 16, "epochs": 5, "progress": False, "device": "cpu"}

pytestmark = pytest.mark.slow


def extracted():
    """Like a graph from a text: hubs, triangles, and many relations of a few facts each."""
    rng, edges = random.Random(0), nx.powerlaw_cluster_graph(120, 2, 0.6, seed=0).edges
    return [(f"e{a}", f"r{int(rng.paretovariate(0.7)) % 20}", f"e{b}") for a, b in edges]


def test_the_best_suggestions_keep_their_scores_under_other_seeds():
    models = [qgraph.train(extracted(), seed=seed, **QUICK) for seed in range(3)]
    facts = [(e.head_id, e.relation, e.tail_id) for e in models[0].suggest(top=40)]
    scores = torch.stack([model.score_facts(facts) for model in models])
    assert (scores.amax(0) <= 2 * scores.amin(0)).float().mean() >= 0.9
    assert not torch.equal(models[0].graph.valid, models[1].graph.valid)
    assert scores.min() > 50 * len(models[0].graph.valid) / (18 * 120**2)  # They are not flat.


def test_the_check_covers_most_facts_and_owns_up_to_a_graph_with_no_pattern(caplog):
    edges = nx.gnm_random_graph(60, 300, seed=0, directed=True).edges
    with caplog.at_level(logging.INFO, "qgraph"):
        model = qgraph.train([(f"e{a}", "r", f"e{b}") for a, b in edges], **QUICK)
    found = model.settings["comparison"]
    low, high = found["intervals"]["ask"]
    chance = sum(1 / rank for rank in range(1, 56)) / 55
    assert found["facts"] > 280 and low < chance < high < 0.15
    assert f"({low:.2f} to {high:.2f})" in caplog.text
    assert "no better than counting shared neighbours" in caplog.text


def test_a_model_that_knows_more_than_shared_neighbours_is_not_doubted(caplog):
    facts = [(f"p{i}", "lives_in", f"town{i % 20}") for i in range(100)]
    facts += [(f"p{i}", "works_at", f"firm{i % 20}") for i in range(100)]
    with caplog.at_level(logging.INFO, "qgraph"):
        found = qgraph.train(facts, **QUICK).settings["comparison"]
    assert found["ask"] > 0.9 and found["beats_neighbours"] and "no better" not in caplog.text


@pytest.mark.parametrize("knows", [False, True])
def test_the_embedding_counts_only_if_it_knows_what_the_rules_do_not(knows):
    """The graph has no pattern, so only a predictor that was told the answers can help."""
    kg = random_graph(0, entities=40, facts=400)
    told = replace(kg, train=kg.facts("valid") if knows else kg.train, valid=kg.valid[:0])
    settings = Settings(dim=64, epochs=20).completed(told, told.index(), torch.device("cpu"))
    predictor, _ = Trainer(told, told.index(), settings, None).run(progress=False)
    calibrator, _, comparison = fit_across_folds(Given(predictor, Facts(kg.index())), kg)
    assert comparison["embeds"] == (calibrator.scores is not None) == knows


def test_the_interval_covers_the_true_mean_nineteen_times_in_twenty():
    generator, twins = torch.Generator().manual_seed(0), torch.arange(60) // 2
    true, covered = sum(1 / rank for rank in range(1, 11)) / 10, 0
    for _ in range(400):
        values = 1 / torch.randint(1, 11, (30,), generator=generator).repeat_interleave(2)
        low, high = interval(values, twins)
        covered += low <= true <= high
    assert 0.9 <= covered / 400 <= 0.98
    assert interval(torch.ones(2), torch.arange(2))[0] < 0.5


@pytest.mark.parametrize("seed", range(3))
def test_shared_neighbours_are_those_of_the_adjacency_matrix(seed):
    model = random_model(seed, entities=12, facts=40)
    linked = torch.tensor(adjacency(model)).amax(0).fill_diagonal_(0).float()
    heads, out = torch.arange(12), torch.empty(12, 12)
    shared_neighbours(model.snapshot.facts, heads, heads * 0, out)
    assert torch.equal(out, (linked @ linked).fill_diagonal_(0))


def test_each_fact_gets_the_ranks_of_its_own_two_edges():
    kg = KnowledgeGraph.load([(f"e{i}", "r", f"e{i + 1}") for i in range(5)])
    held, known = torch.tensor([[4, 0, 0], [0, 0, 5]]), FactIndex(kg.train[:0], 6, 2)

    def by_id(heads, relations, out):
        out.copy_(torch.arange(6.0))

    expected = [(1 / 6 + 1 / 2) / 2, (1 / 1 + 1 / 6) / 2]
    assert LinkRanker(known, held).by_fact(by_id).tolist() == pytest.approx(expected)
