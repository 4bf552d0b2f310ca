"""SPARQL over graphs with literals: random queries against pyoxigraph, and the W3C's own tests.

The W3C's are read from ``$QGRAPH_DATA/w3c-sparql``. ``QGRAPH_TEST_SCALE=20`` runs twenty times as
many random ones.
"""

import os
import random
import re
from collections import Counter
from functools import cache
from itertools import product
from pathlib import Path

import pytest

import qgraph
from qgraph import DataError, QueryError
from qgraph.kg.values import XSD, Literal
from qgraph.limits import BUDGETS

pytest.importorskip("rdflib")
oxigraph = pytest.importorskip("pyoxigraph")

SCALE = int(os.environ.get("QGRAPH_TEST_SCALE", "1"))
PREFIXES = f"PREFIX : <http://example.org/> PREFIX xsd: <{XSD}> "
ENTITIES = [f":e{i}" for i in range(5)]
LITERALS = ["1", "2", "-3", "2.5", '"a"', '"b"', '"2"', '"a"@en', '"b"@en-gb', "true", '"x"^^:odd']
LITERALS += ['"2001-09-30"^^xsd:date', '"1999-12-31"^^xsd:date']
W3C = Path(os.environ.get("QGRAPH_DATA", "missing"), "w3c-sparql")


def train(source, **options):
    kg = qgraph.KnowledgeGraph.load(source, **options)
    return qgraph.train(kg, dim=4, epochs=1, progress=False, device="cpu")


def ours(cell):
    if isinstance(cell, Literal):
        return str(cell), cell.datatype, cell.language
    return "_:" if cell and cell.startswith("_:") else cell


def theirs(cell):
    if isinstance(cell, oxigraph.Literal):
        return cell.value, cell.datatype.value, cell.language or ""
    return "_:" if isinstance(cell, oxigraph.BlankNode) else cell and cell.value


def known_rows(model, text, method="exact"):
    """The variables in order of their names, and the known answers in the order given."""
    answers = model.ask(text, method, top=None)
    order = sorted(range(len(answers.variables)), key=answers.variables.__getitem__)
    return [tuple(ours(a.ids[i]) for i in order) for a in answers if a.known]


def their_rows(result):
    if isinstance(result, oxigraph.QueryBoolean):
        return [()] * bool(result)
    names = sorted(variable.value for variable in result.variables)
    return [tuple(theirs(row[name]) for name in names) for row in result]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    @cache
    def build(seed):
        """:p leads to resources, :v to literals and :q to both. :only has only literals."""
        rng = random.Random(seed)
        lines = [f"{e} :p {rng.choice(ENTITIES)} ." for e in ENTITIES] + [":e0 :q :e1, 1 ; :v 2 ."]
        for relation, objects in (":p", ENTITIES), (":q", ENTITIES + LITERALS), (":v", LITERALS):
            subjects = ENTITIES + [":only"] * (relation == ":v")
            lines += [
                f"{rng.choice(subjects)} {relation} {rng.choice(objects)} ." for _ in range(7)
            ]
        path, store = tmp_path_factory.mktemp("rdf") / "graph.ttl", oxigraph.Store()
        path.write_text(PREFIXES + "\n".join(lines))
        store.load(path=path)
        return train(path, literals=seed % 3 == 2), store

    return build


