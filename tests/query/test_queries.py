"""The text syntax, query graphs, batches and the planner."""

import pickle

import networkx as nx
import pytest
import torch
from reference import admissible_query, any_query, queries, random_model
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

from qgraph import ModelError, QueryBatch, QueryError
from qgraph.benchmark.patterns import PATTERNS, flatten, to_query
from qgraph.engine.boolean import Boolean
from qgraph.engine.plan import StepKind, plan
from qgraph.kg.vocabulary import Vocabulary
from qgraph.query.batch import to_groups, unbatch
from qgraph.query.direction import direct
from qgraph.query.shape import encode
from qgraph.query.spelling import spell_query

NAMES = Vocabulary.of(["a", "b", "New York", "android", 'say "hi"'], ["r", "s", "t", "has-part"])


@pytest.mark.parametrize(
    "spelling",
    [
        "?x : r(a, ?y) & s(?y, ?x) & !t(?y, b)",
        "?M : ∃D . r(a, D) ∧ s(D, M) ∧ ¬t(D, b)",
        '?x:(r("a",?y)AND s(?y,?x))and NOT(t(?y,b))',
        "?x : exists ?y . r(a, ?y)\n  and s(?y, ?x) and not t(?y, b)",
    ],
)
def test_spellings_give_one_graph(spelling):
    assert encode(spelling, NAMES) == encode("?x : r(a, ?y) and s(?y, ?x) and not t(?y, b)", NAMES)


def test_not_binds_tighter_than_and_than_or():
    plain = encode("?x : r(a, ?x) or not s(a, ?x) and t(a, ?x)", NAMES)
    assert plain == encode("?x : r(a, ?x) or ((not s(a, ?x)) and t(a, ?x))", NAMES)


def test_names_may_be_quoted_or_start_with_a_keyword():
    query = encode(
        r'?x : has-part("New York", ?x) and r(android, ?x) and s("say \"hi\"", ?x)', NAMES
    )
    assert (query.entities, query.relations) == ((-1, 2, 3, 4), (6, 0, 2))


