"""Training a link predictor by Adagrad, with a running average of its weights."""

import hashlib
import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from qgraph import distributed
from qgraph.distributed import Shard
from qgraph.errors import ModelError
from qgraph.io.storage import CHECKPOINT, read_tensors, write_tensors
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import FactIndex
from qgraph.metrics.links import LinkRanker
from qgraph.nn.predictor import LinkPredictor, predict
from qgraph.nn.scorers import SCORERS
from qgraph.progress import progress_bar
from qgraph.tensors import has_bfloat16
from qgraph.training.batches import Batch, Batches
from qgraph.training.gradients import adagrad, gradients, take
from qgraph.training.settings import Settings

log = logging.getLogger(__name__)

_NOISE = 0.995  # A later epoch is kept if it reaches this share of the best MRR.
_AVERAGED = 0.1  # The weights are averaged over this share of all steps.
_SNAPSHOTS = 160  # The average takes in the weights about so many times in a run.
_SLOW_WRITE_SECONDS, _MOST_LOST_SECONDS = 0.25, 120
_WRITING = 0.01  # Slow checkpoints are to take this share of the time.
_MIXED = 2**27  # A step whose product has fewer multiplications stays in float32.
_TABLES = "entities", "relations"
_PLANNED = "epochs", "negatives", "n3", "relation_loss"


@contextmanager
def _tensor_cores() -> Iterator[None]:
    """Let CUDA multiply in TensorFloat-32 while training. Evaluation stays in float32."""
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        yield
    finally:
        matmul.fp32_precision = before


def checkpoint_path(kg: KnowledgeGraph, settings: Settings, folder: Path) -> Path:
    """Where in ``folder`` a run with these facts and ``settings`` keeps its state."""
    run = hashlib.sha256(repr(settings).encode())
    for facts in (kg.train, kg.valid):
        run.update(facts.contiguous().numpy().data.cast("B") if len(facts) else b"")
    return folder / CHECKPOINT.format(run.hexdigest()[:12])


def _read(checkpoint: Path | None) -> dict[str, Tensor] | None:
    if not checkpoint or distributed.rank() or not checkpoint.exists():
        return None
    try:
        return read_tensors(checkpoint)
    except ModelError as error:
        raise ModelError(f"{error}: delete it to train afresh") from error


def resumed(settings: Settings, checkpoint: Path | None, device: torch.device) -> Settings | None:
    """``settings`` with what an interrupted run had chosen, if there was one."""
    state = _read(checkpoint)
    plan = state["plan"] if state else torch.zeros(len(_PLANNED), dtype=torch.float64)
    distributed.share(plan := plan.to(device))
    epochs, negatives, n3, relation_loss = plan.tolist()
    if not epochs:
        return None
    return replace(
        settings, epochs=int(epochs), negatives=int(negatives), n3=n3, relation_loss=relation_loss
    )


