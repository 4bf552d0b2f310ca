"""Path rules and reasons, against paths that are listed one by one."""

import json
import random
from collections import Counter, defaultdict
from math import log, log1p

import numpy as np
import pytest
import torch
from reference import random_graph

import qgraph
from qgraph import KnowledgeGraph, Model
from qgraph.evidence import paths as path_source
from qgraph.evidence.facts import Facts
from qgraph.evidence.paths import Counts, Paths
from qgraph.evidence.source import Given
from qgraph.evidence.walks import ENTITY, NODE, WALKS, Trie, Walk, afford, walk
from qgraph.kg.index import with_inverses


def neighbours(facts):
    found = defaultdict(list)
    for head, relation, tail in with_inverses(facts).tolist():
        found[head, relation].append(tail)
    return found


def simple_paths(edges, head, body):
    """(end, forward mass, backward mass) of each path that visits no entity twice."""
    paths = [([head], 1.0, 1.0)]
    for step in body:
        paths = [
            ([*stops, e], ahead / len(edges[stops[-1], step]), back / len(edges[e, step ^ 1]))
            for stops, ahead, back in paths
            for e in edges[stops[-1], step]
            if e not in stops
        ]
    return [(stops[-1], ahead, back) for stops, ahead, back in paths]


def short_rules(facts):
    """Two steps are merged nowhere, and three only where no choice of path is left."""
    mined = Paths.fit(Given(None, facts))
    kept = (mined.bodies >= 0).sum(1) == 2
    return Paths(**{name: table[kept] for name, table in mined.named_buffers()})


