"""Random queries that mix all forms: known answers against pyoxigraph, scores against brute force.

``QGRAPH_TEST_SCALE=20`` runs twenty times as many.
"""

import os
import random
from functools import cache
from itertools import count, product

import numpy as np
import pytest
import torch
from reference import LOGICS

import qgraph
from qgraph import KnowledgeGraph, methods
from qgraph.joins import ranking
from qgraph.kg.magnitudes import OPERATORS
from qgraph.kg.values import KIND, Values
from qgraph.limits import BUDGETS
from qgraph.methods.search import Propagate
from qgraph.query.formula import (
    And,
    Atom,
    Closure,
    Compare,
    Count,
    Different,
    Exists,
    Kind,
    Not,
    Or,
    Query,
    Var,
    free,
)
from qgraph.query.text import STEP, to_text

SCALE = int(os.environ.get("QGRAPH_TEST_SCALE", "1"))
ENTITIES, RELATIONS = ["a", "b", "c", "2", "10", "35"], ["p", "q", "r"]
KINDS = {"Even": ["a", "2", "10"], "Late": ["c", "35"]}
SPACE = "http://example.org/"


@cache
def world(seed):
    """A model, and ``[relations, heads, tails]`` scores that are 1 at its facts."""
    rng = random.Random(seed)
    facts = {(e, RELATIONS[i % 3], rng.choice(ENTITIES)) for i, e in enumerate(ENTITIES)}
    facts |= set(rng.sample(list(product(ENTITIES, RELATIONS, ENTITIES)), rng.randint(8, 22)))
    kinds = Values.of((e, KIND, kind, "", "") for kind in KINDS for e in KINDS[kind])
    kg = KnowledgeGraph.load(sorted(facts), header=False, columns="0,1,2")
    kg = KnowledgeGraph(kg.vocabulary, kg.train, values=kinds)
    scores = {fact: rng.random() ** 4 * 0.9 for fact in product(ENTITIES, RELATIONS, ENTITIES)}
    model = qgraph.train(kg, dim=4, epochs=1, progress=False, device="cpu")
    return model, scores | dict.fromkeys(facts, 1.0)


class Tabled(Propagate):
    """Edges score as ``table`` ``[relations, heads, tails]`` says, from either end."""

    table = None

    def edge_scores(self):
        return lambda heads, relations: self.table[relations, heads]


@pytest.fixture
def tabled(monkeypatch):
    def use(seed):
        model, scores = world(seed)
        names = model.vocabulary.entities.names
        table = torch.tensor([[[scores[h, r, t] for t in names] for h in names] for r in RELATIONS])
        monkeypatch.setattr(Tabled, "table", torch.stack([table, table.mT], 1).flatten(0, 1))
        monkeypatch.setitem(methods.METHODS, "tabled", f"{__name__}:Tabled")
        return model, scores

    return use


