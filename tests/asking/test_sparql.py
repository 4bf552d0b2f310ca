"""Both query syntaxes against pyoxigraph, SPARQL's names and refusals, and fuzzed parsers.

``QGRAPH_TEST_SCALE=20`` runs twenty times as many random cases.
"""

import os
import random
import re
import sys
from functools import cache
from itertools import count

import pytest

import qgraph
from qgraph import KnowledgeGraph, QGraphError, QueryError
from qgraph.kg.vocabulary import Vocabulary
from qgraph.query.formula import (
    MAX_ATOMS,
    MAX_DEPTH,
    And,
    Atom,
    Compare,
    Different,
    Exists,
    Not,
    Or,
    Query,
    Var,
    atoms,
    parts,
)
from qgraph.query.shape import encode, parse
from qgraph.query.text import parse_text, quote, to_text

pytest.importorskip("rdflib")
oxigraph = pytest.importorskip("pyoxigraph")

SCALE = int(os.environ.get("QGRAPH_TEST_SCALE", "1"))
SPACE = "http://example.org/"
PREFIX = f"PREFIX : <{SPACE}> "
ENTITIES = [f"e{i}" for i in range(7)]
RELATIONS = ["p", "q", "r"]
VOCABULARY = Vocabulary.of(ENTITIES, RELATIONS)


@cache
def world(seed):
    """A model of a random graph, and its facts in the oracle, which also lists the entities."""
    rng = random.Random(seed)
    facts = {(e, RELATIONS[i % 3], rng.choice(ENTITIES)) for i, e in enumerate(ENTITIES)}
    for _ in range(rng.randint(6, 30)):
        facts.add((rng.choice(ENTITIES), rng.choice(RELATIONS), rng.choice(ENTITIES)))
    store = oxigraph.Store()
    for fact in [*facts, *((e, "is", "entity") for e in ENTITIES)]:
        store.add(oxigraph.Quad(*(oxigraph.NamedNode(SPACE + name) for name in fact)))
    return qgraph.train(sorted(facts), dim=8, epochs=1, progress=False, device="cpu"), store


def agree(seed, query, sparql):
    """The answers, once they are seen to agree."""
    model, store = world(seed)
    found = (row["x"] for row in store.query(PREFIX + sparql))
    expected = {term.value.removeprefix(SPACE) if term else "" for term in found}
    for method in ("exact", "propagate"):
        answers = model.ask(query, method=method, top=None, timeout=None)
        assert {a.id for a in answers if a.known} == expected, (seed, method, query)
        if method == "exact":
            assert {a.id for a in answers if a.score} == expected, (seed, query)
    return expected


class RandomSparql:
    def __init__(self, rng):
        self.rng = rng

    def term(self):
        return self.rng.choice(
            ["?x", "?x", "?x", "?y", "?y", "?z", ":" + self.rng.choice(ENTITIES)]
        )

    def path(self, depth=2):
        if not depth or self.rng.random() < 0.75:
            return self.rng.choice([":", ":", "^:"]) + self.rng.choice(RELATIONS)
        form = self.rng.choice(["{}/{}", "{}|{}", "({}|{})", "^({}/{})"])
        return form.format(self.path(depth - 1), self.path(depth - 1))

    def triples(self):
        forms = ["T P T"] * 12 + ["T P T, T", "T P T; P T", "T P []", "T P [P T], T", "[P T] P T"]
        forms += ["T P [P T; P [P T]]; P T", "[P T, T]", "T P B . B P T"]
        blank = f"_:b{self.rng.getrandbits(40)}"
        fill = {"T": self.term, "P": self.path, "B": lambda: blank}
        return re.sub("[TPB]", lambda m: f" {fill[m[0]]()} ", self.rng.choice(forms)) + "."

    def condition(self, depth):
        forms = ["T != T", "T != T", "T = T", "T NOT IN (T, T)", "T IN (T, T)"]
        if depth:
            forms += ["NOT EXISTS G"] * 5 + ["EXISTS G", "(C && C)", "(C || C)", "!(C)"]
        return self.fill(self.rng.choice(forms), depth - 1)

    def group(self, depth):
        forms = ["B", "B", "FILTER(C)"]
        if depth:
            forms += ["G UNION G", "G UNION G", "MINUS G", "MINUS G", "G", "FILTER NOT EXISTS G"]
        chosen = ["B"] * (self.rng.random() < 0.9)
        chosen += self.rng.choices(forms, k=self.rng.randint(not chosen, 2 if depth else 1))
        if self.rng.random() < 0.3:
            self.rng.shuffle(chosen)
        return "{ " + " ".join(self.fill(form, max(depth - 1, 0)) for form in chosen) + " }"

    def fill(self, form, depth):
        makers = {"T": self.term, "B": self.triples}
        makers |= {"G": lambda: self.group(depth), "C": lambda: self.condition(depth)}
        return re.sub(r"\b[TBGC]\b", lambda m: makers[m[0]](), form)

    def query(self):
        return "SELECT DISTINCT ?x " + self.group(self.rng.randint(1, 3))


