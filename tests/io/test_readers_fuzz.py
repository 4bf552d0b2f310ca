"""Seeded properties: written tables come back whole, and damaged files raise only DataError."""

import csv
import gzip
import io
import os
import random

import pyarrow as pa
import pytest
from pyarrow import parquet

from qgraph import DataError
from qgraph.io.readers import read
from tests.io.test_readers_formats import GRAPHML, JSON_FORMS, RDF_FORMS, workbook
from tests.io.test_readers_sources import TURTLE
from tests.io.test_readers_tables import CLEAN, TABS, named

ROUNDS = int(os.environ.get("QGRAPH_FUZZ_ROUNDS", "40"))
PIECES = [
    "a",
    "B",
    "é",
    "語",
    "0",
    "07",
    "NA",
    "nan",
    " ",
    ",",
    ";",
    "|",
    '"',
    "'",
    "#",
    "\\",
    "\n",
]
NOISE = [*(p.encode() for p in [*PIECES, *"\t\r\0<>[]()._:@", "head", "^^", '"""']), b"\xff"]


def test_written_tables_come_back(tmp_path):
    rng, path = random.Random(0), tmp_path / "facts.csv"

    def name():
        return "".join(rng.choices(PIECES, k=rng.randint(1, 4))).strip() or "x"

    for _ in range(ROUNDS):
        rows = [(name(), rng.choice(["is", "part of"]), name()) for _ in range(rng.randint(1, 9))]
        order, text = rng.sample(range(3), 3), io.StringIO()
        writer = csv.writer(
            text,
            delimiter=rng.choice(",;|"),
            quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            lineterminator=rng.choice(["\n", "\r\n"]),
        )
        writer.writerows([row[i] for i in order] for row in [("Head", "Relation", "Tail"), *rows])
        path.write_bytes(text.getvalue().encode())
        kg, backwards = read(path), read(rows[::-1])
        assert named(kg) == set(rows), text.getvalue()
        assert kg.train.equal(backwards.train)


def as_parquet():
    buffer = io.BytesIO()
    parquet.write_table(pa.table({"s": ["a", "b"], "p": ["r", "r"], "o": [1, 2]}), buffer)
    return buffer.getvalue()


SAMPLES = {  # Each has its content and its number of facts.
    "facts.csv": (CLEAN.encode(), 3),
    "facts.tsv": (TABS.encode(), 3),
    "facts.sif": (b"a pp b c\nb pd c\nd\n", 3),
    "facts.csv.gz": (gzip.compress(CLEAN.encode(), mtime=0), 3),
    "facts.ttl": (TURTLE.encode(), 4),
    "facts.nq": (b'<urn:a> <urn:r> _:b <urn:g> .\n_:b <urn:n> "\\u00e9"@fr .\n', 1),
    "facts.parquet": (as_parquet(), 2),
    "facts.xlsx": (workbook(Facts=[["s", "p", "o"], ["a", "r", 1]]), 1),
    "facts.graphml": (GRAPHML.encode(), 2),
    **{name: (text.encode(), 2) for name, text in (JSON_FORMS | RDF_FORMS).items()},
}


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        at, noise = rng.randint(0, len(content)), rng.choice(NOISE)
        content[at : at + rng.choice([0, len(noise), len(noise), 12])] = noise
    return bytes(content)


def attempt(source, **options):
    """The graph, or None if it is refused. Any other exception fails the test."""
    try:
        return read(source, **options)
    except DataError:
        return None


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.slow
def test_damage_raises_only_data_errors(tmp_path, name):
    rng, path = random.Random(name), tmp_path / name
    content, count = SAMPLES[name]
    path.write_bytes(content)
    assert len(read(path).train) == count
    for _ in range(ROUNDS):
        path.write_bytes(damaged(content, rng))
        options = rng.choice([{}, {}, {"columns": "2,1,0"}, {"header": True}, {"literals": True}])
        if kg := attempt(path, **options):
            assert len(named(kg)) == len(kg.train) > 0
            assert all(kg.vocabulary.entities.names)
        if rng.random() < 0.2:
            attempt([("a", "r", "b")], labels=path)


@pytest.mark.parametrize("separator", ",\t;")
@pytest.mark.slow
def test_damage_to_one_row_spares_the_others(tmp_path, separator):
    """Noise with no meaning in a table must be read, and other noise must not spread."""
    rng, path = random.Random(separator), tmp_path / "facts.txt"
    rows = [(f"e{i}", f"r{i % 2}", f"e{i + 1}") for i in range(9)]
    for _ in range(3 * ROUNDS):
        lines = [separator.join(row) for row in [("head", "relation", "tail"), *rows]]
        hit, noise = rng.randrange(len(rows)), rng.choice(PIECES)
        line, at = lines[1 + hit], rng.randint(0, 8)
        lines[1 + hit] = line[:at] + noise + line[at:]
        path.write_bytes("\n".join(lines).encode())
        if noise not in (separator, '"', "\n"):
            expected = {tuple(cell.strip() for cell in row.split(separator)) for row in lines[1:]}
            assert named(read(path)) == expected
        elif kg := attempt(path):
            assert named(kg) >= {*rows} - {rows[hit]}
            assert len(kg.train) + sum(kg.skipped.values()) >= len(rows)
