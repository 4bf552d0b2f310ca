"""Slow and plain versions of what qgraph computes, and random inputs for them."""

import random
from functools import reduce

import numpy as np
import torch

from qgraph import KnowledgeGraph, Model
from qgraph.engine.plan import plan
from qgraph.errors import QueryError
from qgraph.kg.vocabulary import Vocabulary
from qgraph.nn.predictor import LinkPredictor
from qgraph.nn.scorers import SCORERS
from qgraph.query.formula import And, Atom, Different, Exists, Not, Or, Query, Var, atoms, parts
from qgraph.query.shape import encode

X = Var("x")
LOGICS = {
    "product": (lambda a, b: a * b, lambda a, b: a + b - a * b),
    "godel": (np.minimum, np.maximum),
    "lukasiewicz": (lambda a, b: np.maximum(a + b - 1, 0), lambda a, b: np.minimum(a + b, 1)),
}


def random_graph(seed, entities=7, relations=3, facts=36):
    rng = random.Random(seed)
    every = [
        (h, 2 * r, t) for h in range(entities) for r in range(relations) for t in range(entities)
    ]
    chosen = torch.tensor(rng.sample(every, facts))
    names = Vocabulary.of([f"e{i}" for i in range(entities)], [f"r{i}" for i in range(relations)])
    return KnowledgeGraph(names, chosen[facts // 6 :], chosen[: facts // 6])


def random_model(seed=0, scorer="complex", dim=8, **sizes):
    """Random tables, with the message functions and the calibrator fitted to them."""
    kg, generator = random_graph(seed, **sizes), torch.Generator().manual_seed(seed)
    names = kg.vocabulary
    tables = [
        torch.randn(n, dim, generator=generator) for n in (names.num_entities, names.num_relations)
    ]
    return Model.from_predictor(
        LinkPredictor(SCORERS[scorer](), *(0.7 * table for table in tables)), kg
    )


def adjacency(model):
    """``[relations, heads, tails]``: 1 at the recorded facts."""
    names = model.vocabulary
    table = np.zeros((names.num_relations, names.num_entities, names.num_entities))
    for h, r, t in model.graph.facts("valid").tolist():
        table[r, h, t] = table[r ^ 1, t, h] = 1
    return table


def both_ends(model, relation):
    """``[2, heads, tails]``: each edge's score in the row of its head, and in that of its tail."""
    names = model.vocabulary.entities.names
    from_head = model.score([f'?x : {relation}("{name}", ?x)' for name in names])
    from_tail = model.score([f'?x : {relation}(?x, "{name}")' for name in names])
    return torch.stack([from_head, from_tail.T])


def shown_scores(ends):
    """The mean of two ``ends`` ``[2, ...]``, or 0 where one of them rules the edge out."""
    return ends.mean(0) * (ends.amin(0) > 0)


def variables(formula):
    return [t for atom in atoms(formula) for t in (atom.head, atom.tail) if isinstance(t, Var)]


def enumerate_assignments(query, edges, recorded, t_norm="product", strictness=1):
    """Each entity's value, with one array axis for each variable: nothing is planned or pruned.

    A variable is maximised away at the smallest sub-formula that holds all its occurrences.
    """
    both, either = LOGICS[t_norm]
    everywhere = variables(query.body)
    axes = list(dict.fromkeys([query.answer, *everywhere]))
    size = edges.shape[1]

    def ids(term):
        if isinstance(term, Var):
            return np.arange(size).reshape([size if v == term else 1 for v in axes])
        return np.full([1] * len(axes), term)

    def value(formula):
        if isinstance(formula, Atom):
            table = recorded if formula.known else edges
            result = table[formula.relation][ids(formula.head), ids(formula.tail)]
        elif isinstance(formula, Different):
            result = (ids(formula.head) != ids(formula.tail)) * 1.0
        elif isinstance(formula, Not):
            result = (1 - value(formula.part)) ** strictness
        elif isinstance(formula, Exists):
            result = value(formula.part)
        else:
            result = reduce(both if isinstance(formula, And) else either, map(value, formula.parts))
        inside = variables(formula)
        done = [i for i, v in enumerate(axes) if i and inside.count(v) == everywhere.count(v)]
        return result.max(tuple(done), keepdims=True)

    return np.broadcast_to(value(query.body).reshape(-1), size)


def any_query(rng, entities=7, relations=3):
    """Any formula at all: cycles, loops, free and shared variables, inequality, ``known``."""

    def term():
        return rng.randrange(entities) if rng.random() < 0.25 else Var(rng.choice("xxyyzw"))

    def formula(depth):
        draw = rng.random()
        if not depth or draw < 0.2:
            if rng.random() < 0.12:
                return Different(term(), term())
            return Atom(2 * rng.randrange(relations), term(), term(), rng.random() < 0.15)
        if draw < 0.4:
            return Not(formula(depth - 1))
        return (And if draw < 0.8 else Or)(
            tuple(formula(depth - 1) for _ in range(rng.choice([2, 2, 3])))
        )

    while True:
        query = Query(X, formula(rng.choice([1, 2, 2, 3])))
        try:
            plan(encode(query).shape)
            return query
        except QueryError:
            continue


def tree_query(rng, entities=7, relations=3):
    """Anchored branches that meet, written towards the answer, with negated sub-queries."""
    fresh = iter(range(100))

    def formula(target, depth):
        draw, relation = rng.random(), 2 * rng.randrange(relations)
        if not depth or draw < 0.15:
            return Atom(relation, rng.randrange(entities), target)
        if draw < 0.5:
            source = Var(f"y{next(fresh)}")
            return And((formula(source, depth - 1), Atom(relation, source, target)))
        if draw < 0.65:
            return And((formula(target, depth - 1), Not(formula(target, depth - 1))))
        return (And if draw < 0.85 else Or)(
            (formula(target, depth - 1), formula(target, depth - 1))
        )

    return Query(X, formula(X, rng.choice([1, 2, 3])))


def admissible_query(rng, entities=7, relations=3):
    """The paper's class: an acyclic dependency graph, under any tree of and/or over literals."""
    nodes = [Var(f"y{i}") for i in range(rng.randrange(4))] + [X]
    edges = []
    for place, node in enumerate(nodes):
        if not any(tail == node for _, tail in edges) or rng.random() < 0.4:
            edges.append((rng.randrange(entities), node))
        later = nodes[place + 1 :]
        edges += [(node, rng.choice(later)) for _ in range(rng.choice([1, 1, 2]) if later else 0)]
    pool = [Atom(2 * rng.randrange(relations), *edge) for edge in edges]
    pool = [Not(atom) if rng.random() < 0.25 else atom for atom in pool]
    while len(pool) > 1:
        rng.shuffle(pool)
        pool.append((And if rng.random() < 0.7 else Or)((pool.pop(), pool.pop())))
    # A quantifier keeps a variable that occurs only in negated atoms out of the negations.
    return Query(X, Exists(tuple(nodes[:-1]), pool[0]))


def has_only_negated_variable(query):
    def positive(formula):
        if isinstance(formula, Atom):
            return [formula.head, formula.tail]
        return [] if isinstance(formula, Not) else [t for p in parts(formula) for t in positive(p)]

    return bool(set(variables(query.body)) - set(positive(query.body)) - {X})


def queries(maker, count, seed=0):
    rng = random.Random(seed)
    return [maker(rng) for _ in range(count)]


def named(graph, facts):
    entities, relations = graph.vocabulary.entities.names, graph.vocabulary.relations.names
    return [(entities[h], relations[r // 2], entities[t]) for h, r, t in facts.tolist()]
