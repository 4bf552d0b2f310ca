"""Text tables: their variants give the clean result, and other text is refused with its cause."""

import gzip
import subprocess
import sys

import pytest

from qgraph import DataError, KnowledgeGraph
from qgraph.io.readers import limits, read

FACTS = {("Ada", "knows", "Bob"), ("Lee, Ann", "likes", "Café"), ("0102", "knows", "NA")}
ROWS = 'Ada,knows,Bob\n"Lee, Ann",likes,Café\n0102,knows,NA\n'
CLEAN = "head,relation,tail\n" + ROWS
TABS = "Ada\tknows\tBob\nLee, Ann\tlikes\tCafé\n0102\tknows\tNA\n"


def named(kg, split="train"):
    entities, relations = kg.vocabulary.entities.names, kg.vocabulary.relations.names
    rows = getattr(kg, split).tolist()
    assert all(relation % 2 == 0 for _, relation, _ in rows)
    return {(entities[h], relations[r // 2], entities[t]) for h, r, t in rows}


@pytest.fixture
def load(tmp_path):
    def load(content, name="facts.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return KnowledgeGraph.load(tmp_path / name, **options)

    return load


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        ROWS,
        TABS,
        TABS.replace("\t", ";"),
        TABS.replace("\t", " | "),
        TABS.replace("\n", "\t\n"),
        '"' + TABS.replace("\t", '"\t"').replace("\n", '"\n"')[:-1],
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\n\n  \n,,\n"),
        CLEAN.replace("Bob", "Bob,,"),
        'tail, relation, head\nBob , knows, Ada\nCafé, likes, "Lee, Ann" \nNA,knows,\t0102',
        'Ada  knows Bob\n "Lee, Ann" likes Café \n0102 knows NA',
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_variants_give_the_clean_result(load, text):
    kg = load(text)
    assert kg.vocabulary.entities.names == ["0102", "Ada", "Bob", "Café", "Lee, Ann", "NA"]
    assert kg.train.tolist() == [[0, 0, 5], [1, 0, 2], [4, 2, 3]]
    assert kg.skipped == {}


@pytest.mark.parametrize(
    ("text", "skipped"),
    [
        ("My graph\n\n" + CLEAN, {"lines above the table": 1}),
        ("My graph,,\nMade in May, by me, at home\n" + CLEAN, {"lines above the table": 2}),
        ("# made by me, today\n" + ROWS, {"lines above the table": 1}),
        (CLEAN + "# the end\n", {"comment lines": 1}),
        (CLEAN + CLEAN, {"repeated facts": 3, "repeated headers": 1}),
        (CLEAN + "Cy,knows,\n", {"rows with an empty cell": 1}),
    ],
)
def test_what_is_left_out_is_counted(load, text, skipped):
    kg = load(text)
    assert (named(kg), kg.skipped) == (FACTS, skipped)


@pytest.mark.parametrize(
    "text",
    [
        "OBJECT,Subject,predicate\nb,a,knows",
        "target,how,source\nb,knows,a",
        "entity2,entity1,relation\nb,a,knows",
        "Gene A,Gene B,Interaction Type\na,b,knows",
        'Title\nBy me\nToday\n"tail";"relation";"head"\n"b";"knows";"a"',
        "h,t,r\na,b,knows",
        ",head_id,tail_id,relation_id,weight\n0,a,b,knows,0.5",
        "source,subject,predicate,object\nwiki,a,knows,b",
        "drug,disease,relation\na,b,knows",
        "| tail | relation | head |\n|---|---|---|\n| b | knows | a |",
    ],
)
def test_the_header_decides_the_order(load, text):
    assert named(load(text)) == {("a", "knows", "b")}


@pytest.mark.parametrize(
    "rows",
    [
        [("e1", "r1", "e2"), ("e3", "r2", "e4")],
        [("node1", "knows", "node2")],
        [("s", "r", "t"), ("t", "r", "u")],
        [("source", "opposite", "target"), ("hot", "opposite", "cold")],
        [("nan", "null", "NA"), ("1.0", "null", "1.00"), ("#1", "null", "=1+1")],
        [("<script>", "is", "$x^$")],
        [('"Odd Al" Smith', "sang", '"Song"'), ('"open', "sang", 'size 12"')],
        [("Ada", "sang", '"Song"')],
    ],
)
def test_names_stay_as_they_are(load, rows):
    assert named(load("\n".join(map("\t".join, rows)), "facts.txt")) == set(rows)


def test_quoted_cells(load):
    assert named(load('"a ""b""",r,"two\nlines"\nc,r,12"')) == {
        ('a "b"', "r", "two\nlines"),
        ("c", "r", '12"'),
    }
    assert named(load('"a ""b"""\tr\tc')) == {('a "b"', "r", "c")}


def test_options(load):
    text = "Film,Year,Who,Role\nUp,2009,Ed,voiced_by\n"
    for columns in ("film, ROLE,Who", ["Film", 3, "Who"]):
        assert named(load(text, columns=columns)) == {("Up", "voiced_by", "Ed")}
    assert named(load(text, columns="0,3,2", header=True)) == {("Up", "voiced_by", "Ed")}
    assert named(load("head,relation,tail\na,r,b", columns=(2, 1, 0))) == {("b", "r", "a")}
    assert named(load("head,relation,tail", header=False)) == {("head", "relation", "tail")}
    assert named(load("a,b;c,d;e", separator=";")) == {("a,b", "c,d", "e")}


def test_a_header_in_unknown_words_is_not_taken_for_a_fact(load):
    rows = "".join(f"film{i % 11},{('by', 'with')[i % 2]},person{i % 7}\n" for i in range(30))
    with pytest.raises(DataError, match="line 1: 'Film', 'Role', 'Person' may be a header"):
        load("Film,Role,Person\n" + rows)
    assert named(load("Film,Role,Person\n" + rows, header=True)) == named(load(rows))
    assert len(load("Film,Role,Person\n" + rows, header=False).train) == 31
    for fact in ("Film,by,Person", "film3,Role,Person", "Film,Role,film3", "12,Role,13"):
        assert len(load(f"{fact}\n{rows}").train) == 31


def test_sif_lines_have_any_number_of_tails(load):
    kg = load("a pp b c\nd\nb pd c\n", "net.sif")
    assert named(kg) == {("a", "pp", "b"), ("a", "pp", "c"), ("b", "pd", "c")}
    assert kg.skipped == {"entities without facts": 1}


def test_numbers_keep_their_order(load):
    kg = load("".join(f"{i} 0 {i + 1}\n" for i in range(11)))
    assert kg.train.tolist() == [[i, 0, i + 1] for i in range(11)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no facts"),
        ("head,relation,tail\n", "no facts"),
        (CLEAN + "\nLee, Bo,likes,Ada\n", "line 6: expected 3 cells, found 4.*needs quotes"),
        ("a,r,b,\nc,r,d,\nLee, Bo,r,a,\n", "line 3: expected 3 cells"),
        (CLEAN + "Bo,likes", "line 5: expected 3 cells, found 2"),
        (CLEAN + '"Bo,likes,Ada\na,r,b', "line 5: a cell opens with a quote"),
        ("head,relation,tail\n1,a,r,b\n", "line 1: the header .* has 3 cells and line 2 has 4"),
        (ROWS + CLEAN, "line 4: .* looks like a header"),
        ("New York,Los Angeles\nSan Jose,El Paso", "line 1: .*edge list"),
        ("source,target,weight\na,b,1\n", "line 1: .*edge list"),
        ("a,b,0.5\nb,c,0.25\nc,a,1\n", "line 1: .*edge list with weights"),
        ("a,0.5,b\n", "line 1: .*edge list with weights"),
        ("a,b,knows\nb,c,knows\nc,a,likes\n", "line 1: .*another order"),
        ("".join(f"f{i},p{i},r{i % 3}\n" for i in range(50)), "line 1: .*50 relations"),
        ("".join(f"r{i % 9},e{i},e{i + 1}\n" for i in range(30)), "line 1: .*another order"),
        ("a,r,b,2020\n", "line 1: .*columns option"),
        ("head_id,head_name,relation,tail\n1,a,r,b", "line 1: .*columns option"),
        ("a,b;c,d;e", "separator option"),
        ("It was a dark night and\nthe rain fell on the town.\n", "line 1: .*prose"),
        ('[\n {"head": "a", "relation": "r", "tail": "b"]', "line 2: .*JSON"),
        ("<!DOCTYPE html>\n<p>a b c</p>", "HTML"),
        (b"PK\x03\x04\x14\x00", "spreadsheet"),
        (b"\x89PNG\r\n\x1a\n\0", "line 1: .*binary"),
        (CLEAN.encode("latin-1"), "line 3: .*save it as UTF-8"),
        (CLEAN.encode("utf-16-le"), "line 3: .*encoding option"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged gzip"),
    ],
)
def test_refusals_name_the_cause(load, content, message):
    with pytest.raises(DataError, match=message):
        load(content)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "head,relation"}, "three names"),
        ({"columns": "head,relation,tale"}, "no column 'tale'"),
        ({"columns": (0, 1, 3)}, "no column 3"),
        ({"columns": (0, 1, 1)}, "twice"),
        ({"separator": "::"}, "one ASCII character"),
        ({"labels": "no-such-file.tsv"}, "does not exist"),
    ],
)
def test_bad_options(load, options, message):
    with pytest.raises(DataError, match=message):
        load(CLEAN, **options)


def test_limits(load, monkeypatch):
    for size in (limits.NAME_BYTES + 1, 3 * limits.NAME_BYTES):
        with pytest.raises(DataError, match="limit of 100,000"):
            load(f"a,r,b\nc,r,{'x' * size}")
    monkeypatch.setattr(limits, "EXPANSION_FREE_BYTES", 1000)
    with pytest.raises(DataError, match="200 times its size"):
        load(gzip.compress(b"a,r,b\n" * 100_000))
    limits.check_ids(10**8, 400)
    with pytest.raises(DataError, match="limit"):
        limits.check_ids(10**8, 500)


def test_a_missing_file_is_a_data_error(tmp_path):
    with pytest.raises(DataError, match="absent.csv"):
        read(tmp_path / "absent.csv")


@pytest.mark.slow
def test_a_table_needs_no_graph_library(tmp_path):
    (tmp_path / "facts.csv").write_bytes(CLEAN.encode())
    script = (
        "import sys, qgraph; qgraph.KnowledgeGraph.load(sys.argv[1]);"
        "assert not {'pyoxigraph', 'networkx', 'torch_geometric'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "facts.csv"], check=True)
