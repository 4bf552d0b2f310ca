"""Link prediction by ask's scores: on whole graphs, after a transfer, and after an update.

    python benchmarks/links.py graphs DATA... --models FOLDER [--no-linked]
    python benchmarks/links.py transfer GRAIL --models FOLDER
    python benchmarks/links.py arrivals DATA... [--by-degree]
    python benchmarks/links.py suggest DATA... --models FOLDER
    python benchmarks/links.py audit DATA... --models FOLDER

Each result is printed as a line of JSON. Times are CPU seconds.
"""

import argparse
import json
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import process_time
from typing import Any

import torch
from torch import Tensor

import qgraph
from qgraph import KnowledgeGraph, Model
from qgraph.evidence.facts import Facts
from qgraph.evidence.source import Given
from qgraph.kg.index import encode, with_inverses
from qgraph.kg.matching import translate
from qgraph.metrics.baselines import shared_neighbours
from qgraph.metrics.links import LinkRanker, link_scorers
from qgraph.tensors import block_rows

Row = dict[str, Any]
GRAIL = [f"{name}_v{version}" for name in ("fb237", "WN18RR", "nell") for version in (1, 2)]
BINS = (0.003, 0.03, 0.3, 1)


def split(data: str | Path) -> KnowledgeGraph:
    """A graph that comes without splits gets a random twentieth of its facts in each."""
    kg = KnowledgeGraph.load(data)
    if len(kg.test):
        return kg
    count = len(kg.train) // 20
    return kg.hold_out("test", count).hold_out("valid", count, seed=1)


def model_of(data: str | Path, folder: Path) -> Model:
    out = folder / Path(data).name
    return Model.load(out) if (out / "model.json").exists() else qgraph.train(split(data), out=out)


