"""SPARQL's repeated rows and its comparisons, against rdflib, pyoxigraph and exact arithmetic."""

import operator
import random
import re
import struct
import tracemalloc
from collections import Counter
from fractions import Fraction
from itertools import product

import pytest

from qgraph import QueryError
from qgraph.limits import BUDGETS
from tests.asking.test_sparql_engines import (
    ENTITIES,
    PREFIXES,
    SCALE,
    known_rows,
    their_rows,
    train,
)

rdflib = pytest.importorskip("rdflib")
oxigraph = pytest.importorskip("pyoxigraph")

OPERATORS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "=": "eq", "!=": "ne"}


def model_of(turtle, folder):
    (path := folder / "graph.ttl").write_text(PREFIXES + turtle, "utf-8")
    return train(path)


@pytest.fixture(params=[2**19, -1], ids=["numpy", "duckdb"])
def either_executor(request, monkeypatch):
    monkeypatch.setattr(BUDGETS, "numpy_bindings", request.param)


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    """A model of a dense graph without literals, and the same graph in rdflib."""
    rng = random.Random(0)
    triples = product(ENTITIES, [":p", ":q"], ENTITIES)
    turtle = " ".join(f"{' '.join(triple)} ." for triple in triples if rng.random() < 0.45)
    graph = rdflib.Graph().parse(data=f"@prefix : <http://example.org/> . {turtle}")
    return model_of(turtle, tmp_path_factory.mktemp("linked")), graph


@pytest.mark.parametrize(
    "text",
    [
        "SELECT ?x { :e0 :p/:q ?x }",
        "SELECT ?x { :e0 (:p|:q|:p)/^:q ?x }",
        "SELECT * { ?x :p|:q [] }",
        "SELECT ?x { ?x !:p ?y . ?y !:none ?z }",
        "SELECT ?x { ?x (:p|:q)? ?y }",
        "SELECT ?x { ?x (:p/:q)?/:p+ ?y }",
        "SELECT ?x { { :e0 :p ?x } UNION { :e0 :p ?x } UNION { ?x :q ?y } }",
        "SELECT ?x { :e0 :p ?x {} UNION {} }",
        "SELECT ?x { :e0 :p ?y . ?y :q ?x FILTER EXISTS { ?x :p ?z } }",
        "SELECT ?x { ?x :p ?y FILTER(?y != :e1 || ?y != :e2) }",
        "SELECT ?x { ?x :p ?y OPTIONAL { ?y :q ?z . ?z :q :e1 } }",
        "SELECT ?x { ?x :p+ ?y OPTIONAL { ?a ?x ?b } }",
        "SELECT ?x { :e0 :p/:q ?x . ?y :p* 7 FILTER(?y = 7.0) }",
        "SELECT ?x { ?x :p ?y MINUS { ?y :q :e1 } }",
        "SELECT ?x { ?x :p ?y . ?y :q ?z } GROUP BY ?x ?y HAVING (COUNT(*) > 1)",
    ],
)
@pytest.mark.slow
def test_rows_repeat_as_in_rdflib(text, linked, either_executor):
    model, graph = linked
    expected = Counter(str(row.x) for row in graph.query(PREFIXES + text))
    assert max(expected.values()) > 1
    for method in "exact", "propagate":
        answers = model.ask(PREFIXES + text, method, top=None, explain=True)
        assert Counter(answer.id for answer in answers if answer.known) == expected
        assert answers.num_known == expected.total()
        predicted = [answer.id for answer in answers if not answer.known]
        assert len(predicted) == len(set(predicted) - expected.keys())
        assert all(answer.witness for answer in answers)
    once = model.ask(PREFIXES + text.replace("SELECT", "SELECT DISTINCT"), "exact", top=None)
    assert Counter(answer.id for answer in once) == Counter(expected.keys())


@pytest.mark.parametrize("method", ["exact", "propagate"])
@pytest.mark.parametrize(
    "text",
    [
        "SELECT ?x { ?x :p ?y . ?y :q :e1 }",
        "SELECT ?x { ?x :p ?y FILTER NOT EXISTS { ?y :q :e1 } } ORDER BY ?y",
        "SELECT ?x ?y { ?x :p ?y . ?y :p ?z FILTER NOT EXISTS { ?z :q :e1 } }",
    ],
)
def test_pages_add_up_to_all_rows(text, method, linked):
    def rows(ending="", **options):
        answers = linked[0].ask(f"{PREFIXES}{text} {ending}", method, **options)
        return [(answer.ids, answer.known) for answer in answers]

    whole = rows(top=None)
    pages = [rows(f"LIMIT 3 OFFSET {start}") for start in range(0, len(whole) + 3, 3)]
    assert Counter(row for page in pages for row in page) == Counter(whole)
    assert rows(top=4) == whole[:4]