@pytest.mark.parametrize("seed", range(2 * SCALE))
@pytest.mark.slow
def test_random_sparql_agrees_with_the_oracle(seed):
    maker, found = RandomSparql(random.Random(seed)), []
    for _ in range(60):
        text = maker.query()
        try:
            parse(text)
        except QueryError as error:
            assert re.search("not supported|binds|at most", str(error)), text
        else:
            found.append(agree(seed, PREFIX + text, text))
    assert sum(0 < len(answers) < len(ENTITIES) for answers in found) >= 3


@pytest.mark.parametrize(
    "body",
    [
        "?x :p ?y MINUS { ?a :q ?b }",
        "?x :p ?y FILTER NOT EXISTS { ?a :q ?b }",
        "?x :p ?y MINUS { ?x :q ?z } ?z :r ?y",
        "?x :p ?y . ?z :r ?y MINUS { ?x :q ?z }",
        "MINUS { ?x :q ?z } ?x :p ?y",
        "FILTER NOT EXISTS { ?x :q ?z } ?x :p ?z",
        "{ ?x :p ?y FILTER NOT EXISTS { ?x :q ?z } } ?z :r ?y",
        "?x :p ?y FILTER NOT EXISTS { ?x :q ?z } FILTER NOT EXISTS { ?z :r ?y }",
        "?x :p ?y FILTER NOT EXISTS { ?x :q ?z FILTER(?z != ?y) }",
        "?x :p ?y MINUS { { ?x :q :e1 } UNION { ?y :r :e2 } }",
        "{ ?x :p ?y } UNION { ?x :q :e1 } ?y :r :e2",
        "?x :p/:q ?y . ?_1 :r ?x",
    ],
)
def test_scope_follows_sparql(body):
    for seed in range(2):
        agree(seed, text := f"SELECT ?x {{ {body} }}", text)


def random_formula(rng, depth, entities=ENTITIES, relations=RELATIONS):
    def term():
        return rng.choice([*map(Var, "xxxyyz"), *rng.choices(entities, k=2)])

    def part():
        return random_formula(rng, depth - 1, entities, relations)

    kind = rng.choice([And, And, And, Or, Or, Not, Not, Exists, Atom]) if depth else Atom
    if kind is Atom and rng.random() < 0.15:
        return Different(term(), term())
    if kind is Atom:
        return Atom(rng.choice(relations), term(), term(), rng.random() < 0.2)
    if kind is Exists:
        return Exists((Var(rng.choice("yyzzx")),), part())
    return Not(part()) if kind is Not else kind(tuple(part() for _ in range(rng.randint(2, 3))))


def free(formula):
    if isinstance(formula, Atom | Different):
        return {term for term in (formula.head, formula.tail) if isinstance(term, Var)}
    return set().union(*map(free, parts(formula))) - set(getattr(formula, "variables", ()))


