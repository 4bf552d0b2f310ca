"""Updates with RDF's values, labels and blank nodes, against loading the outcome afresh."""

import random
from collections import Counter
from itertools import count, pairwise, permutations

import pytest
import torch

import qgraph
from qgraph import DataError, KnowledgeGraph, Model, QueryError
from qgraph.kg import blanks
from tests.training.test_updating import run

PREFIXES = "@prefix : <http://x/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .\n"
PEOPLE = """:ada :knows :bob ; :age 36 ; rdfs:label "Ada" ; :home [ :city :London ; :zip "N1" ] .
:bob :knows :cy . :ghost :age 200 ."""
HOMES = "?p, ?c, ?z : home(?p, ?h) and city(?h, ?c) and zip(?h, ?z)"
LONDON, PARIS = ("Ada", "London", "N1"), ("bob", "Paris", "75")
IN_PARIS = ':bob :home [ :city :Paris ; :zip "75" ] .'


@pytest.fixture
def turtle(tmp_path):
    numbers = count()

    def write(text):
        (path := tmp_path / f"{next(numbers)}.ttl").write_text(PREFIXES + text)
        return path

    return write


def train(source, **options):
    return qgraph.train(KnowledgeGraph.load(source, **options), dim=4, epochs=1, progress=False)


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    (path := tmp_path_factory.mktemp("people") / "people.ttl").write_text(PREFIXES + PEOPLE)
    return train(path)


def known(model, query):
    return sorted(answer.entities for answer in model.ask(query, "exact", top=None))


def test_added_blank_nodes_are_new_nodes(people, turtle, tmp_path):
    file = turtle(IN_PARIS)
    (lines := tmp_path / "lines.nt").write_text(
        "<http://x/bob> <http://x/home> _:b1 .\n_:b1 <http://x/city> <http://x/Paris> .\n"
        '_:b1 <http://x/zip> "75" .\n'
    )
    for source in (file, lines, KnowledgeGraph.load(file)):
        assert known(people.update(add=source), HOMES) == [LONDON, PARIS]


def test_a_removed_file_takes_its_own_blank_nodes(people, turtle):
    newer = people.update(add=turtle(IN_PARIS))
    assert known(newer.update(remove=turtle(IN_PARIS)), HOMES) == [LONDON]
    assert known(newer.update(remove=turtle(PEOPLE)), HOMES) == [PARIS]
    absent = people.update(remove=turtle(IN_PARIS.replace("Paris", "London")))
    assert known(absent, HOMES) == [LONDON] and absent.settings["update"]["not_recorded"] == 3


def test_a_part_of_a_description_is_refused_and_a_table_names_the_node(people, turtle):
    with pytest.raises(DataError, match="cannot tell which blank node"):
        people.update(remove=turtle("[] :city :London ."))
    ((node,),) = known(people, "?h : home(Ada, ?h)")
    moved = people.update(add=[(node, "city", "Rome")], remove=[(node, "city", "London")])
    assert known(moved, HOMES) == [("Ada", "Rome", "N1")]


def test_descriptions_match_just_when_some_renaming_does():
    rng, nodes = random.Random(0), [f"_:{i}" for i in range(5)]

    def draw():
        links = [*pairwise(rng.sample(nodes, 5)), *(rng.sample(nodes, 2) for _ in range(2))]
        return {(head, "r", tail) for head, tail in links}

    def versions(statements):
        for order in permutations(nodes):
            other = dict(zip(nodes, order, strict=True))
            yield {(other[head], relation, other[tail]) for head, relation, tail in statements}

    for _ in range(100):
        recorded = draw()
        same = list(versions(recorded))
        for sought in (rng.choice(same), draw()):
            if sought in same:
                assert set(blanks.find_recorded(sought, recorded, ({}, {}))[0]) == recorded
            else:
                with pytest.raises(DataError):
                    blanks.find_recorded(sought, recorded, ({}, {}))


def test_long_lists_and_many_twins_are_removed(people, turtle):
    file = turtle(f":cy :list ({' 1' * 2000}) . [] :part {', '.join(['[ :size [] ]'] * 300)} .")
    back = people.update(add=file).update(remove=file)
    assert back.vocabulary.entities.names == people.vocabulary.entities.names
    assert back.graph.values.rows() == people.graph.values.rows()


def test_an_added_fact_hides_no_values(people):
    newer = people.update(add=[("cy", "age", "unknown"), ("ghost", "knows", "Ada")])
    ages = [("Ada", "36"), ("cy", "unknown"), ("ghost", "200")]
    assert known(newer, "?x, ?n : age(?x, ?n)") == ages
    assert known(newer, "?n : knows(?x, Ada) and age(?x, ?n)") == [("200",)]
    assert known(newer, "?n : age(ghost, ?n)") == [("200",)]


def test_the_summary_counts_values(people, turtle, tmp_path, capsys):
    people.save(folder := tmp_path / "model")
    add, remove = (
        turtle(":ada :age 37 . :bob :age 3 . :ghost :age 200 ."),
        turtle(":ada :age 36, 1 ."),
    )
    assert run("update", folder, "--add", add, "--remove", remove) == 0
    assert capsys.readouterr().out == (
        "0 added, 0 removed, 1 already recorded, 1 not recorded, 2 values added, 1 values removed\n"
    )


