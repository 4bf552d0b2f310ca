"""Known answers, and witnesses whose scores combine to the answer's."""

from functools import cache, reduce

import pytest
from reference import (
    LOGICS,
    adjacency,
    admissible_query,
    any_query,
    atoms,
    both_ends,
    queries,
    tree_query,
)

import qgraph
from qgraph.engine.plan import plan
from qgraph.limits import BUDGETS
from qgraph.query.shape import encode
from qgraph.query.text import to_text

ALL = 10**6


def recompute(node, edges, t_norm, strictness):
    if node["op"] in ("edge", "different"):
        return edges[node["edge"]].score if node["op"] == "edge" else 1.0
    values = [recompute(part, edges, t_norm, strictness) for part in node["parts"]]
    if node["op"] == "not":
        return (1 - sum(values)) ** strictness
    both, either = LOGICS[t_norm]
    return reduce(both, values, 1.0) if node["op"] == "and" else reduce(either, values)


@cache
def widest_gap(model):
    """The most by which an edge scores differently from its two ends."""
    relations = model.vocabulary.relations.names
    return max(float(both_ends(model, r).diff(dim=0).abs().max()) for r in relations)


def check_witnesses(model, query, method, t_norm="product", **options):
    if method != "exact":
        options |= {"t_norm": t_norm, "strictness": 2}
    answers = model.ask(query, method, top=ALL, explain=3, **options)
    scores, facts = model.score(query, method, **options)[0], adjacency(model)
    known = {f"e{i}" for i in model.score(query, "exact")[0].nonzero()[:, 0].tolist()}
    assert {a.entity for a in answers if a.known} == known
    shown = {int(a.entity[1:]): a.score for a in answers}
    # Where an existential stands beneath a negation or is tied to no entity, ask looks further.
    if method != "propagate" or not plan(encode(query).shape).approximate:
        assert {f"e{i}" for i in shown} == known | {
            f"e{i}" for i in scores.nonzero()[:, 0].tolist()
        }
        # An edge is shown halfway to its other end, and a negation may double the difference.
        slack = len([*atoms(query.body)]) * widest_gap(model) if method == "propagate" else 0
        expected = scores[list(shown)].tolist()
        assert list(shown.values()) == pytest.approx(expected, abs=1e-5 + slack)
    assert list(answers) == sorted(answers, key=lambda a: (not a.known, -a.score))
    for answer in answers:
        if answer.score > 1e-5:
            assert answer.witness.score == pytest.approx(answer.score, abs=1e-5), to_text(query)
        assert [w.score for w in answer.witnesses] == sorted(
            (w.score for w in answer.witnesses), reverse=True
        )
        for witness in answer.witnesses:
            combined = recompute(witness.structure, witness.edges, t_norm, 2)
            assert combined == pytest.approx(witness.score, abs=1e-5), to_text(query)
            for edge in witness.edges:
                if "?" not in edge.head + edge.tail:
                    h, r, t = (int(name[1:]) for name in (edge.head, edge.relation, edge.tail))
                    assert edge.known == facts[2 * r, h, t]
        if answer.known:
            assert all(e.known for e in (answer.proof or answer.witness).edges if not e.negated)


@pytest.mark.parametrize("t_norm", LOGICS)
@pytest.mark.slow
def test_propagate_explains_any_query(model, t_norm):
    for query in queries(any_query, 50, len(t_norm)) + queries(tree_query, 15):
        check_witnesses(model, query, "propagate", t_norm, k=2)


@pytest.mark.slow
def test_exact_explains_any_query(model):
    for query in queries(any_query, 80, 1):
        check_witnesses(model, query, "exact")


@pytest.mark.slow
def test_surplus_bindings_are_explained(model, monkeypatch):
    monkeypatch.setattr(BUDGETS, "cut_scores", 0)
    for query in queries(any_query, 50, 2):
        check_witnesses(model, query, "propagate", k=1)


@pytest.mark.parametrize(
    ("method", "options"), [("cqd-beam", {"k": 1}), ("var2vec", {}), ("cqd-co", {"steps": 5})]
)
@pytest.mark.slow
def test_the_other_methods_explain_admissible_queries(model, method, options):
    for query in queries(admissible_query, 20, 3) + queries(tree_query, 15, 3):
        check_witnesses(model, query, method, **options)


@pytest.fixture(scope="module")
def slides():
    facts = [("Aquinas", "nationality", c) for c in ("US", "UK", "Germany")]
    facts += [("US", "member", "NATO"), ("UK", "member", "NATO"), ("Germany", "member", "EU")]
    facts += [("UK", "left", "EU")]
    return qgraph.train(facts, dim=8, epochs=2, progress=False)


def test_an_answer_has_a_witness_for_each_way_to_reach_it(slides):
    answers = slides.ask("?O : ∃C . nationality(Aquinas, C) ∧ member(C, O)", "exact", explain=5)
    ways = {a.entity: sorted(w.bindings["?C"] for w in a.witnesses) for a in answers}
    assert ways == {"NATO": ["UK", "US"], "EU": ["Germany"]}


def test_a_negation_says_what_it_looked_for(slides):
    query = "?c : nationality(Aquinas, ?c) and not (member(?c, ?o) and left(UK, ?o))"
    answers = slides.ask(query, "exact", explain=True)
    assert [a.entity for a in answers] == ["UK", "US"]
    negation = answers[0].witness.structure["parts"][1]
    assert negation["looked_for"] == "(member(UK, ?o) and left(UK, ?o))"
    assert negation["parts"] == []


def test_only_answers_that_need_an_absence_say_so(slides):
    query = "?c : left(?c, EU) or (member(?c, NATO) and not left(?c, EU))"
    answers = slides.ask(query, "exact")
    assert {a.entity: a.rests_on_absence for a in answers} == {"UK": False, "US": True}
    assert not any(a.rests_on_absence for a in slides.ask("?c : member(?c, NATO) and ?c != UK"))


@pytest.mark.parametrize("method", ["propagate", "cqd-beam", "cqd-co", "var2vec", "exact"])
def test_all_known_answers_come_first_however_many(countries, method):
    query = "?x : in_continent(?c, Africa) and city_in(?x, ?c)"
    names, facts = countries.vocabulary, countries.graph.facts("valid").tolist()
    triples = {
        (names.entities.names[h], names.relations.names[r // 2], names.entities.names[t])
        for h, r, t in facts
    }
    expected = {
        h for h, r, t in triples if r == "city_in" and (t, "in_continent", "Africa") in triples
    }
    answers = countries.ask(query, method, top=len(expected) + 5)
    assert len(expected) > 50
    assert (
        {a.entity for a in answers[: len(expected)]}
        == expected
        == {a.entity for a in answers if a.known}
    )
    assert countries.ask(query, method).num_known == len(expected)
    assert not expected & {a.entity for a in countries.ask(query, method, new=True)}


@pytest.mark.parametrize(
    ("query", "role"),
    [
        ("?x : speaks(?x, French) and not uses(?x, Euro)", "uses"),
        ("?x : borders(?x, Brazil) and not speaks(?x, Spanish)", "uses"),
        ("?x : in_continent(?x, Asia) and not borders(?x, ?y)", "uses"),
    ],
)
def test_predictions_are_of_the_right_kind(countries, query, role):
    kg = qgraph.KnowledgeGraph.load("countries")
    facts = kg.facts("test")
    heads = facts[facts[:, 1] == 2 * kg.vocabulary.relations.find(role), 0].tolist()
    answers = countries.ask(query, new=True)
    assert len(answers) == 10
    assert {a.entity for a in answers} <= {kg.vocabulary.entities.names[h] for h in heads}
