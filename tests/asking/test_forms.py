"""The forms of the language, values and kinds, on graphs small enough to answer by hand."""

import csv
import io
import json
import logging
import pickle
import subprocess
import sys

import pytest

import qgraph
from qgraph import KnowledgeGraph, Model, QueryBatch, QueryError, limits
from qgraph.benchmark.sampler import sample
from qgraph.cli import main
from qgraph.kg.magnitudes import read_name
from qgraph.kg.values import XSD
from qgraph.limits import BUDGETS

FILMS = {  # director, year and genre
    "Alpha": ("Ada", "2014", "Drama"),
    "Beta": ("Ada", "2016", "Drama"),
    "Gamma": ("Ada", "2019", "Comedy"),
    "Delta": ("Bob", "2021", "Drama"),
    "O'Hara'); DROP TABLE c0; --": ("Bob", "unknown", "Comedy"),
}
FACTS = [
    (film, relation, tail)
    for film, tails in FILMS.items()
    for relation, tail in zip(("directed_by", "year", "genre"), tails, strict=True)
] + [("Gamma", "follows", "Beta"), ("Beta", "follows", "Alpha"), ("Ada", "born", "1970-03-01")]
TURTLE = """@prefix : <http://x/> . @prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:ada a :Person ; :spouse :bob ; :city :Paris ; :born "1815-12-10"^^xsd:date ; :age 36 .
:bob a :Person ; :spouse "someone" ; :city "Paris" ; :age "07"^^xsd:integer .
:cy a :Person ; :city :Paris ; :born "1990"^^xsd:gYear ; :code 9007199254740993 .
:Paris a :City ; rdfs:label "Paris"@en, "Parigi"@it .
:ghost :age 200.5 ; :code 9007199254740992 .
"""


def train(source, **options):
    kg = KnowledgeGraph.load(source, **options)
    return qgraph.train(kg, dim=8, epochs=2, progress=False, device="cpu")


def known(model, query, method="propagate"):
    return sorted(answer.entity for answer in model.ask(query, method, top=None) if answer.known)


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    path = tmp_path_factory.mktemp("films") / "nodes.csv"
    path.write_text("id,kind\nAda,Person;Director\nBob,Person\nAlpha,Film\nNobody,Person\n")
    return train(FACTS, labels=path, columns="0,1,2")


@pytest.fixture(scope="module")
def turtle(tmp_path_factory):
    (path := tmp_path_factory.mktemp("people") / "people.ttl").write_text(TURTLE)
    return path


