"""RDF, Parquet, folders, labels and graphs held in memory."""

import gzip
import sys
from dataclasses import replace

import networkx as nx
import pandas as pd
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet
from torch_geometric.data import Data, HeteroData

from qgraph import DataError, KnowledgeGraph
from qgraph.io import betae
from qgraph.io.betae import write_graph
from qgraph.io.readers import read
from tests.io.test_readers_tables import named

TURTLE = """\
@prefix : <http://a.example/> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:ada :knows <http://b.example/ns#ada>, <http://a.example/Caf%C3%A9> ;
    rdfs:label "Adele"@de, "Ada L."@en ;
    :born "01815"^^<http://www.w3.org/2001/XMLSchema#integer> ;
    :owns [ :knows :ada ] .
"""
A = "http://a.example/"


def write(folder, files):
    for name, text in files.items():
        pack = gzip.compress if name.endswith(".gz") else bytes
        (folder / name).write_bytes(pack(text.encode()))
    return folder / name


@pytest.mark.parametrize("name", ["graph.ttl", "graph.TTL.gz", "graph.txt"])
def test_turtle(tmp_path, name):
    kg = read(write(tmp_path, {name: TURTLE}))
    assert named(kg) == {
        (A + "ada", A + "knows", "http://b.example/ns#ada"),
        (A + "ada", A + "knows", A + "Caf%C3%A9"),
        (A + "ada", A + "owns", "_:b1"),
        ("_:b1", A + "knows", A + "ada"),
    }
    entities = kg.vocabulary.entities
    assert [entities.label(i) for i in range(4)] == ["_:b1", "Café", "Ada L.", "ada"]
    assert kg.vocabulary.relations.find("owns") == 1
    assert (kg.skipped, kg.info()["values"]) == ({}, 3)


def test_a_benchmark_keeps_the_labels_of_an_entity_and_a_relation_with_one_name(tmp_path):
    labels = {"entities": {"0": "otter"}, "relations": {"0": "eats"}}
    kg = KnowledgeGraph.load([(a, "0", b) for a in "012" for b in "012"], labels=labels)
    betae.write_graph(tmp_path, kg.hold_out("valid", 1).hold_out("test", 1))
    names = KnowledgeGraph.load(tmp_path).vocabulary
    assert (names.entities.label(0), names.relations.label(0)) == ("otter", "eats")


def test_literals_can_be_kept(tmp_path):
    kg = read(write(tmp_path, {"graph.ttl": TURTLE}), literals=True)
    assert (A + "ada", A + "born", "01815") in named(kg)


@pytest.mark.parametrize("name", ["graph.nt", "graph.nq.gz", "graph"])
def test_line_based_rdf(tmp_path, name):
    text = f'<{A}a> <{A}r> _:x .\r<{A}a> <{A}r> _:x <{A}g> .\n\n_:x <{A}n> "x" .'
    kg = read(write(tmp_path, {name: text}))
    assert named(kg) == {(A + "a", A + "r", "_:x")}
    assert kg.skipped == {"repeated facts": 1}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.ttl", TURTLE + "x:a :r :b .", "line 7: .*not been declared"),
        ("g.ttl", TURTLE + ":a :r " + "[ :r " * 5000, "line 7: .*not valid Turtle"),
        ("g.ttl", TURTLE + ":a :r " + "<<( :a :r " * 2000, "nested in one another"),
        ("g.nt", f"<{A}a> <{A}r> <{A}b> .\n\n<{A}a> <{A}r> .\n", "line 3: .*N-Triples"),
        ("g.nt", "# nothing", "no facts"),
    ],
    ids=["prefix", "nesting", "triples", "statement", "empty"],
)
def test_bad_rdf(tmp_path, name, text, message):
    with pytest.raises(DataError, match=message):
        read(write(tmp_path, {name: text}))


def test_rdf_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyoxigraph", None)
    with pytest.raises(DataError, match=r"\[rdf\]"):
        read(write(tmp_path, {"graph.ttl": TURTLE}))


def test_typed_tables(tmp_path):
    columns = {"Object": [7, None, 9], "Subject": [" a", "b", "NA"], "Predicate": ["r", "r", "s"]}
    table, path = pa.table(columns), tmp_path / "facts"
    parquet.write_table(table, path, row_group_size=2)
    frame = pd.DataFrame(columns)
    for source in (table, path, frame, frame.astype("category")):
        kg = read(source)
        assert named(kg) == {("a", "r", "7"), ("NA", "s", "9")}
        assert kg.skipped == {"rows with an empty cell": 1}
    assert named(read(pd.DataFrame([["a", "r", 1], [2, "r", "a"]]))) == {
        ("a", "r", "1"),
        ("2", "r", "a"),
    }
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DataError, match="damaged Parquet"):
        read(path)


