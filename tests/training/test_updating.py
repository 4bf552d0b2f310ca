"""Models that follow a changing graph, move to other entities, or gain rules."""

import json
import logging
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from reference import named, random_model

import qgraph
from qgraph import DataError, KnowledgeGraph, Model, ModelError, QueryError
from qgraph.cli import main, updating
from qgraph.io import storage
from qgraph.methods import METHODS

FORMAT_1 = Path(__file__).parents[1] / "format-1"
CASES = Path(__file__).parents[1] / "cases"
ATLANTIS = [("Atlantis", "borders", "Portugal"), ("Atlantis", "borders", "Spain")]


def recorded(model):
    return set(named(model.graph, model.graph.facts("valid")))


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([*map(str, arguments)])
    return stop.value.code


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_any_series_of_updates_records_what_a_set_would(seed, tmp_path):
    rng, model = random.Random(seed), random_model(seed)
    facts = recorded(model)
    for _ in range(4):
        add = {
            (f"e{rng.randrange(10)}", f"r{rng.randrange(4)}", f"e{rng.randrange(10)}")
            for _ in range(8)
        }
        remove = set(rng.sample(sorted(facts), 5)) - add
        before, names = recorded(model), model.vocabulary.entities.names
        newer = model.update(add=sorted(add), remove=sorted(remove))
        kept = [name for name in names if name in newer.vocabulary.entities.ids]
        assert recorded(model) == before and newer.vocabulary.entities.names[: len(kept)] == kept
        newer.save(tmp_path)
        model, facts = Model.load(tmp_path, "cpu"), facts - remove | add
        assert recorded(model) == facts
        for head, relation, _ in add | remove:
            answers = model.ask(f"?x : {relation}({head}, ?x)", top=20, explain=True)
            true = {t for h, r, t in facts if (h, r) == (head, relation)}
            assert (
                {a.id for a in answers if a.known}
                == true
                == {a.id for a in answers if a.score == 1}
            )
            reasons = [r for a in answers for r in a.witness.edges[0].reasons]
            assert {(f.head, f.relation, f.tail) for r in reasons for f in r.facts} <= facts


@pytest.mark.parametrize("method", METHODS)
def test_a_new_entity_is_a_head_a_tail_and_an_answer(countries, method):
    newer = countries.update(add=ATLANTIS)
    assert newer.vocabulary.entities.names[-1] == "Atlantis"
    assert "Atlantis" in {
        a.entity for a in newer.ask("?x : borders(?x, Portugal)", method) if a.known
    }
    if method != "exact":
        assert newer.ask("?x : in_continent(Atlantis, ?x)", method)[0].entity == "Europe"
        neighbours = newer.ask("?x : borders(?x, Atlantis)", method, top=5)
        assert {"Spain", "Portugal"} & {a.entity for a in neighbours}


def test_added_facts_feed_the_paths_and_leave_far_answers_alone(countries):
    newer = countries.update(add=ATLANTIS[:1])
    (edge,) = newer.ask("?x : in_continent(Atlantis, ?x)", explain=True)[0].witness.edges
    assert edge.reasons[0].kind == "path" and edge.reasons[0].facts[0].head == "Atlantis"
    far = ["?x : borders(Mongolia, ?x)", "?x : city_in(?x, Nepal)"]
    ids = countries.vocabulary.entities.ids
    others = [i for name, i in ids.items() if name != "Portugal"]
    for method in ("propagate", "var2vec"):
        after, before = (model.score(far, method)[:, others] for model in (newer, countries))
        torch.testing.assert_close(after, before)


def test_an_entity_without_facts_leaves_and_may_come_back(countries, tmp_path):
    gone = [fact for fact in recorded(countries) if "Belgium" in fact]
    newer = countries.update(remove=gone)
    newer.save(tmp_path)
    newer, left = Model.load(tmp_path, "cpu"), recorded(countries).difference(gone)
    assert recorded(newer) == left
    others = {name for head, _, tail in left for name in (head, tail)}
    assert {a.id for a in newer.ask("?x : not borders(?x, Euro)", top=None)} == others
    assert newer.settings["update"]["removed_entities"] == 908 - len(others)
    with pytest.raises(QueryError, match="unknown entity 'Belgium'"):
        newer.ask("?x : borders(Belgium, ?x)")
    far = sorted(others.difference(*gone))
    assert torch.equal(newer.embeddings(far), countries.embeddings(far))
    back = newer.update(add=gone)
    assert recorded(back) == recorded(countries)
    assert torch.equal(back.embeddings(far), countries.embeddings(far))


