"""PyKEEN's side of ``compare.py training``:  PEERS_PYTHON run_pykeen.py JOB RESULT

ComplEx with inverse triples, LCWA and cross-entropy. PyKEEN's defaults (unit initial scale, L2) are
replaced by the recipe of Lacroix et al. (2018): small initial vectors, N3 and Adagrad.
"""

import logging
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

import torch
from pykeen.evaluation import RankBasedEvaluator
from pykeen.models import ComplEx
from pykeen.training import LCWATrainingLoop, TrainingCallback
from pykeen.triples import CoreTriplesFactory
from torch import Tensor

BATCH_SIZE = 512
EVALUATION_BATCH_SIZES = (16, 64, 256, 1024)
TRIAL_FACTS = 2000


class TimeIsUp(Exception):
    pass


class Clock(TrainingCallback):
    """Counts from the first batch, and ends training between two batches."""

    def __init__(self, limit: float) -> None:
        super().__init__()
        self.limit, self.start, self.seconds, self.steps = limit, 0.0, 0.0, 0

    def pre_batch(self, **_: object) -> None:
        self.start = self.start or time.perf_counter()
        self.seconds = time.perf_counter() - self.start
        if self.steps and self.seconds >= self.limit:
            raise TimeIsUp
        self.steps += 1


class Run:
    """One model, which trains in instalments."""

    def __init__(self, job: dict, rate: float) -> None:
        self.rate, self.seconds, self.steps = rate, 0.0, 0
        self.known = [job["train"], job["valid"]]
        self.triples = CoreTriplesFactory.create(
            job["train"], job["entities"], job["relations"], create_inverse_triples=True
        )
        self.model = ComplEx(
            triples_factory=self.triples,
            embedding_dim=job["dim"] // 2,
            entity_initializer=small,
            relation_initializer=small,
            regularizer="powersum",
            regularizer_kwargs={"p": 3, "weight": job["n3"]},
            loss="crossentropy",
            random_seed=0,
        )
        self.loop = LCWATrainingLoop(
            model=self.model,
            triples_factory=self.triples,
            optimizer="adagrad",
            optimizer_kwargs={"lr": rate},
            automatic_memory_optimization=False,
        )

    def train_until(self, seconds: float) -> None:
        if self.steps and self.seconds >= seconds:
            return
        clock = Clock(seconds - self.seconds)
        with suppress(TimeIsUp):
            self.loop.train(
                self.triples,
                num_epochs=10**9,
                batch_size=BATCH_SIZE,
                continue_training=self.steps > 0,
                callbacks=clock,
                use_tqdm=False,
                pin_memory=False,
            )
        self.seconds += clock.seconds
        self.steps += clock.steps

    def evaluate(self, facts: Tensor, batch_size: int | None) -> dict:
        """The filtered MRR of ``facts`` in both directions, and the seconds that it took."""
        start = time.perf_counter()
        metrics = RankBasedEvaluator(metrics=["mrr"], add_defaults=False).evaluate(
            self.model,
            facts,
            batch_size=batch_size,
            additional_filter_triples=self.known,
            use_tqdm=False,
        )
        mrr = float(metrics.get_metric("both.realistic.mrr"))
        return {"mrr": mrr, "seconds": time.perf_counter() - start, "batch_size": batch_size}


def small(tensor: Tensor) -> Tensor:
    return torch.nn.init.normal_(tensor, std=1e-3)


def table(representations: Sequence[torch.nn.Module]) -> Tensor:
    """``[rows, dim]``: the real half, then the imaginary half."""
    vectors = representations[0](indices=None).detach()
    return torch.cat([vectors.real, vectors.imag], 1)


def compare(job: dict) -> dict:
    runs, trials, sample = [Run(job, rate) for rate in job["learning_rates"]], {}, job["valid"]
    probe = sample[:TRIAL_FACTS]
    batch_size = min(EVALUATION_BATCH_SIZES, key=lambda n: runs[0].evaluate(probe, n)["seconds"])
    for run in runs:
        run.train_until(min(job["trial_seconds"], job["seconds"]))
        trials[run.rate] = run.evaluate(sample[:TRIAL_FACTS], batch_size)["mrr"]
        print(f"PyKEEN, learning rate {run.rate}: MRR {trials[run.rate]:.4f}", flush=True)
    best = max(runs, key=lambda run: trials[run.rate])
    best.train_until(job["seconds"])
    return {
        "training": {
            "trials": trials,
            "learning_rate": best.rate,
            "batch_size": BATCH_SIZE,
            "steps": best.steps,
            "seconds": best.seconds,
        },
        "evaluation": [best.evaluate(sample, size) for size in (None, batch_size)],
        "entities": table(best.model.entity_representations),
        "relations": table(best.model.relation_representations),
    }


if __name__ == "__main__":
    logging.getLogger("torch_max_mem").setLevel(logging.ERROR)  # it warns of every CPU evaluation
    torch.save(compare(torch.load(sys.argv[1])), sys.argv[2])