def to_sparql(query):
    """First-order logic as one FILTER, with each variable bound to all entities at its scope."""
    numbers = count()

    def write(formula, names, quantified=()):
        below = [free(part) for part in parts(formula)]
        homeless = free(formula) - set(names)
        here = {v for v in homeless if sum(v in found for found in below) != 1} | set(quantified)
        if here:
            new = {variable: f"?v{next(numbers)}" for variable in here}
            ranges = "".join(f"{name} :is :entity . " for name in new.values())
            return f"EXISTS {{ {ranges} FILTER({write(formula, names | new)}) }}"
        if isinstance(formula, Atom | Different):
            head, tail = (names.get(term, f":{term}") for term in (formula.head, formula.tail))
            if isinstance(formula, Different):
                return f"({head} != {tail})"
            return f"EXISTS {{ {head} :{formula.relation} {tail} }}"
        if isinstance(formula, Exists):
            return write(formula.part, names, formula.variables)
        if isinstance(formula, Not):
            return f"(!{write(formula.part, names)})"
        word = " && " if isinstance(formula, And) else " || "
        return "(" + word.join(write(part, names) for part in formula.parts) + ")"

    return f"SELECT ?x {{ ?x :is :entity FILTER({write(query.body, {query.answer: '?x'})}) }}"


@pytest.mark.parametrize("seed", range(2 * SCALE))
@pytest.mark.slow
def test_random_text_agrees_with_the_oracle(seed):
    rng, found = random.Random(seed), []
    for _ in range(40):
        query = Query(Var("x"), random_formula(rng, rng.randint(1, 4)))
        try:
            encode(query, VOCABULARY)
        except QueryError as error:
            assert re.search("separate negations|in no atom", str(error))
        else:
            found.append(agree(seed, to_text(query), to_sparql(query)))
    assert sum(0 < len(answers) < len(ENTITIES) for answers in found) >= 3


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("DESCRIBE :e1", "DESCRIBE"),
        ("CONSTRUCT WHERE { ?x :p ?y }", "CONSTRUCT"),
        ("SELECT (SUM(?x) AS ?n) { ?x :p ?y }", "SUM is not supported: COUNT is the only"),
        ("SELECT (?x + 1 AS ?n) { ?x :p ?y }", "arithmetic"),
        ("SELECT ?x FROM <urn:g> { ?x :p ?y }", "FROM"),
        ("SELECT ?x { ?x :p ?y } ORDER BY STR(?x)", "an expression in ORDER BY"),
        ("SELECT ?x { ?x :p ?y } GROUP BY ?y", "must be in GROUP BY"),
        ("SELECT (COUNT(*) AS ?n) { ?x :p ?y } HAVING (?n > 1)", "repeat its COUNT"),
        ("SELECT (COUNT(*) AS ?n) { ?x :p ?y } VALUES ?y { :e1 }", "VALUES after"),
        ("VALUES (?y ?z) { (:e1) }", "needs 2 terms"),
        ("BIND(:e1 AS ?y)", "needs a new variable"),
        ("BIND(?x = ?y AS ?z)", "a condition as a value"),
        ("GRAPH ?g { ?x :q ?y }", "GRAPH"),
        ("SERVICE <urn:s> { ?x :q ?y }", "SERVICE"),
        ("{ SELECT ?x { ?x :q ?y } }", "subquery"),
        pytest.param("?x :q " + "9" * 5000, "number this long", id="huge"),
        ("FILTER(?x + ?y != ?x)", "arithmetic"),
        ("FILTER(?x -1.5 > 2)", "arithmetic"),
        ("FILTER(false)", "bare term"),
        ("FILTER(COUNT(?y) > 1)", "COUNT outside"),
        ("FILTER(LANG(?y) = ?x)", "LANG"),
        ("FILTER REGEX(?x, 'a')", "REGEX"),
        ("FILTER(STR(?x) != 'a')", "STR"),
        ("FILTER(:f(?x))", "function"),
        ("{ ?x :q ?z FILTER(?z != ?y) }", "own group does not bind"),
        ("FILTER EXISTS { ?x :q ?z MINUS { ?x :r ?z } }", "MINUS inside EXISTS"),
        ("FILTER EXISTS { ?x :q ?z MINUS { ?a :r ?b } }", "MINUS inside EXISTS"),
        ("?x :q _:b { _:b :r ?y }", "two basic patterns"),
        ("SELECT ?x { ?y :p ?z FILTER EXISTS { ?x :p ?y } }", "binds ?x"),
    ],
)
def test_refusals_name_the_construct(text, named):
    if not text.startswith(("SELECT", "ASK", "DESCRIBE", "CONSTRUCT")):
        text = f"SELECT ?x {{ ?x :p ?y . {text} }}"
    with pytest.raises(QueryError, match=re.escape(named)):
        parse(text)


