"""The front: ``Model`` and ``train`` document the public calls, and hand each one down.

Training is imported on first use, so that a question does not wait for the readers of files.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor, nn

from qgraph import __version__, distributed, saving
from qgraph.asking import routing
from qgraph.asking.answers import Answers
from qgraph.asking.reasons import Rule, best_rules
from qgraph.errors import ModelError, at_least
from qgraph.evidence.source import Source
from qgraph.io import storage
from qgraph.io.download import EMBEDDED, cache_folder
from qgraph.io.lineage import Lineage
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import FactIndex
from qgraph.kg.vocabulary import Vocabulary
from qgraph.limits import TIMEOUT, Deadline
from qgraph.snapshot import Snapshot
from qgraph.survey import calls as survey
from qgraph.survey.results import Edges, Neighbours
from qgraph.tensors import largest, no_autograd, resolve_device
from qgraph.weights import Weights

if TYPE_CHECKING:
    from qgraph.query.batch import Queries


class Model:
    """What was learned, and the recorded facts. :func:`qgraph.train` and :meth:`load` make one.

    Any number of threads may ask it at once, also while one of them makes a newer model from it.

    >>> model = Model.embedded()
    >>> model.vocabulary.num_entities, model.settings["dim"]
    (908, 256)
    """

    def __init__(
        self, graph: KnowledgeGraph, weights: Weights, settings: Mapping[str, Any]
    ) -> None:
        self.snapshot, self._lineage = Snapshot.of(graph, weights, dict(settings)), Lineage()

    def __reduce__(self) -> tuple:
        parts = self.graph, self.weights, self.settings  # The caches are left out.
        return Model, parts, {"_lineage": self._lineage}

    @classmethod
    def of(cls, snapshot: Snapshot, parent: Model | None = None) -> Model:
        """The front of a ``snapshot``, which may be saved over the ``parent`` it was made from."""
        model = cls(snapshot.graph, snapshot.weights, snapshot.settings)
        model._lineage = parent._lineage.child() if parent else Lineage()
        return model

    @property
    def graph(self) -> KnowledgeGraph:
        """The vocabulary, and the training and validation facts, which count as recorded."""
        return self.snapshot.graph

    @property
    def weights(self) -> Weights:
        """The link predictor, the message functions and the calibrator, as one module."""
        return self.snapshot.weights

    @property
    def settings(self) -> dict[str, Any]:
        """How the model was trained, and what has changed since."""
        return self.snapshot.settings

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
        return self.snapshot.device

    @property
    def scorer(self) -> str:
        """The scorer's name, or else that of the predictor's class."""
        return saving.scorer_name(self.predictor) or type(self.predictor).__name__

    @property
    def linked(self) -> bool:
        """Whether the calibrator looks at which pairs are already linked."""
        return self.weights.calibrator.linked

    @property
    def index(self) -> FactIndex:
        """The recorded facts, sorted for look-ups."""
        return self.snapshot.facts.index

    @no_autograd
    def to(self, device: str | torch.device) -> Model:
        """Move the model to ``device`` (``auto``, ``cpu``, ``cuda:N``) in place, and return it.

        No other thread may use the model meanwhile.

        >>> Model.embedded().to("cpu").device
        device(type='cpu')
        """
        self.weights.to(resolve_device(device))
        self.snapshot = replace(self.snapshot)  # Its caches are on the old device.
        return self

    def __repr__(self) -> str:
        names, dim = self.vocabulary, getattr(self.predictor, "dim", None)
        return (
            f"Model({self.scorer}{f', dim {dim}' if dim else ''}, "
            f"{len(names.entities):,} entities, {len(names.relations):,} relations)"
        )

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
            timeout: Seconds after which the query is stopped, or None for no limit.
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
        at_least(0.001, timeout=timeout)
        with Deadline(timeout):
            answerer = self.snapshot.method(method, **options)
            return routing.ask(query, self.snapshot.terms, answerer, top, int(explain), new)

    @no_autograd
    def blocks(
        self, queries: Queries, method: str = "propagate", **options: Any
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """:meth:`score` in bounded memory: (positions ``[n]``, scores ``[n, entities]``).

        >>> [scores.shape for _, scores in Model.embedded().blocks("?x : borders(Peru, ?x)")]
        [torch.Size([1, 908])]
        """
        for ids, scores in self.snapshot.stream(queries, method, options)[1]:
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
        count, stream = self.snapshot.stream(queries, method, options)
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
        count, stream = self.snapshot.stream(queries, method, options)
        values = torch.empty(count, min(k, self.vocabulary.num_entities), device=self.device)
        entities = torch.empty_like(values, dtype=torch.long)
        for ids, scores in stream:
            values[ids], entities[ids] = largest(scores, k)
        return values, entities

    @no_autograd
    def score_facts(self, facts: Any, **options: Any) -> Tensor:
        """Score some facts: 1 for a recorded one, else the score that ``ask`` gives its tail.

        Args:
            facts: Names or labels, in anything that :meth:`KnowledgeGraph.load` takes, with its
                ``options``. Or a tensor ``[facts, 3]`` of ids, such as ``kg.test``.

        Returns:
            ``[facts]``, in the order given.

        Raises:
            DataError: The facts cannot be read, or a row is incomplete.
            QueryError: A name is unknown or ambiguous.

        >>> facts = [("Portugal", "borders", "Spain"), ("Portugal", "borders", "Euro")]
        >>> Model.embedded().score_facts(facts)
        tensor([1., 0.])
        """
        return survey.score_facts(self.snapshot, facts, options)

    @no_autograd
    def suggest(
        self,
        relation: survey.Relations = None,
        top: int | None = 100,
        rows: int | None = None,
        progress: bool = True,
    ) -> Edges:
        """The likeliest missing facts, with their reasons.

        Args:
            relation: One or several. By default all.
            top: How many. None is all that score above 0.
            rows: How many pairs of a head and a relation to score, the most promising first. The
                default takes under a minute. With entities × relations of them, none is missed.
            progress: Whether to show progress on standard error.

        Returns:
            :class:`Edges`, the likeliest first. The first 10,000 have reasons.

        Raises:
            QueryError: A relation is unknown.

        >>> (edge,) = Model.embedded().suggest("borders", top=1)
        >>> edge.known, edge.reasons[0].rule
        (False, 'borders(X, Y) if borders(Y, X)')
        """
        return survey.suggest(self.snapshot, relation, top, rows, progress)

    @no_autograd
    def audit(
        self, relation: survey.Relations = None, top: int | None = 100, progress: bool = True
    ) -> Edges:
        """The recorded facts with the least support, each judged as if it had not been recorded.

        An edge's ``score`` is that support: 0.5 means that the other facts speak for it no more
        than for a chance pairing. Its ``reasons`` say what does, and which tail is likelier.

        Args:
            relation: One or several. By default all.
            top: How many. None is all.
            progress: Whether to show progress on standard error.

        Returns:
            :class:`Edges`, the least supported first. The first 10,000 have reasons.

        Raises:
            QueryError: A relation is unknown.

        >>> model = Model.embedded().update(add=[("Spain", "in_continent", "Oceania")])
        >>> "in_continent(Spain, Oceania)" in [edge.atom for edge in model.audit("in_continent", 3)]
        True
        """
        return survey.audit(self.snapshot, relation, top, progress)

    @no_autograd
    def embeddings(self, names: str | Iterable[str] | None = None) -> Tensor:
        """The vectors of some entities.

        Args:
            names: Their names or labels. By default all entities, in the order of their ids.

        Returns:
            ``[n, dim]``, a copy.

        Raises:
            QueryError: A name is unknown or ambiguous.

        >>> Model.embedded().embeddings(["Peru", "Chile"]).shape
        torch.Size([2, 256])
        """
        return survey.embeddings(self.snapshot, names)

    @no_autograd
    def similar(self, entity: str, top: int | None = 10) -> Neighbours:
        """The entities whose vectors are nearest to that of ``entity``, by cosine.

        Only entities that share a role with it count: both are heads of one relation, or tails.

        Args:
            entity: A name or a label.
            top: How many. None is all.

        Returns:
            :class:`Neighbours`, the nearest first.

        Raises:
            QueryError: The name is unknown or ambiguous.

        >>> "Chile" in [found.entity for found in Model.embedded().similar("Peru")]
        True
        """
        return survey.similar(self.snapshot, entity, top)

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

        return Model.of(update(self.snapshot, add, remove, options), parent=self)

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

        return Model.of(transfer(self.snapshot, facts, options))

    @no_autograd
    def calibrate(
        self, linked: bool | None = None, sources: Sequence[type[Source]] | None = None
    ) -> Model:
        """A new model with rules mined from the present facts, and a calibrator fitted to them.

        The embeddings stay. The arguments are as in :func:`qgraph.train`, and by default as before.

        >>> Model.embedded().calibrate(linked=False).linked
        False
        """
        from qgraph.training.pipeline import calibrate

        return Model.of(calibrate(self.snapshot, linked, sources), parent=self)

    @classmethod
    def from_predictor(
        cls,
        predictor: nn.Module,
        kg: Any,
        linked: bool = True,
        seed: int = 0,
        sources: Sequence[type[Source]] = (),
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

        kg = KnowledgeGraph.load(kg)
        return cls.of(complete(kg, predictor.eval(), {"seed": seed}, (), linked, sources))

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
        folder = cache_folder() / f"{EMBEDDED.name}-model-{__version__}"
        with suppress(ModelError):
            return cls.load(folder, device)
        model = train(EMBEDDED, device=device)
        with suppress(ModelError, OSError), storage.locked(folder):  # The cache may be read-only.
            storage.discard(folder)
            model.save(folder)
        return model


@no_autograd
def train(
    kg: Any,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    device: str | torch.device = "auto",
    messages: Sequence[str] = (),
    linked: bool = True,
    sources: Sequence[type[Source]] = (),
    progress: bool = True,
    **settings: Any,
) -> Model:
    """Train a model from facts alone. Test facts are never read.

    Args:
        kg: A graph, or anything that :meth:`KnowledgeGraph.load` takes.
        out: A folder for the model. It gets a checkpoint after each epoch, from which the same
            call resumes after an interruption.
        overwrite: Whether a finished model in ``out`` may be replaced.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.
        messages: Message functions to fit beside ``composed`` and ``matrix``.
        linked: Whether the calibrator may look at which pairs are already linked.
        sources: Your own classes of evidence, for the calibrator to weigh beside ours.
        progress: Whether to show progress on standard error.
        settings: Any of the fields of :class:`~qgraph.training.settings.Settings`.

    Returns:
        The model. ``model.settings["comparison"]`` has its MRR on held-out facts.

    Raises:
        DataError: The facts cannot be read.
        ModelError: ``out`` holds a model or cannot be written to, or training diverges.

    Example:
        >>> model = train([("otter", "eats", "trout"), ("heron", "eats", "trout")], dim=4, epochs=1)
        >>> model
        Model(complex, dim 4, 3 entities, 1 relations)
    """
    from qgraph.training import pipeline

    folder = Path(out).expanduser() if out is not None else None
    options = overwrite, device, messages, progress, settings, linked, sources
    snapshot, checkpoint = pipeline.train(kg, folder, *options)
    model = Model.of(snapshot)
    if folder and checkpoint and distributed.rank() == 0:
        model.save(folder, overwrite=overwrite)
        checkpoint.unlink(missing_ok=True)
    return model
