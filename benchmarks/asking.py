"""The median explained ``ask`` of whichever qgraph Python imports, to compare two versions.

    python benchmarks/suite.py DATA --out MODEL --questions asked.json
    PYTHONPATH=OLD_CHECKOUT python benchmarks/asking.py OLD_MODEL asked.json

Each round opens the model afresh and asks one question first, so caches are cold and code is warm.
"""

import json
import sys
import time
from pathlib import Path
from statistics import median

import qgraph

folder, (first, *questions) = sys.argv[1], json.loads(Path(sys.argv[2]).read_text())
rounds = []
for _ in range(3):
    model, seconds = qgraph.Model.load(folder), []
    model.ask(first, explain=True)
    for question in questions:
        start = time.perf_counter()
        model.ask(question, explain=True)
        seconds.append(time.perf_counter() - start)
    rounds.append(median(seconds))
print(f"qgraph {qgraph.__version__}: {1000 * median(rounds):.1f} ms")