class Maker:
    """Each variable is declared where it comes into use, so that no scope is left to guess."""

    def __init__(self, rng):
        self.rng, self.numbers = rng, count()

    def fresh(self):
        letter = "r" if self.rng.random() < 0.12 else "v"
        return Var(f"{letter}{next(self.numbers)}")

    def term(self, scope):
        entities = [v for v in scope if v.name[0] == "v"]
        return self.rng.choice(entities[-3:] if entities and self.rng.random() < 0.8 else ENTITIES)

    def leaf(self, scope):
        rng, ends = self.rng, (self.term(scope), self.term(scope))
        relations = [v for v in scope if v.name[0] == "r"]
        match rng.choice("aaaaaaaakcc<<=!"):
            case "k":
                return Kind(rng.choice(list(KINDS)), ends[0])
            case "c":
                step = Atom(rng.choice(RELATIONS), *STEP, rng.random() < 0.2)
                return Closure(STEP, step, *ends, rng.randrange(2))
            case "<":
                sides = [end if isinstance(end, Var) else rng.choice(["2", "9.5"]) for end in ends]
                return Compare(rng.choice(["<", "<=", ">", ">="]), *sides)
            case "=":
                return Compare("=", *ends)
            case "!":
                return Different(*ends)
        return Atom(rng.choice(relations * 3 + RELATIONS), *ends, rng.random() < 0.15)

    def using(self, variables, scope, depth):
        while not set(variables) <= free(part := self.formula([*scope, *variables], depth)).keys():
            depth = max(depth, 1)
        return part

    def formula(self, scope, depth):
        rng = self.rng
        form = rng.choice("&&&&||~~EEE#l") if depth else "l"
        if form in "&|":
            parts = tuple(self.formula(scope, depth - 1) for _ in range(rng.choice([2, 2, 3])))
            return (And if form == "&" else Or)(parts)
        if form == "~":
            return Not(self.formula(scope, depth - 1))
        if form == "l" or len(scope) > 3:
            return self.leaf(scope)
        part = self.using(own := (self.fresh(),), scope, depth - 1)
        if form == "E":
            return Exists(own, part)
        return Count(own, part, rng.choice([">=", ">=", *OPERATORS]), float(rng.randint(0, 2)))

    def query(self):
        head = tuple(self.fresh() for _ in range(self.rng.choice([0, 1, 1, 2, 2, 3])))
        return Query(head, self.using(head, [], self.rng.randint(1, 3)))


def domain(variable):
    return RELATIONS if variable.name[0] == "r" else ENTITIES


def brute_force(formula, bound, scores, t_norm="product", strictness=8):
    """The truth degree under one assignment, by the definitions."""
    both, either = LOGICS[t_norm]

    def value(part, more=()):
        return brute_force(part, bound | dict(more), scores, t_norm, strictness)

    def at(term):
        return bound.get(term, term)

    match formula:
        case Atom(relation, head, tail, known):
            score = scores[at(head), at(relation), at(tail)]
            return float(score == 1) if known else score
        case Kind(kind, term):
            return float(at(term) in KINDS[kind])
        case Different(head, tail) | Compare("=", head, tail):
            return float((at(head) == at(tail)) == isinstance(formula, Compare))
        case Compare(op, head, tail):
            numbers = all(at(side)[0].isdigit() for side in (head, tail))
            return float(numbers and OPERATORS[op](float(at(head)), float(at(tail))))
        case Not(part):
            return (1 - value(part)) ** strictness
        case Exists([variable], part):
            return max(value(part, {variable: term}) for term in domain(variable))
        case Count([variable], part, op, number):
            shares = np.ones(1)
            for chance in (value(part, {variable: term}) for term in domain(variable)):
                shares = np.convolve(shares, [1 - chance, chance])
            return sum(share for n, share in enumerate(shares) if OPERATORS[op](n, number))
        case Closure(ends, part, head, tail, least):
            steps = np.array(
                [[value(part, zip(ends, (a, b), strict=True)) for b in ENTITIES] for a in ENTITIES]
            )
            best = steps[ENTITIES.index(at(head))]
            for _ in ENTITIES:
                best = np.maximum(best, both(best[:, None], steps).max(0))
            return max(best[ENTITIES.index(at(tail))], float(not least and at(head) == at(tail)))
    result, *others = map(value, formula.parts)
    for other in others:
        result = (both if isinstance(formula, And) else either)(result, other)
    return result


def every_tuple(query, scores, **logic):
    tuples = product(*map(domain, query.head))
    return {
        t: brute_force(query.body, dict(zip(query.head, t, strict=True)), scores, **logic)
        for t in tuples
    }