def named(kg: KnowledgeGraph, facts: Tensor) -> list[tuple[str, str, str]]:
    entities, relations = kg.vocabulary.entities.names, kg.vocabulary.relations.names
    return [(entities[h], relations[r // 2], entities[t]) for h, r, t in facts.tolist()]


def mrr(model: Model, kg: KnowledgeGraph, **options: Any) -> Row:
    scores = qgraph.evaluate_links(model, kg, **options).scores
    return {name: round(100 * sides["both"]["mrr"], 1) for name, sides in scores.items()}


def ask_rows(model: Model, recorded: str = "train") -> Any:
    given = Given(model.predictor, Facts.of(model.graph, recorded, model.device))
    return link_scorers(model.weights.calibrator, given)["ask"]


def reliability(
    model: Model, facts: Tensor, share: float, recorded: str = "train", heads: Tensor | None = None
) -> list:
    """For each range of scores: the ``facts`` in it, how many were expected, and the standard error
    of the difference, in which the edges of a row go together.

    It covers all relations of some ``heads``. ``share`` is the facts for each one recorded.
    """
    width, generator = model.vocabulary.num_entities, torch.Generator().manual_seed(0)
    heads = torch.arange(width) if heads is None else heads
    keys = (torch.arange(model.vocabulary.num_relations)[:, None] * width + heads).flatten()
    keys = keys[torch.randperm(len(keys), generator=generator)[: 2**30 // width]].sort().values
    true, rows = encode(with_inverses(facts), width), ask_rows(model, recorded)
    ranges = len(BINS) - 1
    sums = torch.zeros(3, ranges)
    for block in keys.split(block_rows(width, model.device)):
        rows(block % width, block // width, out := torch.empty(len(block), width))
        row, tail = (out.frac_() > BINS[0]).nonzero().T
        hit, scores = torch.isin(block[row] * width + tail, true), out[row, tail]
        expected = (scores.logit() + math.log(share / model.snapshot.missing)).sigmoid()
        cell = row * ranges + torch.bucketize(scores, torch.tensor(BINS)) - 1
        by_row = torch.zeros(2, len(block) * ranges).index_add_(
            1, cell, torch.stack([hit, expected])
        )
        found, wanted = by_row.view(2, -1, ranges)
        sums += torch.stack([found, wanted, (found - wanted).square()]).sum(1)
    sums[2].sqrt_()
    return [list(map(round, cells)) for cells in sums.T.tolist()]


def against_baselines(model: Model, kg: KnowledgeGraph) -> Row:
    """The MRR of shared neighbours, and the relation of 50 test facts where ask's lead is least."""
    index, ranker = kg.index(), LinkRanker(kg.index("valid"), kg.test)
    facts = Facts(index)
    scorers = link_scorers(model.weights.calibrator, Given(model.predictor, facts))
    ours, *others = (
        ranker.by_relation(scorer).view(-1, 2, 5).sum(1)
        for scorer in (scorers["ask"], scorers["popularity"], partial(shared_neighbours, facts))
    )
    counts = ours[:, -1]
    lead = (ours[:, 0] - torch.maximum(others[0][:, 0], others[1][:, 0])) / counts
    worst = int(lead.masked_fill(counts < 100, torch.inf).argmin())
    return {
        "neighbours": round(float(100 * others[1][:, 0].sum() / counts.sum()), 1),
        "relations": int((counts >= 100).sum()),
        "behind": int(((counts >= 100) & (lead < 0)).sum()),
        "least_lead": [
            kg.vocabulary.relations.label(worst),
            int(counts[worst]) // 2,
            round(100 * float(lead[worst]), 1),
        ],
    }


def graphs(data: str, args: argparse.Namespace) -> Iterator[Row]:
    kg, model = split(data), model_of(data, args.models)
    if args.linked != model.linked:
        model = model.calibrate(args.linked)
    row = {"linked": args.linked, "facts": len(kg.test), **mrr(model, kg)}
    row |= against_baselines(model, kg)
    share = len(kg.test) / len(kg.train)
    for recorded in ("train", "valid"):
        row[f"reliability, through {recorded}"] = reliability(model, kg.test, share, recorded)
    yield row


def transfer(folder: str, args: argparse.Namespace) -> Iterator[Row]:
    for name in GRAIL:
        model, other = model_of(Path(folder, name), args.models), Path(folder, f"{name}_ind")
        start = process_time()
        model = model.transfer(other / "train.txt")
        seconds, kg = process_time() - start, KnowledgeGraph.load(other)
        both = replace(kg, valid=kg.valid[:0], test=torch.cat([kg.valid, kg.test]))
        facts = translate(both.test, kg.vocabulary, model.vocabulary)
        yield {
            "split": name,
            "facts": len(facts),
            "skipped": sum(kg.skipped.values()),
            **mrr(model, both),
            "test_alone": mrr(model, kg)["ask"],
            "seconds": round(seconds, 1),
            "trained_there": mrr(qgraph.train(other / "train.txt"), both, recorded="valid")["ask"],
            "reliability": reliability(model, facts, len(facts) / len(kg.train)),
        }


def arrivals(data: str, args: argparse.Namespace) -> Iterator[Row]:
    """A twentieth of the entities come after training, with four fifths of their facts."""
    kg, generator = KnowledgeGraph.load(data), torch.Generator().manual_seed(args.seed)
    facts = kg.facts("test")
    degrees = facts[:, ::2].flatten().bincount(minlength=kg.vocabulary.num_entities).float()
    odds = degrees if args.by_degree else torch.ones_like(degrees)
    drawn = torch.multinomial(odds, len(odds) // 20, generator=generator)
    late = torch.zeros(len(odds), dtype=torch.bool).index_fill_(0, drawn, True)
    theirs, given = late[facts[:, ::2]].any(1), torch.rand(len(facts), generator=generator) < 0.8
    early, arriving = named(kg, facts[~theirs]), named(kg, facts[theirs & given])
    truth = replace(kg, train=facts[~theirs | given], valid=facts[:0], test=facts[theirs & ~given])
    model, start = qgraph.train(early), process_time()
    updated = model.update(add=arriving)
    seconds, start = {"update": process_time() - start}, process_time()
    retrained = qgraph.train(early + arriving)
    seconds["retraining"] = process_time() - start
    rest = translate(truth.test, kg.vocabulary, updated.vocabulary)
    rest, new = (
        rest[(rest >= 0).all(1)],
        torch.arange(model.vocabulary.num_entities, updated.vocabulary.num_entities),
    )
    yield {
        "facts": len(rest),
        "updated": mrr(updated, truth, recorded="valid"),
        "retrained": mrr(retrained, truth, recorded="valid"),
        "seconds": {name: round(value, 2) for name, value in seconds.items()},
        "reliability": reliability(updated, rest, len(rest) / len(arriving), "valid", new),
    }


def suggest(data: str, args: argparse.Namespace) -> Iterator[Row]:
    kg, model = split(data), model_of(data, args.models)
    start = process_time()
    edges = model.suggest(top=1000, rows=args.rows)
    seconds, relations = process_time() - start, kg.vocabulary.relations
    test = {(h, relations.label(relations.ids[r]), t) for h, r, t in named(kg, kg.test)}
    found = [(edge.head_id, edge.relation, edge.tail_id) in test for edge in edges]
    scores = [edge.score for edge in edges]
    row = {"test_facts": sum(found), "of_first_100": sum(found[:100]), "seconds": round(seconds, 1)}
    yield row | {
        "sum_of_scores": round(sum(scores)),
        "lowest": round(scores[-1], 3),
        "notes": edges.notes,
    }


def audit(data: str, args: argparse.Namespace) -> Iterator[Row]:
    """1% of the facts get the tail of another fact of their relation, before training."""
    kg, generator = KnowledgeGraph.load(data), torch.Generator().manual_seed(args.seed)
    facts, width = kg.facts("test"), kg.vocabulary.num_entities
    facts = facts[torch.randperm(len(facts), generator=generator)]
    wrong = facts[: len(facts) // 100].clone()
    for fact in wrong:
        tails = facts[facts[:, 1] == fact[1], 2]
        fact[2] = tails[torch.randint(len(tails), (), generator=generator)]
    changed = ~torch.isin(encode(wrong, width), encode(facts, width))
    facts[: len(wrong)][changed] = wrong[changed]
    model, planted = qgraph.train(named(kg, facts)), set(named(kg, wrong[changed]))
    start = process_time()
    edges = model.audit(top=None)
    seconds = process_time() - start
    false = torch.tensor([(e.head_id, e.relation, e.tail_id) in planted for e in edges])
    scores = torch.tensor([edge.score for edge in edges])
    auc = ((scores[~false] - scores[false, None]).sign().mean() + 1) / 2
    row = {"planted": len(planted), "auc": round(float(auc), 3), "seconds": round(seconds, 1)}
    yield row | {"planted_in_first_100": int(false[:100].sum())}


def main() -> None:
    tasks = {task.__name__: task for task in (graphs, transfer, arrivals, suggest, audit)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("task", choices=tasks)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--models", type=Path, help="where models are kept, or else trained")
    parser.add_argument("--linked", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--by-degree", action="store_true", help="arrivals are likelier for hubs")
    parser.add_argument("--rows", type=int, help="for suggest")
    parser.add_argument("--seed", type=int, default=0, help="for arrivals and audit")
    args = parser.parse_args()
    with torch.no_grad():
        for data in args.data:
            for row in tasks[args.task](data, args):
                print(json.dumps({"task": args.task, "data": Path(data).name, **row}), flush=True)


if __name__ == "__main__":
    main()
