"""Whether a suggested fact is shown with one score, however it is asked for.

    python benchmarks/ends.py DATA/umls --seed 5
    python benchmarks/ends.py DATA/movies --model MODEL

Each of the top suggestions is asked for again through the public calls. It counts as *apart* if
any two of its scores differ by more than 0.05. A fact that a call leaves out counts as 0 there.
"""

import argparse
import json
from collections.abc import Callable

import qgraph
from qgraph import Model
from qgraph.asking.answers import Edge
from qgraph.query.text import quote

APART = 0.05


def score_of(model: Model, query: str, *wanted: str | None) -> float:
    """The score of the answer with the ``wanted`` ids, at the first ``top`` that shows it."""
    for top in (10, 100, None):
        for answer in model.ask(query, top=top, new=True):
            if answer.ids == wanted:
                return answer.score
    return 0.0


def atom(edge: Edge, head: str | None = None, tail: str | None = None) -> str:
    """The edge as query text, with a variable for its ``head`` or its ``tail`` if one is given."""
    head, tail = head or quote(str(edge.head_id)), tail or quote(str(edge.tail_id))
    return f"{quote(edge.relation)}({head}, {tail})"


WAYS: dict[str, Callable[[Model, Edge], float]] = {
    "from the head": lambda model, e: score_of(model, f"?x : {atom(e, tail='?x')}", e.tail_id),
    "from the tail": lambda model, e: score_of(model, f"?x : {atom(e, head='?x')}", e.head_id),
    "as a statement": lambda model, e: model.ask(atom(e))[0].score,
    "score_facts": lambda model, e: float(model.score_facts([(e.head_id, e.relation, e.tail_id)])),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--model", help="a model of the data, in place of training one")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--top", type=int, default=200)
    args = parser.parse_args()
    model = Model.load(args.model) if args.model else qgraph.train(args.data, seed=args.seed)
    gaps = []
    for edge in model.suggest(top=args.top):
        scores = [edge.score, *(way(model, edge) for way in WAYS.values())]
        gaps.append(max(scores) - min(scores))
    apart = sum(gap > APART for gap in gaps)
    print(json.dumps({"data": args.data, "of": len(gaps), "apart": apart, "widest": max(gaps)}))


if __name__ == "__main__":
    main()