def to_sparql(query):
    """First-order logic as one FILTER. A count of n is n different bindings."""
    numbers = count()

    def ranges(names):
        return "".join(f"{name} a :{variable.name[0]} . " for variable, name in names)

    def write(formula, names):
        def at(term):
            return names.get(term) or f":{term}"

        def at_least(n, variable, part):
            own = [f"?w{next(numbers)}" for _ in range(n)]
            tests = [write(part, names | {variable: name}) for name in own]
            tests += [f"STR({a}) < STR({b})" for a, b in zip(own, own[1:], strict=False)]
            listed = ranges((variable, name) for name in own)
            return f"EXISTS {{ {listed} FILTER({' && '.join(tests)}) }}" if n else "true"

        match formula:
            case Atom(relation, head, tail):
                return f"EXISTS {{ {at(head)} {at(relation)} {at(tail)} }}"
            case Kind(kind, term):
                return f"EXISTS {{ {at(term)} a :{kind} }}"
            case Closure(_, step, head, tail, least):
                return f"EXISTS {{ {at(head)} :{step.relation}{'*+'[least]} {at(tail)} }}"
            case Different(head, tail) | Compare("=", head, tail):
                return f"({at(head)} {'!=' if isinstance(formula, Different) else '='} {at(tail)})"
            case Compare(op, head, tail):
                sides = [f'xsd:decimal(STRAFTER(STR({at(t)}), "org/"))' for t in (head, tail)]
                return f"COALESCE({sides[0]} {op} {sides[1]}, false)"
            case Not(part):
                return f"(!{write(part, names)})"
            case Exists([variable], part):
                return at_least(1, variable, part)
            case Count([variable], part, op, number):
                reached, passed = (at_least(int(number) + more, variable, part) for more in (0, 1))
                forms = {">=": "{0}", ">": "{1}", "<": "!{0}", "<=": "!{1}"}
                forms |= {"=": "{0} && !{1}", "!=": "!{0} || {1}"}
                return f"({forms[op].format(reached, passed)})"
        word = " && " if isinstance(formula, And) else " || "
        return "(" + word.join(write(part, names) for part in formula.parts) + ")"

    names = {variable: f"?{variable.name}" for variable in query.head}
    prefixes = f"PREFIX : <{SPACE}> PREFIX xsd: <http://www.w3.org/2001/XMLSchema#>"
    return f"{prefixes} SELECT * {{ {ranges(names.items())} FILTER({write(query.body, names)}) }}"


@pytest.mark.parametrize("seed", range(2 * SCALE))
@pytest.mark.slow
def test_known_answers_are_pyoxigraphs(seed, monkeypatch):
    oxigraph = pytest.importorskip("pyoxigraph")
    (model, scores), maker, store = world(seed), Maker(random.Random(seed)), oxigraph.Store()
    lines = [f":{h} :{r} :{t} ." for (h, r, t), score in scores.items() if score == 1]
    lines += [
        f":{e} a :{k} ."
        for k, some in (KINDS | {"v": ENTITIES, "r": RELATIONS}).items()
        for e in some
    ]
    store.load(f"PREFIX : <{SPACE}> {' '.join(lines)}", oxigraph.RdfFormat.TURTLE)
    partial = 0
    for _ in range(50):
        query = maker.query()
        rows = store.query(to_sparql(query))
        expected = {
            tuple(row[v.name].value.removeprefix(SPACE) for v in query.head) for row in rows
        }
        found = []
        for limit in 2**19, -1:  # in NumPy, and in DuckDB
            monkeypatch.setattr(BUDGETS, "numpy_bindings", limit)
            answers = model.ask(text := to_text(query), "exact", top=None)
            found.append([(a.ids, a.num_witnesses, a.rests_on_absence) for a in answers if a.known])
            assert {ids for ids, *_ in found[-1]} == expected, text
            assert answers.num_known == len(expected) == len(found[-1])
        assert found[0] == found[1], text
        partial += 0 < len(expected) < 6 ** len(query.head)
    assert partial > 10