@pytest.fixture(scope="module")
def people(turtle):
    return train(turtle)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("?m : genre(?m, Drama) and year(?m, ?y) and ?y > 2015", ["Beta", "Delta"]),
        ("?m : year(?m, ?y) and ?y = 2016.0", ["Beta"]),
        ("?m : genre(?m, Comedy) and year(?m, ?y) and not ?y >= -1", [list(FILMS)[-1]]),
        ('?p : born(?p, ?d) and ?d <= "1970-03-01" and "1969-12-31T23:59" < ?d', ["Ada"]),
        ("?a, ?b : follows(?a, ?b) and year(?a, ?x) and year(?b, ?y) and ?x < ?y", []),
        ("?p : count(?m : directed_by(?m, ?p)) >= 3", ["Ada"]),
        ("?p : Person(?p) and 3 > COUNT(m : directed_by(m, ?p))", ["Bob"]),
        (
            "?p, ?n : Person(?p) and count(?g : directed_by(?m, ?p) and genre(?m, ?g)) = ?n",
            ["Ada, 2", "Bob, 2"],
        ),
        ("?m : follows+(Gamma, ?m)", ["Alpha", "Beta"]),
        ("?m : follows*(?m, Beta)", ["Beta", "Gamma"]),
        ("?r : ?r(Beta, ?x) and ?r != year", ["directed_by", "follows", "genre"]),
        ("?x : Director(?x) or Film(?x)", ["Ada", "Alpha"]),
        ("SELECT ?x { ?x a :Person }", ["Ada", "Bob"]),
        ("SELECT ?k { :Ada a ?k }", ["Director", "Person"]),
        ("SELECT ?m { ?m :year 2016 }", ["Beta"]),
        ("SELECT ?m { ?m :year ?y FILTER(?y < 2015) }", ["Alpha"]),
        (
            "?p, ?g : directed_by(\"O'Hara'); DROP TABLE c0; --\", ?p) and genre(Gamma, ?g)",
            ["Bob, Comedy"],
        ),
    ],
)
def test_known_answers(films, query, expected, monkeypatch):
    assert known(films, query) == expected
    monkeypatch.setattr(BUDGETS, "numpy_bindings", -1)
    assert known(films, query, "exact") == expected


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT ?x { ?x a :Person FILTER NOT EXISTS { ?x :spouse ?y } }", ["cy"]),
        ("?x : Person(?x) and not spouse(?x, ?y)", ["cy"]),
        ('SELECT ?x { ?x :city "Paris" }', ["bob"]),
        ("SELECT ?x { ?x :city :Paris }", ["ada", "cy"]),
        ("?x : city(?x, Paris)", ["ada", "bob", "cy"]),
        ('SELECT ?x { ?x :city/rdfs:label "Parigi"@it }', ["ada", "cy"]),
        ('SELECT ?x { ?x rdfs:label "Parigi" }', []),
        ("SELECT ?x { ?x :age 7 }", []),
        ("SELECT ?x { ?x :age ?n FILTER(?n = 7) }", ["bob"]),
        ("?x : age(?x, ?n) and ?n > 30", ["ada", "ghost"]),
        ("?n : age(ghost, ?n)", ["200.5"]),
        ("?x : born(?x, ?d) and (?d < 1900-01-01 or ?d > 1980)", ["ada", "cy"]),
        ("SELECT ?x { ?x :born ?d FILTER(?d > 1980) }", []),
        ("?x : code(?x, ?n) and ?n > 9007199254740992", ["cy"]),
    ],
)
def test_literals(people, query, expected):
    assert known(people, query) == known(people, query, "exact") == expected


def test_a_literal_keeps_its_type(people, turtle):
    for model in people, train(turtle, literals=True):
        (answer,) = model.ask("?n : age(bob, ?n)", "exact")
        assert (answer.id, answer.ids[0].datatype) == ("07", XSD + "integer")
        assert (
            json.loads(json.dumps(answer.to_dict()))["literals"][0]["datatype"] == XSD + "integer"
        )
        assert known(model, 'SELECT ?x { ?x :age "07" }') == []
    assert people.vocabulary.num_entities == 6 and "07" in model.vocabulary.entities.names


def test_a_file_of_literals_alone(tmp_path):
    (path := tmp_path / "ages.nt").write_text('<urn:a> <urn:age> "7" .')
    assert known(train(path), "?x : age(?x, ?n) and ?n < 9") == ["a"]
    with pytest.raises(qgraph.DataError, match="only literals"):
        sample(path, tmp_path / "out")


def test_dates_follow_the_calendar():
    times = [
        "-0044-03-15",
        "0001-01-01",
        "2000-02-29",
        "2000-02-29T23:30+01:00",
        "2000-02-29T23:00",
    ]
    times += ["2000-02-29T23:00:00.5Z", "2000-02-29T23:00-00:30", "2000-03-01", "12000-01-01"]
    assert sorted(set(times), key=read_name) == times
    assert read_name("1900-02-29") is read_name("2001-13-01") is read_name("nan") is None


def test_values_follow_the_model(people, films, turtle, tmp_path):
    old = "?x : age(?x, ?n) and ?n > 30"
    people.save(tmp_path / "people")
    films.save(tmp_path / "films")
    assert (
        known(Model.load(tmp_path / "people"), old)
        == known(pickle.loads(pickle.dumps(people)), old)
        == ["ada", "ghost"]
    )
    assert known(Model.load(tmp_path / "films"), "?x : Person(?x)") == ["Ada", "Bob"]
    assert KnowledgeGraph.load(people.graph.to_pyg()).values.rows() == people.graph.values.rows()

    (add := tmp_path / "add.ttl").write_text("<http://x/cy> <http://x/age> 31 .")
    (remove := tmp_path / "remove.ttl").write_text("<http://x/ada> <http://x/age> 36 .")
    assert known(people.update(add=add, remove=remove), old) == ["cy", "ghost"]
    assert known(people, old) == ["ada", "ghost"]
    assert known(films.update(add=[("Cy", "born", "1999-01-01")]), "?x : Person(?x)") == [
        "Ada",
        "Bob",
    ]
    (other := tmp_path / "other.ttl").write_text(
        "@prefix : <http://x/> . :di :city :Rome ; :age 50 ."
    )
    assert known(people.transfer(other), old) == ["di"]