@pytest.mark.parametrize("ending", ["", "OFFSET 1000000000", "ORDER BY ?a OFFSET 1000000000"])
def test_repeats_that_are_not_returned_take_no_memory(ending):
    model = train([("hub", "p", f"e{i}") for i in range(100)])
    text = "SELECT ?x { ?x :p ?a, ?b, ?c, ?d, ?e, ?f } " + ending
    model.ask(text, "exact")
    tracemalloc.start()
    answers = model.ask(text, "exact", top=5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [answer.id for answer in answers] == ["hub"] * 5 and peak < 2**22
    assert answers.num_known == 100**6 - 10**9 * bool(ending)
    with pytest.raises(QueryError, match="LIMIT"):
        model.ask(text, "exact", top=None)
    assert len(model.ask("?x : p(?x, ?a) and p(?x, ?b)", "exact")) == 1


def numerals(rng):
    """Texts and datatypes of numbers that lie close together."""
    exact = ["0.1", "0.10000000000000000001", "0.100000000000000000011", "0.09999999999999999999"]
    exact += ["0.100", "-0.0", "0." + "0" * 400 + "1", "16777217.0", "9007199254740992.5"]
    whole = ["0", "16777216", "16777217", "9007199254740992", "9007199254740993"]
    whole += [str(10**power + step) for power in (40, 310) for step in (0, 1, 10**23, 10**23 + 1)]
    inexact = ["0.1", "-0", "16777217", "9007199254740993", "1e40", "1e308", "1.5e308", "INF"]
    every = [*product(exact, ["decimal"]), *product(whole, ["integer"])]
    every += product([*inexact, "NaN"], ["float", "double"])
    return rng.sample(every, len(every))


def promoted(numeral, kinds):
    """The value of ``numeral`` in the wider of two datatypes, as XPath defines that."""
    text, kind = numeral
    if not kinds & {"float", "double"}:
        return Fraction(text)
    if kind != "float" and "double" in kinds:
        return float(text)
    try:
        return struct.unpack("<f", struct.pack("<f", float(text)))[0]
    except OverflowError:
        return float("inf")


def compare(op, left, right):
    kinds = {left[1], right[1]}
    return getattr(operator, OPERATORS[op])(promoted(left, kinds), promoted(right, kinds))


@pytest.mark.parametrize("seed", range(SCALE))
@pytest.mark.slow
def test_numbers_compare_exactly_after_promotion(seed, either_executor, tmp_path):
    """Half of them are in the graph, and the others only in the query."""
    every = numerals(random.Random(seed))
    spelt = [f'"{text}"^^xsd:{kind}' for text, kind in every]
    model = model_of(f":a :p :b ; :v {', '.join(spelt[::2])} .", tmp_path)
    left, right = (f"{{ :a :v ?{v} }} UNION {{ VALUES ?{v} {{ # }} }}" for v in "lr")
    pairs = f"{left} {right}".replace("#", " ".join(spelt[1::2]))
    for op, negated in product(OPERATORS, [False, True]):
        text = f"SELECT * {{ {pairs} FILTER({'!' * negated}(?l {op} ?r)) }}"
        rows = known_rows(model, PREFIXES + text)
        found = {tuple((cell[0], cell[1].partition("#")[2]) for cell in row) for row in rows}
        assert found == {p for p in product(every, every) if compare(op, *p) != negated}, op
    exact = [at for at, (_, kind) in enumerate(every) if kind in ("decimal", "integer")]
    listed = " ".join(spelt[at] for at in exact)
    rows = known_rows(model, f"SELECT ?n {{ VALUES ?n {{ {listed} }} }} ORDER BY ?n")
    assert [Fraction(row[0][0]) for row in rows] == sorted(Fraction(every[at][0]) for at in exact)


def test_counts_and_the_text_syntax_compare_exactly_too(tmp_path):
    model = model_of(":a :p :b ; :v 0.1 . :b :v 0.10000000000000000001 .", tmp_path)
    assert [a.entity for a in model.ask("?x : v(?x, ?n) and ?n > 0.1", "exact")] == ["b"]
    text = "SELECT ?x { ?x :v ?n } GROUP BY ?x HAVING (COUNT(*) < 1.00000000000000000001)"
    assert len(known_rows(model, text)) == 2


def test_other_values_compare_as_in_pyoxigraph(either_executor, tmp_path):
    days = [f"2006-08-{day}{zone}" for day in (22, 23) for zone in ("", "Z", "+02:00", "-11:00")]
    groups = [
        [f'"{day}"^^xsd:date' for day in days],
        [f'"{year}"^^xsd:gYear' for year in ("2001", "2001Z", "2001+05:00", "2002")],
        ['"a"@de', '"b"@de', '"a"@fr', '"b"@it', '"a"', '"B"', '"é"', '""'],
    ]
    model, store = model_of(':a :p :b ; :v "a"@en .', tmp_path), oxigraph.Store()
    for terms, test in product(groups, ["?l = ?r", "?l < ?r", "!(?l > ?r)"]):
        listed = " ".join(terms)
        text = f"{PREFIXES} SELECT * {{ VALUES ?l {{ # }} VALUES ?r {{ # }} FILTER({test}) }}"
        text = re.sub("{ # }", f"{{ {listed} }}", text)
        assert Counter(known_rows(model, text)) == Counter(their_rows(store.query(text))), text


def test_a_string_that_is_taken_for_a_label_is_always_noted(linked):
    answers = linked[0].ask('SELECT ?x { ?x :p "e2" }', "exact")
    assert answers and "taken for a label" in answers.notes[0]
