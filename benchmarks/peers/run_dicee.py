"""dicee's side of ``compare.py asking``:  PEERS_PYTHON run_dicee.py JOB RESULT

The model is an untrained ComplEx, since dicee does the same work whatever the weights. Its folder
is written here, because dicee's trainer downloads a tokeniser.
"""

import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas
import torch
from dicee import KGE
from dicee.config import Namespace
from dicee.static_funcs import intialize_model


def untrained(job: dict) -> KGE:
    """A model whose entities and relations are named by their ids."""
    sizes = {"num_entities": job["entities"], "num_relations": job["relations"]}
    settings = vars(Namespace()) | {"model": "ComplEx", "embedding_dim": job["dim"]}
    settings["normalization"] = None  # the default is the text "None", which the model refuses
    torch.manual_seed(0)
    model, _ = intialize_model(settings | sizes)
    with TemporaryDirectory() as name:
        folder = Path(name)
        torch.save(model.state_dict(), folder / "model.pt")
        (folder / "configuration.json").write_text(json.dumps(settings))
        (folder / "report.json").write_text(json.dumps(sizes))
        for kind, count in (("entity", job["entities"]), ("relation", job["relations"])):
            names = pandas.DataFrame({kind: [str(i) for i in range(count)]})
            names.to_csv(folder / f"{kind}_to_idx.csv")
        return KGE(path=name)


def compare(job: dict) -> dict:
    """For each pattern, the seconds of each query in both forms, or dicee's error."""
    model, results = untrained(job), dict[str, dict]()

    def seconds(pattern: str, query: tuple, only_scores: bool = False) -> float:
        start = time.perf_counter()
        model.answer_multi_hop_query(pattern, query, only_scores=only_scores)
        return time.perf_counter() - start

    seconds(*job["warm_up"])
    for pattern, queries in job["queries"].items():
        try:
            results[pattern] = {
                "dicee": [seconds(pattern, query) for query in queries],
                "dicee_only_scores": [seconds(pattern, query, True) for query in queries],
            }
        except Exception as error:
            results[pattern] = {"error": repr(error)}
    return results


if __name__ == "__main__":
    torch.save(compare(torch.load(sys.argv[1])), sys.argv[2])