def rescored(node, witness, t_norm):
    """A witness's score from those of its edges. A count sums over more than it shows."""
    both, either = LOGICS[t_norm]
    if node["op"] == "edge":
        return witness.edges[node["edge"]].score
    parts = [rescored(part, witness, t_norm) for part in node.get("parts", ())]
    if node["op"] in ("not", "count"):
        return (1 - sum(parts)) ** 8 if node["op"] == "not" else node["score"]
    result = float(node["op"] != "or")
    for part in parts:
        result = (either if node["op"] == "or" else both)(result, part)
    return result


@pytest.mark.parametrize("seed", range(3 * SCALE))
@pytest.mark.slow
def test_scores_and_best_tuples_are_brute_forces(seed, tabled):
    (model, scores), maker = tabled(seed), Maker(random.Random(-seed))
    t_norm = list(LOGICS)[seed % 3]
    closed = {fact: float(score == 1) for fact, score in scores.items()}
    for number in range(40):
        query = maker.query()
        text, expected = to_text(query), every_tuple(query, scores, t_norm=t_norm)
        known = {ids for ids, score in every_tuple(query, closed).items() if score}
        answers = model.ask(text, "tabled", top=None, t_norm=t_norm)
        found = dict.fromkeys(expected, 0) | {a.ids: a.score for a in answers}
        assert found == pytest.approx(expected, abs=2e-4), text
        assert {a.ids for a in answers[: len(known)] if a.known} == known, text
        assert not any(a.known for a in answers[len(known) :]), text

        new = bool(number % 2)
        best = model.ask(text, "tabled", top=3, new=new, explain=1 + number % 3, t_norm=t_norm)
        ranked = sorted(((ids in known, s) for ids, s in expected.items()), reverse=True)
        wanted = [s for proved, s in ranked if not (proved and new)][:3]
        assert [*(a.score for a in best), 0, 0, 0][: len(wanted)] == pytest.approx(
            wanted, abs=2e-4
        ), text
        for answer in best:
            assert answer.score == pytest.approx(expected[answer.ids], abs=2e-4), text
            assert not answer.known or (answer.proof or answer.witness).proves, text
            assert not answer.score or answer.witness.score == pytest.approx(
                answer.score, abs=2e-4
            ), text
            for witness in answer.witnesses:
                assert rescored(witness.structure, witness, t_norm) == pytest.approx(
                    witness.score, abs=2e-4
                ), text
                for edge in witness.edges:
                    score = scores.get((edge.head_id, edge.relation, edge.tail_id), edge.score)
                    assert (edge.score, edge.known) == (pytest.approx(score), score == 1), text
        assert str(best) and best.to_dict()


@pytest.mark.parametrize("seed", range(2 * SCALE))
@pytest.mark.parametrize("starved", [False, True])
def test_a_search_that_is_cut_is_right_or_says_so(seed, starved, tabled, monkeypatch):
    (model, scores), maker = tabled(seed), Maker(random.Random(seed + 100))
    for name in ["narrow_rows", "narrow_bindings"] + ["wide_scores", "wide_bindings"] * starved:
        monkeypatch.setattr(BUDGETS, name, 1)
    if starved:
        monkeypatch.setattr(ranking, "_LEAST_ROWS", 1)
    closed, bounded = {fact: float(score == 1) for fact, score in scores.items()}, 0
    for _ in range(40):
        if len((query := maker.query()).head) == 1:  # it may be a query for sets of entities
            continue
        text, expected = to_text(query), every_tuple(query, scores)
        wanted = [expected[ids] for ids, proved in every_tuple(query, closed).items() if not proved]
        best = model.ask(text, "tabled", top=2, new=True, explain=True)
        assert all(a.witness.score == a.score for a in best if a.score), text
        if any("bounded" in note for note in best.notes):
            bounded += 1
            assert (
                all(a.score <= expected[a.ids] + 2e-4 for a in best)
                or "not" in text
                or "count" in text
            )
        else:
            found = [*(answer.score for answer in best), 0, 0][: min(len(wanted), 2)]
            assert found == pytest.approx(sorted(wanted, reverse=True)[:2], abs=2e-4), text
    assert bool(bounded) == starved
