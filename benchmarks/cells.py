"""One cell of the results: a model, a benchmark and a method. Finished cells are kept in a file."""

import json
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from common import hardware, now
from published import FB15K, FB237, NELL
from torch import Tensor

import qgraph
from qgraph.benchmark.queries import QuerySet
from qgraph.cli.common import parse_options
from qgraph.evidence.edges import QtoEdges
from qgraph.methods import METHODS
from qgraph.methods.search import EdgeScores, Propagate
from qgraph.nn.messages import MESSAGES
from qgraph.training.messages import fit_message

RESULTS = Path(__file__).with_name("results.jsonl")
Row = dict[str, Any]
GRAPHS = (NELL, FB237, FB15K)
Q2B = ("FB15k-237-q2b", "NELL-q2b")
VARIANTS = {
    "Var2Vec, the paper's W": ("var2vec", "message=matrix"),
    "Var2Vec, our `composed` variant": ("var2vec", "message=composed"),
    "Var2Vec, our `grounded` variant (the default)": ("var2vec", ""),
    "CQD-CO": ("cqd-co", ""),
    "CQD-Beam": ("cqd-beam", ""),
    "propagate, QTO's rule": ("propagate", "calibration=qto,strictness=4"),
    "propagate": ("propagate", ""),
}
CONTROLS: dict[str, tuple[Any, ...]] = {
    "`grounded` variant, `minmax`": ("var2vec", "normalisation=minmax"),
    "`grounded` variant, Gödel, `minmax`": ("var2vec", "t_norm=godel,normalisation=minmax"),
    "CQD-CO, `sigmoid`": ("cqd-co", "normalisation=sigmoid"),
    "Var2Vec, DistMult, the paper's W": ("var2vec", "message=matrix", "distmult"),
}
SEEDS = 3


@dataclass(eq=False)
class Masked(Propagate):
    """A control for FB15k-237: QTO's rule, told that no missing fact joins a linked pair."""

    name = "masked"
    strictness: float = 4.0

    def edge_scores(self) -> EdgeScores:
        rule, index = QtoEdges(self.weights.calibrator, self.given), self.index

        def score(heads: Tensor, relations: Tensor) -> Tensor:
            rule(
                heads,
                relations,
                out := torch.empty(len(heads), index.num_entities, device=index.device),
            )
            row, pair = index.pairs_from(heads)
            at, tail = index.neighbours(heads[row], index.pairs[pair] // index.num_entities)
            return out.index_put_((row[at], tail), out[row[at], tail].floor())

        return score


METHODS["masked"] = f"{__name__}:Masked"


class Cell(NamedTuple):
    """``variant`` is options as ``key=value``, and any of two words.

    ``unlinked`` is ``--no-linked``. ``unaided`` is a model that never saw the validation facts.
    """

    data: str
    dim: int
    method: str
    variant: str = ""
    scorer: str = "complex"
    seed: int = 0
    device: str = "cpu"

    @property
    def key(self) -> str:
        return " ".join(str(field) for field in self if field and field != "cpu")

    @property
    def model(self) -> Cell:
        """What the cells that share a model have in common."""
        variant = "unaided" if "unaided" in self.variant else ""
        return self._replace(data=self.data.replace("q2b", "betae"), method="", variant=variant)


def finished() -> dict[str, Row]:
    lines = RESULTS.read_text().splitlines() if RESULTS.exists() else []
    return {(row := json.loads(line))["cell"]: row for line in lines}


@lru_cache(1)
def _model(cell: Cell, folder: Path, device: str) -> qgraph.Model:
    parts = (
        cell.data,
        cell.scorer,
        cell.dim,
        cell.variant,
        cell.seed,
        cell.device.replace("cpu", ""),
    )
    out = folder / "-".join(str(part) for part in parts if part)
    if (out / "model.json").exists():
        return qgraph.Model.load(out, device)
    kg = qgraph.KnowledgeGraph.load(cell.data)
    if cell.variant:
        kg = replace(kg, valid=kg.valid[:0])
    return qgraph.train(
        kg, out=out, dim=cell.dim, scorer=cell.scorer, seed=cell.seed, device=device
    )


@lru_cache(1)
def _queries(data: str, limit: int | None) -> QuerySet:
    return qgraph.Benchmark.load(data).queries(limit=limit)


@torch.no_grad()
def compute(cell: Cell, limit: int | None, folder: Path, device: str) -> None:
    """Train the model unless ``folder`` has it, evaluate the cell, and append it to the file."""
    model, words = _model(cell.model, folder, device), cell.variant.split(",")
    options, seconds = (
        parse_options([w for w in words if "=" in w]),
        dict(model.settings["seconds"]),
    )
    if "unlinked" in words:
        model = model.calibrate(linked=False)
    if (name := options.get("message")) in MESSAGES and name not in model.weights.messages:
        index, start = model.graph.index().to(model.device), now()
        model.weights.messages[name] = fit_message(model.predictor, index, MESSAGES[name])
        seconds[name] = now() - start
    result = qgraph.evaluate(model, _queries(cell.data, limit), cell.method, **options).to_dict()
    row = {"cell": cell.key, "hardware": hardware(model.device), "training": seconds, **result}
    row["version"] = qgraph.__version__
    rounded = json.loads(json.dumps(row), parse_float=lambda text: round(float(text), 5))
    with RESULTS.open("a") as file:
        file.write(json.dumps(rounded) + "\n")