def test_an_entity_leaves_a_model_around_your_own_predictor(model):
    class Own(torch.nn.Module):
        def forward(self, heads, relations):
            return model.predictor(heads, relations)

    newer = Model.from_predictor(Own(), model.graph)
    for name in ("e1", "e4"):
        newer = newer.update(remove=[fact for fact in recorded(newer) if name in fact])
    kept, heads = [0, 2, 3, 5, 6], torch.arange(5)
    assert newer.vocabulary.entities.names == [f"e{i}" for i in kept]
    expected = model.predictor(torch.tensor(kept), heads)[:, kept]
    assert torch.equal(newer.predictor(heads, heads), expected)
    assert newer.score("?x : r0(e6, ?x)").shape == (1, 5)


def test_an_entity_comes_back_with_its_label_and_kind(tmp_path):
    (labels := tmp_path / "labels.csv").write_text("id,name,kind\nQ1,otter,Animal\nQ2,eel,Fish\n")
    kg = KnowledgeGraph.load([("Q1", "eats", "Q2"), ("Q3", "eats", "Q2")], labels=labels)
    qgraph.train(kg, dim=4, epochs=1).update(remove=[("otter", "eats", "eel")]).save(tmp_path)
    without = Model.load(tmp_path, "cpu")
    with pytest.raises(QueryError, match="unknown kind 'Animal'"):
        without.ask("?x : Animal(?x)")
    for spelling in ("Q1", "otter"):
        back = without.update(add=[(spelling, "eats", "Q3")])
        assert [(a.id, a.entity) for a in back.ask("?x : Animal(?x)")] == [("Q1", "otter")]
    relabelled = back.update(add=[("Q1", "eats", "Q3")], labels={"Q1": "river otter"})
    assert relabelled.ask("?x : Animal(?x)")[0].entity == "river otter"


def test_the_facts_set_aside_for_validation_may_be_all_that_remain(model):
    newer = model.update(remove=named(model.graph, model.graph.train))
    assert recorded(newer) == set(named(model.graph, model.graph.valid))


def test_a_folder_gives_its_validation_facts_and_not_its_test_facts(model, tmp_path, caplog):
    splits = {
        "train": [("a", "r0", "b"), ("b", "r0", "c")],
        "valid": [("a", "r0", "c"), ("a", "r1", "e1"), ("d", "new", "e2")],
        "test": [("c", "r0", "a"), ("z", "r0", "a")],
    }
    for split, facts in splits.items():
        (tmp_path / f"{split}.tsv").write_text("\n".join(map("\t".join, facts)))
    newer = model.update(add=tmp_path)
    assert recorded(newer) - recorded(model) == {*splits["train"], *splits["valid"]}
    assert "not added: 2 test facts" in caplog.text and newer.settings["update"]["skipped"] == 2
    assert recorded(newer.update(remove=tmp_path)) == recorded(model)
    assert "not removed: 2 test facts" in caplog.text
    model.update(add=KnowledgeGraph.load(tmp_path))  # Loading has dropped them already.
    assert "not added: 2 valid facts with an entity or relation not in train" in caplog.text
    model.save(tmp_path / "model")
    assert run("update", tmp_path / "model", "--add", tmp_path) == 0
    assert recorded(Model.load(tmp_path / "model")) == recorded(newer)


def test_a_review_sheet_adds_its_accepted_rows(model, tmp_path, capsys):
    model.save(tmp_path)
    assert run("update", tmp_path, "--add", CASES / "93_reviewed.csv") == 0
    accepted = {("otter", "eats", "frog"), ("heron", "lives_in", "marsh")}
    assert recorded(newer := Model.load(tmp_path, "cpu")) - recorded(model) == accepted
    assert "2 skipped" in capsys.readouterr().out
    with pytest.raises(DataError, match="either its accepted or its rejected rows"):
        newer.update(remove=CASES / "93_reviewed.csv")
    sheet = [
        ("head", "relation", "tail", "decision"),
        ("e1", "r0", "e2", ""),
        ("e2", "r0", "e1", "reject"),
    ]
    assert torch.equal(model.score_facts(sheet), model.score_facts([row[:3] for row in sheet]))


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("实体1,关系,实体2\n水獭,吃,鳟鱼", 1),
        ("wer,wie,was\nPeru,borders,Mu", "may be a header"),
        ("wer,wie,was\nPeru,likes,tea\nMu,borders,Ys", "may be a header"),
        ("Peru,Mu,borders", "another order"),
        ("Mu,likes,Ys", 1),
        ("Mu,borders,Ys\nPeru,uses,Euro\nChile,uses,Euro", 3),
        ("Spain,likes,paella\nPeru,uses,Euro\nChile,uses,Euro", 3),
    ],
)
def test_the_models_names_tell_a_header_from_a_fact(countries, tmp_path, text, outcome):
    (file := tmp_path / "new.csv").write_text(text, "utf-8")
    if isinstance(outcome, str):
        with pytest.raises(DataError, match=outcome):
            countries.update(add=file)
    else:
        rows = {tuple(line.split(",")) for line in text.splitlines()[-outcome:]}
        assert recorded(countries.update(add=file)) - recorded(countries) == rows