@pytest.mark.parametrize(
    "marked",
    [
        "SELECT ?x { ?x :p ?y . ?y :q §Germany }",
        "SELECT ?x { ?x :p ?y §?z }",
        "SELECT ?x { ?x :p ?y§",
        "SELECT ?x {\t?x :p '\\u00e9' FILTER(?x != §) }",
        "# note\nSELECT ?x {\n  ?x :p ?y\n  FILTER NOT EXISTS { ?y :q §}\n}",
        "SELECT §x { ?x :p ?y }",
    ],
)
def test_a_syntax_error_points_at_its_column(marked):
    *earlier, before = marked.partition("§")[0].split("\n")
    line = f"line {len(earlier) + 1}, " if earlier else ""
    with pytest.raises(QueryError, match=f"at {line}column {len(before) + 1}:"):
        parse(marked.replace("§", ""))


def test_queries_up_to_the_limits_parse():
    limit, depth = sys.getrecursionlimit(), MAX_DEPTH - 2
    assert len(parse("SELECT ?x {" + "?x :p ?y . " * MAX_ATOMS + "}").body.parts) == MAX_ATOMS
    nested = parse("SELECT ?x { ?x :p ?y FILTER" + "(" * depth + "?x != ?y" + ")" * depth + "}")
    assert nested.body.parts[1] == Compare("!=", Var("x"), Var("y"))
    assert sys.getrecursionlimit() == limit


@pytest.mark.parametrize(
    "body",
    [
        "?x :p ?y . " * (MAX_ATOMS + 1),
        "?x :p ?y . " * 490,
        "?x :p ?y . " * 4000,
        "{" * 20_000,
        "?x :p ?y FILTER" + "(" * 20_000,
        "?x :p " + "[ :p " * 5000,
        "?x :p ?y FILTER NOT EXISTS { " * 40 + "?x :p ?y" + "}" * 40,
        "?x " + ":p/" * 90 + ":p " + "?y, " * 90 + "?y",
        " " * 100_000,
        "?x :p ?y OPTIONAL { " * 30 + "}" * 30,
    ],
    ids=range(10),
)
@pytest.mark.slow
def test_queries_past_the_limits_are_refused(body):
    with pytest.raises(QueryError, match="at most"):
        parse(f"SELECT ?x {{ {body} }}")


def found(vocabulary, term, prologue="", relation=":p"):
    query = encode(f"{prologue} SELECT ?x {{ ?x {relation} {term} }}", vocabulary)
    return vocabulary.entities.names[query.entities[1]]


def test_names_in_a_plain_graph():
    entities = ["Germany", "New York", "GO:1", "1", "50%25", "a(b)", "Q7", "éface", "a\t#b"]
    names = Vocabulary.of(entities, ["p", "type"], {"Q7": "Seven"})
    for term in ("<Germany>", ":Germany", "'Germany'", f"<{SPACE}Germany>"):
        assert found(names, term) == found(names, term, PREFIX) == "Germany"
        assert found(names, term, f"BASE <{SPACE}>", "a") == "Germany"
    for term in ('"New York"', "<New%20York>", ":New%20York"):
        assert found(names, term) == found(names, term, PREFIX) == "New York"
    assert found(names, "GO:1") == found(names, "GO:1", "PREFIX GO: <urn:go:>") == "GO:1"
    spelt = {"<50%25>": "50%25", r":a\(b\)": "a(b)", ":Seven": "Q7", r"'\u00e9face'": "éface"}
    for term, name in (spelt | {"'a\t#b'": "a\t#b"}).items():
        assert found(names, term) == name
    with pytest.raises(QueryError, match="did you mean 'Germany'"):
        found(names, ":Germny")
    with pytest.raises(QueryError, match="unknown entity 'HP:1'"):
        found(names, "<HP:1>")