class Trainer:
    """``state`` is all that an epoch hands to the next, so a resumed run ends as an unbroken one.

    Each process steps its own entities. They bring each other up to date after an epoch.

    Args:
        settings: With nothing left open.
        checkpoint: Where to keep the state after each epoch, if anywhere.
    """

    def __init__(
        self, kg: KnowledgeGraph, index: FactIndex, settings: Settings, checkpoint: Path | None
    ) -> None:
        self.settings, self.checkpoint, self.shard = settings, checkpoint, Shard.current()
        self.epochs, self.device, self.due = settings.epochs or 1, index.device, 0.0
        self.batches = Batches(index, settings.batch_size or 1, settings.negatives or 0, self.shard)
        pairs = max(min(2**27 // index.num_entities, 2000), 256)
        self.validate = LinkRanker(index, kg.valid, pairs).mrr_by_pair if len(kg.valid) else None
        if state := _read(checkpoint):
            log.info("resuming after epoch %d", state["progress"][0])
        else:
            generator = torch.Generator().manual_seed(settings.seed)
            plan = [getattr(settings, name) for name in _PLANNED]
            state = {"plan": torch.tensor(plan, dtype=torch.float64)}
            # The progress is the epochs done, the best MRR, and the epoch that was kept.
            state["progress"] = torch.zeros(3, dtype=torch.float64)
            for name, size in zip(_TABLES, (index.num_entities, index.num_relations), strict=True):
                state[name] = torch.randn(size, settings.dim, generator=generator).mul_(1e-3)
                for part in ("squares", "mean", "kept"):
                    state[f"{name}.{part}"] = torch.zeros_like(state[name], device=index.device)
        self.state = {name: state[name].to(index.device) for name in sorted(state)}
        if checkpoint:
            distributed.share(*self.state.values())
        self.predictor = self._tables("")
        work = self.batches.batch_size * (settings.negatives or index.num_entities) * settings.dim
        self.mixed = work >= _MIXED and self.predictor.scorer.linear and has_bfloat16(self.device)

    def _tables(self, suffix: str) -> LinkPredictor:
        scorer = SCORERS[self.settings.scorer]()
        return LinkPredictor(scorer, *(self.state[name + suffix] for name in _TABLES))

    def step(self, batch: Batch, rate: float) -> None:
        state, how = self.state, (self.settings, self.shard, self.mixed)
        vectors, for_entities, for_relations = gradients(self.predictor, batch, *how)
        squares = take(state["entities.squares"], batch.candidates)
        adagrad(vectors, squares, for_entities, rate)
        if not isinstance(batch.candidates, slice):  # A slice has been changed in place.
            state["entities"].index_put_((batch.candidates,), vectors)
            state["entities.squares"].index_put_((batch.candidates,), squares)
        adagrad(state["relations"], state["relations.squares"], for_relations, rate)

    def _epoch(self, done: int, bar: tqdm, deadline: float | None) -> bool:
        """Run the epoch after ``done`` others. Gives whether the ``deadline`` has come."""
        steps, state = len(self.batches), self.state
        total, last = steps * self.epochs, done * steps
        batches = self.batches.epoch(self.settings.seed + 7919 * (done + 1))
        for step, batch in enumerate(batches, last + 1):
            self.step(batch, self.settings.learning_rate * max(1 - (step - 1) / total, 0.5))
            bar.update()
            if step - last < total / _SNAPSHOTS and step % steps:
                continue
            memory = min(_AVERAGED * total, step / 4)
            weight, last = 1 - math.exp((last - step) / memory) * (last > 0), step
            for name, rows in zip(_TABLES, (self.shard.ids, slice(None)), strict=True):
                state[f"{name}.mean"][rows].lerp_(state[name][rows], weight)
            if deadline and distributed.agreed(time.perf_counter() - deadline, self.device) > 0:
                return True
        return False

    def run(
        self, progress: bool, deadline: float | None = None
    ) -> tuple[LinkPredictor, dict[str, float]]:
        """The trained predictor, and the epochs and validation MRR that it came to.

        It stops early at the ``deadline``, a value of ``time.perf_counter``.
        """
        state, steps, mean, late = self.state, len(self.batches), self._tables(".mean"), False
        done, best, best_epoch = state["progress"].tolist()
        bar = progress_bar("training", steps * self.epochs, "step", progress, int(done) * steps)
        with bar:
            while done < self.epochs and done - best_epoch < self.settings.patience and not late:
                with _tensor_cores():
                    late = self._epoch(int(done), bar, deadline)
                done += 1
                self.shard.synchronise(mean.entities)
                if not mean.relations.isfinite().all():
                    raise ModelError("training diverged: lower the learning rate")
                mrr = self.validate(partial(predict, mean)) if self.validate else 0.0
                log.debug("epoch %d: validation MRR %.4f", done, mrr)
                bar.set_postfix_str(f"epoch {done:.0f}, validation MRR {mrr:.3f}")
                if mrr >= best * _NOISE:
                    best, best_epoch = max(mrr, best), done
                    for name in _TABLES:
                        state[f"{name}.kept"].copy_(state[f"{name}.mean"])
                state["progress"] = torch.tensor([done, best, best_epoch], dtype=torch.float64)
                self._save()
        kept = self._tables(".kept")
        outcome: dict[str, float] = {"epochs_run": int(done), "epoch_kept": int(best_epoch)}
        if self.validate:
            outcome["validation_mrr"] = self.validate(partial(predict, kept))
        return kept, outcome

    def _save(self) -> None:
        """Write the checkpoint, unless the last one was slow to write and is still recent."""
        start = time.perf_counter()
        if not self.checkpoint or distributed.agreed(start - self.due, self.device) < 0:
            return
        for name in ("entities", "entities.squares"):
            self.shard.synchronise(self.state[name])
        if distributed.rank() == 0:
            write_tensors(self.checkpoint, self.state)
        if (seconds := time.perf_counter() - start) > _SLOW_WRITE_SECONDS:
            self.due = start + min(seconds / _WRITING, _MOST_LOST_SECONDS)