@pytest.mark.parametrize("seed", range(3))
def test_counts_are_those_of_listing_every_path(seed):
    kg = random_graph(seed, entities=14, facts=70)
    edges, rules = neighbours(kg.train), short_rules(Facts(kg.index()))
    assert len(rules.relation) > 5
    for relation, body, counts in zip(*(x.tolist() for x in rules.buffers()), strict=True):
        pairs = {(h, t) for h in range(14) for t, _, _ in simple_paths(edges, h, body[:2])}
        expected = [
            len(pairs),
            sum(t in edges[h, relation] for h, t in pairs),
            sum(bool(edges[h, relation]) for h, _ in pairs),
            sum(bool(edges[t, relation + 1]) for _, t in pairs),
        ]
        assert counts[:4] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_features_are_those_of_listing_every_path(seed):
    kg = random_graph(seed, entities=14, facts=70)
    facts, edges = Facts(kg.index()), neighbours(kg.train)
    rules, expected = short_rules(facts), defaultdict(list)
    for relation, body, counts in zip(*(x.tolist() for x in rules.buffers()), strict=True):
        c = Counts(*counts)
        rates = c.forward_hits / c.forward, c.backward_hits / c.backward
        shares = [c.hits / n for n in (c.pairs + 2, c.pairs + 20, c.with_head + 2, c.with_tail + 2)]
        for head in range(14):
            found = simple_paths(edges, head, body[:2])
            for tail, walks in Counter(end for end, _, _ in found).items():
                masses = [sum(p[i] for p in found if p[0] == tail) for i in (1, 2)]
                rated = [
                    m * r * c.pairs / (c.pairs + 2) for m, r in zip(masses, rates, strict=True)
                ]
                for edge in ((head, relation, tail), (tail, relation + 1, head)):
                    expected[edge].append([*shares, *rated, walks])

    def features(fired):
        best = [max(column) for column in zip(*fired, strict=True)]
        sums = [
            sum(-log1p(-rule[0]) for rule in fired),
            *(sum(rule[i] for rule in fired) for i in (4, 5)),
            sum(rule[0] * log1p(rule[6]) for rule in fired),
            *[len(fired) / 1000] * 2,
        ]
        values = [*(x / (1.02 - x) for x in best[:4]), *best[4:6], *sums]
        return [log(1 + 1000 * value) / 4 for value in values]

    keys = torch.arange(6 * 14)
    found = rules.pairs(Given(None, facts), keys % 14, keys // 14)
    listed = [(p // 14 % 14, p // 196, p % 14) for p in found.position.tolist()]
    assert set(listed) == set(expected)
    torch.testing.assert_close(
        found.features, torch.tensor([features(expected[e]) for e in listed])
    )


def stops_of(index, trie, head, budget):
    """(node, entity, walks) of each stop of a walk from the first root."""
    graph, nothing = Facts(index).adjacency, np.empty((0, 3), np.int64)
    count = walk(graph, trie, head, 0, nothing, -1, state := Walk.empty(graph, trie, budget))
    columns = state.stops[:count, NODE], state.stops[:count, ENTITY], state.mass[:count, WALKS]
    return list(zip(*(column.tolist() for column in columns), strict=True))


@pytest.mark.parametrize("steps", [3, 4])
def test_long_walks_reach_every_simple_path_and_no_other_end(steps):
    kg, rng = random_graph(steps, entities=20, facts=90), random.Random(0)
    edges = neighbours(kg.train)
    bodies = sorted({tuple(rng.randrange(6) for _ in range(steps)) for _ in range(60)})
    roots = torch.zeros(len(bodies), dtype=torch.long)
    trie = Trie.of(roots, torch.tensor(bodies), torch.ones(len(bodies)), 1)
    found = {
        (head, trie.rule[node], entity): walks
        for head in range(20)
        for node, entity, walks in stops_of(kg.index(), trie, head, 10**4)
        if trie.rule[node] >= 0
    }
    expected = Counter(
        (head, rule, end)
        for head in range(20)
        for rule, body in enumerate(bodies)
        for end, _, _ in simple_paths(edges, head, body)
    )
    assert len(expected) > 300 and all(found[key] >= count for key, count in expected.items())
    assert found.keys() == expected.keys() if steps == 3 else len(found) < 1.02 * len(expected)


@pytest.mark.parametrize("seed", range(5))
def test_a_budget_is_kept_and_spent_on_the_best(seed):
    rng = np.random.default_rng(seed)
    gain, cost = rng.random(50, np.float32), rng.integers(1, 9, 50, np.int32)
    afford(gain.copy(), left := cost.copy(), 50, 60, np.empty(96, np.int64))
    assert 52 < cost[taken := left > 0].sum() <= 60
    assert (gain / cost)[taken].min() * 4 / 3 >= (gain / cost)[~taken].max()  # a grade's width


def test_a_hub_costs_no_more_than_the_budget():
    facts = [(f"p{i}", "lives_in", f"land{i % 2}") for i in range(6000)]
    facts += [(f"p{i}", "knows", f"p{i + 2}") for i in range(5998)]
    index = KnowledgeGraph.load(facts).index()
    trie = Trie.of(torch.tensor([0, 0]), torch.tensor([[2, 3], [0, 0]]), torch.ones(2), 1)
    for head in range(100, 110):
        assert 1 < len(stops_of(index, trie, head, path_source.BUDGET)) <= 2 * path_source.BUDGET


@pytest.fixture(scope="module")
def planted():
    """Six in ten people speak the language of their town, and nothing else says who does."""
    rng = random.Random(0)
    facts = [(f"town{i}", "language", f"tongue{i % 40}") for i in range(150)]
    for person in range(1200):
        town = rng.randrange(150)
        facts += [
            (f"p{person}", "lives_in", f"town{town}"),
            (f"p{person}", "has", f"x{person % 7}"),
        ]
        if person % 10 < 6:
            facts.append((f"p{person}", "speaks", f"tongue{town % 40}"))
    return facts, qgraph.train(facts, dim=16, epochs=3, progress=False, device="cpu")


@pytest.mark.slow
def test_a_planted_rule_is_found_with_its_confidence(planted):
    facts, model = planted
    best = model.rules("speaks")[0]
    assert best.text == "speaks(X, Y) if lives_in(X, A) and language(A, Y)"
    assert best.confidence == pytest.approx(0.6 * 0.95, abs=0.03)  # 5% of the facts were held out
    answer = model.ask("?l : speaks(p9, ?l)", explain=True)[0]
    (town,) = [t for h, r, t in facts if (h, r) == ("p9", "lives_in")]
    reason = answer.witness.edges[0].reasons[0]
    assert (reason.rule, reason.confidence) == (best.text, pytest.approx(best.confidence))
    assert [(e.head, e.relation, e.tail) for e in reason.facts] == [
        ("p9", "lives_in", town),
        (town, "language", f"tongue{int(town[4:]) % 40}"),
    ]


def predicted_edges(model, heads=8):
    names = model.vocabulary
    for head, relation, tail in model.graph.valid[:heads].tolist():
        name = names.relations.names[relation // 2]
        ends = [f'"{names.entities.names[e]}"' for e in (head, tail)]
        for query in (f"?x : {name}({ends[0]}, ?x)", f"?x : {name}(?x, {ends[1]})"):
            for answer in model.ask(query, new=True, top=2, explain=True):
                yield answer.witness.edges[0]


@pytest.mark.slow
def test_each_reason_is_a_recorded_path_without_which_the_score_falls(countries):
    names, checked = countries.vocabulary, 0
    recorded = {
        (names.entities.names[h], names.relations.names[r // 2], names.entities.names[t]): i
        for i, (h, r, t) in enumerate(countries.graph.facts("valid").tolist())
    }
    for edge in predicted_edges(countries):
        assert edge.reasons
        for reason in edge.reasons:
            path = [(f.head_id, f.relation, f.tail_id) for f in reason.facts]
            assert all(fact in recorded for fact in path) and all(f.known for f in reason.facts)
            if reason.kind != "path":
                assert len(edge.reasons) == 1 and {r for _, r, _ in path} <= {edge.relation}
                continue
            stop = edge.head_id
            for head, _, tail in path:
                assert stop in (head, tail)
                stop = tail if stop == head else head
            assert stop == edge.tail_id
            assert score_without(countries, edge, [recorded[f] for f in path]) < edge.score
            checked += 1
    assert checked > 20


def score_without(model, edge, places):
    """The weights stay exactly as they are."""
    facts = model.graph.facts("valid")
    kept = torch.ones(len(facts), dtype=torch.bool).index_fill_(0, torch.tensor(places), False)
    without = Model(KnowledgeGraph(model.vocabulary, facts[kept]), model.weights, {})
    return without.score_facts([(edge.head_id, edge.relation, edge.tail_id)])


@pytest.mark.slow
def test_reasons_show_in_every_form(planted):
    answers = planted[1].ask("?l : speaks(p9, ?l)", top=1, explain=True)
    rule = answers[0].witness.edges[0].reasons[0].rule
    shown = json.loads(json.dumps(answers.to_dict()))["answers"][0]["witness"][0]["reasons"][0]
    assert shown["rule"] == rule and shown["facts"][0]["head"] == "p9"
    for text in (repr(answers), answers._repr_html_(), answers.to_dataframe()["explanation"][0]):
        assert rule in text and "because lives_in(p9, " in text


@pytest.mark.slow
def test_a_fact_scores_alike_from_either_end(countries):
    names, near = countries.vocabulary, []
    for head, relation, tail in KnowledgeGraph.load("countries").test.tolist():
        name = names.relations.names[relation // 2]
        first, last = (names.entities.names[e] for e in (head, tail))
        scores = countries.score([f'?x : {name}("{first}", ?x)', f'?x : {name}(?x, "{last}")'])
        near.append(
            scores[0, tail] <= 2 * scores[1, head] and scores[1, head] <= 2 * scores[0, tail]
        )
    assert sum(near) >= 0.95 * len(near)