def test_names_in_an_rdf_graph(tmp_path):
    (tmp_path / "g.ttl").write_text(
        f"""@prefix : <{SPACE}> . @prefix o: <http://other.example/> .
        @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
        :Q1 rdfs:label "Paris" ; a :City ; :p :Paris, :Twin, o:Twin, :Caf%C3%A9, "Rome" .
        :Paris rdfs:label "Paris of Troy" . :Twin rdfs:label "One" . o:Twin rdfs:label "Two" ."""
    )
    names = KnowledgeGraph.load(tmp_path / "g.ttl", literals=True).vocabulary
    assert found(names, ":Q1") == found(names, "'Paris'") == SPACE + "Q1"
    assert names.entities.find("Q1") == names.entities.find("Paris")
    assert found(names, ":Paris") == found(names, ":Paris", PREFIX) == SPACE + "Paris"
    assert found(names, ":Café") == found(names, "<Caf%C3%A9>") == SPACE + "Caf%C3%A9"
    assert found(names, "<Twin>", f"BASE <{SPACE}x>") == SPACE + "Twin"
    assert found(names, ":City", "", "a") == found(names, ":City", "", "rdf:type")
    with pytest.raises(QueryError, match="ambiguous"):
        found(names, ":Twin")
    for term in ("o:Q1", "o:Paris", "o:Rome", "undeclared:Q1"):
        with pytest.raises(QueryError, match="unknown entity"):
            found(names, term, "PREFIX o: <http://other.example/>")


WORDS = r"""not and or known exists ?x ?y e1 p( != a 1 -1.5 1e9 true () [] _:b ^^ \u0041
    SELECT FILTER NOT EXISTS MINUS UNION IN DISTINCT \UFFFFFFFF "" <//[>"""
PIECES = [*"(){}[]<>\"'\\?$:;,.|/^!=&*+-#@%_ \n\t\0é∃∧¬\ud800", *WORDS.split(), "'" * 3]
PIECES += ["BASE <//[> ", "PREFIX p: <> "]


@pytest.mark.parametrize("seed", range(SCALE))
@pytest.mark.slow
def test_only_our_errors_leave_the_parsers(seed):
    rng = random.Random(seed)
    for _ in range(200):
        texts = [
            rng.choice(["", PREFIX]) + "SELECT ?x " + RandomSparql(rng).group(1),
            to_text(Query(Var("x"), random_formula(rng, 2))),
            rng.choice(["?x : ", "SELECT ?x { ", ""]) + " ".join(rng.choices(PIECES, k=6)),
        ]
        for text in texts:
            for _ in range(rng.randint(1, 2)):
                at = rng.randrange(len(text) + 1)
                piece = rng.choice(["", rng.choice(PIECES), f" {rng.choice(PIECES)} "])
                text = text[:at] + piece + text[at + rng.choice([0, 0, 1, 3]) :]
            try:
                encode(text, VOCABULARY)
            except QGraphError:
                continue


@pytest.mark.parametrize("seed", range(SCALE))
def test_text_round_trips_with_any_names(seed):
    rng = random.Random(seed)
    pieces = [*PIECES, *"xyz1\r\u0301\u093fſİı\u212a", "NOT", "exiſts", "exısts", "<script>", "\\n"]
    for _ in range(300):
        names = ["".join(rng.choices(pieces, k=rng.randint(0, 3))) for _ in range(4)]
        for name in names:
            word = quote(name)
            assert parse_text(f"?v : {word}({word}, ?v)").body == Atom(name, name, Var("v"))
        query = Query(Var("x"), random_formula(rng, 3, names, names))
        again = parse_text(to_text(query))
        assert list(atoms(again.body)) == list(atoms(query.body))
        assert parse_text(to_text(again)) == again
