"""Whether the scores of a small graph depend on the seed, and how well they fit held-out facts.

    python benchmarks/seeds.py DATA... [--splits 5]

For each of three seeds, *steady* is the share of its top 40 suggestions whose scores under all
three lie within a factor of two. The log loss is over all unrecorded edges, for each test fact,
where a random twentieth of the facts are test facts.
"""

import argparse
import json
from statistics import mean

import torch

import qgraph
from qgraph import KnowledgeGraph, Model
from qgraph.evidence.source import Given
from qgraph.kg.holdout import HELD_OUT
from qgraph.metrics.links import link_scorers

SEEDS, TOP = 3, 40
LEAST = 1e-9  # A fact that is ruled out costs as much as one with this score.


def steady(models: list[Model]) -> list[float]:
    shares = []
    for model in models:
        edges = model.suggest(top=TOP, progress=False)
        facts = [(edge.head_id, edge.relation, edge.tail_id) for edge in edges]
        scores = torch.stack([other.score_facts(facts) for other in models])
        shares.append(round(float((scores.amax(0) <= 2 * scores.amin(0)).float().mean()), 3))
    return shares


def log_loss(model: Model, test: torch.Tensor) -> float:
    rows = link_scorers(model.weights.calibrator, Given(model.predictor, model.snapshot.facts))[
        "ask"
    ]
    heads, total = torch.arange(model.vocabulary.num_entities), 0.0
    scores = torch.empty(len(heads), len(heads))
    for relation in range(0, model.vocabulary.num_relations, 2):
        rows(heads, torch.full_like(heads, relation), scores)
        losses = -(-scores.frac_()).log1p()  # A recorded edge's 1 becomes 0, and costs nothing.
        head, _, tail = test[test[:, 1] == relation].T
        losses[head, tail] = -scores[head, tail].clamp(min=LEAST).log()
        total += float(losses.sum())
    return total / len(test)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", nargs="+")
    parser.add_argument("--splits", type=int, default=5, help="over which the log loss is averaged")
    args = parser.parse_args()
    for data in args.data:
        kg, losses, reports = KnowledgeGraph.load(data), [], []
        models = [
            qgraph.train(kg, seed=seed, progress=False, device="cpu") for seed in range(SEEDS)
        ]
        for seed in range(args.splits):
            split = kg.hold_out("test", round(HELD_OUT * len(kg.train)), SEEDS + seed)
            model = qgraph.train(split, seed=seed, progress=False, device="cpu")
            with torch.no_grad():
                losses.append(log_loss(model, split.test))
            reports.append(qgraph.evaluate_links(model, split, recorded="valid").scores)
        row = {"data": data, "steady": steady(models), "log_loss": round(mean(losses), 2)}
        for name in ("ask", "popularity"):
            row[name] = round(100 * mean(scores[name]["both"]["mrr"] for scores in reports), 1)
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