class Maker:
    def __init__(self, rng):
        self.rng = rng

    def fill(self, forms, depth=0):
        pick = self.rng.choice
        makers = {
            "V": lambda: pick(["?x", "?x", "?y", "?y", "?z"]),
            "E": lambda: pick(ENTITIES),
            "L": lambda: pick(LITERALS),
            "M": lambda: pick([literal for literal in LITERALS if "odd" not in literal]),
            "R": lambda: pick([":p", ":p", ":q", ":v"]),
            "O": lambda: pick(["<", "<=", ">", ">=", "=", "!=", "!="]),
            "K": lambda: pick("0123"),
            "S": lambda: self.fill(["V"] * 6 + ["E"]),
            "T": lambda: self.fill(["V"] * 6 + ["E", "L"]),
            "P": lambda: self.path(2),
            "C": lambda: self.condition(depth - 1),
            "G": lambda: self.group(depth - 1),
        }
        return re.sub(r"\b[A-Z]\b", lambda letter: makers[letter[0]](), pick(forms))

    def path(self, depth):
        if not depth or self.rng.random() < 0.7:
            return self.fill(["R", "R", "R", "^R"])
        forms = ["{}/{}", "({}|{})", "({})+", "({})*", "({})?", "({}/{})+", "!:q", "!(:p|:v)"]
        return self.rng.choice(forms).format(self.path(depth - 1), self.path(depth - 1))

    def condition(self, depth):
        # No <= between terms that have no order: pyoxigraph takes it for true if they are the same.
        forms = ["V O M", "V O M", "V < V", "V > V", "V = T", "V != T"]
        forms += ["V = E", "V != E", "V IN (E, L)", "V NOT IN (V, L)"]
        forms += ["BOUND(V)", "sameTerm(V, T)", 'LANG(V) = "en"', 'LANGMATCHES(LANG(V), "en")']
        if depth >= 0:
            forms += ["NOT EXISTS G"] * 4 + ["EXISTS G", "(C && C)", "(C || C)", "!(C)", "!(C)"]
        return self.fill(forms, max(depth, 0))

    def group(self, depth):
        triple = ["S P V ."] * 8 + ["V R T .", "V ?r T .", "S P [R V] .", "S V V ."]
        others = [*triple[:3], "FILTER(C)", "FILTER(C)", "VALUES V { E E L }"]
        others += ["VALUES (?x ?y) { (E UNDEF) (E E) (UNDEF L) }", "BIND(T AS ?u)"]
        if depth > 0:
            others += ["G UNION G", "OPTIONAL G", "MINUS G"] * 2 + ["G", "OPTIONAL G"]
        count = self.rng.randint(0, 1 + (depth > 0))
        return (
            "{ " + " ".join(self.fill(forms, depth) for forms in [triple] + [others] * count) + " }"
        )

    def query(self):
        counts = ["COUNT(*)", "COUNT(?y)", "COUNT(DISTINCT ?y)", "COUNT(DISTINCT ?z)"]
        forms = ["SELECT * G", "SELECT * G", "SELECT ?x G", "SELECT ?y ?x G", "ASK G"]
        forms += ["SELECT ?x (# AS ?n) G GROUP BY ?x", "SELECT (# AS ?n) G"]
        forms += ["SELECT ?x G GROUP BY ?x HAVING (# O K)", "SELECT (?x AS ?w) ?y G"]
        forms += ["SELECT ?x (# AS ?n) G GROUP BY ?x HAVING (# O K)"]
        forms += ["SELECT (# AS ?n) G GROUP BY ?x", "SELECT ?x G GROUP BY ?x ?z HAVING (# O K)"]
        forms += ["SELECT ?x G GROUP BY ?x ?y HAVING (BOUND(?y) && # O K || ?x != E)"]
        return PREFIXES + re.sub("#", lambda _: self.rng.choice(counts), self.fill(forms, 3))


@pytest.mark.parametrize("seed", range(3 * SCALE))
@pytest.mark.slow
def test_random_queries_agree_with_pyoxigraph(seed, world, monkeypatch):
    (model, store), maker, answered = world(seed), Maker(random.Random(seed)), 0
    for number in range(60):
        text = maker.query()
        if re.search(r"[^|]\|[^|]|!\(?:", text):
            # pyoxigraph counts the branches of a path once, against the standard.
            if re.search(r"COUNT\([*?]", text):
                continue
            text = text.replace("SELECT", "SELECT DISTINCT")
        monkeypatch.setattr(BUDGETS, "numpy_bindings", -1 if number % 3 == 1 else 2**19)
        try:
            found = known_rows(model, text, "exact" if number % 3 else "propagate")
        except QueryError as error:
            assert re.search(
                "not supported|binds|AS needs|at most|GROUP BY|unknown entity", str(error)
            ), text
            continue
        assert Counter(found) == Counter(their_rows(store.query(text))), text
        answered += bool(found)
        if number % 6 == 0:
            assert all(a.witness or not a.score for a in model.ask(text, explain=2, top=3)), text
    assert answered > 10


