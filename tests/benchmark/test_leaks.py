"""Weights that have learned from held-out facts are refused, however they reach an evaluation."""

import copy
import io
import pickle
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from reference import random_graph, random_model
from torch import nn

import qgraph
from qgraph import Benchmark, Model, ModelError, networks
from qgraph.benchmark.sampler import sample
from qgraph.kg.vocabulary import Vocabulary
from qgraph.nn import GQE, LMPNN, FuzzyLMPNN, Var2Vec

SIZE = 14
QUICK = {"patterns": "2p", "limit": 20, "epochs": 1, "valid_limit": 2, "device": "cpu"}


@pytest.fixture(scope="module")
def benchmark(tmp_path_factory):
    out = tmp_path_factory.mktemp("sampled") / "small"
    sample(random_graph(0, SIZE, 3, 170), out, count=6)
    return Benchmark.load(out)


@pytest.fixture(scope="module")
def spoilt(benchmark, tmp_path_factory):
    """The same names, with the test facts among the training facts."""
    kg = benchmark.kg
    merged = replace(kg, train=torch.cat([kg.train, kg.test]), test=kg.test[:0])
    return Benchmark(tmp_path_factory.mktemp("spoilt"), merged)


@pytest.fixture(scope="module")
def trained(benchmark, spoilt):
    """A fair network, and one that has learned from the test facts."""
    return [networks.train(small(), data, **QUICK).network for data in (benchmark, spoilt)]


def small():
    return GQE(SIZE, 6, dim=4)


def refusal(benchmark):
    return pytest.raises(ModelError, match=f"learned from {len(benchmark.kg.test)} of the test")


def evaluate(function, benchmark, split="test"):
    return qgraph.evaluate(function, benchmark, patterns="1p", split=split)


def through_state(network, fresh):
    torch.save(network.state_dict(), file := io.BytesIO())
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    return fresh


class Holder:
    def __init__(self, network, rival):
        self.network, self.rival = network, rival

    def __call__(self, batch):
        return self.network(batch)


def routes(network, rival):
    """Callables that use ``network``. Some can also reach ``rival``, and leave it alone."""
    settings, both = SimpleNamespace(network=network, rival=rival), [network, rival]

    @torch.no_grad()
    def decorated(batch):
        return network(batch)

    return [
        network,
        network.forward,
        nn.Sequential(network),
        copy.deepcopy(network),
        pickle.loads(pickle.dumps(network)),
        through_state(network, copy.deepcopy(rival)),
        partial(type(network).forward, network),
        decorated,
        Holder(network, rival),
        lambda batch: decorated(batch) * len(both),
        lambda batch, own=network: own(batch),
        lambda batch: settings.network(batch),
    ]


def test_a_trained_network_is_refused_by_every_route_and_a_fair_one_by_none(benchmark, trained):
    fair, leaky = trained
    for function in routes(leaky, fair):
        with refusal(benchmark):
            evaluate(function, benchmark)
        evaluate(function, benchmark, "valid")
    for function in routes(fair, leaky):
        assert "caveat" not in evaluate(function, benchmark).settings


def test_the_trainer_refuses_it_and_any_network_with_a_part_of_it(benchmark, trained):
    grafted = small()
    grafted.entities = trained[1].entities
    for network in trained[1], grafted:
        with refusal(benchmark):
            networks.train(network, benchmark, **QUICK)


def test_a_folder_keeps_all_that_was_learned_whatever_data_it_names(benchmark, trained, tmp_path):
    kg = benchmark.kg
    names = Vocabulary.of([f"other{i}" for i in range(SIZE)], kg.vocabulary.relations.names)
    renamed = Benchmark(benchmark.path, replace(kg, vocabulary=names))
    networks.save(trained[1], tmp_path / "renamed", renamed)
    networks.save(networks.load(tmp_path / "renamed"), tmp_path / "leaky", benchmark)
    with refusal(benchmark):
        evaluate(loaded := networks.load(tmp_path / "leaky"), benchmark)
    with pytest.raises(ModelError, match="of the held-out facts"):
        networks.load(tmp_path / "leaky", data=benchmark)
    networks.save(trained[0], tmp_path / "fair", benchmark)
    evaluate(networks.load(tmp_path / "fair", loaded), benchmark)


def test_an_index_of_held_out_facts_is_noticed(benchmark):
    kg, predictor = benchmark.kg, random_model(entities=SIZE).predictor
    predictor = type(predictor)(predictor.scorer, predictor.entities, predictor.relations)
    train, valid, test = (Var2Vec(predictor, index=kg.index(s)) for s in ("train", "valid", "test"))
    with pytest.raises(ModelError, match=f"records {len(kg.test)} of the test facts"):
        evaluate(test, benchmark)
    assert "Optimistic" in str(evaluate(valid, benchmark, "valid"))
    assert "Optimistic" not in f"{evaluate(valid, benchmark)}{evaluate(train, benchmark, 'valid')}"


@pytest.fixture(scope="module")
def models(benchmark, spoilt):
    """A fair model, and one that has learned from the test facts."""
    settings = {"dim": 4, "epochs": 1, "progress": False, "device": "cpu"}
    return [qgraph.train(data.kg, **settings) for data in (benchmark, spoilt)]


@pytest.mark.parametrize("kind", [LMPNN, FuzzyLMPNN, Var2Vec])
@pytest.mark.slow
def test_a_predictor_takes_its_facts_into_a_network(benchmark, models, kind, tmp_path):
    models[1].save(tmp_path / "model")
    fair = kind(copy.deepcopy(models[0].predictor))
    leaky = kind(Model.load(tmp_path / "model", "cpu").predictor)
    networks.save(leaky, tmp_path / "network", benchmark)
    loaded = networks.load(tmp_path / "network", copy.deepcopy(fair))
    for function in [*routes(leaky, fair), loaded]:
        with refusal(benchmark):
            evaluate(function, benchmark)
    with refusal(benchmark):
        networks.train(leaky, benchmark, **QUICK)
    networks.train(fair, benchmark, **QUICK)
    for function in routes(fair, leaky):
        evaluate(function, benchmark)
        evaluate(function, benchmark, "valid")


@pytest.mark.slow
def test_so_do_a_message_function_and_a_model_inside_a_function(benchmark, models):
    fair, leaky = models
    with refusal(benchmark):
        evaluate(Var2Vec(fair.predictor, leaky.messages["matrix"]), benchmark)
    with refusal(benchmark):
        evaluate(lambda batch: leaky.score(batch), benchmark)
    assert "Optimistic" in str(evaluate(lambda batch: fair.score(batch), benchmark, "valid"))


@pytest.mark.slow
def test_a_predictor_keeps_its_own_facts_in_another_model(benchmark, spoilt, models):
    fair, leaky = models
    for call in qgraph.evaluate, qgraph.evaluate_links:
        with refusal(benchmark):
            call(Model.from_predictor(leaky.predictor, benchmark.kg), benchmark.path)
    Model.from_predictor(fair.predictor, spoilt.kg)
    evaluate(fair, benchmark)
    evaluate(LMPNN(fair.predictor), benchmark)


@pytest.mark.slow
def test_the_users_own_predictor_has_learned_from_the_graph_that_was_named_last(benchmark, spoilt):
    predictor = random_model(entities=SIZE).predictor
    with refusal(benchmark):
        evaluate(LMPNN(Model.from_predictor(predictor, spoilt.kg).predictor), benchmark)
    evaluate(LMPNN(Model.from_predictor(predictor, benchmark.kg).predictor), benchmark)
