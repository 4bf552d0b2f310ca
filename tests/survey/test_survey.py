"""The calls on a whole graph, against scoring every edge and hiding facts by hand."""

import csv
import io
import json
import random

import pandas as pd
import pytest
import torch
from reference import both_ends, random_model, shown_scores

import qgraph
from qgraph import DataError, KnowledgeGraph, Model, QueryError
from qgraph.cli import main
from qgraph.evidence.edges import LearnedEdges, log_odds
from qgraph.evidence.facts import Facts
from qgraph.evidence.source import Given
from qgraph.survey import doubtful


def every_edge(model):
    """The mean of each edge's two ends, by (head, relation, tail)."""
    entities, relations = model.vocabulary.entities.names, model.vocabulary.relations.names
    return {
        (h, r, t): s
        for r in relations
        for h, found in zip(entities, shown_scores(both_ends(model, r)).tolist(), strict=True)
        for t, s in zip(entities, found, strict=True)
    }


def triples(edges):
    return [(edge.head_id, edge.relation, edge.tail_id) for edge in edges]


def output(capsys, *arguments):
    with pytest.raises(SystemExit, match="0"):
        main([*map(str, arguments)])
    return capsys.readouterr().out


def test_facts_are_scored_in_the_order_given(model, tmp_path):
    expected = every_edge(model)
    facts = random.Random(0).choices(sorted(expected), k=300)
    frame = pd.DataFrame(facts, columns=["head", "relation", "tail"])
    frame[["tail", "head", "relation"]].to_csv(tmp_path / "facts.csv", sep=";", index=False)
    ids = torch.tensor([[int(h[1]), 2 * int(r[1]), int(t[1])] for h, r, t in facts])
    for source in (facts, frame, tmp_path / "facts.csv", ids):
        assert model.score_facts(source).tolist() == pytest.approx(
            [expected[f] for f in facts], rel=1e-4
        )
    assert (model.score_facts(model.graph) == 1).all() and model.score_facts([]).shape == (0,)


def test_no_fact_is_dropped_in_silence(model):
    with pytest.raises(QueryError, match="unknown entity 'e77'"):
        model.score_facts([("e1", "r0", "e2"), ("e77", "r0", "e2")])
    with pytest.raises(DataError, match="1 rows with an empty cell"):
        model.score_facts([("e1", "r0", "e2")] * 20 + [("e1", "r0", "")])
    with pytest.raises(DataError, match="ids of the model's names"):
        model.score_facts(torch.tensor([[0, 0, 7]]))


@pytest.mark.parametrize(("relation", "top"), [(None, 25), ("r1", 5), (["r0", "r2"], None)])
@pytest.mark.slow
def test_suggestions_are_the_best_of_all_edges(relation, top):
    model = random_model(1, entities=20, facts=150)
    scores = {f: s for f, s in every_edge(model).items() if 0 < s < 1 and f[1] in (relation or f)}
    found = model.suggest(relation, top)
    assert [e.score for e in found] == pytest.approx(sorted(scores.values())[::-1][:top], rel=1e-4)
    assert [scores[f] for f in triples(found)] == pytest.approx([e.score for e in found], rel=1e-4)
    assert all(e.reasons and not e.known for e in found) and not found.notes