@pytest.mark.parametrize(
    "text",
    [
        "SELECT ?x ?n { ?x :v ?n FILTER(?n > -9) } ORDER BY DESC(?n) ?x",
        "SELECT DISTINCT ?x { ?x :p ?y } ORDER BY DESC(?y) ?x LIMIT 3",
        "SELECT * { ?x :p ?y OPTIONAL { ?y :q ?z FILTER(?z < 9) } } ORDER BY ?z ?x ?y OFFSET 2",
        "SELECT ?x (COUNT(*) AS ?n) { ?x ?r ?y } GROUP BY ?x ORDER BY DESC(?n) ?x LIMIT 2 OFFSET 1",
        "SELECT ?x { ?x :p|:q ?y } GROUP BY ?x ORDER BY COUNT(DISTINCT ?y) DESC(?x)",
        "SELECT ?x { ?x :p ?y } LIMIT 0",
        "SELECT ?x { ?x :p ?y } ORDER BY DESC(?y) ?x LIMIT 5 OFFSET 2",
        "SELECT ?y { { ?x :p ?y } UNION { ?y :p ?x } } ORDER BY ?y LIMIT 7 OFFSET 3",
        "SELECT (COUNT(*) AS ?n) { ?x :p ?y } GROUP BY ?x ORDER BY ?n OFFSET 1",
        "SELECT ?x { VALUES ?x { 1 1 2 2 3 4 } } ORDER BY ?x OFFSET 2",
        "SELECT ?x { VALUES ?y { :e1 :e1 <http://example.org/e1> :e2 } ?x :p ?y } ORDER BY ?x",
        "SELECT * { ?x :p ?y BIND(?nothing AS ?z) } ORDER BY ?x ?y",
        "ASK { VALUES ?x { 1 1 1 } } OFFSET 1",
        "ASK { VALUES ?x { 1 1 1 } } OFFSET 3",
    ],
)
def test_order_and_slices(text, world):
    for seed in range(2):
        model, store = world(seed)
        expected = their_rows(store.query(PREFIXES + text))
        assert (
            known_rows(model, PREFIXES + text)
            == known_rows(model, PREFIXES + text, "propagate")
            == expected
        )


@pytest.mark.parametrize(
    "text",
    [
        "SELECT (COUNT(*) AS ?n) { ?x :p ?y } GROUP BY ?x",
        "SELECT ?x (COUNT(*) AS ?n) { ?x :p ?y . ?y :q ?z } GROUP BY ?x ?y ?x",
        "SELECT ?x { ?x :p ?y . ?y :q ?z } GROUP BY ?x ?y HAVING (COUNT(*) > 3)",
        "SELECT (COUNT(?y) AS ?n) { ?x :p ?y } GROUP BY ?x ORDER BY ?x",
        "SELECT (COUNT(?y) AS ?n) { ?x :p ?y } GROUP BY ?x ORDER BY COUNT(DISTINCT ?x)",
        "SELECT (COUNT(*) AS ?n) { ?x :p ?y FILTER(1 > 2) } GROUP BY ?nowhere",
        "SELECT (COUNT(*) AS ?n) { ?x :p ?y } GROUP BY ?nowhere",
        *(
            f"SELECT ?z {{ ?x :p ?y OPTIONAL {{ ?y :q :e1, ?z }} }} GROUP BY ?z HAVING ({test})"
            for test in (
                "BOUND(?z)",
                "!BOUND(?z)",
                "?z != :e1",
                "!sameTerm(?z, :e1) || COUNT(*) > 99",
                "COUNT(*) != ?z",
                "EXISTS { :e0 :v ?z }",
                'COUNT(*) >= "1"^^:odd',
                'COUNT(*) >= "1"@en',
            )
        ),
    ],
)
def test_groups(text, world):
    for (model, store), method in product(map(world, range(2)), ["exact", "propagate"]):
        found = known_rows(model, PREFIXES + text, method)
        assert Counter(found) == Counter(their_rows(store.query(PREFIXES + text)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SELECT ?x { VALUES (?x ?x) { (:e0 :e1) } }", "listed twice"),
        ("SELECT (COUNT(*) AS ?n) (COUNT(?y) AS ?n) { ?x :p ?y }", "AS needs a new variable"),
        ("SELECT ?x { ?x :p ?y } GROUP BY ?x HAVING (sameTerm(COUNT(*), 2))", "sameTerm of a"),
        ("SELECT ?x { ?x :p ?y } LIMIT 1.5", "syntax error"),
        ("SELECT ?x { ?x :p ?y FILTER EXISTS { BIND(:e1 AS ?y) } }", "AS needs a new variable"),
        ('SELECT ?x { ?x :v ?y FILTER(LANG(?y) = "EN") }', "lower case"),
        ("SELECT ?x { BIND(?nothing AS ?x) BIND(1 AS ?x) }", "AS needs a new variable"),
        ("SELECT ?x { ?x :p ?y } GROUP BY ?x ORDER BY ?y", "must be in GROUP BY"),
        ("SELECT ?x { ?x :p ?y } GROUP BY ?x HAVING (?y != :e1)", "must be in GROUP BY"),
    ],
)
def test_what_would_get_a_wrong_answer_is_refused(text, message, world):
    with pytest.raises(QueryError, match=message):
        world(0)[0].ask(PREFIXES + text)


