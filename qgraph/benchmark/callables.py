"""Any callable from a batch of queries to scores, as a source of rows to rank."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qgraph import distributed
from qgraph.benchmark.checks import check_lessons, check_unseen, count_recorded
from qgraph.benchmark.queries import QuerySet, take_queries
from qgraph.benchmark.reach import sources_of
from qgraph.errors import ModelError
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import FactIndex
from qgraph.model import Model
from qgraph.nn.lessons import lessons_of
from qgraph.query.batch import QueryBatch
from qgraph.tensors import block_rows, resolve_device


class Scoring:
    """A user's ``function``, with any modules and models that it uses, such as a method's owner."""

    def __init__(self, function: Callable, device: str | torch.device | None = None) -> None:
        if not callable(function) or isinstance(function, type):
            raise ModelError(
                "evaluate takes a Model, or a callable from a batch of queries to scores, "
                f"not {function!r:.80}"
            )
        self.function = function
        inner: Any = function
        given: list[Any] = []
        while isinstance(inner, partial):
            inner, given = inner.func, [*given, *inner.args, *inner.keywords.values()]
        owners = [inner, getattr(inner, "__self__", None), *given]
        self.modules = nn.ModuleList(m for m in owners if isinstance(m, nn.Module))
        self.models = [owner for owner in owners if isinstance(owner, Model)]
        self.name = _name(inner)
        weight = next(chain(self.modules.parameters(), self.modules.buffers()), None)
        self.device = resolve_device(device or ("cpu" if weight is None else weight.device))

    def check_unseen(self, kg: KnowledgeGraph, split: str) -> str | None:
        """Refuse it if anything that it uses knows the facts of ``split``, or else give a caveat.

        A model's recorded facts include its validation facts. Using them is no mistake, so they
        only earn the caveat, and a network that reads them can still be validated and trained.
        """
        if split == "train":
            return "these answers follow from the training facts"
        sources, facts = sources_of(self.function), getattr(kg, split)
        modules = nn.ModuleList(source for source in sources if isinstance(source, nn.Module))
        check_lessons(lessons_of(modules), kg, facts, split, self.name)
        indexes = [source for source in sources if isinstance(source, FactIndex)]
        for model in (source for source in sources if isinstance(source, Model)):
            if model.vocabulary.fingerprint == kg.vocabulary.fingerprint:
                if model not in self.models:  # Those have passed a stricter check.
                    check_unseen(model, facts, split)
                indexes += [model.index] * (split == "valid")
        recorded = max((count_recorded(index, kg, split) for index in indexes), default=0)
        if recorded and split == "test":
            raise ModelError(
                f"{self.name} records {recorded:,} of the test facts, so its figures would mean "
                "nothing: give it an index of the training facts"
            )
        return "it can read the facts behind these queries' answers" if recorded else None

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Eval mode, after which each submodule returns to the mode that it had."""
        modes = [(module, module.training) for module in self.modules.modules()]
        try:
            self.modules.eval()
            yield
        finally:
            for module, training in modes:
                module.training = training

    def stream(self, queries: QuerySet, batch_size: int | None) -> Iterator[tuple[Tensor, Tensor]]:
        """This process's blocks of (query ids ``[n]``, scores ``[n, entities]``).

        The batches have no answers. The scores are a copy, which is valid until the next block.
        """
        names = queries.stage.kg.vocabulary
        own = torch.arange(len(queries))[distributed.own_part(len(queries))]
        size = min(batch_size or block_rows(names.num_entities, self.device), len(own))
        copy = torch.empty(0)
        for ids in own.split(size) if size else ():
            batch = QueryBatch.from_groups(take_queries(queries.groups, ids), names.fingerprint)
            scores = self.function(batch.to(self.device))
            if isinstance(scores, np.ndarray) and scores.dtype.kind in "biuf":
                scores = torch.from_numpy(np.require(scores, requirements=["C", "W"]))
            self._check(scores, len(ids), names.num_entities)
            narrow = scores.dtype == torch.float32 or scores.element_size() < 4
            dtype = torch.float32 if narrow else torch.float64  # Rounding would make ties.
            if not len(copy) or copy.dtype != dtype:
                copy = torch.empty(size, names.num_entities, dtype=dtype, device=self.device)
            yield ids.to(self.device), copy[: len(ids)].copy_(scores.to_dense())

    def _check(self, scores: Any, queries: int, entities: int) -> None:
        if not isinstance(scores, Tensor):
            found = f"a {type(scores).__name__}"
        elif scores.shape != (queries, entities):
            found = f"the shape {list(scores.shape)}"
        elif scores.is_complex():
            found = "complex numbers"
        else:
            return
        raise ModelError(
            f"{self.name} returned {found}, but it must return a tensor of scores "
            f"[queries, entities], which is [{queries}, {entities}] for this batch"
        )


def _name(function: Any) -> str:
    if isinstance(function, nn.parallel.DistributedDataParallel):
        function = function.module
    function = getattr(function, "_orig_mod", function)  # This undoes torch.compile.
    owner = getattr(function, "__self__", None)
    name = getattr(function, "__name__", type(function).__name__)
    return name if owner is None else f"{type(owner).__name__}.{name}"
