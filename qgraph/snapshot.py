"""Weights and recorded facts as one value, which any number of threads can ask at once."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from qgraph import methods
from qgraph.evidence.facts import Facts
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.holdout import missing_share
from qgraph.kg.terms import Terms
from qgraph.methods.base import Method
from qgraph.nn.lessons import Lesson, note_origin
from qgraph.tensors import no_autograd
from qgraph.weights import Weights

if TYPE_CHECKING:
    from qgraph.query.batch import Queries

_METHODS_KEPT = 5  # Each may hold a full cache.


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Nothing in it changes: ``update`` makes another. What is derived from it is cached on it.

    Attributes:
        graph: Its training and validation facts count as recorded. It has no test facts.
        settings: How the weights were trained, and what has changed since.
    """

    graph: KnowledgeGraph
    weights: Weights
    settings: dict[str, Any]
    _methods: dict[str, Method] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, graph: KnowledgeGraph, weights: Weights, settings: dict[str, Any]) -> Snapshot:
        """One without the test facts of ``graph``, whose weights know what they learned from."""
        supplied = "dim" not in settings  # Only a predictor from the user has no such setting.
        note_origin([weights.predictor], Lesson(graph.vocabulary, graph.train, assumed=supplied))
        note_origin(weights.messages.values(), Lesson(graph.vocabulary, graph.train))
        return cls(replace(graph, test=graph.test.new_empty(0, 3)), weights, settings)

    @property
    def device(self) -> torch.device:
        return self.weights.calibrator.shared.device

    @property
    def missing(self) -> float:
        """How many facts the calibrator takes to be missing for each that it learned from."""
        by_split = missing_share(len(self.graph.train), len(self.graph.valid))
        return self.settings.get("missing", by_split)

    @cached_property
    @no_autograd
    def facts(self) -> Facts:
        """The recorded facts as methods see them."""
        return Facts.of(self.graph, "valid", self.device)

    @cached_property
    def terms(self) -> Terms:
        """The recorded facts, values and kinds as joins see them."""
        return Terms(self.graph, self.facts.index)

    @no_autograd
    def method(self, name: str, /, **options: Any) -> Method:
        """A method for one request. Its caches are shared with the latest requests like it."""
        key = repr((name, sorted(options.items())))
        method = self._methods.get(key) or methods.build(name, self.weights, self.facts, **options)
        # No lock is needed: each call on the dictionary is atomic, and a lost entry costs time.
        self._methods[key] = self._methods.pop(key, method)
        for oldest in list(self._methods)[:-_METHODS_KEPT]:
            self._methods.pop(oldest, None)
        return method.for_request()

    def stream(
        self, queries: Queries, method: str, options: dict[str, Any]
    ) -> tuple[int, Iterator[tuple[Tensor, Tensor]]]:
        """The number of ``queries``, and their blocks of scores as ``Method.stream`` gives them.

        A batch has caches of its own, so that it does not push out those of single questions.
        """
        from qgraph.query.batch import to_groups

        groups = to_groups(queries, self.graph.vocabulary)
        answerer = methods.build(method, self.weights, self.facts, **options)
        return sum(group.size for group in groups), answerer.stream(groups)
