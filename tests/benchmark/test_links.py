"""Link prediction, against ranks that are counted one fact at a time."""

import json
from dataclasses import replace
from statistics import fmean

import pytest
import torch
from reference import random_model

import qgraph
from qgraph import DataError, ModelError
from qgraph.cli import main


def with_test(model, count=40):
    names = model.vocabulary
    recorded = set(map(tuple, model.graph.facts("valid").tolist()))
    ids = torch.arange(names.num_entities)
    every = torch.cartesian_prod(ids, torch.arange(0, names.num_relations, 2), ids)
    every = every[torch.randperm(len(every), generator=torch.Generator().manual_seed(0))]
    unseen = [fact for fact in every.tolist() if tuple(fact) not in recorded]
    return replace(model.graph, test=torch.tensor(unseen[:count]))


def plain_ranks(model, kg, split, side):
    def directed(facts):
        return [(t, r + 1, h) if side == "heads" else (h, r, t) for h, r, t in facts.tolist()]

    true = set(directed(kg.facts(split)))
    for h, r, t in directed(getattr(kg, split)):
        row = model.predictor(torch.tensor([h]), torch.tensor([r]))[0].tolist()
        others = [score for e, score in enumerate(row) if (h, r, e) not in true]
        yield 1 + sum(s > row[t] for s in others) + others.count(row[t]) / 2


@pytest.mark.parametrize("scorer", ["distmult", "transe"])
@pytest.mark.parametrize("split", ["valid", "test"])
@pytest.mark.slow
def test_metrics_are_those_of_counting(scorer, split):
    model = random_model(1, scorer, entities=19, facts=150)
    for table in (model.predictor.entities, model.predictor.relations):
        table.mul_(2).round_()  # Whole numbers multiply exactly, and tie often.
    kg = with_test(model)
    report = qgraph.evaluate_links(model, kg, split=split)
    ranks = {side: list(plain_ranks(model, kg, split, side)) for side in ("tails", "heads")}
    assert any(rank % 1 for rank in ranks["tails"])
    for side, found in (ranks | {"both": ranks["tails"] + ranks["heads"]}).items():
        expected = {f"hits@{k}": fmean(rank <= k for rank in found) for k in (1, 3, 10)}
        expected["mrr"] = fmean(1 / rank for rank in found)
        assert report.sides[side] == pytest.approx(expected)
    assert report.facts == len(getattr(kg, split)) and report.mrr == report.sides["both"]["mrr"]


def test_facts_that_are_missing_or_learned_are_refused(model):
    with pytest.raises(DataError, match="no test facts"):
        qgraph.evaluate_links(model, model.graph)
    with pytest.raises(ModelError, match="has learned from 3 of the test facts"):
        qgraph.evaluate_links(model, replace(model.graph, test=model.graph.valid[:3]))


def test_the_command_prints_the_same(countries, tmp_path, capsys):
    countries.save(tmp_path)
    expected = qgraph.evaluate_links(countries)
    for options in ([], ["--json"]):
        with pytest.raises(SystemExit, match="0"):
            main(["links", "--model", str(tmp_path), "--device", "cpu", *options])
    *table, line = capsys.readouterr().out.splitlines()
    assert json.loads(line)["sides"] == expected.sides
    assert table[3].split()[:3] == ["raw", "embedding", f"{100 * expected.mrr:.1f}"]
