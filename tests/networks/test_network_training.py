"""The trainer, its loss, and saved networks, from Python and the command line."""

import itertools
import json
import logging
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

import qgraph
from qgraph import Benchmark, ModelError, QGraphError, QueryBatch, cli, networks
from qgraph.networks import trainer
from qgraph.networks.loss import SoftmaxLoss
from qgraph.nn import GQE

QUICK = {"patterns": "1p,2p", "limit": 40, "valid_limit": 2, "device": "cpu"}
OWN = """
from torch import nn
from torch_geometric.utils import scatter

class Bag(nn.Module):
    def __init__(self, num_entities, num_relations, power=1):
        super().__init__()
        self.rows, self.exponent = nn.Embedding(num_relations, num_entities), power

    def forward(self, batch):
        assert "y" not in batch
        owner = batch.batch[batch.edge_index[0]]
        return scatter(self.rows(batch.edge_type), owner) ** self.exponent
"""


@pytest.fixture(scope="module")
def benchmark():
    return Benchmark.load("countries")


@pytest.fixture
def own(tmp_path, monkeypatch):
    """A user's module in the working folder."""
    (tmp_path / "own_networks.py").write_text(OWN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    log = logging.getLogger("qgraph")  # The command line sets it up.
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "level", log.level)
    yield "own_networks:Bag"
    sys.modules.pop("own_networks", None)


class Constant(nn.Module):
    def __init__(self, row):
        super().__init__()
        self.row = nn.Parameter(row)

    def forward(self, batch, candidates=None):
        return (self.row if candidates is None else self.row[candidates]).expand(len(batch), -1)


def test_the_loss_is_the_cross_entropy_and_sampling_estimates_it(benchmark):
    torch.manual_seed(0)
    queries = benchmark.queries("train", "1p,2i", limit=150).batch
    network = Constant(benchmark.kg.index().degree.add(1).log())
    weight, expected = network.row.detach().exp(), []
    for y in queries.y.split(queries.num_answers.tolist()):
        expected.append((1 + (weight.sum() - weight[y].sum()) / weight[y]).log().mean())
    for negatives in (908, 200):
        loss = SoftmaxLoss(network, queries, 908, negatives)
        draws = torch.randint(300, (40, 300))
        found = torch.stack([loss(queries.select(rows)) for rows in draws]).mean()
        assert loss.sampled == (negatives < 908)
        assert found.item() == pytest.approx(torch.stack(expected).mean().item(), abs=0.05)


def test_the_weights_that_validated_best_are_kept_and_saved(benchmark, tmp_path, monkeypatch):
    seen, figures = [], iter([0.1, 0.2, 0.5, 0.4, 0.3])

    def validate(network, queries):
        assert queries.split == "valid"
        seen.append(network.entities.weight.clone())
        return next(figures)

    monkeypatch.setattr(trainer, "_validate", validate)
    run = networks.train("gqe", benchmark, out=tmp_path, **QUICK)
    assert [entry["epochs"] for entry in run.history] == [2, 4, 6, 8, 10]
    assert not torch.equal(seen[2], seen[4])
    for network in (run.network, networks.load(tmp_path, device="cpu")):
        assert torch.equal(network.entities.weight, seen[2]) and not network.training


def test_minutes_end_the_run_and_a_seed_repeats_it(benchmark):
    state = torch.get_rng_state()
    first, second = (
        networks.train("gqe", benchmark, minutes=2, clock=itertools.count(0, 8).__next__, **QUICK)
        for _ in range(2)
    )
    assert (first.history[-1]["minutes"], first.history[-1]["epochs"]) == (2, 15)
    assert torch.equal(first.network.entities.weight, second.network.entities.weight)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", ["betae", "lmpnn", "fuzzy-lmpnn"])
def test_a_saved_network_comes_back_whole(benchmark, countries, tmp_path, name):
    settings = {"options": {"hidden": 12}, "model": countries if "lmpnn" in name else None}
    run = networks.train(name, benchmark, out=tmp_path, epochs=1, **settings, **QUICK)
    batch = QueryBatch.from_benchmark("countries", limit=2)
    assert torch.equal(networks.load(tmp_path, device="cpu")(batch), run.network(batch))
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ModelError, match="overwrite"):
        networks.train("gqe", benchmark, out=tmp_path, **QUICK)
    with pytest.raises(ModelError, match="overwrite"):
        networks.save(GQE(908, 12), tmp_path, benchmark)
    assert files == {path: path.read_bytes() for path in tmp_path.iterdir()}


@pytest.mark.slow
def test_your_own_class_from_the_command_line(own, capsys):
    arguments = "--out net -o power=3 --limit 30 --epochs 2 --valid-limit 2 --device cpu"
    evaluation = f"eval-network net --network {own} --json --by-edges"
    for command in (f"train-network {own} {arguments}", evaluation):
        with pytest.raises(SystemExit, match="0"):
            cli.main(command.split())
    report, network = json.loads(capsys.readouterr().out), networks.load("net", own)
    assert (report["method"], network.exponent) == ("Bag", 3) and report["by_edges"]["2p"]
    assert report["avg_e"] == pytest.approx(qgraph.evaluate(network, "countries").avg_e)
    del sys.modules["own_networks"]
    with pytest.raises(ModelError, match="own_networks:Bag.*only if you name it"):
        networks.load("net")
    assert "own_networks" not in sys.modules


