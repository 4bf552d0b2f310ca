"""Time every stage, with its peak memory and its ratio to a floor from the same run.

    python benchmarks/suite.py countries FB15k-237-betae NELL-betae generated:100000

``generated:N`` is a skewed graph of N entities and 10 N facts, read from a TSV. Each graph has a
process of its own. docs/speed.md says what each stage's floor is.
"""

import argparse
import json
import multiprocessing
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import torch
from common import floor_rows, generate, hardware, measured, now, row_seconds

import qgraph
from qgraph import KnowledgeGraph, Model, QueryBatch
from qgraph.benchmark.patterns import PATTERNS, to_group
from qgraph.benchmark.sampler import Sampler
from qgraph.engine.family import total
from qgraph.methods import METHODS
from qgraph.nn.scorers import SCORERS
from qgraph.query.batch import unbatch
from qgraph.query.group import Group
from qgraph.query.spelling import spell_query
from qgraph.query.text import quote
from qgraph.tensors import resolve_device
from qgraph.training.pipeline import with_validation
from qgraph.training.predictor import Trainer
from qgraph.training.settings import Settings

ASKED = 2 * len(PATTERNS)
SMALL = 50_000  # facts, up to which whole graphs are audited and transferred
LINK_SCORES = 2**30  # link prediction takes as many facts as give this many scores


def report(title: str, seconds: float, gigabytes: float = 0, floor: float = 0) -> None:
    memory = f"{gigabytes:.1f} GB" if gigabytes else ""
    ratio = f"{seconds / floor:.2f} × floor" if floor else ""
    print(f"  {title:44}{seconds:10.4f} s{memory:>10}{ratio:>18}", flush=True)


def timed[T](title: str, function: Callable[[], T], floor: float = 0) -> T:
    with measured() as run:
        result = function()
    report(title, run.seconds, run.gigabytes, floor)
    return result