def test_a_third_of_the_rows_holds_the_best_suggestions(countries):
    whole, quick = countries.suggest(top=50), countries.suggest(top=50, rows=1800)
    assert len(set(triples(whole)) & set(triples(quick))) >= 45
    assert "of 5,448 pairs" in quick.notes[0]
    kg = KnowledgeGraph.load("countries")
    names = kg.vocabulary
    test = {
        (names.entities.names[h], names.relations.names[r // 2], names.entities.names[t])
        for h, r, t in kg.test.tolist()
    }
    assert len(test & set(triples(whole))) >= 35


def test_a_hidden_fact_scores_as_if_it_had_been_removed(countries):
    plain = doubtful.without_embedding(countries.weights.calibrator, countries.weights.prior)
    facts, names = countries.graph.facts("valid"), countries.vocabulary
    places = torch.arange(0, len(facts), 40)
    ((edges, given),) = doubtful.Judge(plain, facts, countries.snapshot.facts, 0.1).hiding(places)
    found = LearnedEdges(plain, given).scores(log_odds(plain, given, edges))
    row, compared = torch.empty(1, 908), 0
    for edge, hidden, score in zip(edges, torch.stack(given.hidden, 2), found, strict=True):
        rest = KnowledgeGraph(names, facts[(facts[:, None] != hidden).any(2).all(1)])
        LearnedEdges(plain, Given(None, Facts(rest.index(), True)))(edge[:1], edge[1:2], row)
        if row[0, edge[2]] > 0:
            torch.testing.assert_close(score, row[0, edge[2]], rtol=1e-3, atol=0)
            compared += 1
    assert compared > 30


@pytest.fixture(scope="module")
def spoilt():
    """Friends live in one town and are stored both ways. A few links are wrong, both ways too."""
    rng, people = random.Random(0), range(300)
    pairs = {
        (a, b) for a in people for b in people if a < b and a % 30 == b % 30 and rng.random() < 0.6
    }
    wrong = {(a, a + 1) for a in range(0, 280, 29)}

    def stored(some):
        return [(f"p{a}", "knows", f"p{b}") for pair in sorted(some) for a, b in (pair, pair[::-1])]

    facts = stored(pairs | wrong) + [(f"p{i}", "lives_in", f"town{i % 30}") for i in people]
    return qgraph.train(facts, dim=64, epochs=10, progress=False, device="cpu"), stored(wrong)


@pytest.mark.slow
def test_neither_the_embedding_nor_a_mirror_vouches_for_a_fact(spoilt):
    model, wrong = spoilt
    found = model.audit("knows", top=len(wrong))
    assert set(triples(found)) == set(wrong) and all(e.known and e.score < 0.5 for e in found)
    every = model.audit(top=None)
    assert len(set(triples(every))) == len(every) == len(model.graph.facts("valid"))
    assert [e.score for e in every] == sorted(e.score for e in every) and every[-1].score > 0.9
    for edge in every:
        ends = {edge.head, edge.tail}
        assert all({f.head, f.tail} != ends for reason in edge.reasons for f in reason.facts)


@pytest.mark.slow
def test_an_audit_names_the_likelier_tail(spoilt):
    model = spoilt[0].update(
        add=[("p7", "lives_in", "town8")], remove=[("p7", "lives_in", "town7")]
    )
    (edge,) = model.audit("lives_in", top=1)
    assert edge.atom == "lives_in(p7, town8)"
    assert edge.reasons[-1].rule.startswith("lives_in(p7, town7) is likelier")


@pytest.mark.slow
def test_similar_entities_are_the_nearest_of_their_kind(spoilt):
    model = spoilt[0]
    people = [f"p{i}" for i in range(1, 300)]
    cosines = torch.cosine_similarity(model.embeddings("p0"), model.embeddings(people))
    found = model.similar("p0", top=None)
    assert {n.id: n.score for n in found} == pytest.approx(
        dict(zip(people, cosines.tolist(), strict=True)), abs=1e-5
    )
    assert all(int(n.id[1:]) % 30 == 0 for n in found[:5])
    model.embeddings().zero_()
    assert model.predictor.entities.any()


@pytest.mark.slow
def test_the_commands_follow_the_calls_and_keep_text_as_text(tmp_path, capsys):
    names = ["=cmd()", "<b>x</b>", "a,b", "plain", "two\nlines"]
    facts = [(a, "r", b) for i, a in enumerate(names) for b in names[:i]]
    qgraph.train(facts, dim=4, epochs=1, out=(folder := tmp_path / "model"))
    model = Model.load(folder)
    for command, found in (("suggest", model.suggest()), ("audit", model.audit())):
        assert json.loads(output(capsys, command, folder, "--json")) == found.to_dict()
        rows = list(
            csv.DictReader(io.StringIO(output(capsys, command, "--model", folder, "--csv")))
        )
        assert [float(row["score"]) for row in rows] == found.to_dataframe()["score"].tolist()
        assert "'=cmd()" in [row["tail"] for row in rows] and "<b>" not in found._repr_html_()
        assert output(capsys, command, folder) == f"{found}\n"
    shown = json.loads(output(capsys, "similar", "plain", "--model", folder, "--json"))
    assert shown == model.similar("plain").to_dict()
    vectors = json.loads(output(capsys, "embeddings", "plain", "--model", folder, "--json"))
    assert vectors == {"plain": model.embeddings("plain")[0].tolist()}
    assert len(output(capsys, "embeddings", "--model", folder).splitlines()) == 6
    (tmp_path / "facts.tsv").write_text("plain\tr\ta,b\na,b\tr\tplain\n")
    edges = json.loads(output(capsys, "score", tmp_path / "facts.tsv", "--model", folder, "--json"))
    assert [edge["known"] for edge in edges["edges"]] == [True, False]
