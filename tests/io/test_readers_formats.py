"""JSON, xlsx, GraphML, the forms of RDF, and text in other encodings."""
# ruff: noqa: F811

import io
import json
import zipfile

import networkx as nx
import pandas as pd
import pytest

from qgraph import DataError
from tests.io.test_readers_cases import shown
from tests.io.test_readers_tables import load, named  # noqa: F401

FACTS = {("a", "r", "b"), ("b", "s", "7")}
RECORDS = [{"tail": "b", "head": "a", "relation": "r"}, {"head": "b", "relation": "s", "tail": 7}]
EDGES = [{"source": "a", "target": "b", "type": "r"}, {"source": "b", "target": 7, "type": "s"}]
JSON_FORMS = {
    "records.json": json.dumps(RECORDS, indent=1),
    "records.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "fenced.jsonl": "\n".join(["```json", "// made today", *map(json.dumps, RECORDS), "```"]),
    "rows.json": json.dumps(sorted(FACTS)),
    "rows.txt": "\n".join(map(json.dumps, [("head", "relation", "tail"), *sorted(FACTS)])),
    "wrapped.json": json.dumps({"made": "today", "triples": RECORDS}),
    "columns.json": pd.DataFrame(RECORDS).to_json(),
    "split.json": pd.DataFrame(RECORDS).to_json(orient="split"),
    "links.json": json.dumps({"nodes": [{"id": "a"}], "links": EDGES}),
    "cytoscape.json": json.dumps({"elements": {"edges": [{"data": edge} for edge in EDGES]}}),
}
X = "http://x.example/"
RDF = f'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:x="{X}"'
RDF_FORMS = {
    "graph.owl": f"""<?xml version="1.0"?><!DOCTYPE rdf:RDF [<!ENTITY x "{X}">]>
        <rdf:RDF {RDF}><rdf:Description rdf:about="&x;a"><x:n>text</x:n><x:r>
        <rdf:Description rdf:about="&x;b"><x:s rdf:resource="&x;7"/></rdf:Description>
        </x:r></rdf:Description></rdf:RDF>""",
    "graph.trig": f'@prefix : <{X}> . :a :n "text" . :g {{ :a :r :b }} :h {{ :b :s :7 }}',
    "graph.jsonld": json.dumps(
        {
            "@context": {"@vocab": X, "@base": X},
            "@id": "a",
            "n": "text",
            "r": {"@id": "b", "s": {"@id": "7"}},
        }
    ),
}
GRAPHML = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="n" for="node" attr.name="name" attr.type="string"/>
<key id="l" for="edge" attr.name="label" attr.type="string"><default>s</default></key>
<graph edgedefault="directed"><node id="n0"><data key="n">a</data></node>
<edge id="e0" source="n0" target="b"><data key="l">r</data></edge>
<edge id="e1" source="b" target="7"/></graph></graphml>"""


def workbook(**sheets):
    """The least that makes an xlsx file. A sheet is rows of cells, or its own XML."""
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def cell(at, value):
        if isinstance(value, str):
            return f'<c r="{at}" t="inlineStr"><is><t>{value}</t></is></c>'
        return f'<c r="{at}"><v>{value}</v></c>'

    def links(*targets):
        items = "".join(
            f'<Relationship Id="r{i}" Type="{kinds}/{kind}" Target="{target}"/>'
            for i, (kind, target) in enumerate(targets)
        )
        return f"<Relationships>{items}</Relationships>"

    listed = "".join(f'<sheet name="{name}" r:id="r{i}"/>' for i, name in enumerate(sheets))
    files = {
        "_rels/.rels": links(("officeDocument", "xl/workbook.xml")),
        "xl/workbook.xml": f'<workbook xmlns:r="{kinds}"><sheets>{listed}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": links(
            *(("worksheet", f"worksheets/{s}.xml") for s in sheets)
        ),
    }
    for name, rows in sheets.items():
        if not isinstance(rows, str):
            cells = (
                "".join(cell(f"{column}{i}", x) for column, x in zip("ABCDE", row, strict=False))
                for i, row in enumerate(rows, 1)
            )
            rows = "".join(f'<row r="{i}">{row}</row>' for i, row in enumerate(cells, 1))
        files[f"xl/worksheets/{name}.xml"] = f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return content.getvalue()


@pytest.mark.parametrize("name", JSON_FORMS)
def test_json(load, name):
    assert named(load(JSON_FORMS[name], name)) == FACTS


def test_json_keeps_numbers_labels_and_verdicts(load):
    row = '{"head": {"id": 1.10, "name": "a"}, "rel": "r", "tail": {"id": %s}, "negated": %s}\n'
    kg = load(row % (2, "false") + row % (3, "true") + row % ("null", "null"))
    assert (named(kg), shown(kg)) == ({("1.10", "r", "2")}, {("a", "r", "2")})
    assert kg.skipped == {"rows marked false": 1, "rows with an empty cell": 1}
    graph = {"directed": False, "nodes": [{"id": "a", "name": "Ada"}], "edges": EDGES[:1]}
    assert shown(load(json.dumps(graph))) == {("Ada", "r", "b"), ("b", "r", "Ada")}


@pytest.mark.parametrize("name", RDF_FORMS)
@pytest.mark.parametrize("suffix", ["", ".txt"])
def test_forms_of_rdf(load, name, suffix):
    kg = load(RDF_FORMS[name], name + suffix)
    assert named(kg) == {tuple(X + name for name in fact) for fact in FACTS}
    assert (shown(kg), kg.skipped) == (FACTS, {}) and kg.values.relations


def test_graphml(load):
    assert shown(load(GRAPHML)) == FACTS
    keyed = nx.MultiDiGraph([("a", "b", "r"), ("b", "c", "r"), ("a", "b", "s")])
    assert named(load("\n".join(nx.generate_graphml(keyed)))) == {
        (u, key, v) for u, v, key in keyed.edges
    }
    with pytest.raises(DataError, match="which edge attribute"):  # Edge ids are no relations.
        load(GRAPHML.replace('"label"', '"colour"'))


def test_xlsx(load, tmp_path):
    rows = [["My graph"], [], ["Tail", "Head", "Relation"], ["b", "a", "r"], [7, "b", "s"]]
    nodes = [["id", "name"], ["a", "Ada"]]
    kg = load(workbook(Notes=[["Made today"]], Nodes=nodes, Edges=rows), "book.xlsx")
    assert (named(kg), kg.skipped) == (FACTS, {"lines above the table": 1, "other sheets": 2})
    kg = kg.load(kg, labels=tmp_path / "book.xlsx")
    assert kg.vocabulary.entities.labels == {"a": "Ada"}
    two = workbook(Old=rows[:-1], New=rows)
    with pytest.raises(DataError, match="'Old', 'New': choose one with the sheet option"):
        load(two)
    assert named(load(two, sheet="new")) == FACTS


@pytest.mark.parametrize(
    ("name", "written", "option"),
    [
        ("Café €", "cp1252", "windows-1252"),
        ("水獭", "gbk", "gbk"),
        ("水獭", "utf-16-be", "utf-16-be"),
        ("水獭", "utf-16", None),
        ("水獭", "utf-8-sig", "gbk"),
    ],
)
def test_encodings(load, tmp_path, name, written, option):
    (tmp_path / "names.csv").write_bytes(f"b,{name}!\n".encode(written))
    kg = load(f"{name},r,b\n".encode(written), encoding=option, labels=tmp_path / "names.csv")
    assert shown(kg) == {(name, "r", f"{name}!")}


@pytest.mark.parametrize("encoding", ["gbk", "iso-8859-1", "utf-16"])
def test_xml_states_its_encoding(load, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>' + GRAPHML.replace(">a<", ">é<")
    assert ("é", "r", "b") in shown(load(text.encode(encoding)))


LAUGHS = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(9))


def with_entities(entities, text):
    about = f'<rdf:Description rdf:about="a"><x:r rdf:resource="b"/><x:n>{text}</x:n>'
    return f"<!DOCTYPE r [{entities}]><rdf:RDF {RDF}>{about}</rdf:Description></rdf:RDF>"


def test_unused_entities_are_not_expanded(load):
    assert shown(load(with_entities(LAUGHS, "text"))) == {("a", "r", "b")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_entities(LAUGHS.replace("ha", "ha" * 500), "&e9;"), "amplification"),
        (with_entities('<!ENTITY e SYSTEM "other.txt">', "&e;"), "never opened"),
        ('{"@context": "context.jsonld", "@id": "a"}', "nothing is fetched"),
        (RDF_FORMS["graph.owl"][:-10], "line 4: this is not valid XML"),
        ('<?xml version="1.0"?><gexf/>', "neither RDF/XML nor GraphML"),
        ('[["a", "r", ' + "[" * 100_000, "nested too deeply"),
        ('[{"head": "a", "relation": "r", "tail": ["b", "c"]}]', "is a list"),
        ('{"a": ["b"], "b": ["c"], "c": ["a"]}', "do not say which"),
        (workbook(S=[["a", "r", "b"]])[:-30], "damaged workbook"),
        (workbook(S='<row><c r="XFD1048576"><v>1</v></c></row>'), "past the limit"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "xlsx",
)
def test_refusals(load, content, message):
    with pytest.raises(DataError, match=message):
        load(content)
