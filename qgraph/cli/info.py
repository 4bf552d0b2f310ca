"""``qgraph info``."""

import json
from itertools import groupby
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import qgraph
from qgraph.cli.common import Json
from qgraph.cli.reading import Reading, takes_reading_options
from qgraph.display import printable


@takes_reading_options
def info(
    reading: Reading,
    data: Annotated[
        str, Argument(help="A graph, as 'qgraph train' takes it, or a model's folder.")
    ],
    relation: Annotated[str | None, Option(help="List a model's rules for this one alone.")] = None,
    top: Annotated[int, Option(help="How many rules of each relation.")] = 3,
    as_json: Json = False,
) -> None:
    """Say how a graph was understood and list its relations, or list a model's best rules."""
    if not (Path(data).expanduser() / "model.json").is_file():
        kg = qgraph.KnowledgeGraph.load(data, **reading)
        print(json.dumps(kg.info()) if as_json else kg.describe(relations=True))
        return
    model = qgraph.Model.load(data, "cpu")
    rules = model.rules(relation, top)
    if as_json:
        own = {"settings": model.settings, "rules": list(map(vars, rules))}
        print(json.dumps(model.graph.info() | own))
        return
    print(model, model.graph.describe(relations=True), sep="\n")
    for label, some in groupby(rules, lambda rule: rule.relation):
        lines = [f"rules for {label}, and how often they hold:", *(f"  {rule}" for rule in some)]
        print("", *map(printable, lines), sep="\n")
    if "paths" not in model.weights.calibrator.sources:
        print("\nThis model has no path rules: 'qgraph calibrate' adds them.")