def test_a_fact_in_the_models_names_is_no_header(model):
    newer = model.update(add=[("source", "opposite", "target")], header=False)
    again = newer.update(remove=[("source", "opposite", "target"), ("hot", "r0", "cold")])
    assert recorded(again) == recorded(model)


def test_a_new_relation_is_predicted_once_it_has_enough_facts(countries):
    cities = sorted((h, "lies_in", t) for h, r, t in recorded(countries) if r == "city_in")
    country, query = cities[-1][2], f'?x : lies_in("{cities[-1][0]}", ?x)'
    few = countries.update(add=cities[:3])
    assert not few.ask(query) and few.ask(f'?x : lies_in("{cities[0][0]}", ?x)')[0].score == 1
    best = few.update(add=cities[3:-1:2]).ask(query, explain=True)[0]
    assert (best.entity, best.known) == (country, False)
    assert best.witness.edges[0].reasons[0].rule == "lies_in(X, Y) if city_in(X, Y)"


@pytest.mark.slow
def test_solved_vectors_come_close_to_trained_ones(countries):
    kg = KnowledgeGraph.load("countries")
    late = torch.arange(kg.vocabulary.num_entities) % 10 == 0
    arriving, test = (late[facts[:, ::2]].any(1) for facts in (kg.train, kg.test))
    later = [
        (f"{h}'" if late[i] else h, r, f"{t}'" if late[j] else t)
        for (h, r, t), (i, _, j) in zip(
            named(kg, kg.train[arriving]), kg.train[arriving].tolist(), strict=True
        )
    ]
    newer = countries.update(add=later, remove=named(kg, kg.train[arriving]))
    renamed = [
        f"{name}'" if late[i] else name for i, name in enumerate(kg.vocabulary.entities.names)
    ]
    kg = replace(kg, test=kg.test[test], valid=kg.valid[:0])
    names = replace(kg.vocabulary, entities=type(kg.vocabulary.entities)("entity", renamed))
    trained = qgraph.evaluate_links(countries, kg).scores
    solved = qgraph.evaluate_links(newer, replace(kg, vocabulary=names)).scores
    for name in ("raw", "ask"):
        assert solved[name]["both"]["mrr"] > 0.8 * trained[name]["both"]["mrr"]


def test_a_label_serves_as_a_name():
    kg = KnowledgeGraph.load(
        [("Q1", "P1", "Q2"), ("Q3", "P1", "Q4")],
        labels={"Q1": "otter", "P1": "eats", "Q2": "eel", "Q4": "eel"},
    )
    model = qgraph.train(kg, dim=4, epochs=1)
    assert recorded(model.update(add=[("otter", "eats", "Q4")])) - recorded(model) == {
        ("Q1", "P1", "Q4")
    }
    with pytest.raises(DataError, match="'eel' is ambiguous"):
        model.update(add=[("Q3", "eats", "eel")])


def test_changes_that_make_no_sense_are_named(model, caplog):
    facts = sorted(recorded(model))
    with pytest.raises(DataError, match="both to be added and to be removed"):
        model.update(add=facts[:1], remove=facts[:2])
    with pytest.raises(DataError, match="remove all the facts"):
        model.update(remove=facts)
    with caplog.at_level(logging.WARNING, "qgraph"):
        counts = model.update(add=facts[:2], remove=[("e1", "r0", "nobody")]).settings["update"]
    assert (counts["already_recorded"], counts["not_recorded"], counts["added"]) == (2, 1, 0)
    assert "1 of the facts to remove were not recorded" in caplog.text


def test_small_changes_add_up_until_training_would_pay(model):
    advice = []
    for i in range(3):
        model = model.update(add=[(f"n{i}{j}", "r0", "e0") for j in range(3)])
        advice.append(model.settings["update"]["train_again"])
    assert advice == [False, False, True]  # The third brings the changes to 9 of 36 facts.


