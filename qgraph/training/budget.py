"""Spending a budget of time: on epochs, on trying the weights of the loss, and on negatives."""

import logging
import time
from dataclasses import replace
from itertools import chain, count, islice
from statistics import median_high

import torch

from qgraph import distributed
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import FactIndex
from qgraph.training import trials
from qgraph.training.predictor import Trainer
from qgraph.training.settings import Settings

log = logging.getLogger(__name__)

_MOST_EPOCHS = 60
_TRIALS = 0.4  # At most this share of the time goes to trying settings.
_TIMED_STEPS = 8
_PLANNED = 0.9  # Only this share of the time is planned, since a step's time varies.


class Budget:
    """The time of one call of ``train``, which began at ``start`` by ``time.perf_counter``.

    Attributes:
        deadline: When the predictor must be ready, so that the calibrator has its time.
    """

    def __init__(
        self, kg: KnowledgeGraph, index: FactIndex, settings: Settings, start: float
    ) -> None:
        assert settings.minutes
        self.kg, self.index, self.usual = kg, index, settings
        self.epoch = self._time_an_epoch(settings)
        seconds = 60 * settings.minutes
        self.deadline = start + seconds - min(self._calibrating(), seconds / 2)

    def _time_an_epoch(self, settings: Settings) -> float:
        trainer = Trainer(self.kg, self.index, settings, None)
        times = []
        for batch in islice(chain.from_iterable(map(trainer.batches.epoch, count())), _TIMED_STEPS):
            begun = time.perf_counter()
            trainer.step(batch, 0.0)
            float(trainer.predictor.relations[0, 0])  # Reading a value waits for the device.
            times.append(time.perf_counter() - begun)
        step = 1.1 * median_high(times)  # A tenth is added for making batches and for validation.
        return distributed.agreed(step * len(trainer.batches), self.index.device)

    def _calibrating(self) -> float:
        """A guess at the seconds after the predictor: mining, fitting, and their products."""
        rows = min(4 * len(self.kg.valid) + 2000, 2**31 // self.index.num_entities, 30_000)
        table = torch.ones(min(self.index.num_entities, 2**14), self.usual.dim)
        table, begun = table.to(self.index.device), time.perf_counter()
        float((table[:128] @ table.T)[0, 0])
        score = (time.perf_counter() - begun) / len(table) / len(table[:128])
        scores = 1.5 * rows * self.index.num_entities + 4 * len(self.index.tails) * self.usual.dim
        return 6 + rows / 2000 + len(self.kg.train) / 2e5 + score * scores

    def left(self) -> float:
        return _PLANNED * distributed.agreed(self.deadline - time.perf_counter(), self.index.device)

    def plan(self, asked: Settings, progress: bool) -> Settings:
        """Fill in what was ``asked`` for. Up to the usual epochs, all the time goes to them."""
        chosen = self.usual
        assert chosen.epochs
        spare = min(self.left() - chosen.epochs * self.epoch, _TRIALS * self.left())
        if spare > 0 and (some := trials.moves(self.kg, asked)):
            trial = trials.small(chosen)
            runs = int(spare / self._time_an_epoch(trial) / (trial.epochs or 1))
            chosen = trials.tried(self.kg, self.index, chosen, some, runs, progress)
        epochs = asked.epochs or max(min(int(self.left() / self.epoch), _MOST_EPOCHS), 1)
        surplus = self.left() / (epochs * self.epoch)
        if asked.negatives is None and chosen.negatives and surplus > 1.25:
            negatives = int(chosen.negatives * surplus)
            chosen = replace(chosen, negatives=negatives * (negatives < self.index.num_entities))
        message = "the budget goes to %d epochs with %s negatives, N3 %g and a relation loss of %g"
        log.info(message, epochs, chosen.negatives or "all", chosen.n3, chosen.relation_loss)
        return replace(chosen, epochs=epochs)