def command(*arguments: object, runs: int = 2) -> float:
    """The seconds of a Python process from start to exit, at the best of some runs."""
    seconds = []
    for _ in range(runs):
        start = now()
        subprocess.run(
            [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, check=True
        )
        seconds.append(now() - start)
    return min(seconds)


@torch.no_grad()
def train(kg: KnowledgeGraph, args: argparse.Namespace, device: torch.device) -> Model:
    size = kg.vocabulary.num_entities, args.dim
    floor = 3 * 2 * len(kg.train) * row_seconds(torch.randn(size, device=device))
    for scorer in filter(None, args.scorers.split(",")):
        index, settings = kg.index(), Settings(scorer, args.dim, epochs=1)
        trainer = Trainer(kg, index.to(device), settings.completed(kg, index, device), None)
        timed(f"one epoch of {scorer}", partial(trainer.run, False), floor)
        del index, trainer
    options = {"dim": args.dim, "epochs": args.epochs, "device": device, "out": args.out}
    model = timed("qgraph.train", partial(qgraph.train, kg, progress=False, **options), floor)
    for part, seconds in model.settings["seconds"].items():
        report(f"  of which {part}", seconds, floor=floor)
    return model


def sample(kg: KnowledgeGraph, count: int) -> list[Group]:
    sampler, groups = Sampler(kg, "valid"), list[Group]()
    for pattern, structure in PATTERNS.items():
        if len(leaves := sampler.draw(pattern, count).leaves):
            groups.append(to_group(structure, leaves, total(groups)))
    return groups


def answer(model: Model, groups: list[Group], methods: list[str]) -> list[str]:
    """Time each method on a batch, and on some of its queries, whose texts it returns."""
    table, batch = model.predictor.entities, QueryBatch.from_groups(groups)
    floor = floor_rows(groups) * row_seconds(table)
    floor_of_one = floor_rows(groups) / len(batch) * row_seconds(table, sizes=(1,))
    asked = unbatch(batch[:: max(len(batch) // ASKED, 1)])
    texts = [spell_query(query, model.vocabulary, labels=False) for query in asked]
    for method in methods:
        title = f"{method}, top 10 of {len(batch)} in {len(groups)} patterns"
        timed(title, partial(model.top_k, batch, 10, method), floor)
        for explain in (False, True):
            seconds = []
            with measured() as run:
                for text in texts:
                    start = now()
                    model.ask(text, method, explain=explain)
                    seconds.append(now() - start)
            title = f"{method}, median ask{', explained' * explain}"
            report(title, median(seconds), run.gigabytes, floor_of_one)
            model.to(model.device)  # empties its caches
    return texts


def through_hub(model: Model) -> None:
    """Two hops, by way of the head and relation with the most edges."""
    index, names = model.index, model.vocabulary
    counts = index.pair_ptr.diff()
    relation, hub = divmod(int(index.pairs[counts.argmax()]), index.num_entities)
    name, entity = quote(names.relations.names[relation // 2]), quote(names.entities.names[hub])
    order = -1 if relation % 2 else 1
    text = " and ".join(f"{name}({', '.join((end, '?y')[::order])})" for end in (entity, "?x"))
    ask = partial(model.ask, f"?x : {text}", explain=True)
    timed(f"first explained ask, through {int(counts.max()):,} edges", ask)


def follow_changes(model: Model, kg: KnowledgeGraph, scratch: Path) -> None:
    """``update`` with 1,000 facts, a tenth of them about new entities, and the calls on a graph."""
    entities, relations = kg.vocabulary.entities.names, kg.vocabulary.relations.names
    some = kg.train[torch.randperm(len(kg.train), generator=torch.Generator().manual_seed(0))]
    facts = [(entities[h], relations[r // 2], entities[t]) for h, r, t in some[:1000].tolist()]
    others = [(h, *fact[1:]) for (h, _, _), fact in zip(facts[1:], facts, strict=False)]
    added = others[:900] + [(f"new {i // 5}", *fact[1:]) for i, fact in enumerate(facts[:100])]
    timed(f"update with {len(added):,} facts", partial(model.update, add=added))
    timed(f"score {len(facts[:100])} facts", partial(model.score_facts, others[:100]))
    timed("similar", partial(model.similar, facts[0][0]))
    timed("suggest for a relation", partial(model.suggest, facts[0][1], rows=1000, progress=False))
    if len(kg.train) <= SMALL:
        timed("audit", partial(model.audit, progress=False))
        timed("transfer", partial(model.transfer, kg))
    changes = scratch / "added.tsv"
    changes.write_text("".join("\t".join(f) + "\n" for f in added), "utf-8")
    arguments = "update", scratch / "model", "--add", changes, "--out", scratch / "newer"
    report("qgraph update", command("-m", "qgraph", *arguments, runs=1))


def join(model: Model, kg: KnowledgeGraph) -> None:
    """The forms that go through joins, over the relation of the first fact."""
    names, (head, relation, _) = kg.vocabulary, kg.train[0].tolist()
    name, entity = quote(names.relations.names[relation // 2]), quote(names.entities.names[head])
    for title, text in {
        "pairs": f"?x, ?y : {name}({entity}, ?x) and {name}(?y, ?x)",
        "a count": f"?x : count(?y : {name}(?y, ?x)) >= 3",
        "a closure": f"?x : {name}+({entity}, ?x)",
    }.items():
        timed(f"explained ask for {title}", partial(model.ask, text, explain=True))


def predict_links(model: Model, kg: KnowledgeGraph) -> None:
    some = replace(kg, valid=kg.valid[: LINK_SCORES // kg.vocabulary.num_entities])
    floor = 2 * len(some.valid) * row_seconds(model.predictor.entities)
    title = f"link prediction on {len(some.valid):,} facts"
    timed(title, partial(qgraph.evaluate_links, model, some, split="valid", raw_only=True), floor)


def run(data: str, args: argparse.Namespace, scratch: Path) -> None:
    device, folder = resolve_device(args.device), scratch / "model"
    print(f"{data}, dim {args.dim}, {hardware(device)}")
    if generated := re.fullmatch(r"generated:(\d+)", data):
        data = str(scratch / "facts.tsv")
        apart(generate, data, int(generated[1]), 10 * int(generated[1]))
    kg = timed("load", partial(KnowledgeGraph.load, data))
    print(f"  {kg}")
    kg = with_validation(kg)
    model = Model.load(args.model, device) if args.model else train(kg, args, device)
    timed("save", partial(model.save, folder))
    model = timed("open", partial(Model.load, folder, device))
    predict_links(model, kg)
    groups = timed(f"sample {args.count} queries a pattern", partial(sample, kg, args.count))
    texts = answer(model, groups, args.methods.split(","))
    if args.questions:
        args.questions.write_text(json.dumps(texts))
    through_hub(model)
    join(model, kg)
    follow_changes(model, kg, scratch)
    floor = command("-c", "import torch_geometric")
    report("import torch_geometric", floor)
    for arguments in (["--help"], ["ask", texts[len(texts) // 2], "--model", folder, "--explain"]):
        report(f"qgraph {arguments[0]}", command("-m", "qgraph", *arguments), floor=floor)
    if args.peers and not generated:
        script = Path(__file__).parent / "peers" / "compare.py"
        compare = [sys.executable, str(script), "--python", args.peers, "--data", data]
        for task in (["training", "--dim", str(args.dim)], ["asking", "--model", str(folder)]):
            subprocess.run([*compare, *task], check=True)


def apart(function: Callable[..., None], *arguments: object) -> None:
    """Call a function in a new process, so that its memory counts towards no other's peak."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--dim", type=int, default=256)
    parser.add_argument("--epochs", type=int, help="for the whole training; by default its own")
    parser.add_argument("--scorers", default=",".join(SCORERS), help="time an epoch of each")
    parser.add_argument("--methods", default=",".join(METHODS))
    parser.add_argument("--count", type=int, default=100, help="queries a pattern")
    parser.add_argument("--model", help="use this model, and time no training")
    parser.add_argument("--out", help="keep the trained model here")
    parser.add_argument("--questions", type=Path, help="keep the questions here, for asking.py")
    parser.add_argument("--peers", metavar="PYTHON", help="also time PyKEEN and dicee, with this")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    for data in args.data:
        with tempfile.TemporaryDirectory() as scratch:
            apart(run, data, args, Path(scratch))


if __name__ == "__main__":
    main()