def test_a_variable_is_bound_at_the_smallest_subformula_that_holds_it():
    inside = encode("?x : r(a, ?x) and not s(?x, ?y)", NAMES)
    outside = encode("?x : r(?y, ?x) and not s(?x, ?y)", NAMES)
    assert (inside.shape.node_scope, outside.shape.node_scope) == ((0, 0, 1), (0, 0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("?x : r(a ?x)", "column 10: expected ','"),
        ("?x : r(a, ?x", r"column 13: expected '\)'"),
        ("?x : r(New York, ?x)", "column 12.*double quotes"),
        ("?x r(a, ?x)", "column 4.*starts with its answer variable"),
        ("?x : r(a, ?x)\n and @", "line 2, column 6"),
        ("", "column 1"),
        ('?x : r("new york", ?x)', "unknown entity 'new york': did you mean 'New York'"),
        ("?x : haspart(a, ?x)", "unknown relation 'haspart': did you mean 'has-part'"),
        ("?x : r(a, ?y)", r"\?x is in no atom"),
        ("?x : not r(?x, ?y) and not s(?x, ?y)", r"\?y occurs only in separate negations"),
        ("?x : " + " and ".join(["r(a, ?x)"] * 101), "at most 100 atoms"),
        ("?x : " + "not " * 5000 + "r(a, ?x)", "at most 50 deep"),
        ("?x : " + "(" * 60_000, "at most 50,000 characters"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(QueryError, match=message):
        encode(text, NAMES)


def test_an_ambiguous_label_lists_its_candidates():
    names = Vocabulary.of(
        ["Q1", "Q2", "Q3"], ["P1"], {"Q1": "Paris", "Q2": "Paris", "Q3": "Rome", "P1": "near"}
    )
    assert encode("?x : near(Rome, ?x)", names) == encode("?x : P1(Q3, ?x)", names)
    with pytest.raises(QueryError, match="'Paris' is ambiguous: write one of 'Q1', 'Q2'"):
        encode("?x : near(Paris, ?x)", names)


def test_the_graph_holds_the_atoms_as_written():
    data = QueryBatch.from_queries("?x : r(a, ?y) and not (s(?x, ?y) or t(b, ?x))", NAMES)[0]
    assert isinstance(data, Data)
    assert data.entity.tolist() == [-1, 0, -1, 1]
    assert data.edge_index.tolist() == [[1, 0, 3], [2, 2, 0]]
    assert data.edge_type.tolist() == [0, 2, 4]
    assert (data.op_kind.tolist(), data.op_parent.tolist()) == ([0, 2, 1], [-1, 0, 1])
    assert data.edge_op.tolist() == [0, 2, 2]


def test_a_batch_built_from_tensors_is_pygs_own():
    formulas = queries(any_query, 40)
    ours = QueryBatch.from_queries(formulas)
    theirs = Batch.from_data_list([QueryBatch.from_queries(query)[0] for query in formulas])
    assert isinstance(ours, Batch) and isinstance(ours, QueryBatch)
    assert (len(ours), ours.num_nodes, set(ours.keys())) == (
        40,
        theirs.num_nodes,
        set(theirs.keys()),
    )
    for key in set(ours.keys()) - {"num_nodes"}:
        assert torch.equal(ours[key], theirs[key]), key
    for mine, pygs in zip(ours, (Batch.get_example(theirs, i) for i in range(40)), strict=True):
        torch.testing.assert_close(mine.to_dict(), pygs.to_dict())
    assert unbatch(ours) == unbatch(theirs) == unbatch(list(ours)) == [encode(q) for q in formulas]
    assert unbatch(pickle.loads(pickle.dumps(ours)).to("cpu")[5:8]) == unbatch(formulas[5:8])


def test_pygs_loader_feeds_the_model(countries):
    batch = QueryBatch.from_benchmark("countries", patterns=["2p", "pni", "up"], limit=5)
    whole = countries.score(batch, method="var2vec")
    parts = [countries.score(part, method="var2vec") for part in DataLoader(batch, batch_size=4)]
    assert whole.shape == (15, 908)
    torch.testing.assert_close(torch.cat(parts), whole)
    values, entities = countries.top_k(batch, 3, "var2vec", block=4)
    torch.testing.assert_close(values, whole.topk(3).values)
    torch.testing.assert_close(values, whole.gather(1, entities))
    for ids, scores in countries.blocks(batch, "var2vec", block=4):
        torch.testing.assert_close(scores, whole[ids])


def test_an_empty_batch_scores_to_no_rows(model):
    assert model.score([]).shape == (0, 7)


def test_queries_of_another_vocabulary_are_refused(model):
    with pytest.raises(ModelError, match="different vocabularies"):
        model.score(QueryBatch.from_queries("?x : r(a, ?x)", NAMES))
    with pytest.raises(QueryError, match=r"an entity id outside 0\.\.6"):
        model.score(to_query(PATTERNS["1p"], [7, 0]))


def test_networkx_sees_a_disjoint_union():
    texts = ["?x : r(a, ?y) and s(?y, ?x)", "?x : r(a, ?x) and not t(?x, b)"]
    graph = QueryBatch.from_queries(texts, NAMES).to_networkx(NAMES)
    assert nx.number_weakly_connected_components(graph) == 2
    label = nx.get_node_attributes(graph, "label")
    found = {(label[h], e["label"], label[t], e["negated"]) for h, t, e in graph.edges(data=True)}
    assert found == {
        ("a", "r", "?y1", False),
        ("?y1", "s", "?x", False),
        ("a", "r", "?x", False),
        ("?x", "t", "b", True),
    }


@pytest.mark.parametrize(
    ("text", "cuts"),
    [
        ("r(a, ?y) and s(?y, ?z) and t(?z, ?x) and not r(?x, ?w)", 0),
        ("(r(a, ?y) and s(?y, ?x)) or (r(b, ?z) and s(?z, ?x))", 0),
        ("r(a, ?y) and s(?y, ?x) and t(?y, ?x)", 1),
        ("(r(a, ?y) or t(b, ?x)) and s(?y, ?x)", 1),
        ("r(?x, ?y) and s(?y, ?z) and t(?z, ?x)", 1),
        ("r(a, ?y) and s(b, ?y) and t(a, ?y) and r(?y, ?z) and s(?z, ?x) and t(?z, ?x)", 1),
    ],
)
def test_only_what_is_not_a_tree_is_cut(text, cuts):
    assert plan(encode(f"?x : {text}", NAMES).shape).nested_cuts == cuts


def test_admissible_queries_keep_their_directions():
    for query in queries(admissible_query, 200):
        assert not any(edge.inverse for edge in direct(encode(query).shape))


def test_a_batch_takes_one_step_for_each_kind_and_level(monkeypatch):
    model, calls, apply = random_model(), [], Boolean.apply
    monkeypatch.setattr(
        Boolean, "apply", lambda self, kind, *rest: calls.append(kind) or apply(self, kind, *rest)
    )
    batch = [to_query(form, [0] * len(flatten(form))) for form in PATTERNS.values()]
    model.score(batch * 10, "exact")
    depth = 4
    assert len(to_groups(batch)) == 14
    assert calls.count(StepKind.EDGE) <= depth and calls.count(StepKind.PROJECT) < depth


def test_a_graph_is_spelt_as_a_query_with_the_same_answers(model):
    batch = queries(any_query, 100, 8) + queries(admissible_query, 50, 8)
    texts = [
        spell_query(query, model.vocabulary) for query in unbatch(QueryBatch.from_queries(batch))
    ]
    assert torch.equal(model.score(texts, "exact"), model.score(batch, "exact"))
