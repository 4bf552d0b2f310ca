"""Which files of a folder matter, and which reader each file needs."""

import re
from pathlib import Path

from qgraph.errors import DataError
from qgraph.io.readers import markup, rdf, records, sheets
from qgraph.io.readers.content import as_text, lines, read_bytes
from qgraph.io.readers.delimited import read_delimited
from qgraph.io.readers.frames import read_parquet
from qgraph.io.readers.headers import FactColumns, LabelColumns
from qgraph.io.readers.layout import find_layout
from qgraph.io.readers.options import Options
from qgraph.io.readers.triples import Triples

_SPLIT_STEMS = {
    "train": ("train", "training"),
    "valid": ("valid", "validation", "val", "dev"),
    "test": ("test", "testing"),
}
_OPENKE_STEMS = {split: (f"{split}2id",) for split in _SPLIT_STEMS}
_PARQUET = (".parquet", ".pq")
_JSON = (".json", ".jsonl", ".ndjson", ".jsonld")
# In a folder the suffix matters: train.py and train.log are not splits.
# The second group is a fallback, since a train.json beside a train.tsv is seldom the graph.
_SUFFIXES = (
    ("", ".csv", ".tsv", ".tab", ".txt", ".sif", ".dat", *_PARQUET, *rdf.SYNTAXES),
    (*_JSON, ".xlsx", ".graphml", ".rdf", ".owl", ".xml"),
)


def read_file(path: Path, options: Options, split: str = "train") -> Triples:
    """The facts of a ``split`` in a file of any format, or a table of labels for ``"labels"``."""
    wanted = LabelColumns() if split == "labels" else options.wanted(split)
    content, suffix = read_bytes(path), _unpacked_name(path).suffix
    if sheets.is_workbook(content):
        content, others = sheets.read_sheet(content, path, wanted, options.sheet)
        triples = _read_table(content, path, wanted, ",")
        triples.skipped["other sheets"] = others
        return triples
    options.refuse(f"{path}, which is not an xlsx workbook", "sheet")
    if suffix in _PARQUET or content.startswith(b"PAR1\x15"):
        return read_parquet(content, str(path), wanted)
    content = as_text(content, path, options.encoding)
    if options.separator:
        return _read_table(content, path, wanted, options.separator)
    if markup.XML.match(content):
        content, kind = markup.plain_xml(content, path)
        if kind == "graphml":
            return markup.read_graphml(content, path, wanted)
        syntax = "RDF_XML"
    elif records.is_json(content, suffix in _JSON):
        document = records.parse_json(content, str(path))
        if suffix != ".jsonld" and not rdf.is_json_ld(document):
            return records.read_document(document, str(path), wanted)
        syntax = "JSON_LD"
    elif not (syntax := rdf.find_syntax(content, suffix) or ""):
        return _read_table(content, path, wanted, None)
    options.refuse(f"{path}, which is RDF", "columns")
    return rdf.read_rdf(content, path, syntax, options.literals, split)


def _read_table(content: bytes, path: Path, wanted: FactColumns, separator: str | None) -> Triples:
    regular, layout = find_layout(content, str(path), wanted, separator)
    if not isinstance(wanted, LabelColumns):
        return read_delimited(regular, layout, path, wanted)
    if layout.dialect.separator == " " and not (layout.header and len(layout.header[1]) > 2):
        return _read_spaced_labels(content, path, layout.body[0][0] if layout.body else 1)
    table = read_delimited(regular, layout, path, wanted)
    table.reversed_columns = [] if layout.header else table.columns[::-1]
    return table


def _read_spaced_labels(content: bytes, path: Path, start: int) -> Triples:
    """A name is the first word of its line, or the last, and all the rest is its label."""
    word, text = r'("[^"]*"|\S+)', r"(\S.*)"
    rows = [line.strip() for line in lines(content)][start - 1 :]

    def read(pattern: str, order: tuple[int, int]) -> Triples:
        found = filter(None, map(re.compile(pattern).fullmatch, rows))
        cells = [[re.sub(r'^"(.*)"$', r"\1", cell) for cell in match.groups()] for match in found]
        return Triples.of_rows(str(path), cells, order)

    table = read(rf"{word}\s+{text}", (0, 1))
    if any(rows) and not len(table):
        raise DataError(f"{path}, line {start}: this is not {LabelColumns.needs}")
    table.reversed_columns = read(rf"{text}\s{word}", (1, 0)).columns
    return table


def _unpacked_name(path: Path) -> Path:
    return Path(path.name.lower().removesuffix(".gz"))


def find_splits(folder: Path) -> dict[str, Path]:
    """The file of each split that a folder has."""
    for table in (_SPLIT_STEMS, _OPENKE_STEMS):
        found = {split: _find(folder, stems) for split, stems in table.items()}
        if found["train"]:
            return {split: file for split, file in found.items() if file}
    raise DataError(
        f"the folder {folder} has no training split, such as train.tsv or train.ttl.gz: "
        "add one, or give the path of a single file"
    )


def find_labels(folder: Path) -> list[tuple[Path, str | None]]:
    """A folder's files of labels, each with the kind of name that it is for, if only for one."""
    stems = {"labels": None, "entity_labels": "entities", "relation_labels": "relations"}
    if _find(folder, _OPENKE_STEMS["train"]) and not _find(folder, _SPLIT_STEMS["train"]):
        stems = {"entity2id": "entities", "relation2id": "relations"} | stems
    return [(file, kind) for stem, kind in stems.items() if (file := _find(folder, (stem,)))]


def _find(folder: Path, stems: tuple[str, ...]) -> Path | None:
    named = [file for file in sorted(folder.iterdir()) if _unpacked_name(file).stem in stems]
    for suffixes in _SUFFIXES:
        files = [f for f in named if _unpacked_name(f).suffix in suffixes and not f.is_dir()]
        if len(files) > 1:
            names = " and ".join(file.name for file in files)
            raise DataError(f"the folder {folder} has {names}: keep only one of them there")
        if files:
            return files[0]
    return None
