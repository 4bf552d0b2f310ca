"""Which columns are taken, from files and from Python alike, and how that is reported."""

import csv
import io
import json
from collections import namedtuple
from dataclasses import replace

import networkx as nx
import pandas as pd
import pytest
import torch

from qgraph import DataError, KnowledgeGraph, QueryError
from qgraph.kg.vocabulary import Names, Vocabulary
from tests.io.test_readers_cases import CASES, WILD, shown
from tests.io.test_readers_tables import named


@pytest.fixture(params=["file", "rows", "records", "columns", "DataFrame"])
def table(request, tmp_path):
    """Reads CSV text, after turning it into each kind of source."""

    def table(text, **options):
        (tmp_path / "facts.csv").write_text(text)
        records = list(csv.DictReader(io.StringIO(text)))
        sources = {
            "file": tmp_path / "facts.csv",
            "rows": list(csv.reader(io.StringIO(text))),
            "records": records,
            "columns": {key: [record[key] for record in records] for key in records[0]},
            "DataFrame": pd.read_csv(io.StringIO(text)),
        }
        return KnowledgeGraph.load(sources[request.param], **options)

    return table


@pytest.mark.parametrize("number", [1, 4, 5, 8, 13, 19, 22, 24, 25, 27, 28])
def test_every_kind_of_source_reads_alike(table, number):
    assert shown(table(next(CASES.glob(f"{number:02}_*.csv")).read_text())) == WILD


@pytest.mark.parametrize(
    "text",
    [
        "source,target,type,start,end\na,b,r,2001,2002",
        "subject,object,predicate,source,target\na,b,r,wiki,all",
        "source,relation,object\na,r,b",
        "head,tail,relation,predicate\na,b,r,P1",
        "source,source_type,how,target\na,Animal,r,b",
        "source,target,type,label\na,b,r,\n",
        "source,target,type,label\na,b,r,1\nb,a,r,0",
        "rel_id,from,to,type\n5,a,b,r\n7,a,b,r\n9,a,b,r",
        "head,relation,tail,is_true\na,r,b,yes\nb,r,a,No",
        "head,relation,tail,label\na,r,b,0\na,r,b,2",
        "head,relation,tail,label\na,r,b,1.0E+00\nb,r,a,0.00\nTotal,,,7",
        "drug,relation,disease\na,r,b",
    ],
)
def test_the_best_reading_is_taken(table, text):
    assert named(table(text)) == {("a", "r", "b")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "head,tail,subject,object,relation,c1,c2,c3,c4,last\n" + "a," * 9 + "a",
            "'last'.*equally",
        ),
        ("src,dst,source,target,relation\na,b,c,d,r", "equally"),
        ("source,target,type,label\na,b,r,s", "'type', 'target'.*'label', 'target'.*equally"),
        ("drug,relation,source\na,r,wiki", "cannot tell"),
        ("source,target,label\na,b,1\nb,c,0", "edge list"),
        ("Source,Target,Type\na,b,Directed", "edge list"),
        ("head,relation,tail,negated\na,r,b,perhaps", "'negated'.*'perhaps'"),
    ],
)
def test_doubt_is_refused(table, text, message):
    with pytest.raises(DataError, match=message):
        table(text)


def test_gephi_undirected_edges_go_both_ways(table):
    kg = table("Source,Target,Type,Label\na,b,Undirected,r\nb,c,Directed,r")
    assert named(kg) == {("a", "r", "b"), ("b", "r", "a"), ("b", "r", "c")}


def test_a_false_row_far_down_is_found(table):
    rows = "".join(f"e{i},r,e{i + 1},{int(i < 400)}\n" for i in range(401))
    assert table("head,relation,tail,label\n" + rows).skipped == {"rows marked false": 1}


def test_python_objects():
    fact = namedtuple("Fact", "tail head relation")
    assert named(KnowledgeGraph.load([fact("b", "a", "r")])) == {("a", "r", "b")}
    graph = nx.DiGraph([(0, 1, {"type": "r"}), (1, 0, {"type": "r", "negated": True})])
    graph.add_nodes_from([(0, {"label": "Animal", "name": "otter"}), (1, {"label": "Animal"})])
    assert shown(KnowledgeGraph.load(graph)) == {("otter", "r", "1")}
    with pytest.raises(DataError, match="weights"):
        KnowledgeGraph.load([("a", "b", 0.5), ("b", "c", 0.25), ("c", "a", 1.5)])


def test_labels_apply_to_a_graph():
    kg = KnowledgeGraph.load([("a", "r", "b")], labels={"a": "Ada", "b": "Bo"})
    again = KnowledgeGraph.load(kg, labels={"b": "Bob", "r": "knows", "z": "Zed"})
    assert (shown(kg), shown(again)) == ({("Ada", "r", "Bo")}, {("Ada", "knows", "Bob")})
    assert again.labels == {"given": 3, "matched": 2}


