"""How soon each method and engine stops at its deadline, and how long it holds up another thread.

    python benchmarks/threads.py FB15K_237_MODEL [WORD IN A QUESTION'S NAME]...

Every question here would take far longer than it is given.
"""

import gc
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any

import qgraph

AWARD = '"/award/award_nominee/award_nominations./award/award_nomination/award_nominee"'
FILM = '"/film/actor/film./film/performance/film"'
NATION = '"/people/person/nationality"'
USA = '"/m/09c7w0"'
PATH = f"?x : {NATION}(?y, {USA}) and {AWARD}(?y, ?z) and {FILM}(?z, ?x)"
CYCLE = f"{PATH} and {FILM}(?y, ?x) and {AWARD}(?z, ?w) and {FILM}(?w, ?x)"
WIDE = "?x : " + " or ".join(
    f"({NATION}(?a{n}, {USA}) and {AWARD}(?a{n}, ?b{n}) and {FILM}(?b{n}, ?x))" for n in range(30)
)
CHAIN = f"{AWARD}(?a, ?b) and {AWARD}(?b, ?c) and {AWARD}(?c, ?d) and {AWARD}(?d, ?e)"
COUNT = f"?x : count(?m : {AWARD}(?x, ?y) and {FILM}(?y, ?m)) > 400"
EVERY: dict[str, Any] = {"top": None, "explain": 10}

QUESTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "propagate, a wide beam": (PATH, {"k": 10_000, "prune": 0}),
    "propagate, a cycle": (CYCLE, {"k": 10_000, "prune": 0}),
    "propagate, ten witnesses of every answer": (PATH, EVERY),
    "cqd-beam": (PATH, {"method": "cqd-beam", "k": 14_000}),
    "cqd-co": (PATH, {"method": "cqd-co", "steps": 10**7, "tolerance": 0}),
    "var2vec, ten witnesses of every answer": (WIDE, {"method": "var2vec", **EVERY}),
    "exact, ten witnesses of every answer": (WIDE, {"method": "exact", **EVERY}),
    "joins, known answers": (f"?a, ?c, ?e : {CHAIN} and {AWARD}(?e, ?a)", {"method": "exact"}),
    "joins, predicted pairs": (
        f"?x, ?z : {AWARD}(?x, ?y) and {FILM}(?y, ?z)",
        {"new": True, "k": 999},
    ),
    "joins, a count": (COUNT, {"new": True, "k": 999}),
    "joins, a closure": (f"?x, ?y : {AWARD}+(?x, ?y)", {"new": True, "k": 999}),
}


def overrun(model: qgraph.Model, name: str, timeout: float) -> float | None:
    """The seconds by which a question ran past ``timeout``, or None if it ended in time."""
    (query, options), start = QUESTIONS[name], time.perf_counter()
    try:
        model.ask(query, timeout=timeout, **options)
    except qgraph.QueryError as error:
        if "timeout" not in str(error):
            print(f"{name}: {error}", file=sys.stderr)
    late = time.perf_counter() - start - timeout
    return late if late > 0 else None


def waits(model: qgraph.Model, name: str, seconds: float) -> list[float]:
    """The seconds that new one-hop questions take, while another thread asks ``name``."""
    found, heads = [], iter(model.vocabulary.entities.names)
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(overrun, model, name, seconds)
        while not slow.done():
            start = time.perf_counter()
            model.ask(f'?x : {NATION}("{next(heads)}", ?x)')
            found.append(time.perf_counter() - start)
            time.sleep(0.1)
    return found


def main(folder: str) -> None:
    print("| Question | Worst overrun, s | One hop beside it: median, worst, s |\n|---|---|---|")
    for name in QUESTIONS:
        if sys.argv[2:] and not any(word in name for word in sys.argv[2:]):
            continue
        qgraph.Model.load(folder).ask(PATH, explain=True)
        overrun(qgraph.Model.load(folder), name, 1)  # Code is imported and loaded only once.
        gc.collect()
        lates = [overrun(qgraph.Model.load(folder), name, t) for t in (0.05, 0.2, 0.5, 1, 2, 4)]
        worst = max(late for late in lates if late is not None)
        beside = waits(qgraph.Model.load(folder), name, 8)
        print(f"| {name} | {worst:.2f} | {median(beside):.2f}, {max(beside):.2f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
