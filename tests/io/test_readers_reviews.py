"""Rows that are no facts: those that a reviewer did not accept, and a short table's header."""

import pytest

import qgraph
from qgraph import DataError, KnowledgeGraph
from tests.io.test_readers_cases import CASES
from tests.io.test_readers_columns import table  # noqa: F401
from tests.io.test_readers_tables import load, named  # noqa: F401

# ruff: noqa: F811
SHEET = (CASES / "93_reviewed.csv").read_text()
ACCEPTED = {("otter", "eats", "frog"), ("heron", "lives_in", "marsh")}
BODY = "otter,eats,trout\nheron,eats,trout\ntrout,lives_in,river\n"


@pytest.mark.parametrize(
    "words",
    [
        {},
        {"decision": "Verdict", "accept": "Accepted ", "reject": "REJECTED"},
        {"decision": "Reviewer decision", "accept": "yes", "reject": "no"},
        {"accept": "1", "reject": "0"},
        {"accept": "TRUE", "reject": "FALSE", "decision": "accepted"},
        {"decision": "review_status", "accept": "approved", "river,": "river,pending"},
        {"head,relation,tail": "source,how,target"},
        {"head,relation,tail": "who,how,what"},
    ],
)
@pytest.mark.parametrize("options", [{}, {"columns": "0,1,2"}])
def test_only_accepted_rows_are_facts(table, words, options):
    text = SHEET
    for word, other in words.items():
        text = text.replace(word, other)
    kg = table(text, **options)
    assert named(kg) == ACCEPTED
    assert kg.skipped == {"rows marked rejected": 1, "rows without a decision": 1}


def test_decisions_count_in_short_rows_far_down_and_without_a_header(load):
    blank = "".join(f"e{i},eats,frog\n" for i in range(300))
    header, _, rows = SHEET.partition("\n")
    assert named(load(f"{header}\n{blank}{rows}")) == ACCEPTED
    assert named(load(rows, columns="0,1,2")) == ACCEPTED


def test_a_model_is_not_trained_on_rejected_rows():
    graph = qgraph.train(CASES / "93_reviewed.csv", dim=4, epochs=1).graph
    assert named(graph) | named(graph, "valid") == ACCEPTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SHEET.replace("reject", "maybe"), "'decision' says which rows are facts.*'maybe'"),
        (SHEET.replace("decision", "status"), "'status' accepts or rejects"),
        (SHEET.replace("decision", "review").replace("river,", "river,?"), r"holds '\?'"),
        (SHEET.replace("decision", "todo").replace("reject", ""), "'todo' accepts or rejects"),
        (SHEET.replace("accept", ""), "no facts.*rows without a decision: 3"),
    ],
)
def test_unclear_decisions_are_refused(table, text, message):
    with pytest.raises(DataError, match=message):
        table(text)


@pytest.mark.parametrize(
    "text",
    [
        "source,decision,target\na,r,b",
        "head,relation,tail,review\na,r,b,a fine film",
        "head,relation,tail,status\na,r,b,approved",
    ],
)
def test_other_columns_are_no_decisions(table, text):
    assert named(table(text)) == {("a", "r", "b")}


@pytest.mark.parametrize("count", [1, 2, 6])
def test_a_header_in_another_language_is_read(table, count):
    lines = (CASES / "90_short_table_other_header.csv").read_text("utf-8").splitlines()[: count + 1]
    assert named(table("\n".join(lines))) == {tuple(line.split(",")) for line in lines[1:]}


@pytest.mark.parametrize(
    "text",
    [
        "Animal,Link,Thing\n" + BODY,
        "Tier (Art),Bezug,Ziel\n" + BODY,
        "जानवर,रिश्ता,चीज़\n" + BODY,
        "Tier,Beziehung,Ziel\notter,eats,trout\n",
        "thing1,how,thing2\notter,eats,trout\n",
        "who,how,whom\nQ1,P1,Q2\n",
    ],
)
@pytest.mark.parametrize("options", [{}, {"columns": "0,1,2"}])
def test_a_short_tables_header_is_never_a_fact(load, text, options):
    rows = [tuple(line.split(",")) for line in text.splitlines()]
    with pytest.raises(DataError, match="line 1: .* may be a header"):
        load(text, **options)
    assert named(load(text, header=True)) == set(rows[1:])
    assert named(load(text, header=False)) == set(rows)


@pytest.mark.parametrize(
    "text",
    [
        "Ada,knows,Bob\notter,eats,trout",
        "Ada,feeds,otter\n" + BODY,
        "e1,r1,e2\ne3,r2,e4\ne4,r2,e5",
        "张三,关系,李四\n王五,关系,赵六",
    ],
)
def test_a_short_tables_first_fact_is_kept(load, text):
    assert named(load(text)) == {tuple(line.split(",")) for line in text.splitlines()}


def test_words_above_numbers_are_refused():
    path = CASES / "91_words_above_numbers.csv"
    rows = [line.split(",") for line in path.read_text().splitlines()]
    for source in (path, rows[:2]):
        with pytest.raises(DataError, match="words above columns of numbers"):
            KnowledgeGraph.load(source)
    assert named(KnowledgeGraph.load(path, columns=rows[0])) == set(map(tuple, rows[1:]))