@pytest.mark.slow
def test_splits_keep_values_but_for_those_of_the_test(tmp_path):
    for split, age in ("train", 1), ("valid", 2), ("test", 3):
        facts = [
            f"<urn:e{i}> <urn:r> <urn:e{(i * age + j) % 20}> ." for i in range(20) for j in range(3)
        ]
        (tmp_path / f"{split}.ttl").write_text("\n".join([*facts, f"<urn:e0> <urn:age> {age} ."]))
    sample(tmp_path, tmp_path / "out", "1p", count=2)
    assert KnowledgeGraph.load(tmp_path).skipped["test literals"] == 1
    assert known(train(tmp_path / "out"), "?n : age(e0, ?n)") == ["1", "2"]


@pytest.mark.parametrize(
    "table",
    [
        "id,name,type\na,Otter,Animal\nb,River,Place",
        "name\tcategory\tid\nOtter\tbiolink:Animal|biolink:Thing\ta",
        "id:ID,name,:LABEL\na,Otter,Animal;Pet\nb,River,",
        "id,symbol,kind\na,Otter,Animal",
        "id,name,label\na,Otter,Animal\nb,River,Place",
        '[{"id": "a", "name": "Otter", "Class": "Animal"}]',
    ],
)
def test_kinds_come_from_a_labels_file(table, tmp_path):
    (tmp_path / "nodes").write_text(table)
    assert known(train([("a", "lives_in", "b")], labels=tmp_path / "nodes"), "?x : Animal(?x)") == [
        "Otter"
    ]


def test_a_statement_has_one_score(films):
    (true,), (other,) = films.ask("genre(Alpha, Drama)"), films.ask("genre(Alpha, Comedy)")
    assert (true.ids, true.score, true.known, other.known) == ((), 1, True, False)
    row = {answer.id: answer.score for answer in films.ask("?g : genre(Alpha, ?g)", top=None)}
    assert other.score == pytest.approx(row.get("Comedy", 0), rel=1e-4)
    assert [(a.score, a.status) for a in films.ask("ASK { :Alpha :genre :Comedy }", "exact")] == [
        (0, "not found")
    ]


@pytest.mark.parametrize("more", ["", " and ?g != 0"], ids=["sets", "joins"])
def test_ties_go_by_witnesses(films, more):
    answers = films.ask("?g : directed_by(?m, Ada) and genre(?m, ?g)" + more, "exact", explain=True)
    assert [(a.entity, a.num_witnesses) for a in answers] == [("Drama", 2), ("Comedy", 1)]
    assert "witnesses" in str(answers) and answers.to_dict()["answers"][0]["num_witnesses"] == 2
    pytest.importorskip("pandas")
    assert answers.to_dataframe()["?m"].tolist()[1] == "Gamma"


@pytest.mark.parametrize(
    ("query", "absent"),
    [
        ("?p : Person(?p) and count(?m : directed_by(?m, ?p)) <= 2", {"Bob": True}),
        ("?p : Person(?p) and not count(?m : directed_by(?m, ?p)) <= 2", {"Ada": False}),
        ("?p : Person(?p) and (born(?p, ?d) or not Director(?p))", {"Ada": False, "Bob": True}),
        ("?y : year(Alpha, ?y) and not ?y > 2015", {"2014": False}),
    ],
)
def test_what_rests_on_absence(films, query, absent):
    assert {a.id: a.rests_on_absence for a in films.ask(query, "exact")} == absent


