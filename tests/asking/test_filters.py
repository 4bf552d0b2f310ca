"""Kinds and comparisons only filter, and a plan says what ran."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from reference import X, adjacency, any_query, enumerate_assignments, random_graph, variables

from qgraph import Model, QueryError
from qgraph.cli import main
from qgraph.kg.values import INTEGER, KIND, Values
from qgraph.nn import SCORERS, LinkPredictor
from qgraph.query.formula import And, Atom, Compare, Kind, Not, Or, Query, Var, parts, with_parts
from qgraph.query.text import to_text

SIZE = 40


def typed_model(size, facts):
    """Every entity is a Thing and has its number as its size. The even ones are Even."""
    rows = [(f"e{i}", KIND, "Thing", "", "") for i in range(size)]
    rows += [(f"e{i}", KIND, "Even", "", "") for i in range(0, size, 2)]
    rows += [(f"e{i}", "size", str(i), INTEGER, "") for i in range(size)]
    kg = replace(random_graph(0, size, facts=facts), values=Values.of(rows))
    vectors = torch.randn(size + 6, 8, generator=torch.Generator().manual_seed(0))
    return Model.from_predictor(LinkPredictor(SCORERS["complex"](), *vectors.split(size)), kg)


@pytest.fixture(scope="module")
def typed():
    return typed_model(SIZE, 240)


def harmless(rng, variable, number):
    value = Var(f"s{number}")
    return rng.choice(
        [
            [Kind("Thing", variable)],
            [Or((Kind("Even", variable), Not(Kind("Even", variable))))],
            [Atom("size", variable, value), Compare(">=", value, "0")],
        ]
    )


def with_filters(rng, formula, numbers):
    """Some atoms, at any depth, get a filter beside them on one of their variables."""
    if isinstance(formula, Atom) and variables(formula) and rng.random() < 0.5:
        return And((formula, *harmless(rng, rng.choice(variables(formula)), next(numbers))))
    return with_parts(formula, [with_filters(rng, part, numbers) for part in parts(formula)])


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_a_filter_that_excludes_nothing_changes_no_answer_or_score(typed, seed):
    """With k=2 both engines cut much, so any change to the search would show."""
    rng, engines = random.Random(seed), set()
    for _ in range(20):
        query = any_query(rng, SIZE)
        if (
            others := sorted({v.name for v in variables(query.body)} - {"x"})
        ) and rng.random() < 0.3:
            query = Query((X, Var(others[0])), query.body)
        body = with_filters(rng, query.body, iter(range(99)))
        filtered = replace(query, body=And((body, *harmless(rng, X, 99))))
        options = {"k": 2, "top": 8, "new": rng.random() < 0.7, "explain": True}
        try:
            plain = typed.ask(query, **options)
        except QueryError:  # A second answer variable may have been bound by a quantifier.
            continue
        found, text = typed.ask(filtered, **options), to_text(filtered)
        assert [(a.ids, a.known) for a in found] == [(a.ids, a.known) for a in plain], text
        assert [a.score for a in found] == pytest.approx([a.score for a in plain], abs=1e-6), text
        assert (found.num_known, found.plan.engine) == (plain.num_known, plain.plan.engine), text
        engines.add(plain.plan.engine)
    assert engines == {"sets", "joins"}


def test_a_filter_on_the_answer_only_removes_answers(typed):
    path = "?x : r0(e2, ?y) and r1(?y, ?z) and r2(?z, ?x)"
    every = typed.ask(path, top=None, k=2)
    found = typed.ask(f"{path} and Even(?x) and size(?x, ?s) and ?s > 9", top=None, k=2)
    kept = [a for a in every if int(a.id[1:]) % 2 == 0 and int(a.id[1:]) > 9]
    assert list(found) == kept and {a.known for a in kept} == {True, False}
    assert found.num_known == sum(a.known for a in kept)


@pytest.mark.slow
def test_a_filter_on_any_variable_gives_the_scores_of_all_assignments():
    """The oracle has Even as a fourth relation, with a loop at each of its members."""
    model, rng, by_sets = typed_model(7, 36), random.Random(0), 0
    loops = np.diag(np.arange(7) % 2 == 0)[None].repeat(2, 0)
    recorded = np.concatenate([adjacency(model), loops])
    triples = [
        [[(f"e{h}", f"r{r}", f"e{t}") for t in range(7)] for h in range(7)] for r in range(3)
    ]
    shown = model.score_facts([f for r in triples for h in r for f in h]).view(3, 7, 7).numpy()
    edges = np.concatenate([np.stack([shown, shown.swapaxes(1, 2)], 1).reshape(6, 7, 7), loops])
    for _ in range(150):
        query = any_query(rng)
        variable = rng.choice(variables(query.body))
        ours, theirs = (
            Query(X, And((query.body, p)))
            for p in (Kind("Even", variable), Atom(6, variable, variable, True))
        )
        found = model.ask(ours, top=None, prune=0, strictness=1, explain=True)
        known = enumerate_assignments(theirs, recorded, recorded)
        assert {a.id for a in found if a.known} == {f"e{i}" for i in known.nonzero()[0]}, (
            found.query
        )
        scores = {a.id: a.score for a in found}
        expected = enumerate_assignments(theirs, edges, recorded)
        assert [scores.get(f"e{i}", 0) for i in range(7)] == pytest.approx(expected, abs=0.02), (
            found.query
        )
        bound = (a.witness.binding_ids.get(f"?{variable.name}", a.id) for a in found if a.witness)
        assert all(int(name[1:]) % 2 == 0 for name in bound), found.query
        by_sets += found.plan.engine == "sets"
    assert by_sets > 100


def test_a_witness_shows_how_its_filters_were_passed(typed):
    query = "?x : r0(e1, ?y) and Even(?y) and r1(?y, ?x) and size(?x, ?s) and ?s >= 0"
    best = typed.ask(query, new=True, explain=True)[0]
    ops, bound = [part["op"] for part in best.witness.structure["parts"]], best.witness.bindings
    assert ops == ["edge", "kind", "edge", "edge", "compare"] and bound["?s"] == best.id[1:]
    assert f"Even({bound['?y']})" in best.explanation() and best.witness.edges[2].known


def test_a_plan_says_which_engine_ran_in_what_order_and_what_was_cut(typed):
    plan = typed.ask("?x : r1(?y, ?x) and r0(e1, ?y) and Even(?y)", k=2).plan
    steps = "follow r0(e1, ?y) to ?y", "filter ?y", "follow r1(?y, ?x) to ?x"
    assert (plan.engine, plan.steps) == ("sets", (*steps, "Even(?y) allows 20 of 40 entities"))
    assert plan.cuts == ("2 of 20 entities for ?y had predicted edges scored",)
    assert not typed.ask("?x : r0(e1, ?y) and r1(?y, ?x)", k=SIZE).plan.cuts
    assert typed.ask("?x : r0(e1, ?x)", "var2vec").plan.engine == "vectors"
    joined = str(typed.ask("?x, ?y : r1(?y, ?x) and r0(e1, ?y)", "exact").plan).splitlines()
    assert joined == [
        "engine: joins",
        "  known answers, in NumPy:",
        "    expand r0(e1, ?y) for ?y",
        "    expand r1(?y, ?x) for ?x",
        "cut: nothing",
    ]


def test_the_command_prints_the_plan(typed, tmp_path, capsys):
    typed.save(tmp_path)
    for extra in ([], ["--json"]):
        with pytest.raises(SystemExit):
            main(["ask", "?x : r0(e1, ?x)", "--model", str(tmp_path), "--plan", *extra])
    *text, last = capsys.readouterr().out.splitlines()
    assert text[-3:] == ["engine: sets", "  follow r0(e1, ?x) to ?x", "cut: nothing"]
    assert json.loads(last)["plan"] == {
        "engine": "sets",
        "steps": ["follow r0(e1, ?x) to ?x"],
        "cuts": [],
    }