def test_a_module_whose_arguments_are_unknown_needs_one_to_load_into(benchmark, tmp_path):
    networks.save(nn.LeakyReLU(0.3), tmp_path / "kept", benchmark)
    assert networks.load(tmp_path / "kept", nn.LeakyReLU).negative_slope == 0.3
    networks.save(saved := nn.Linear(2, 3), tmp_path / "unknown", benchmark)
    with pytest.raises(ModelError, match="make one and pass it"):
        networks.load(tmp_path / "unknown", nn.Linear)
    with pytest.raises(ModelError, match="do not fit this Linear, first at weight"):
        networks.load(tmp_path / "unknown", nn.Linear(4, 3))
    assert torch.equal(
        networks.load(tmp_path / "unknown", nn.Linear(2, 3), device="cpu").bias, saved.bias
    )


def test_a_saved_network_refuses_other_names_and_facts_that_it_learned(benchmark, model, tmp_path):
    networks.save(GQE(908, 12), tmp_path / "net", benchmark)
    with pytest.raises(ModelError, match="different vocabularies"):
        networks.load(tmp_path / "net")(QueryBatch.from_queries("?x : r0(e1, ?x)", model))
    kg = benchmark.kg
    leaky = Benchmark(benchmark.path, type(kg)(kg.vocabulary, kg.facts("test"), kg.valid[:0]))
    networks.save(GQE(908, 12), tmp_path / "leaky", leaky)
    with pytest.raises(ModelError, match="learned from 424 of the held-out facts"):
        networks.load(tmp_path / "leaky", data=benchmark)


def test_a_module_checks_batches_against_the_last_folder_loaded_into_it(benchmark, tmp_path):
    names = benchmark.kg.vocabulary
    renamed = type(names).of([f"e{i}" for i in range(908)], names.relations.names)
    other = Benchmark(benchmark.path, replace(benchmark.kg, vocabulary=renamed))
    network = GQE(908, 12, dim=4)
    for name, data in ("other", other), ("own", benchmark):
        networks.save(network, tmp_path / name, data)
        networks.load(tmp_path / name, network, device="cpu")
    assert network(QueryBatch.from_queries("?x : borders(Peru, ?x)", names)).shape == (1, 908)
    foreign = QueryBatch.from_queries("?x : borders(e1, ?x)", renamed)
    for call in lambda: network(batch=foreign), lambda: network(foreign[:1]):
        with pytest.raises(ModelError, match="different vocabularies"):
            call()


def test_complex_parameters_are_trained(benchmark):
    class Modulus(Constant):
        def forward(self, batch):
            return self.row.abs().expand(len(batch), -1)

    run = networks.train(Modulus(torch.ones(908, dtype=torch.cfloat)), benchmark, **QUICK)
    assert run.history[-1]["loss"] < run.history[0]["loss"]


def test_a_training_query_without_an_answer_is_left_out(benchmark, tmp_path):
    shutil.copy(benchmark.path / "train.tsv", tmp_path)
    (path := tmp_path / "train-queries.tsv").write_text("1p\t?x : borders(Euro, ?x)\n")
    with pytest.raises(qgraph.DataError, match="no training query .* has an answer"):
        networks.train("gqe", tmp_path, device="cpu")
    path.write_text("1p\t?x : borders(Peru, ?x)\n" + path.read_text())
    assert networks.train("gqe", tmp_path, device="cpu").queries == 1


@pytest.mark.parametrize("page", ["networks.md", "evaluation.md"])
@pytest.mark.slow
def test_the_manuals_examples_run(page, tmp_path, monkeypatch):
    text, names = (Path(__file__).parents[2] / "docs" / page).read_text("utf-8"), {}
    monkeypatch.chdir(tmp_path)
    for code in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(code, names)
    assert names["report"].avg_e > 0.02


def test_a_file_of_facts_trains_without_validation(benchmark, tmp_path):
    shutil.copy(benchmark.path / "train.tsv", tmp_path / "facts.tsv")
    run = networks.train("gqe", tmp_path / "facts.tsv", limit=20, epochs=1, device="cpu")
    assert (run.queries, run.history[-1]["mrr"]) == (100, None)


@pytest.mark.parametrize(
    ("network", "settings", "message"),
    [
        ("q2b", {}, "choose from gqe, betae, lmpnn"),
        ("nowhere:Net", {}, "cannot import"),
        ("json:loads", {}, "torch.nn.Module"),
        ("lmpnn", {}, "needs a trained model's predictor"),
        ("gqe", {"options": {"width": 3}}, "choose from dim"),
        ("gqe", {"options": {"dim": 2.5}}, "dim takes"),
        ("gqe", {"minutes": 0}, "above 0"),
        (nn.ReLU, {}, "no parameter"),
        (Constant(torch.zeros(5)), {}, r"must return scores \[80, 908\]"),
        (Constant(torch.full((908,), torch.nan)), {}, "loss became nan"),
    ],
)
def test_mistakes_are_named(benchmark, network, settings, message):
    with pytest.raises(QGraphError, match=message):
        networks.train(network, benchmark, **QUICK, **settings)