def test_limit_is_the_default_top(countries):
    query = "SELECT ?x { ?x :uses :Euro } LIMIT 12"
    sizes = [len(countries.ask(query, **top)) for top in ({}, {"top": 3}, {"top": 50})]
    assert sizes == [12, 3, 12] and len(countries.ask(query, "var2vec")) == 12


@pytest.mark.parametrize(
    ("query", "note"),
    [
        ("?m : directed_by(Ada, ?m)", "did you mean directed_by(?m, Ada)?"),
        ("?g : directed_by(?m, Ada) and genre(?g, ?m)", "did you mean genre(?m, ?g)?"),
        ("?p : Person(?p) and directed_by(?p, ?m)", "did you mean directed_by(?m, ?p)?"),
        ("?p : born(?p, ?d) and ?d > 1960", "cannot compare values such as '1970-03-01'"),
        ("genre(?m, Drama)", "start the query with '?m :'"),
        ("?m : follows(Alpha, ?m)", None),
        ("?m : directed_by(?m, Ada)", None),
    ],
)
def test_hints(films, query, note):
    notes = films.ask(query, "exact").notes
    assert len(notes) == bool(note) and all(note in found for found in notes)


def test_a_name_that_is_anothers_label_is_noted():
    model = train([("0", "eats", "2")], labels={"0": "2", "2": "trout"}, columns="0,1,2")
    assert "shown as 'trout'" in model.ask('?x : eats(?x, "2")').notes[0]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("?p : sum(?y : year(?p, ?y)) > 3", "count is the only aggregate"),
        ("?p : count(?m) > 3", r"a count is written count\("),
        ("?p : count(?m : year(?p, ?y)) > 3", r"\?m is in no atom"),
        ("?p : count(?m : year(?p, ?m)) > many", "compared with a number"),
        ("?m : forall ?y . year(?m, ?y)", "no 'for all'"),
        ("?m : year(?m, ?y) -> genre(?m, Drama)", "no implication"),
        ("?m : year(?m, ?y) and 1 < ?y < 3", "do not chain"),
        ("?m : year(?m, ?y) and ?y + 1 > 3", "no arithmetic"),
        ("?m : year(?m, ?y) and ?y > 2000 + 1", "no arithmetic"),
        ("?m : year(?m, ?y) order by ?y", "needs SPARQL"),
        ("?m : year(?m, ?y) and ?y in (1, 2)", "no lists"),
        ("?m : year(?m, ?y, ?z)", "two arguments"),
        ("?m : follows/genre(?m, Drama)", "need SPARQL"),
        ("?m : ?r+(?m, Alpha)", "by its name"),
        ("?m : year(?m, ?y) and ?y > soon", "neither a number nor a date"),
        ("?m : genre(?m)", "takes two arguments"),
        ("?m : Persn(?m)", "did you mean 'Person'.*The kinds are 'Director', 'Film', 'Person'"),
        ("?m : stars(?m, Ada)", "The relations are 'born'"),
        ("?m, ?m : genre(?m, Drama)", "listed twice"),
        ("based_on(Alpha, Beta)", "unknown relation 'based_on'"),
    ],
)
def test_mistakes_are_named(films, query, message):
    with pytest.raises(QueryError, match=message) as error:
        films.ask(query)
    assert "double quotes" not in str(error.value)


@pytest.mark.parametrize(
    ("query", "form"),
    [
        ("?m, ?g : genre(?m, ?g)", "several answer variables"),
        ("genre(Alpha, Drama)", "no answer variable"),
        ("?r : ?r(Alpha, Drama)", "a relation as a variable"),
        ("?p : Person(?p)", "a kind"),
        ("?y : year(Alpha, ?y) and ?y > 1", "a comparison"),
        ("?p : count(?m : directed_by(?m, ?p)) > 1", "a count"),
        ("?m : follows+(Gamma, ?m)", "a closure"),
    ],
)
def test_each_form_is_drawn_and_refused_by_name(films, query, form):
    for method in "var2vec", "cqd-beam", "cqd-co":
        with pytest.raises(QueryError, match=f"{method} .* with {form}: use the method propagate"):
            films.ask(query, method)
    with pytest.raises(QueryError, match=f"{form} .*use Model.ask"):
        QueryBatch.from_queries([query], films)
    pyplot, viz = pytest.importorskip("matplotlib.pyplot"), pytest.importorskip("qgraph.viz")
    answer = films.ask(query, explain=True)[0]
    drawn = [viz.draw_query(query, films), viz.draw_witness(answer)]
    asked, found = ({text.get_text() for text in figure.axes[0].texts} for figure in drawn)
    assert {*films.ask(query).variables} <= asked and {*answer.entities} <= found
    pyplot.close("all")