@pytest.mark.parametrize(
    "option",
    [{"columns": "2,1,0"}, {"header": False}, {"separator": ","}, {"literals": True}]
    + [{"encoding": "gbk"}, {"sheet": "Facts"}],
)
def test_options_that_cannot_apply_are_refused(option):
    kg = KnowledgeGraph.load([("a", "r", "b")])
    for source in (kg, kg.to_pyg()):
        with pytest.raises(DataError, match=f"the {next(iter(option))} option does not apply"):
            KnowledgeGraph.load(source, **option)


def test_numbered_entities_and_relations_have_their_own_labels(tmp_path, caplog):
    ids, folder = CASES / "ids_only.tsv", CASES / "17_openke_small"
    labels = {"entities": folder / "entity2id.txt", "relations": {0: "eats", 1: "lives_in"}}
    assert shown(KnowledgeGraph.load(ids, labels=labels)) == WILD
    names = KnowledgeGraph.load(ids, labels=folder / "relation2id.txt").vocabulary
    assert (names.entities.labels, names.relations.label(0)) == ({}, "eats")
    (tmp_path / "names.txt").write_text("river otter 0\ngrey heron 1\nbrown trout 2\n")
    names = KnowledgeGraph.load(ids, labels=tmp_path / "names.txt").vocabulary
    assert names.entities.label(1) == "grey heron"
    kg = KnowledgeGraph.load([("a", "r", "b")], labels=tmp_path / "names.txt")
    assert "labels: 0 of 3 matched" in kg.describe()
    assert "no label in 'names.txt' matched" in caplog.text


def test_the_description_says_what_was_understood():
    kg = KnowledgeGraph.load(CASES / "26_id_and_name.tsv")
    assert kg.describe(relations=True).splitlines() == [
        "6 facts, 6 entities, 2 relations",
        "columns: head 'subject_id', relation 'predicate_id', tail 'object_id'",
        "sample fact: eats(otter, trout)",
        "labels: 6 of 6 matched",
        "",
        "relation  facts  example",
        "eats          3  otter -> trout",
        "lives_in      3  otter -> river",
    ]
    assert json.loads(json.dumps(kg.info())) == kg.info()
    assert "\x1b" not in KnowledgeGraph.load([("\x1b[2J", "r\x1b", "b")]).describe(relations=True)


def test_an_unknown_relation_lists_a_bounded_number_of_others():
    names = Names("relation", [f"r{i}" for i in range(500)], {"r0": "eats"})
    with pytest.raises(QueryError, match=r"'eats'\? The relations are 'eats', 'r1',.* 480 more$"):
        names.find("eat")


@pytest.mark.parametrize("inverses", [False, True])
def test_pyg_data_reads_back(inverses):
    names = Vocabulary.of(["z", "lone", "a", "m"], ["s", "unused", "r"], {"z": "Zed"})
    train, test = torch.tensor([[3, 4, 0], [0, 0, 2], [2, 0, 2]]), torch.tensor([[2, 4, 3]])
    kg = KnowledgeGraph(names, train, test=test)
    data = kg.to_pyg(inverses=inverses, through="test")
    assert data.validate() and (data.num_nodes, data.num_edges) == (4, 8 if inverses else 4)
    assert data.edge_type[data.test_mask].tolist() == ([4, 5] if inverses else [2])
    assert data.edge_index[:, data.test_mask][:, 0].tolist() == [2, 3]
    back = KnowledgeGraph.load(data.clone())
    assert all(getattr(back, s).equal(getattr(kg, s)) for s in ("train", "valid", "test"))
    assert (shown(back), back.skipped) == (shown(kg), {})
    data = replace(kg, train=train[:1], test=test[:0]).to_pyg(inverses)
    del data.vocabulary
    assert named(KnowledgeGraph.load(data)) == {("3", "2", "0")}


@pytest.mark.parametrize("inverses", [False, True])
def test_pyg_data_holds_only_the_splits_that_were_asked_for(inverses):
    kg = KnowledgeGraph.load("countries")

    def facts(data):
        heads, tails = data.edge_index.tolist()
        relations = (data.edge_type * (1 if inverses else 2)).tolist()
        edges = zip(heads, relations, tails, strict=True)
        return {(t, r - 1, h) if r % 2 else (h, r, t) for h, r, t in edges}

    train, valid = ({*map(tuple, split.tolist())} for split in (kg.train, kg.valid))
    data = kg.to_pyg(inverses)
    assert facts(data) == train and data.train_mask.all() and not data.test_mask.any()
    assert facts(kg.to_pyg(inverses, through="valid")) == train | valid
