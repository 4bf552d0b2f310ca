"""Regenerate the pages of results, training models and evaluating the cells that are missing.

    python benchmarks/reproduce.py --models FOLDER [--dims 256,1000] [--limit 1000]

Finished cells are lines of benchmarks/results.jsonl. Delete a line to compute it again. Several
runs with different values of --only can share the folder and the file.
"""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

from cells import CONTROLS, GRAPHS, Q2B, SEEDS, VARIANTS, Cell, compute, finished
from pages import Page
from published import FB15K, FB237

from qgraph.tensors import resolve_device


def cells(data: str, dim: int) -> Iterator[Cell]:
    """Those that share a model lie together."""
    unlinked = ["unlinked"] * (data == FB237)
    headline = [Cell(data, dim, "propagate", v) for v in ("", *unlinked)] + [
        Cell(data, dim, "var2vec")
    ]
    yield from headline
    yield from (Cell(data, dim, *method) for method in VARIANTS.values())
    yield Cell(data, dim, "var2vec", "t_norm=godel")
    if data == FB237:
        yield Cell(data, dim, "masked")
    if data == FB15K:
        yield from (Cell(data, dim, "var2vec", f"message={name}") for name in ("mlp2", "mlp3"))
    elif (q2b := data.replace("betae", "q2b")) in Q2B:
        yield from (Cell(q2b, dim, method) for method in ("cqd-beam", "cqd-co"))
    if dim == 256:
        yield from (Cell(data, dim, *control) for control in CONTROLS.values())
        yield Cell(data, dim, "var2vec", scorer="distmult")
        yield from (cell._replace(seed=seed) for seed in range(1, SEEDS) for cell in headline)
    yield Cell(data, dim, "propagate", "unaided")
    yield from (Cell(data, dim, "propagate", f"unaided,{v}") for v in unlinked)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, required=True, help="where models are kept")
    parser.add_argument("--dims", default="256")
    parser.add_argument("--limit", type=int, default=1000, help="queries a pattern; 0 is all")
    parser.add_argument("--only", default="", help="a regular expression that cells must match")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    kind = resolve_device(args.device).type
    for dim in map(int, args.dims.split(",")):
        for cell in (c._replace(device=kind) for data in GRAPHS for c in cells(data, dim)):
            if re.search(args.only, cell.key) and cell.key not in finished():
                print(cell.key, flush=True)
                compute(cell, args.limit or None, args.models, args.device)
    Page().write()


if __name__ == "__main__":
    main()
