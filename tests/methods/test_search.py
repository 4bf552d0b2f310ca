"""``exact``, ``cqd-beam`` and ``propagate`` against the enumeration of all assignments."""

import numpy as np
import pytest
import torch
from reference import (
    LOGICS,
    adjacency,
    admissible_query,
    any_query,
    enumerate_assignments,
    has_only_negated_variable,
    queries,
    random_model,
    tree_query,
)

from qgraph import QueryError
from qgraph.engine import boolean
from qgraph.engine.family import Family
from qgraph.engine.plan import plan
from qgraph.limits import BUDGETS
from qgraph.nn.scorers import SCORERS
from qgraph.query.batch import to_groups
from qgraph.query.formula import Atom, Query, Var
from qgraph.query.text import to_text

N = 7


def edge_table(model, method, **options):
    """``[relations, heads, tails]``, from queries of a single atom."""
    relations = range(model.vocabulary.num_relations)
    atoms = [Query(Var("x"), Atom(r, h, Var("x"))) for r in relations for h in range(N)]
    return model.score(atoms, method, **options).view(-1, N, N).double().numpy()


def assert_enumerated(scores, batch, *arguments):
    for row, query in zip(scores.numpy(), batch, strict=True):
        expected = enumerate_assignments(query, *arguments)
        np.testing.assert_allclose(row, expected, atol=2e-5, err_msg=to_text(query))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_exact_is_the_enumeration_of_assignments(seed):
    model = random_model(seed, facts=18 + 12 * seed)
    batch = queries(any_query, 300, seed) + queries(tree_query, 50, seed)
    assert_enumerated(model.score(batch, "exact"), batch, adjacency(model), adjacency(model))


@pytest.mark.slow
def test_exact_divides_its_blocks_without_changing_answers(model, monkeypatch):
    batch = queries(any_query, 60, 7)
    whole = model.score(batch, "exact")
    monkeypatch.setattr(boolean, "BLOCK_MEMBERS", 12)
    monkeypatch.setattr(boolean, "BLOCK_ROWS", 5)
    assert torch.equal(model.score(batch, "exact"), whole)


@pytest.mark.parametrize("t_norm", LOGICS)
@pytest.mark.parametrize("calibration", ["learned", "qto"])
def test_unpruned_propagate_is_brute_force_on_trees(model, t_norm, calibration):
    batch, options = queries(tree_query, 80), {"calibration": calibration, "strictness": 3}
    scores = model.score(batch, "propagate", k=N, prune=0, t_norm=t_norm, **options)
    edges = edge_table(model, "propagate", **options)
    assert_enumerated(scores, batch, edges, adjacency(model), t_norm, 3)


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize(
    ("t_norm", "normalisation"),
    [("product", "softmax"), ("godel", "sigmoid"), ("lukasiewicz", "minmax")],
)
@pytest.mark.slow
def test_a_full_beam_is_brute_force_on_trees(scorer, t_norm, normalisation):
    model, batch = random_model(1, scorer), queries(tree_query, 40, 1)
    raw = torch.stack([model.predictor(torch.arange(N), torch.full((N,), r)) for r in range(6)])
    low, high = raw.amin(2, keepdim=True), raw.amax(2, keepdim=True)
    edges = {
        "softmax": raw.softmax(2),
        "sigmoid": raw.sigmoid(),
        "minmax": (raw - low) / (high - low),
    }
    options = {"t_norm": t_norm, "normalisation": normalisation, "strictness": 1}
    scores = model.score(batch, "cqd-beam", k=N, **options)
    assert_enumerated(scores, batch, edges[normalisation].double().numpy(), None, t_norm)


