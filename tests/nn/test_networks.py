"""GQE, BetaE and LMPNN against their papers' formulas, one query at a time."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import simulated
import torch
from reference import admissible_query, any_query, queries, random_model, tree_query
from torch.distributions import Beta, kl_divergence
from torch.nn.functional import cosine_similarity, softplus
from torch_geometric.loader import DataLoader

import qgraph
from qgraph import ModelError, QueryBatch, QueryError, networks
from qgraph.nn import GQE, LMPNN, BetaE, FuzzyLMPNN, Var2Vec
from qgraph.query.shape import Op
from qgraph.transforms import Conjunctions, TowardsAnswer

PI = "?x : r0(e1, ?y) and r1(?x, ?y) and r2(e2, ?x)"
PIN = "?x : r0(e1, ?y) and r1(?x, ?y) and not r2(e2, ?x)"
PNI = "?x : not (r0(e1, ?y) and r1(?x, ?y)) and r2(e2, ?x)"
ONE = "?x : r2(e2, ?x)"


def make(name, model):
    torch.manual_seed(0)
    network = {
        "gqe": lambda: GQE(7, 6, dim=5),
        "betae": lambda: BetaE(7, 6, dim=3, hidden=9),
        "lmpnn": lambda: LMPNN(model.predictor, hidden=20),
        "fuzzy-lmpnn": lambda: FuzzyLMPNN(model.predictor, hidden=20),
    }[name]()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return network


def score(network, model, *texts):
    return network(QueryBatch.from_queries(texts, model))


def test_gqe_by_hand(model):
    network = make("gqe", model)
    e, r, conv = network.entities.weight, network.conv.relations.weight, network.conv
    path, edge = e[1] / e[1].norm() + r[0] + r[3], e[2] / e[2].norm() + r[4]
    both = conv.after((conv.before(path) + conv.before(edge)) / 2)
    expected = [cosine_similarity(q[None], e) / network.temperature for q in (both, edge)]
    torch.testing.assert_close(score(network, model, PI, ONE), torch.stack(expected))


def test_betae_by_hand(model):
    network = make("betae", model)
    network.entities.weight.data /= 10
    e, conv = (10 * network.entities.weight + 1).clamp(min=0.05), network.conv

    def project(x, relation):
        return (conv.project(torch.cat([x - 1, conv.relations.weight[relation]])) + 1).clamp(
            min=0.05
        )

    def intersect(a, b):
        share = (conv.attend(a) - conv.attend(b)).sigmoid().repeat(2)
        return share * a + (1 - share) * b

    path, edge = project(project(e[1], 0), 3), project(e[2], 4)
    answers = edge, intersect(path, edge), intersect(path, 1 / edge), intersect(1 / path, edge)
    expected = [-kl_divergence(Beta(*e.chunk(2, 1)), Beta(*q.chunk(2))).sum(1) for q in answers]
    found = score(network, model, ONE, PI, PIN, PNI) * network.temperature
    torch.testing.assert_close(found, torch.stack(expected), atol=1e-4, rtol=1e-4)


def test_betae_notices_new_weights(model):
    network = make("betae", model)
    with torch.no_grad():
        score(network, model, PI)
        network.entities.weight.data[3] += 0.5
        kept = score(network, model, PI), score(network, model, PI)
    for found in kept:
        torch.testing.assert_close(found, score(network, model, PI))


def test_lmpnn_by_hand(model):
    network = make("lmpnn", model)
    e, r = model.predictor.entities, model.predictor.relations

    def times(z, relation):
        product = torch.complex(*z.chunk(2)) * torch.complex(*r[relation].chunk(2))
        return torch.cat([product.real, product.imag])

    def by_hand(atoms, layers):
        """Every node hears from every neighbour in every layer."""
        z = dict(zip("yzxab", [*network.variables[[0, 0, 1]], e[1], e[2]], strict=True))
        for _ in range(layers):
            heard = {node: 0.1 * vector for node, vector in z.items()}
            for head, relation, tail, sign in atoms:
                heard[tail] = heard[tail] + sign * times(z[head], relation)
                heard[head] = heard[head] + sign * times(z[tail], relation + 1)
            z = {node: network.conv.mlp(vector) for node, vector in heard.items()}
        return cosine_similarity(z["x"][None], e) / network.temperature

    expected = [
        by_hand([("b", 4, "x", 1)], 1),
        by_hand([("a", 0, "y", 1), ("x", 2, "y", 1), ("b", 4, "x", -1)], 2),
        by_hand([("a", 0, "y", 1), ("x", 2, "y", -1), ("b", 4, "x", 1)], 2),
        by_hand([("a", 0, "y", 1), ("y", 2, "z", 1), ("z", 4, "x", 1)], 3),
    ]
    found = score(network, model, ONE, PIN, PNI, "?x : r0(e1, ?y) and r1(?y, ?z) and r2(?z, ?x)")
    torch.testing.assert_close(found, torch.stack(expected), atol=1e-4, rtol=1e-4)


def test_fuzzy_negation_by_hand(model):
    network, predictor = make("fuzzy-lmpnn", model), model.predictor
    wanted, *excluded = predictor.query(torch.tensor([2, 1, 3]), torch.tensor([4, 0, 2]))
    answer = network.conv.mlp(0.1 * network.variables[1] + wanted)
    plain = expected = cosine_similarity(answer[None], predictor.entities) / 0.05
    for message in excluded:
        closeness = cosine_similarity(message[None], predictor.entities)
        threshold = network.threshold(message / message.norm())
        expected = expected - softplus((closeness - threshold) / 0.025)
    found = score(network, model, ONE + " and not (r0(e1, ?x) or r1(e3, ?x))", ONE)
    torch.testing.assert_close(found, torch.stack([expected, plain]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["gqe", "betae", "lmpnn", "fuzzy-lmpnn"])
@pytest.mark.slow
def test_a_query_scores_the_same_alone_and_for_some_candidates(model, name):
    network, alone, kept = make(name, model), [], []
    for query in queries(tree_query, 30) + queries(admissible_query, 20):
        try:
            alone.append(network(QueryBatch.from_queries(query)[0]))
        except QueryError:
            continue
        kept.append(query)
    assert len(kept) >= 15
    batch, some = QueryBatch.from_queries(kept), torch.tensor([5, 0, 2])
    torch.testing.assert_close(network(batch), torch.cat(alone), atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(network(batch, some), network(batch)[:, some], atol=1e-3, rtol=1e-3)
    sides = [f"?x : r0({anchor}, ?y) and r1(?y, ?x)" for anchor in ("e1", "e2")]
    union, *rows = score(network, model, "?x : (r0(e1, ?y) or r0(e2, ?y)) and r1(?y, ?x)", *sides)
    torch.testing.assert_close(union, torch.maximum(*rows))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("gqe", PIN, "GQE has no negation"),
        ("gqe", "?x : r0(?y, ?x)", "no path from an entity"),
        ("betae", "?x : r0(e1, ?x) and r1(e1, ?y)", "no path from an entity"),
        ("betae", "?x : not (r0(e1, ?y) and r1(?y, ?x) and r2(e2, ?x))", "not a single branch"),
        ("lmpnn", "?x : r0(e1, ?x) and ?x != e2", "inequality"),
        ("lmpnn", "?x : " + " and ".join(["(r0(e1, ?x) or r1(e1, ?x))"] * 40), "at most 256"),
    ],
)
def test_what_a_network_cannot_answer_is_refused(model, name, text, message):
    with pytest.raises(QueryError, match=message):
        score(make(name, model), model, ONE, text)


@pytest.mark.parametrize("kind", [LMPNN, Var2Vec])
def test_a_predictor_without_tables_is_refused(kind):
    with pytest.raises(ModelError, match="needs tables of vectors, not a Linear"):
        kind(torch.nn.Linear(2, 2))


@pytest.mark.parametrize("t_norm", ["product", "lukasiewicz"])
def test_a_network_pickles_and_takes_a_list_of_queries(model, t_norm):
    batch = QueryBatch.from_queries([ONE, PIN, "?x : r0(e1, ?x) or r1(e2, ?x)"], model)
    var2vec = Var2Vec(model.predictor, index=model.index, t_norm=t_norm, normalisation="softmax")
    for network in (var2vec, make("betae", model)):
        copied = pickle.loads(pickle.dumps(network))
        torch.testing.assert_close(copied(batch[1:]), network(batch)[1:])


@pytest.mark.slow
def test_the_conjunctions_together_have_the_querys_answers(model):
    checked = 0
    for query in queries(any_query, 120, 3) + queries(admissible_query, 40, 3):
        try:
            split = Conjunctions()(QueryBatch.from_queries(query))
        except QueryError as error:
            assert "does not mention the answer" in str(error)
            continue
        checked += len(split) > 1
        assert torch.equal(model.score(split, "exact").amax(0), model.score(query, "exact")[0])
        assert (split.op_parent[split.op_kind == Op.OR] > 0).all()
    assert checked > 20


@pytest.mark.parametrize(
    ("name", "options", "epochs"),
    [
        ("gqe", {"dim": 32}, 5),
        ("betae", {"dim": 16, "hidden": 64}, 12),
        ("lmpnn", {"hidden": 64}, 2),
    ],
)
@pytest.mark.slow
def test_each_network_learns_the_embedded_graph(countries, name, options, epochs):
    benchmark = qgraph.Benchmark.load("countries")
    test = benchmark.queries("test", "2p,3p,2i,ip,up", limit=40)
    degree = benchmark.kg.index().degree.float()
    by_degree = qgraph.evaluate(lambda batch: degree.expand(len(batch), -1), test).avg_e
    settings = {"model": countries if name == "lmpnn" else None, "options": options}
    settings |= {"limit": 800, "batch_size": 256, "valid_limit": 5, "device": "cpu"}
    start = networks.train(name, benchmark, minutes=1e-9, **settings).network
    network = networks.train(name, benchmark, epochs=epochs, **settings).network
    before, after = (qgraph.evaluate(n, test).avg_e for n in (start, network))
    assert after > 2 * by_degree and after > before + 0.05
    if name == "lmpnn":
        assert torch.equal(network.predictor.entities, countries.predictor.entities)


@pytest.mark.slow
def test_a_question_does_not_wait_for_pyg():
    folder = Path(__file__).parents[1] / "format-1"
    command = [sys.executable, "-X", "importtime", "-m", "qgraph", "ask", PIN, "--explain"]
    done = subprocess.run([*command, "--model", folder], capture_output=True, text=True, check=True)
    assert "qgraph.nn.logic" in done.stderr and "torch_geometric" not in done.stderr


def score_on(device, name):
    model = random_model()
    network = Var2Vec(model.predictor, model.weights.messages["composed"], model.index)
    network = (network if name == "var2vec" else make(name, model)).to(device)
    texts = [ONE, PI, "?x : r0(e1, ?x) or r1(e2, ?x)"] + [PIN, PNI] * (name != "gqe")
    batch = QueryBatch.from_queries(texts, model).to(device)
    (batch,) = DataLoader(TowardsAnswer()(batch), batch_size=8)
    with torch.no_grad():
        return network(batch).tolist()


@pytest.fixture(scope="module")
def far_away():
    with simulated.process() as process:
        yield process


@pytest.mark.parametrize("name", ["var2vec", "gqe", "betae", "lmpnn", "fuzzy-lmpnn"])
@pytest.mark.slow
def test_another_device_gives_the_same_scores(far_away, name):
    found = far_away.submit(score_on, simulated.DEVICE, name).result()
    torch.testing.assert_close(found, score_on("cpu", name), atol=1e-4, rtol=1e-4)