def w3c_cases(folder):
    """Each test's name, query, data and expected rows."""
    store, path = oxigraph.Store(), W3C / folder / "manifest.ttl"
    store.load(path=path, base_iri="file:///")
    found = store.query(
        """PREFIX mf: <http://www.w3.org/2001/sw/DataAccess/tests/test-manifest#>
        PREFIX qt: <http://www.w3.org/2001/sw/DataAccess/tests/test-query#>
        PREFIX rdf: <http://www.w3.org/1999/02/22-rdf-syntax-ns#>
        SELECT * { [] mf:entries/rdf:rest*/rdf:first ?test .
            ?test mf:result ?result ; mf:action ?a .
            ?a qt:query ?query OPTIONAL { ?a qt:data ?data } }"""
    )
    for row in found:
        query, data, result = (
            row[k] and path.parent / Path(row[k].value).name for k in ("query", "data", "result")
        )
        yield (
            row["test"].value.rpartition("#")[2],
            query.read_text("utf-8"),
            data,
            w3c_result(result),
        )


def w3c_result(path):
    if path.suffix != ".ttl":
        return their_rows(oxigraph.parse_query_results(path=path))
    fields = {}
    for subject, relation, value, _ in oxigraph.parse(path=path, base_iri="file:///"):
        fields.setdefault((subject, relation.value.rpartition("#")[2]), []).append(value)
    solutions = [s for (_, field), some in fields.items() if field == "solution" for s in some]
    pairs = (
        [(fields[b, "variable"][0].value, fields[b, "value"][0]) for b in fields[s, "binding"]]
        for s in solutions
    )
    return [
        tuple(theirs(value) for _, value in sorted(row, key=lambda pair: pair[0])) for row in pairs
    ]


@pytest.mark.skipif(not W3C.is_dir(), reason="needs w3c-sparql in $QGRAPH_DATA")
@pytest.mark.parametrize(
    ("folders", "tests", "passes"),
    [(["negation", "exists", "property-path", "basic"], 78, 63), (["expr-equals"], 15, 15)],
)
@pytest.mark.slow
def test_the_w3c_suite(folders, tests, passes):
    """Each row comes as often as expected, or else a refusal names its cause."""
    outcomes, model = Counter(), cache(train)
    for name, query, data, expected in (case for folder in folders for case in w3c_cases(folder)):
        try:
            qgraph.query.shape.parse(query)
            found = known_rows(model(data), query)
        except (QueryError, DataError) as error:
            causes = r"(GRAPH|STR) is not supported|unknown (entity|relation)|there are no facts"
            assert re.search(causes, str(error)), name
            outcomes["refused"] += 1
            continue
        assert Counter(found) == Counter(expected), name
        assert found == expected or "ORDER BY" not in query.upper(), name
        outcomes["passed"] += 1
    assert outcomes.total() == tests and outcomes["passed"] >= passes