@pytest.mark.slow
def test_a_runaway_shows_progress_and_stops(countries, monkeypatch, capsys):
    atoms = " and ".join(f"in_continent(?{v}, ?x)" for v in "abcdefg")
    chain = " and ".join(f"?{a} != ?{b}" for a in "abcdefg" for b in "abcdefg" if a < b)
    monkeypatch.setattr(limits, "_QUIET", 0)
    monkeypatch.setattr("qgraph.progress._FIRST_PAUSE", 0)
    with pytest.raises(QueryError, match="stopped at its timeout of 1.5 seconds.*count"):
        countries.ask(f"?x : {atoms} and {chain}", timeout=1.5)
    assert "answering" in capsys.readouterr().err
    assert countries.ask("?x : count(?c : in_continent(?c, ?x)) >= 7")[0].known


def test_cycles_that_no_entity_ties_down_are_joined(countries):
    three = "borders(?x, ?a) and borders(?x, ?b) and borders(?x, ?c)"
    written = known(countries, f"?x : {three} and ?a != ?b and ?a != ?c and ?b != ?c", "exact")
    facts = countries.graph.facts("valid")
    heads = facts[facts[:, 1] == 2 * countries.vocabulary.relations.find("borders"), 0]
    assert len(written) == (heads.bincount() >= 3).sum()
    assert written == known(countries, "?x : count(?a : borders(?x, ?a)) >= 3", "exact")


def test_deep_nesting_is_planned_quickly(films):
    formula, path = "follows(?x, ?y)", ":follows"
    for n in range(22):
        formula, path = f"(year(?x, ?a{n}) and (follows(?x, ?y) or {formula}))", f"({path})*"
    assert known(films, f"?x, ?y : {formula}", "exact") == ["Beta, Alpha", "Gamma, Beta"]
    assert known(films, f"SELECT ?x {{ :Ada {path} ?x }}", "exact") == ["Ada"]


def test_too_many_answers_are_refused(countries, monkeypatch):
    monkeypatch.setattr(BUDGETS, "numpy_bindings", -1)
    monkeypatch.setattr(BUDGETS, "known_answers", 100)
    with pytest.raises(QueryError, match="more bindings than the limit"):
        countries.ask("?x, ?y : borders(?x, ?y)")


def test_the_command_writes_a_column_for_each_variable(films, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger("qgraph"), "handlers", [])  # the command adds its own
    films.save(tmp_path / "model")
    (tmp_path / "queries").write_text("?m, ?g : genre(?m, ?g)\n?p : directed_by(?film, ?p)")
    options = ["--model", str(tmp_path / "model"), "--method", "exact", "--top", "all"]
    with pytest.raises(SystemExit, match="0"):
        main(["ask", "--file", str(tmp_path / "queries"), "--csv", "--explain", *options])
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert len(rows) == 7 and (rows[0]["?m"], rows[0]["?g"], rows[0]["?film"]) == (
        "Alpha",
        "Drama",
        "",
    )
    assert (rows[5]["entity"], rows[5]["num_witnesses"], rows[5]["?film"] in FILMS) == (
        "Ada",
        "3",
        True,
    )


@pytest.mark.slow
def test_small_queries_import_no_engine(people, tmp_path):
    people.save(tmp_path / "model")
    program = f"""import qgraph, sys
model = qgraph.Model.load({str(tmp_path / "model")!r})
model.ask("?k : type(?x, Person) and type(?x, ?k) and ?x != ada", explain=True)
assert not {{"pyarrow", "duckdb"}} & set(sys.modules)
assert model.ask("?x, ?n : age(?x, ?n)") and "duckdb" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], check=True)