def test_folder(tmp_path):
    files = {
        "Train.tsv.gz": "a\tr\tb\nb\tr\tc\n",
        "dev.csv": "a,r,b\na,r,c\nz,r,a\n",
        "test.txt": "a r c\nc r a\nc s a\n",
        "labels.tsv": "a\tAda\nr\tknows, well\nq\tunused\n",
        "test-queries.tsv": "?",
        "train.py": "pass",
        "README": "Words.",
    }
    write(tmp_path, files)
    kg = read(str(tmp_path), labels={"b": "Bob"})
    assert named(kg) == {("a", "r", "b"), ("b", "r", "c")}
    assert (named(kg, "valid"), named(kg, "test")) == ({("a", "r", "c")}, {("c", "r", "a")})
    assert kg.vocabulary.entities.labels == {"a": "Ada", "b": "Bob"}
    assert kg.vocabulary.relations.labels == {"r": "knows, well"}
    assert kg.skipped == {
        "repeated facts": 2,
        "valid facts with an entity or relation not in train": 1,
        "test facts with an entity or relation not in train": 1,
    }


def test_a_folder_needs_one_training_file(tmp_path):
    write(tmp_path, {"test.txt": ""})
    with pytest.raises(DataError, match="no training split"):
        read(tmp_path)
    write(tmp_path, {"train.txt": "a r b"})
    assert read(tmp_path).test.shape == (0, 3)
    write(tmp_path, {"train.csv": "a,r,b"})
    with pytest.raises(DataError, match="train.csv and train.txt"):
        read(tmp_path)


def test_a_benchmark_folder_keeps_its_labels(tmp_path):
    kg = read([("a", "r", "b")], labels={"a": "Ada", "r": "knows"})
    write_graph(tmp_path, replace(kg, valid=kg.train.flip(1), test=kg.train * 0))
    kg = read(tmp_path)
    assert named(kg) == {("a", "r", "b")}
    assert (kg.vocabulary.entities.label(0), kg.vocabulary.relations.label(0)) == ("Ada", "knows")


@pytest.mark.parametrize(
    "text",
    [
        "urn:a\tAda, L.\nurn:a\tlater\n",
        'Label,note,ID\n"Ada, L.",x,urn:a\n',
        'name,label\nurn:a,"Ada, L."\n',
        '<urn:a> <http://www.w3.org/2000/01/rdf-schema#label> "Ada, L." .',
    ],
)
def test_labels_files(tmp_path, text):
    kg = read([("urn:a", "r", "b")], labels=write(tmp_path, {"names.txt": text}))
    assert kg.vocabulary.entities.labels == {"urn:a": "Ada, L."}


def test_tuples():
    kg = read(iter([("a", "r", 1), ["head", "relation", "tail"], ("a", "r", None)]))
    assert named(kg) == {("a", "r", "1"), ("head", "relation", "tail")}
    assert read(kg) is kg
    assert named(read(torch.tensor([[0, 1, 5]]), columns=(0, 2, 1))) == {("0", "5", "1")}


@pytest.mark.parametrize(
    "source",
    [None, 3, {}, [], ["abc"], [("a", "b")], [("a", "r", "\ud800")], nx.path_graph(2), Data()],
)
def test_objects_that_hold_no_triples(source):
    with pytest.raises(DataError):
        read(source)


def test_networkx():
    graph = nx.MultiDiGraph([("a", "b", "knows"), ("a", "b", "likes")])
    graph.add_nodes_from([("a", {"label": "Ada"}), "alone"])
    kg = read(graph)
    assert named(kg) == {("a", "knows", "b"), ("a", "likes", "b")}
    assert kg.vocabulary.entities.labels == {"a": "Ada"}
    assert kg.skipped == {"entities without facts": 1}
    graph = nx.Graph([(1, 2, {"relation": "near", "how": "by road", "weight": 3})])
    assert named(read(graph)) == {("1", "near", "2"), ("2", "near", "1")}
    assert read(graph, columns="source,how,target").vocabulary.relations.names == ["by road"]


def test_pyg():
    edges, types = torch.tensor([[0, 1, 2], [1, 2, 0]]), torch.tensor([0, 1, 1])
    data = Data(edge_index=edges, edge_type=types, num_nodes=3)
    assert read(data).train.tolist() == [[0, 0, 1], [1, 2, 2], [2, 2, 0]]
    data.train_mask, data.val_mask = torch.tensor([[True, True, False], [False, False, True]])
    assert read(data).valid.tolist() == [[2, 2, 0]]
    data = Data(train_edge_index=edges[:, :2], train_edge_type=types[:2], num_nodes=3)
    data.test_edge_index, data.test_edge_type = edges[:, 2:], types[2:]
    assert read(data).test.tolist() == [[2, 2, 0]]
    typed = HeteroData()
    typed["user", "rates", "film"].edge_index = torch.tensor([[0], [0]])
    assert named(read(typed)) == {("user:0", "rates", "film:0")}
