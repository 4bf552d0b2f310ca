"""Time every stage, with its peak memory and its ratio to a floor from the same run.

    python benchmarks/suite.py countries FB15k-237-betae NELL-betae generated:100000

``generated:N`` is a skewed graph of N entities and 10 N facts, read from a TSV. The floor of
training is the three bare products of one full-softmax epoch, that of a batch is the one in
floor.py, and that of the command line is importing PyG. benchmarks/peers has PyKEEN and dicee.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from common import floor_rows, generate, hardware, measured, now, row_seconds

import qgraph
from qgraph.benchmark.patterns import PATTERNS, to_family
from qgraph.benchmark.sampler import Sampler
from qgraph.methods import METHODS
from qgraph.predictors import SCORERS
from qgraph.query.batch import QueryBatch, unbatch
from qgraph.query.spelling import spell_query
from qgraph.query.text import quote
from qgraph.tensors import resolve_device
from qgraph.training.pipeline import with_validation
from qgraph.training.predictor import Trainer
from qgraph.training.settings import Settings


def report(title, seconds, gigabytes=None, floor=None):
    memory = f"{gigabytes:.1f} GB" if gigabytes else ""
    ratio = f"{seconds / floor:.2f} × floor" if floor else ""
    print(f"  {title:44}{seconds:10.3f} s{memory:>10}{ratio:>16}", flush=True)


def timed(title, function, floor=None):
    with measured() as run:
        result = function()
    report(title, run.seconds, run.gigabytes, floor)
    return result


def command(*arguments):
    """The seconds of a Python process, from start to exit."""
    start = now()
    subprocess.run([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, check=True)
    return now() - start


@torch.no_grad()
def train(kg, args, device):
    table = torch.randn(kg.vocabulary.num_entities, args.dim, device=device)
    floor = 3 * 2 * len(kg.train) * row_seconds(table)
    del table
    index = kg.index()
    for scorer in args.scorers.split(",") if args.scorers else ():
        settings = Settings(scorer, args.dim, epochs=1, negatives=args.negatives).completed(
            kg, index, device
        )
        trainer = Trainer(kg, index.to(device), settings, None)
        timed(f"one epoch of {scorer}", lambda trainer=trainer: trainer.run(False), floor)
    del index
    options = {
        "dim": args.dim,
        "negatives": args.negatives,
        "epochs": args.epochs,
        "device": device,
        "out": args.out,
        "progress": False,
    }
    model = timed("qgraph.train", lambda: qgraph.train(kg, **options), floor)
    for part, seconds in model.settings["seconds"].items():
        report(f"  of which {part}", seconds)
    return model


def answer(model, kg, args):
    sampler = Sampler(kg, "valid")
    drawn = timed(
        f"sample {args.count} queries a pattern",
        lambda: {p: sampler.draw(p, args.count).leaves for p in PATTERNS},
    )
    families = []
    for pattern, leaves in drawn.items():
        if len(leaves):
            families.append(to_family(PATTERNS[pattern], leaves, sum(f.size for f in families)))
    batch = QueryBatch.from_families(families)
    floor = floor_rows(families) * row_seconds(model.predictor.entities)
    texts = [
        spell_query(query, model.vocabulary, labels=False)
        for query in unbatch(batch[:: max(len(batch) // 28, 1)])
    ]
    for method in args.methods.split(","):
        title = f"{method}, top 10 of {len(batch)} in {len(families)} patterns"
        timed(title, lambda method=method: model.top_k(batch, 10, method), floor)
        for explain in (False, True):
            model.to(model.device)  # empties its caches
            seconds = []
            for text in texts[explain::2]:
                start = now()
                model.ask(text, method, explain=explain)
                seconds.append(now() - start)
            report(f"{method}, median ask{', explained' * explain}", statistics.median(seconds))
    return texts[len(texts) // 2]


def through_hub(model):
    """Two hops, by way of the head and relation with the most edges."""
    index, names = model.index, model.vocabulary
    counts = index.pair_ptr.diff()
    relation, hub = divmod(int(index.pairs[counts.argmax()]), index.num_entities)
    name, entity = quote(names.relations.names[relation // 2]), quote(names.entities.names[hub])
    atoms = [(entity, "?y"), ("?x", "?y")]
    text = " and ".join(
        f"{name}({', '.join(ends[:: -1 if relation % 2 else 1])})" for ends in atoms
    )
    timed(
        f"explained ask through {int(counts.max()):,} edges",
        lambda: model.ask(f"?x : {text}", explain=True),
    )


def run(data, args, scratch):
    device = resolve_device(args.device)
    print(f"{data}, dim {args.dim}, {hardware(device)}")
    if match := re.fullmatch(r"generated:(\d+)", data):
        generate(data := scratch / "facts.tsv", int(match[1]), 10 * int(match[1]))
    kg = timed("load", lambda: qgraph.KnowledgeGraph.load(data))
    print(f"  {kg}")
    kg = with_validation(kg)
    model = qgraph.Model.load(args.model, device) if args.model else train(kg, args, device)
    timed("save", lambda: model.save(scratch / "model"))
    model = timed("open", lambda: qgraph.Model.load(scratch / "model", device))
    text = answer(model, kg, args)
    through_hub(model)
    floor = min(command("-c", "import torch_geometric") for _ in range(2))
    report("import torch_geometric", floor)
    for arguments in (["--help"], ["ask", text, "--model", scratch / "model", "--explain"]):
        report(f"qgraph {arguments[0]}", command("-m", "qgraph", *arguments), floor=floor)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--dim", type=int, default=256)
    parser.add_argument("--epochs", type=int, help="for the whole training; by default its own")
    parser.add_argument("--negatives", type=int)
    parser.add_argument("--scorers", default=",".join(SCORERS), help="time an epoch of each")
    parser.add_argument("--methods", default=",".join(METHODS))
    parser.add_argument("--count", type=int, default=100, help="queries a pattern")
    parser.add_argument("--model", help="use this model, and time no training")
    parser.add_argument("--out", help="keep the trained model here")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    for data in args.data:
        with tempfile.TemporaryDirectory() as scratch:
            run(data, args, Path(scratch))


if __name__ == "__main__":
    main()
