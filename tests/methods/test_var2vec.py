"""Var2Vec and CQD-CO against the papers' formulas, written out plainly."""

from functools import reduce

import numpy as np
import pytest
import torch
from reference import LOGICS, adjacency, admissible_query, queries, random_model, tree_query

from qgraph import ModelError, QueryBatch, QueryError
from qgraph.engine.family import Family
from qgraph.kg.index import FactIndex
from qgraph.nn import LinkPredictor, Var2Vec, Var2VecConv
from qgraph.nn.messages import MESSAGES
from qgraph.nn.scorers import SCORERS
from qgraph.query.batch import to_groups
from qgraph.query.formula import And, Atom, Exists, Not, Query, Var, atoms
from qgraph.query.shape import encode
from qgraph.query.text import to_text
from qgraph.training.messages import fit_message

NORMALISATIONS = {
    "softmax": lambda row: row.softmax(0),
    "peak": lambda row: ((row - row.max()) / 4).exp(),
    "minmax": lambda row: (row - row.min()) / (row.max() - row.min()),
    "sigmoid": torch.sigmoid,
}
EXAMPLE = "?x : r0(e1, ?a) and r2(e2, ?b) and r1(?a, ?b) and r3(?b, ?c) and r4(?c, ?x)"


def test_example_0_1_by_hand():
    model = random_model(relations=5)
    e, r = model.predictor.entities, model.predictor.relations[::2]
    (w,), (b,) = model.weights.messages["matrix"].weights, model.weights.messages["matrix"].biases

    def message(t, relation):
        return w @ torch.cat([t, relation]) + b

    def dec(h, relation, t):
        h, relation, t = (torch.complex(*v.chunk(2, -1)) for v in (h, relation, t))
        return (h * relation * t.conj()).sum(-1).real.sigmoid()

    y1 = message(e[1], r[0])
    y2 = (message(e[2], r[2]) + message(y1, r[1])) / 2
    y3 = message(y2, r[3])
    inner = dec(e[1], r[0], y1) * dec(e[2], r[2], y2) * dec(y1, r[1], y2) * dec(y2, r[3], y3)
    scores = model.score(EXAMPLE, "var2vec", message="matrix", normalisation="sigmoid")
    torch.testing.assert_close(scores[0], inner * dec(y3, r[4], e))

    nodes = {name: node for node, name in encode(EXAMPLE, model.vocabulary).names.items()}
    (group,), method = (
        to_groups(EXAMPLE, model.vocabulary),
        model.snapshot.method("var2vec", message="matrix"),
    )
    _, x = method.vectors([Family.of(group, method.plan(group.shape))])
    torch.testing.assert_close(x[[nodes[name] for name in "abc"]], torch.stack([y1, y2, y3]))


def recursive_score(model, query, t_norm, normalisation, message, strictness):
    predictor, scorer = model.predictor, model.predictor.scorer
    both, either = LOGICS[t_norm]
    facts = torch.tensor(adjacency(model)).float()

    def vector(term):
        if not isinstance(term, Var):
            return predictor.entities[term]
        entering = [atom for atom in atoms(query.body) if atom.tail == term]
        return torch.stack([send(atom.head, atom.relation) for atom in entering]).mean(0)

    def send(term, relation):
        function = model.weights.messages[message.replace("grounded", "composed")]
        guess = function(predictor, vector(term)[None], torch.tensor([relation]))[0]
        if message != "grounded":
            return guess
        if not isinstance(term, Var) and facts[relation, term].any():
            weight = facts[relation, term] * facts.sum((0, 2))
            guess = 0.3 * guess + 0.7 * (weight / weight.sum()) @ predictor.entities
        if not scorer.linear:
            return guess
        blocks = guess.view(scorer.components, -1)
        damped = (blocks / blocks.norm(dim=0) ** 0.6).flatten()
        return damped * guess.norm() / damped.norm()

    def sigma(formula):
        if isinstance(formula, Atom):
            composed = scorer.compose(vector(formula.head), predictor.relations[formula.relation])
            if formula.tail == query.answer:
                return NORMALISATIONS[normalisation](
                    scorer.match_pairs(composed, predictor.entities)
                ).numpy()
            return (
                scorer.match_pairs(composed, vector(formula.tail))
                .sigmoid()
                .clamp(1e-6, 1 - 1e-6)
                .numpy()
            )
        if isinstance(formula, Not):
            return (1 - sigma(formula.part)) ** strictness
        if isinstance(formula, Exists):
            return sigma(formula.part)
        return reduce(both if isinstance(formula, And) else either, map(sigma, formula.parts))

    return sigma(query.body)


