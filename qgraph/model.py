"""A trained model: everything that answering a query needs."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor, nn

from qgraph import __version__, methods, saving
from qgraph.asking import routing
from qgraph.asking.answers import Answers
from qgraph.asking.reasons import Rule, best_rules
from qgraph.engine.family import total
from qgraph.errors import ModelError, QueryError, at_least
from qgraph.io import storage
from qgraph.io.download import EMBEDDED, cache_folder
from qgraph.io.lineage import Lineage
from qgraph.joins.limits import TIMEOUT, Clock
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import FactIndex
from qgraph.kg.terms import Terms
from qgraph.kg.vocabulary import Vocabulary
from qgraph.methods.base import Method
from qgraph.nn.lessons import Lesson, note_origin
from qgraph.survey.calls import Survey
from qgraph.tensors import largest, no_autograd, resolve_device
from qgraph.weights import Weights

if TYPE_CHECKING:
    from qgraph.query.batch import Queries

MAX_WITNESSES = 100
_METHODS_KEPT = 2  # each may hold a full cache
_ASKING = threading.RLock()  # a method's cache and buffers serve one question at a time


class Model(Survey):
    """What was learned, and the recorded facts. :func:`qgraph.train` and :meth:`load` make one.

    Attributes:
        graph: The vocabulary, and the training and validation facts, which count as recorded.
        weights: The link predictor, the message functions and the calibrator, as one module.
        settings: How the model was trained, and what has changed since.

    >>> model = Model.embedded()
    >>> model.vocabulary.num_entities, model.settings["dim"]
    (908, 256)
    """

    def __init__(
        self, graph: KnowledgeGraph, weights: Weights, settings: Mapping[str, Any]
    ) -> None:
        self.graph = replace(graph, test=graph.test.new_empty(0, 3))
        self.weights, self.settings = weights, dict(settings)
        self._methods: dict[str, Method] = {}
        self._lineage = Lineage()
        supplied = "dim" not in settings  # Only a predictor from the user has no such setting.
        note_origin([weights.predictor], Lesson(graph.vocabulary, graph.train, assumed=supplied))
        note_origin(weights.messages.values(), Lesson(graph.vocabulary, graph.train))

    def __reduce__(self) -> tuple:
        parts = self.graph, self.weights, self.settings  # without the caches
        return Model, parts, {"_lineage": self._lineage}

    def _succeeded_by(self, newer: Model) -> Model:
        newer._lineage = self._lineage.child()
        return newer

    @property
    def vocabulary(self) -> Vocabulary:
        """The names of the entities and relations."""
        return self.graph.vocabulary

    @property
    def predictor(self) -> Any:
        """The module from ``(heads, relations)``, both ``[n]``, to raw scores ``[n, entities]``."""
        return self.weights.predictor

    @property
    def messages(self) -> nn.ModuleDict:
        """Var2Vec's fitted message functions, by name."""
        return self.weights.messages

    @property
    def device(self) -> torch.device:
        """Where its weights lie, and so where it computes."""
        return self.weights.calibrator.shared.device

    @property
    def scorer(self) -> str:
        """The scorer's name, or else that of the predictor's class."""
        return saving.scorer_name(self.predictor) or type(self.predictor).__name__

    @property
    def linked(self) -> bool:
        """Whether the calibrator looks at which pairs are already linked."""
        return self.weights.calibrator.linked

    @cached_property
    def terms(self) -> Terms:
        """The recorded facts, values and kinds as joins see them."""
        return Terms(self.graph, self.index)

    @property
    def index(self) -> FactIndex:
        """The recorded facts, sorted for look-ups."""
        return self.facts.index

    @no_autograd
    def to(self, device: str | torch.device) -> Model:
        """Move the model to ``device`` (``auto``, ``cpu``, ``cuda:N``) in place, and return it.

        >>> Model.embedded().to("cpu").device
        device(type='cpu')
        """
        self.weights.to(resolve_device(device))
        self._methods.clear()
        vars(self).pop("facts", None)
        return self

    def __repr__(self) -> str:
        names, dim = self.vocabulary, getattr(self.predictor, "dim", None)
        return (
            f"Model({self.scorer}{f', dim {dim}' if dim else ''}, "
            f"{len(names.entities):,} entities, {len(names.relations):,} relations)"
        )

    @no_autograd
    def method(self, name: str, **options: Any) -> Method:
        """A method over the recorded facts. The latest ones are kept, with their caches."""
        key = repr((name, sorted(options.items())))
        method = self._methods.pop(key, None) or methods.build(
            name, self.weights, self.facts, **options
        )
        self._methods = dict([*self._methods.items(), (key, method)][-_METHODS_KEPT:])
        return method

    @no_autograd
    def ask(
        self,
        query: Queries,
        method: str = "propagate",
        top: int | None | Literal["auto"] = "auto",
        explain: bool | int = False,
        new: bool = False,
        timeout: float | None = TIMEOUT,
        **options: Any,
    ) -> Answers:
        """Answer one query: text, SPARQL, a formula or a graph.

        Answers that the recorded facts prove come first, then the others with a score above 0.

        Args:
            method: ``propagate``, ``var2vec``, ``cqd-beam``, ``cqd-co`` or ``exact``.
            top: How many answers, or None for all. By default SPARQL's ``LIMIT``, or else 10.
            explain: Give each answer its best witness, or that many of its best.
            new: Leave out the known answers.
            timeout: Seconds after which a query's joins are stopped, or None for no limit.
            options: The method's options.

        Returns:
            The answers in order. They print as a table.

        Raises:
            QueryError: The query is malformed, names something unknown, is beyond the method, or
                meets a limit.

        >>> best = Model.embedded().ask("?x : borders(Portugal, ?x)")[0]
        >>> best.entity, best.score, best.known
        ('Spain', 1.0, True)
        >>> Model.embedded().ask("?c, ?m : borders(Portugal, ?c) and uses(?c, ?m)")[0].entities
        ('Spain', 'Euro')
        """
        at_least(1, top=None if top == "auto" else top)
        at_least(0.001, timeout=timeout)
        if not 0 <= explain <= MAX_WITNESSES:
            raise QueryError(f"an answer can have 0 to {MAX_WITNESSES} witnesses, not {explain}")
        with _ASKING, Clock(timeout) as clock:
            answerer = self.method(method, **options)
            return routing.ask(query, self.terms, answerer, top, int(explain), new, clock)

    def _stream(
        self, queries: Queries, method: str, options: dict[str, Any]
    ) -> tuple[int, Iterator[tuple[Tensor, Tensor]]]:
        from qgraph.query.batch import to_groups

        groups = to_groups(queries, self.vocabulary)
        return total(groups), methods.build(method, self.weights, self.facts, **options).stream(
            groups
        )

    @no_autograd
    def blocks(
        self, queries: Queries, method: str = "propagate", **options: Any
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """:meth:`score` in bounded memory: (positions ``[n]``, scores ``[n, entities]``).

        >>> [scores.shape for _, scores in Model.embedded().blocks("?x : borders(Peru, ?x)")]
        [torch.Size([1, 908])]
        """
        for ids, scores in self._stream(queries, method, options)[1]:
            yield ids, scores.clone()

    @no_autograd
    def score(self, queries: Queries, method: str = "propagate", **options: Any) -> Tensor:
        """The truth degree of every entity for every query: ``[queries, entities]``.

        Args:
            queries: A batch, a ``Data``, a text, or a list of them.
            method, options: As in :meth:`ask`.

        >>> Model.embedded().score(["?x : borders(Peru, ?x)", "?x : uses(?x, Euro)"]).shape
        torch.Size([2, 908])
        """
        count, stream = self._stream(queries, method, options)
        result = torch.empty(count, self.vocabulary.num_entities, device=self.device)
        for ids, scores in stream:
            result.index_put_((ids,), scores)
        return result

    @no_autograd
    def top_k(
        self, queries: Queries, k: int = 10, method: str = "propagate", **options: Any
    ) -> tuple[Tensor, Tensor]:
        """The best of :meth:`score` and their entities, both ``[queries, k]``, in bounded memory.

        Args:
            k: How many entities for each query.
            queries, method, options: As in :meth:`score`.

        >>> Model.embedded().top_k("?x : uses(?x, Euro)", k=2)[0]
        tensor([[1., 1.]])
        """
        at_least(1, k=k)
        count, stream = self._stream(queries, method, options)
        values = torch.empty(count, min(k, self.vocabulary.num_entities), device=self.device)
        entities = torch.empty_like(values, dtype=torch.long)
        for ids, scores in stream:
            values[ids], entities[ids] = largest(scores, k)
        return values, entities

    def rules(self, relation: str | None = None, top: int = 3) -> list[Rule]:
        """The ``top`` rules of a ``relation``, or of each, the most confident first.

        >>> Model.embedded().rules("borders")[0].text
        'borders(X, Y) if borders(Y, X)'
        """
        at_least(1, top=top)
        chosen = None if relation is None else 2 * self.vocabulary.relations.find(relation)
        return best_rules(self.weights.calibrator, self.vocabulary, chosen, top)

    @no_autograd
    def update(self, add: Any = None, remove: Any = None, **options: Any) -> Model:
        """A new model with other recorded facts. ``settings["update"]`` counts what changed.

        New entities and relations join the end of the vocabulary, with vectors solved from their
        facts. An entity that loses its last fact leaves it. Names are matched as in queries, so a
        label serves too. The blank nodes of added RDF are new nodes.

        Args:
            add, remove: Anything that :meth:`KnowledgeGraph.load` takes, with its ``options``.

        Raises:
            DataError: The facts cannot be read, one is both added and removed, or it is unclear
                which blank node is to be removed.

        >>> newer = Model.embedded().update(add=[("Atlantis", "borders", "Portugal")])
        >>> newer.ask("?x : borders(Atlantis, ?x)")[0].entity
        'Portugal'
        """
        from qgraph.training.updating import update

        return self._succeeded_by(update(self, add, remove, options))

    @no_autograd
    def transfer(self, facts: Any, **options: Any) -> Model:
        """A new model for other entities under the same relations. It keeps none of these facts.

        Args:
            facts: Anything that :meth:`KnowledgeGraph.load` takes, with its ``options``.

        Raises:
            DataError: The facts cannot be read, or have none of the model's relations.

        >>> other = Model.embedded().transfer([("Gondor", "borders", "Rohan")])
        >>> other.ask("?x : borders(Rohan, ?x)")[0].entity
        'Gondor'
        """
        from qgraph.training.following import transfer

        return transfer(self, facts, options)

    @no_autograd
    def calibrate(self, linked: bool | None = None) -> Model:
        """A new model with rules mined from the present facts, and a calibrator fitted to them.

        The embeddings stay. ``linked`` is as in :func:`qgraph.train`, and by default as it was.

        >>> Model.embedded().calibrate(linked=False).linked
        False
        """
        from qgraph.training.pipeline import calibrate

        return self._succeeded_by(calibrate(self, linked))

    @classmethod
    def from_predictor(
        cls, predictor: nn.Module, kg: Any, linked: bool = True, seed: int = 0
    ) -> Model:
        """Fit rules and a calibrator around your own link predictor, which is put in eval mode.

        Args:
            predictor: A module from ``(heads, relations)``, both ``[n]``, to scores
                ``[n, entities]``. It must know the inverses, and not have seen validation facts.
            kg: Its graph, or anything that :meth:`KnowledgeGraph.load` takes.

        Raises:
            ModelError: The predictor gives another shape, or NaN.

        >>> class Indifferent(nn.Module):
        ...     def forward(self, heads, relations):
        ...         return torch.zeros(len(heads), 2)
        >>> Model.from_predictor(Indifferent(), [("a", "r", "b")]).ask("?x : r(a, ?x)")[0].score
        1.0
        """
        from qgraph.training.pipeline import complete

        return complete(KnowledgeGraph.load(kg), predictor.eval(), {"seed": seed}, linked=linked)

    def save(self, folder: str | Path, overwrite: bool = True, force: bool = False) -> None:
        """Write the model to ``folder``. A crash leaves any model that was there whole.

        Args:
            overwrite: Whether a model there may be replaced.
            force: Replace even one that was saved since this model, or one that it was made from,
                was loaded or saved there. The changes in that one are lost.

        Raises:
            ModelError: The folder cannot be written to, or holds a model that may not be
                replaced, or the predictor is your own module, which could not be loaded again.

        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Model.embedded().save(folder)
        ...     Model.load(folder)
        Model(complex, dim 256, 908 entities, 6 relations)
        """
        parts = saving.take_apart(self.graph, self.weights, self.settings)
        path = Path(folder).expanduser()
        storage.save(path, *parts, overwrite=overwrite, lineage=self._lineage, force=force)

    @classmethod
    @no_autograd
    def load(cls, folder: str | Path, device: str | torch.device = "auto") -> Model:
        """Open a model that :meth:`save` wrote, in this or any earlier version.

        Raises:
            ModelError: There is no model, or it is damaged, or a later version wrote it.

        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Model.embedded().save(folder)
        ...     Model.load(folder, device="cpu").device
        device(type='cpu')
        """
        manifest, tensors = storage.load(path := Path(folder).expanduser())
        try:
            model = cls(*saving.put_together(manifest, tensors), manifest["settings"])
        except ModelError:
            raise
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise ModelError(f"the files of {folder} do not fit together: {error!r}") from error
        model._lineage = Lineage.loaded(path, manifest["weights"])
        return model.to(device)

    @classmethod
    def embedded(cls, device: str | torch.device = "auto") -> Model:
        """A model of the embedded graph. It is trained once and kept in the user's cache.

        >>> Model.embedded().vocabulary.num_entities
        908
        """
        from qgraph.training.pipeline import train

        folder = cache_folder() / f"{EMBEDDED.name}-model-{__version__}"
        with suppress(ModelError):
            return cls.load(folder, device)
        model = train(EMBEDDED, device=device)
        with suppress(ModelError, OSError), storage.locked(folder):  # a read-only cache costs time
            storage.discard(folder)
            model.save(folder)
        return model