def test_a_label_follows_its_value_unless_it_was_given(people, turtle):
    add, remove = (turtle(f':ada rdfs:label "{text}" .') for text in ("Lovelace", "Ada"))
    query = "?x : knows(?x, bob)"
    newer = people.update(add=add, remove=remove)
    assert known(newer, query) == [("Lovelace",)]
    assert known(newer.update(remove=add), query) == [("ada",)]
    with pytest.raises(QueryError, match="unknown entity 'Ada'"):
        newer.ask("?x : knows(Ada, ?x)")
    given = train(turtle(PEOPLE), labels={"http://x/ada": "Countess"})
    assert known(given.update(add=add, remove=remove), query) == [("Countess",)]


def test_an_embedded_literal_is_not_taken_for_a_resource(people, turtle):
    newer = people.update(add=turtle(':cy :note "London", "http://x/di" .'), literals=True)
    assert known(newer, "?x : city(?h, ?c) and note(?x, ?c)") == []
    with pytest.raises(DataError, match="stands for a literal"):
        newer.update(add=turtle(":di :knows :ada ."))


class World:
    """Statements in Turtle, in groups that share no blank node and come and go as a whole."""

    def __init__(self, seed):
        self.rng, self.groups = (
            random.Random(seed),
            [(":e0 :r :e1",), (":e1 :s :e0",), (":e0 :v 1",)],
        )

    def draw(self):
        choice = self.rng.choice
        head, tail, other = (f":e{self.rng.randrange(9)}" for _ in range(3))
        value = choice(["1", "2", '"1"', '"e2"', '"e2"@en', '"_:b1"'])
        label = choice(['"A"', '"B"@en', '"C"@it'])
        return choice(
            [
                (f"{head} {choice([':r', ':s', ':v'])} {tail}",),
                (f"{head} {choice([':v', ':w'])} {value}",),
                (f"{head} rdfs:label {label}",),
                (f"{head} a {choice([':K', ':L'])}",),
                (f"{head} :r _:x#", f"_:x# :v {value}"),
                (f"{head} :r _:x#", "_:x# :s _:y#", f"_:y# :r {other}", f"_:y# rdfs:label {label}"),
                (f"_:x# :w {value}",),
            ]
        )

    def step(self):
        """The groups that are added, and those that are removed."""
        removable = range(3, len(self.groups))  # The queries need the names in the first three.
        places = self.rng.sample(removable, min(self.rng.randrange(7), len(removable)))
        remove = [self.groups.pop(place) for place in sorted(places, reverse=True)]
        add = []
        for group in (self.draw() for _ in range(self.rng.randrange(3, 9))):
            if "#" in group[0] or group not in self.groups + remove + add:
                add.append(group)
        self.groups += add
        return add, remove

    def text(self, groups):
        """In a new order each time, so that a blank node's number says nothing."""
        lines = [line.replace("#", str(i)) for i, group in enumerate(groups) for line in group]
        return "".join(f"{line} .\n" for line in self.rng.sample(lines, len(lines)))


QUERIES = [
    "SELECT * { ?s ?p ?o }",
    "SELECT * { ?s ?p ?o . ?o ?q ?z }",
    "?x : not r(e0, ?x)",
    "?x : not v(?x, 1)",
    "?x : not v(?x, e0)",
    "?x, ?y : r(?x, ?y) and not v(?y, ?n)",
    "?x, ?n : v(?x, ?n) and ?n > 1",
    "?x, ?y : r(?x, ?h) and s(?h, ?k) and r(?k, ?y)",
    "SELECT * { ?x <http://x/r>* ?y }",
]


def known_answers(model, query):
    """By name and label. Blank nodes are told apart only by what they join."""

    def cell(name, label):
        if hasattr(name, "datatype"):
            return str(name), name.datatype, name.language
        return tuple("_:" if text.startswith("_:") else text for text in (name, label))

    answers = (answer for answer in model.ask(query, top=None) if answer.known)
    return Counter(tuple(map(cell, a.ids, a.entities, strict=True)) for a in answers)


class Indifferent(torch.nn.Module):
    def __init__(self, entities):
        super().__init__()
        self.entities = entities

    def forward(self, heads, relations):
        return torch.zeros(len(heads), self.entities)


def afresh(file, **options):
    """Known answers owe nothing to the predictor, so none is trained."""
    kg = KnowledgeGraph.load(file, **options)
    return Model.from_predictor(Indifferent(kg.vocabulary.num_entities), kg)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_any_series_of_updates_answers_as_a_fresh_load_does(seed, turtle, tmp_path):
    world = World(seed)
    world.step()
    model = train(turtle(world.text(world.groups)))
    for _ in range(6):
        model = model.update(*(turtle(world.text(some)) if some else None for some in world.step()))
        if world.rng.random() < 0.5:
            model.save(tmp_path / "model")
            model = Model.load(tmp_path / "model", "cpu")
        fresh = afresh(turtle(world.text(world.groups)))
        for query in QUERIES:
            assert known_answers(model, query) == known_answers(fresh, query), query


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_so_it_does_with_embedded_literals(seed, turtle):
    world = World(seed)
    model = train(turtle(world.text(world.groups)), literals=True)
    for _ in range(6):
        files = [turtle(world.text(some)) if some else None for some in world.step()]
        model = model.update(*files, literals=world.rng.random() < 0.5)
        fresh = afresh(turtle(world.text(world.groups)), literals=True)
        for query in QUERIES[:2]:
            assert known_answers(model, query) == known_answers(fresh, query), query