@pytest.mark.parametrize(
    ("scorer", "t_norm", "normalisation", "message", "strictness"),
    [
        ("complex", "product", "softmax", "composed", 1),
        ("complex", "product", "peak", "matrix", 4),
        ("complex", "product", "peak", "grounded", 1),
        ("transe", "product", "peak", "grounded", 1),
        ("distmult", "godel", "minmax", "composed", 1),
        ("quate", "lukasiewicz", "sigmoid", "matrix", 1),
        ("transe", "product", "softmax", "composed", 3),
        ("rotate", "godel", "peak", "composed", 1),
    ],
)
@pytest.mark.slow
def test_random_formulas_match_a_recursive_scorer(
    scorer, t_norm, normalisation, message, strictness
):
    model, batch = random_model(3, scorer), queries(admissible_query, 60) + queries(tree_query, 40)
    options = {
        "t_norm": t_norm,
        "normalisation": normalisation,
        "message": message,
        "strictness": strictness,
    }
    function = model.weights.messages[message.replace("grounded", "composed")]
    index = model.index if message == "grounded" else None
    module = Var2Vec(model.predictor, function, index, t_norm, normalisation, strictness)
    both = model.score(batch, "var2vec", **options), module(QueryBatch.from_queries(batch))
    for *rows, query in zip(*both, batch, strict=True):
        expected = recursive_score(model, query, **options)
        for row in rows:
            np.testing.assert_allclose(row, expected, atol=1e-5, rtol=1e-3, err_msg=to_text(query))


@pytest.mark.parametrize(
    ("scorer", "t_norm", "normalisation"),
    [
        ("complex", "product", "peak"),
        ("transe", "godel", "softmax"),
        ("distmult", "product", "minmax"),
        ("quate", "lukasiewicz", "sigmoid"),
    ],
)
@pytest.mark.slow
def test_the_modules_gradients_match_finite_differences(scorer, t_norm, normalisation):
    model, batch = random_model(3, scorer), QueryBatch.from_queries(queries(admissible_query, 8))
    parts = model.predictor, model.weights.messages["composed"], model.index
    module = Var2Vec(*parts, t_norm, normalisation, 2).double()
    state = {key: (0.5 * value).requires_grad_() for key, value in module.state_dict().items()}

    def scores(*values):
        return torch.func.functional_call(module, dict(zip(state, values, strict=True)), batch)

    assert torch.autograd.gradcheck(scores, tuple(state.values()), fast_mode=True)
    assert all(
        g.any() for g in torch.autograd.grad(scores(*state.values()).sum(), [*state.values()])
    )


def test_the_method_runs_the_layer_once_a_level_for_all_shapes(model, monkeypatch):
    sizes, forward = [], Var2VecConv.forward
    monkeypatch.setattr(Var2VecConv, "forward", lambda *a: sizes.append(a[-1]) or forward(*a))
    paths = ["?x : r0(e1, ?y) and r1(?y, ?x)", "?x : r0(e1, ?y) and r1(?y, ?z) and r2(?z, ?x)"]
    model.score(paths * 2, "var2vec")
    assert sizes == [4, 2]


def test_a_grounded_message_reads_the_16_tails_of_highest_degree():
    spokes = [(0, 0, tail) for tail in range(1, 21)]
    others = [(tail, 2, 21 + nth) for tail in range(1, 21) for nth in range(tail)]
    index = FactIndex(torch.tensor(spokes + others), 41, 4)
    predictor = LinkPredictor(SCORERS["transe"](), torch.eye(41), torch.zeros(4, 41))
    layer = Var2VecConv(predictor, lambda predictor, head, relations: head, index)
    zero = torch.tensor([0])
    (vector,) = layer(predictor.entities, torch.arange(41), zero.repeat(2, 1), zero, 1)
    degrees = torch.arange(5, 21) + 1.0
    expected = torch.zeros(41)
    expected[0], expected[5:21] = 0.3, 0.7 * degrees / degrees.sum()
    torch.testing.assert_close(vector, expected)


