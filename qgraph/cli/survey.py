"""``qgraph suggest``, ``audit``, ``similar``, ``score`` and ``embeddings``."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from qgraph.cli.common import Csv, Device, Json, ModelFolder, one_format, open_model, write_csv
from qgraph.cli.reading import Reading, takes_reading_options
from qgraph.errors import QGraphError

if TYPE_CHECKING:
    from qgraph.survey.results import Edges, Neighbours

Folder = Annotated[
    Path | None, Argument(help="A folder that 'qgraph train' wrote. [default: the embedded model]")
]
Relations = Annotated[
    list[str] | None, Option("--relation", help="Only this one. May be repeated.")
]
Top = Annotated[int, Option(help="How many. 0 is all.")]


def _either(folder: Path | None, model: Path | None) -> Path | None:
    if folder and model:
        raise QGraphError("name the model once: as an argument or with --model")
    return folder or model


def _show(found: Edges | Neighbours, as_json: bool, as_csv: bool) -> None:
    if as_csv:
        write_csv([found.columns, *(row.values() for row in found.records())])
        print(*found.notes, sep="\n", end="\n" * bool(found.notes), file=sys.stderr)
    else:
        print(json.dumps(found.to_dict()) if as_json else found)


def suggest(
    folder: Folder = None,
    model: ModelFolder = None,
    relation: Relations = None,
    top: Top = 100,
    rows: Annotated[int | None, Option(help="Pairs of a head and a relation to search.")] = None,
    as_json: Json = False,
    as_csv: Csv = False,
    device: Device = "auto",
) -> None:
    """List the likeliest missing facts, with reasons."""
    one_format(as_json, as_csv)
    loaded = open_model(_either(folder, model), device)
    _show(loaded.suggest(relation, top or None, rows), as_json, as_csv)


def audit(
    folder: Folder = None,
    model: ModelFolder = None,
    relation: Relations = None,
    top: Top = 100,
    as_json: Json = False,
    as_csv: Csv = False,
    device: Device = "auto",
) -> None:
    """List the recorded facts with the least support, with reasons."""
    one_format(as_json, as_csv)
    _show(open_model(_either(folder, model), device).audit(relation, top or None), as_json, as_csv)


def similar(
    entity: Annotated[str, Argument(help="A name or a label.")],
    model: ModelFolder = None,
    top: Top = 10,
    as_json: Json = False,
    as_csv: Csv = False,
    device: Device = "auto",
) -> None:
    """List the entities that are most like one."""
    one_format(as_json, as_csv)
    _show(open_model(model, device).similar(entity, top or None), as_json, as_csv)


@takes_reading_options
def score(
    reading: Reading,
    file: Annotated[str, Argument(help="Facts, as 'qgraph train' takes them.")],
    model: ModelFolder = None,
    as_json: Json = False,
    as_csv: Csv = False,
    device: Device = "auto",
) -> None:
    """Score the facts of a file, in its order. Recorded ones get 1."""
    from qgraph.asking.reasons import to_edge
    from qgraph.io.readers.ordered import read_in_order
    from qgraph.survey.results import Edges

    one_format(as_json, as_csv)
    loaded = open_model(model, device)
    facts = read_in_order(file, loaded.vocabulary, **reading)
    found = zip(facts.tolist(), loaded.score_facts(facts).tolist(), strict=True)
    edges = tuple(to_edge(fact, loaded.vocabulary, value, value == 1) for fact, value in found)
    _show(Edges("Scores", edges), as_json, as_csv)


def embeddings(
    entities: Annotated[list[str] | None, Argument(help="Names or labels. [default: all]")] = None,
    model: ModelFolder = None,
    as_json: Json = False,
) -> None:
    """Print the vectors of entities as CSV, or as one JSON object by name."""
    loaded = open_model(model, "cpu")
    names, vectors = loaded.vocabulary.entities, loaded.embeddings(entities)
    ids = list(map(names.find, entities)) if entities else range(len(names))
    if as_json:
        print(json.dumps(dict(zip((names.names[i] for i in ids), vectors.tolist(), strict=True))))
        return
    write_csv([["id", "entity", *range(vectors.shape[1])]])
    rows = zip(ids, vectors.numpy(), strict=True)
    write_csv([names.names[i], names.label(i), *row] for i, row in rows)