def test_the_command_is_all_or_nothing(model, tmp_path, capsys, monkeypatch):
    folder, facts = tmp_path / "model", tmp_path / "new.csv"
    model.save(folder)
    facts.write_text("head,relation,tail\nzebra,r0,e1\n")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(storage.os, "fsync", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
        updating._rewrite(folder, None, False, "cpu", lambda m: m.update(add=facts))
    assert run("update", folder, "--add", facts, "--remove", tmp_path / "absent.csv") == 1
    assert recorded(Model.load(folder)) == recorded(model)
    assert run("update", folder, "--add", facts, "--json") == 0
    assert json.loads(capsys.readouterr().out)["new_entities"] == 1
    assert run("update", folder, "--remove", facts, "--csv") == 0
    assert capsys.readouterr().out.splitlines()[1].startswith("0,1,")
    assert recorded(Model.load(folder)) == recorded(model) and len(list(folder.iterdir())) == 2


def test_updates_at_once_all_count(model, tmp_path):
    model.save(tmp_path)
    facts = [(f"n{i}", "r0", "e0") for i in range(4)]

    def add(fact):
        updating._rewrite(tmp_path, None, False, "cpu", lambda m: m.update(add=[fact]))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, facts))
    assert recorded(Model.load(tmp_path)) == recorded(model) | set(facts)


@pytest.mark.slow
def test_a_transfer_ranks_other_entities_and_keeps_none_of_the_old(countries, tmp_path):
    kg = KnowledgeGraph.load("countries")
    renamed = type(kg.vocabulary.entities)("entity", [f"x{i}" for i in range(908)])
    other = replace(kg, vocabulary=replace(kg.vocabulary, entities=renamed))
    countries.transfer(named(other, kg.train)).save(tmp_path)
    assert "Portugal" not in (tmp_path / "model.json").read_text()
    moved = qgraph.evaluate_links(Model.load(tmp_path, "cpu"), other).scores
    trained = qgraph.evaluate_links(countries, kg).scores
    assert moved["ask"]["both"]["mrr"] > 0.9 * trained["ask"]["both"]["mrr"]
    assert moved["raw"]["both"]["mrr"] > 0.6 * trained["raw"]["both"]["mrr"]
    with pytest.raises(DataError, match="none of the model's relations"):
        countries.transfer([("a", "likes", "b")])


def test_a_transfer_to_few_facts_has_the_old_rules(countries):
    facts = [
        ("Gondor", "borders", "Rohan"),
        ("Rohan", "in_continent", "West"),
        ("Harad", "in_continent", "South"),
    ]
    best = countries.transfer(facts).ask("?x : in_continent(Gondor, ?x)", explain=True)[0]
    assert best.entity == "West" and best.witness.edges[0].reasons[0].confidence > 0.5


@pytest.mark.slow
def test_a_model_of_format_1_gains_rules_by_one_command(tmp_path, capsys):
    folder = shutil.copytree(FORMAT_1, tmp_path / "old")
    old = Model.load(folder, "cpu")
    assert run("info", folder) == 0 and "'qgraph calibrate' adds them" in capsys.readouterr().out
    assert run("calibrate", folder) == 0 and run("info", folder, "--top", 50) == 0
    assert "r0(X, Y) if r" in (shown := capsys.readouterr().out) and "(A, Y)" in shown
    new = Model.load(folder, "cpu")
    assert torch.equal(new.predictor.entities, old.predictor.entities)
    assert recorded(new) == recorded(old) and list(new.weights.messages) == list(
        old.weights.messages
    )


def test_a_model_of_format_1_is_saved_updated_and_transferred(tmp_path):
    old, query = Model.load(FORMAT_1, "cpu"), "?x : r0(e1, ?y) and r1(?y, ?x)"
    old.save(tmp_path)
    assert torch.equal(Model.load(tmp_path, "cpu").score(query), old.score(query))
    assert old.update(add=[("e1", "r9", "new")]).ask("?x : r9(e1, ?x)")[0].entity == "new"
    assert old.transfer([("a", "r0", "b")]).ask("?x : r0(a, ?x)")[0].entity == "b"


def test_an_updated_model_is_not_evaluated_on_facts_that_it_was_given(countries):
    kg = KnowledgeGraph.load("countries")
    with pytest.raises(ModelError, match="has learned from 2 of the test facts"):
        qgraph.evaluate_links(countries.update(add=[*named(kg, kg.test[:2]), *ATLANTIS]), kg)