@pytest.mark.parametrize("scorer", ["complex", "transe"])
@pytest.mark.parametrize("t_norm", LOGICS)
@pytest.mark.parametrize("normalisation", NORMALISATIONS)
@pytest.mark.slow
def test_shortcuts_keep_the_order_of_score(scorer, t_norm, normalisation):
    model, batch = (
        random_model(4, scorer),
        queries(admissible_query, 40, 1) + queries(tree_query, 40, 1),
    )
    options = {"t_norm": t_norm, "normalisation": normalisation}
    full = model.score(batch, "var2vec", **options)
    for ids, short in model.snapshot.method("var2vec", **options).stream(
        to_groups(batch), ranking=True
    ):
        clearly_above = full[ids, :, None] > 1.001 * full[ids, None, :] + 1e-30
        assert (short[:, :, None] > short[:, None, :])[clearly_above].all()


def test_an_atom_written_backwards_is_the_inverse_relation(model):
    backwards = model.score("?x : r0(?y, e1) and r1(?x, ?y)", "var2vec")
    y, x = Var("y"), Var("x")
    forwards = model.score(Query(x, And((Atom(1, 1, y), Atom(3, y, x)))), "var2vec")
    torch.testing.assert_close(backwards, forwards)


def test_equation_3_is_a_mean_over_the_entering_edges(model):
    generator, function = torch.Generator().manual_seed(0), model.weights.messages["matrix"]
    x = torch.randn(9, 8, generator=generator)
    source, target, relation = (torch.randint(n, (30,), generator=generator) for n in (9, 4, 6))
    inputs = torch.cat([x[source], model.predictor.relations[relation]], 1)
    messages = inputs @ function.weights[0].T + function.biases[0]
    expected = torch.stack([messages[target == node].mean(0) for node in range(4)])
    layer = Var2VecConv(model.predictor, function)
    torch.testing.assert_close(
        layer(x, torch.full((9,), -1), torch.stack([source, target]), relation, 4), expected
    )


@pytest.mark.parametrize("name", MESSAGES)
@pytest.mark.slow
def test_a_fitted_message_beats_any_constant_on_equation_2(countries, name):
    predictor, facts = countries.predictor, countries.graph.train
    with torch.no_grad():
        function = fit_message(predictor, countries.graph.index(), MESSAGES[name])
    tails = predictor.entities[facts[:, 2]]
    error = (function(predictor, predictor.entities[facts[:, 0]], facts[:, 1]) - tails).norm(dim=1)
    assert error.mean() < 0.9 * (tails - tails.mean(0)).norm(dim=1).mean()


def test_a_message_function_that_was_not_fitted_is_named(model):
    with pytest.raises(ModelError, match="--message mlp2"):
        model.score("?x : r0(e1, ?x)", "var2vec", message="mlp2")


@pytest.mark.parametrize("query", ["?x : r0(e1, ?x) and ?x != e2", "?x : known r0(e1, ?x)"])
def test_vector_methods_refuse_inequality_and_known(model, query):
    with pytest.raises(QueryError, match="use propagate or exact"):
        model.score(query, "var2vec")


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.slow
def test_cqd_co_takes_the_steps_of_torchs_adam(scorer):
    model = random_model(5, scorer)
    predictor, kind = model.predictor, model.predictor.scorer
    e, r = predictor.entities, predictor.relations

    def value(head, relation, tail):
        return kind.match_pairs(kind.compose(head, r[relation]), tail).sigmoid()

    free = (1e-3 * torch.randn(2, 8, generator=torch.Generator().manual_seed(0))).requires_grad_()
    optimiser = torch.optim.Adam([free], lr=0.1)
    for _ in range(20):
        x, y = free
        optimiser.zero_grad()
        objective = value(e[1], 0, y) * value(y, 2, x)
        (0.05 * kind.n3(free).sum() - objective).backward()
        optimiser.step()
    y = free[1].detach()
    query = "?x : r0(e1, ?y) and not r2(e2, ?y) and r1(?y, ?x)"
    scores = model.score(query, "cqd-co", steps=20, n3=0.05, normalisation="sigmoid", strictness=1)
    expected = value(e[1], 0, y) * (1 - value(e[2], 4, y)) * value(y, 2, e)
    torch.testing.assert_close(scores[0], expected, atol=1e-4, rtol=1e-2)
