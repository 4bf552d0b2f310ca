"""Small invented files in the shapes of real exports, each against its right reading."""

import csv
from pathlib import Path

import pytest

from qgraph import DataError, KnowledgeGraph
from tests.io.test_readers_tables import named

CASES = Path(__file__).parents[1] / "cases"
WILD = {
    ("otter", "eats", "trout"),
    ("heron", "eats", "trout"),
    ("trout", "eats", "mayfly"),
    ("otter", "lives_in", "river"),
    ("heron", "lives_in", "marsh"),
    ("trout", "lives_in", "river"),
}
with (CASES / "expected.tsv").open(encoding="utf-8") as file:
    ROWS = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
# Where a graph is not shown as WILD, these say what is renamed. None stands for another graph.
IDS = {"otter": "0", "heron": "1", "trout": "2", "mayfly": "3", "river": "4", "marsh": "5"}
NUMBERS = {"eats": "0", "lives_in": "1"}
SHOWN = {
    "06": {"eats": "voc:eats", "lives_in": "voc:lives_in"},
    "17_openke_small/": IDS | NUMBERS,
    "36": NUMBERS,
    "41": {"river": "river, upper"},
    "43": IDS | {"otter": "river otter", "heron": "grey heron", "trout": "brown trout"},
    "44": IDS | {"otter": "2", "trout": "brown trout"},
    **dict.fromkeys(["09", "37", "38", "39", "90", "93"]),
}


def shown(kg, split="train"):
    entities, relations = kg.vocabulary.entities, kg.vocabulary.relations
    rows = getattr(kg, split).tolist()
    return {(entities.label(h), relations.label(r // 2), entities.label(t)) for h, r, t in rows}


def case(row):
    return row["options"].removeprefix("labels=") if "labels=" in row["options"] else row["file"]


@pytest.mark.parametrize("row", [row for row in ROWS if row["facts"]], ids=case)
def test_each_case_reads_right(row):
    key, _, value = row["options"].partition("=")
    options = {"labels": {key: CASES / value}, "columns": {key: value}}.get(key, {})
    if case(row).startswith("42"):
        with pytest.raises(DataError, match="'Ada', 'relationship', 'Bob' may be a header"):
            KnowledgeGraph.load(CASES / row["file"])
        options = {"header": False}
    kg = KnowledgeGraph.load(CASES / row["file"], **options)
    counts = ["facts", "entities", "relations"]
    assert [kg.info()[count] for count in counts] == [int(row[count]) for count in counts]
    renamed = next((SHOWN[start] for start in SHOWN if case(row).startswith(start)), {})
    if renamed is not None and not case(row).startswith("42"):
        facts = {fact for fact in shown(kg) if fact[1] != "label"}
        assert facts == {tuple(renamed.get(name, name) for name in fact) for fact in WILD}


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("12_negated_rows.tsv", {}, 1),
        ("13_label_0_1.csv", {}, 2),
        ("13_label_0_1.csv", {"columns": "head,relation,tail"}, 2),
        ("35_flagged_splits", {"columns": "0,1,2"}, 1),
        ("35_flagged_splits", {}, 1),
    ],
)
def test_false_rows_are_counted(name, options, count):
    kg = KnowledgeGraph.load(CASES / name, **options)
    assert kg.skipped == {"rows marked false": count}
    assert named(kg, "test") == ({("heron", "eats", "mayfly")} if name[:2] == "35" else set())


@pytest.mark.parametrize(
    ("name", "columns", "first"),
    [
        ("26_id_and_name.tsv", ["subject_id", "predicate_id", "object_id"], "W:0"),
        ("27_x_y_columns.csv", ["x_index", "relation", "y_index"], "0"),
        ("18_apoc_export.csv", ["_start", "_type", "_end"], "0"),
        ("29_index_no_header.tsv", [1, 2, 3], "heron"),
        ("20_relative_iris.nq", [], "file:///wild/heron"),
    ],
)
def test_names_come_from_the_right_columns(name, columns, first):
    kg = KnowledgeGraph.load(CASES / name)
    assert (list(kg.columns.values()), kg.vocabulary.entities.names[0]) == (columns, first)


def test_rows_in_another_order_are_refused_like_their_file():
    path = CASES / "40_head_tail_relation.tsv"
    rows = [line.split("\t") for line in path.read_text().splitlines()]
    for source in (path, rows):
        with pytest.raises(DataError, match="another order"):
            KnowledgeGraph.load(source)
        assert named(KnowledgeGraph.load(source, columns="0,2,1")) == {
            (head, relation, tail) for head, tail, relation in rows
        }


def test_a_name_that_is_another_label_is_noted():
    labels = CASES / "44_label_is_another_id.tsv"
    entities = KnowledgeGraph.load(CASES / "facts_by_id.csv", labels=labels).vocabulary.entities
    assert entities.find("2") == 2
    assert "'brown trout'" in entities.ambiguity("2")
    assert "label of '0'" in entities.ambiguity("2")
    assert [entities.ambiguity(text) for text in ("0", "1", "brown trout", "eel")] == [None] * 4
