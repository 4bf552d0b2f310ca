"""A budget of minutes, trials of the loss's weights, and the average of the weights."""

import itertools
import time
from dataclasses import replace

import pytest
import torch
from reference import random_graph

import qgraph
from qgraph import KnowledgeGraph, Model, QGraphError
from qgraph.training import trials
from qgraph.training.budget import Budget
from qgraph.training.predictor import Trainer
from qgraph.training.settings import Settings


@pytest.fixture(scope="module")
def kg():
    return KnowledgeGraph.load("countries")


def usual(kg, **settings):
    return Settings(**settings).completed(kg, kg.index(), torch.device("cpu"))


@pytest.fixture
def runs(monkeypatch):
    """Stands in for training: the MRR peaks at an N3 of 0.2 and a relation loss of 1/16."""
    made = []

    def run(self, progress):
        made.append(s := self.settings)
        distance = abs(torch.tensor([s.n3 / 0.2, s.relation_loss * 16]).log2()).sum()
        return None, {"validation_mrr": 0.5 - 0.02 * float(distance)}

    monkeypatch.setattr(Trainer, "run", run)
    return made


def test_trials_climb_to_the_best_weights_within_their_runs(kg, runs):
    moves = trials.moves(kg, Settings(minutes=1))
    best = trials.tried(kg, kg.index(), start := usual(kg), moves, 99, False)
    assert best == replace(start, n3=0.2, relation_loss=1 / 16)
    assert {(s.dim, s.epochs) for s in runs} == {(128, 10)}
    runs.clear()
    assert trials.tried(kg, kg.index(), start, moves, 2, False).n3 == 0.1 and len(runs) == 2


def test_what_is_tried(kg):
    assert not trials.moves(kg, Settings())
    assert trials.moves(kg, Settings(dim=1000)) == {"n3": (2,)}
    assert not trials.moves(kg, Settings(dim=1000, n3=0.05))
    assert list(trials.moves(kg, Settings(minutes=1, n3=0.05))) == ["relation_loss"]
    assert not trials.moves(replace(kg, valid=kg.valid[:50]), Settings(minutes=1))


@pytest.mark.parametrize(
    ("seconds", "asked", "epochs", "negatives", "n3"),
    [
        (0.1, {}, 1, 100, 0.05),
        (10.5, {}, 10, 100, 0.05),
        (21, {}, 21, 100, 0.05),
        (180, {"n3": 0.01}, 60, 300, 0.01),
        (900, {}, 60, 0, 0.2),
        (900, {"epochs": 5, "negatives": 100}, 5, 100, 0.2),
    ],
)
def test_time_goes_to_epochs_then_trials_and_negatives(
    kg, runs, monkeypatch, seconds, asked, epochs, negatives, n3
):
    monkeypatch.setattr(Budget, "_time_an_epoch", lambda *_: 1.0)
    monkeypatch.setattr(Budget, "left", lambda _: seconds)
    budget = Budget(kg, kg.index(), usual(kg, minutes=1, **{"negatives": 100} | asked), 0)
    plan = budget.plan(Settings(minutes=1, **asked), False)
    assert (plan.epochs, plan.negatives, plan.n3) == (epochs, negatives, n3)


@torch.no_grad()
def test_training_stops_at_its_deadline_with_usable_weights(kg, monkeypatch):
    monkeypatch.setattr(time, "perf_counter", itertools.count().__next__)
    trainer = Trainer(kg, kg.index(), usual(kg, dim=16, epochs=40), None)
    outcome = trainer.run(False, deadline=25)[1]
    assert 1 < outcome["epochs_run"] < 10 and outcome["validation_mrr"] > 0.3


@pytest.mark.slow
def test_a_budgeted_run_resumes_with_its_plan_and_records_it(tmp_path, monkeypatch):
    kg, plans = random_graph(0, 14, 3, 150), iter([{"epochs": 4, "n3": 0.125}])
    monkeypatch.setattr(Budget, "plan", lambda self, *_: replace(self.usual, **next(plans)))
    options, save = {"dim": 8, "device": "cpu"}, Trainer._save
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "_save", lambda self: save(self) or 1 / 0)
        qgraph.train(kg, out=tmp_path, minutes=60, **options)
    qgraph.train(kg, out=tmp_path, minutes=60, **options)
    model, plain = Model.load(tmp_path, "cpu"), qgraph.train(kg, epochs=4, n3=0.125, **options)
    assert (model.settings["epochs"], model.settings["minutes"]) == (4, 60)
    assert torch.equal(model.predictor.entities, plain.predictor.entities)


def test_the_smallest_budget_still_gives_a_model():
    model = qgraph.train([("a", "r", "b"), ("b", "r", "c")], dim=4, minutes=1e-6)
    assert model.settings["epochs_run"] == 1 and model.ask("?x : r(a, ?x)")[0].entity == "b"


@pytest.mark.parametrize("minutes", [0, -1, float("nan"), float("inf")])
def test_a_budget_is_a_positive_number(minutes):
    with pytest.raises(QGraphError, match="minutes must be"):
        qgraph.train(random_graph(0), minutes=minutes)


@torch.no_grad()
def test_the_model_is_a_running_average_of_the_weights(monkeypatch):
    kg, seen, step = random_graph(0), [], Trainer.step

    def watched(self, batch, rate):
        step(self, batch, rate)
        seen.append(self.predictor.entities.clone())

    monkeypatch.setattr(Trainer, "step", watched)
    settings = usual(kg, dim=4, epochs=20, batch_size=1000)
    predictor, _ = Trainer(replace(kg, valid=kg.valid[:0]), kg.index(), settings, None).run(False)
    mean = seen[0]
    for count, weights in enumerate(seen[1:], 2):
        mean = weights + (mean - weights) * torch.e ** (-1 / min(2, count / 4))
    assert len(seen) == 20 and not torch.allclose(mean, seen[-1])
    torch.testing.assert_close(predictor.entities, mean)