@pytest.mark.parametrize("t_norm", LOGICS)
@pytest.mark.slow
def test_cut_variables_take_one_binding_in_any_query(t_norm):
    """A symmetric predictor scores an atom alike from both ends, so brute force needs no plan."""
    model = random_model(2, "distmult")
    model.predictor.relations[1::2] = model.predictor.relations[::2]
    edges = edge_table(model, "cqd-beam", normalisation="sigmoid")
    options = {"k": N, "normalisation": "sigmoid", "t_norm": t_norm, "strictness": 1}
    batch = [q for q in queries(admissible_query, 80) if not has_only_negated_variable(q)]
    assert_enumerated(model.score(batch, "cqd-beam", **options), batch, edges, None, t_norm)

    # The same traversal, given the queries that beam search itself refuses.
    batch, beam = queries(any_query, 150, 3), model.snapshot.method("cqd-beam", **options)
    families = [Family.of(g, plan(g.shape)) for g in to_groups(batch)]
    scores = beam.evaluate(families)[torch.cat([f.ids for f in families]).argsort()]
    assert_enumerated(scores, batch, edges, adjacency(model), t_norm)


@pytest.mark.parametrize("method", ["propagate", "cqd-beam", "cqd-co", "var2vec", "exact"])
@pytest.mark.slow
def test_no_result_depends_on_batch_block_or_cache(model, method, monkeypatch):
    batch = queries(tree_query, 15, 4) + queries(admissible_query, 15, 4)
    options = {"propagate": {"k": 2}, "cqd-beam": {"k": 2}, "cqd-co": {"steps": 50}}.get(method, {})
    if method == "propagate":
        batch += queries(any_query, 30, 4)
    together = model.score(batch, method, **options)
    alone = torch.cat([model.score(query, method, **options) for query in batch])
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=1e-4)
    variants = [{"block": 3}] + [{"cache_mb": mb} for mb in (0, 1e-4, 1e-3) if "k" in options]
    for variant in variants:
        torch.testing.assert_close(
            model.score(batch, method, **options, **variant), together, atol=1e-4, rtol=1e-4
        )
    monkeypatch.setattr("qgraph.engine.executor._WORTH_A_CALL", 0)  # as on a large graph
    torch.testing.assert_close(model.score(batch, method, **options), together)


def test_the_cache_stays_within_its_bound(countries):
    method = countries.snapshot.method("propagate", cache_mb=0.05)
    countries.ask(
        "?x : in_continent(?c, Asia) and borders(?c, ?d) and speaks(?d, ?x)", cache_mb=0.05
    )
    assert method.edges.rows.numel() * 4 <= 0.05 * 2**20
    assert method.edges.computed > method.edges.capacity


def test_recorded_paths_score_one_whatever_the_beam(model, monkeypatch):
    monkeypatch.setattr(BUDGETS, "cut_scores", 0)  # every recorded binding is surplus
    batch = [q for q in queries(any_query, 200, 5) if "not" not in to_text(q)]
    assert torch.equal(model.score(batch, "propagate", k=1) == 1, model.score(batch, "exact") == 1)


def test_qto_rule_by_hand(model):
    recorded = torch.tensor(adjacency(model)[0]).float()
    softmax = model.predictor(torch.arange(N), torch.zeros(N, dtype=torch.long)).softmax(1)
    expected = (
        (softmax * recorded.sum(1, keepdim=True).clamp(min=1)).clamp(max=0.9999).maximum(recorded)
    )
    np.testing.assert_allclose(
        edge_table(model, "propagate", calibration="qto")[0], expected, rtol=1e-5
    )


def test_too_many_bindings_are_refused_at_once(model, monkeypatch):
    monkeypatch.setattr(BUDGETS, "cut_bindings", 20)
    query = "?x : exists ?y, ?z . not r0(?x, ?y) and not r1(?y, ?z) and not r2(?z, ?x)"
    with pytest.raises(QueryError, match="more than 20 bindings"):
        model.ask(query, "exact")


@pytest.mark.parametrize("method", ["var2vec", "cqd-co", "cqd-beam"])
@pytest.mark.parametrize(
    "query",
    ["?x : r0(?x, ?y)", "?x : r0(e1, ?x) and not r1(?x, ?y)", "?x : r0(e1, ?x) and r1(?x, ?x)"],
)
def test_a_method_refuses_what_it_cannot_honour(model, method, query):
    with pytest.raises(QueryError, match=f"{method} cannot answer .* use propagate or exact"):
        model.ask(query, method)
