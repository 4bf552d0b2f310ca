"""The calls of a model that concern its whole graph."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import torch
from torch import Tensor

from qgraph.asking.answers import Reason, format_score
from qgraph.asking.reasons import exclusion_reason, path_reasons, reasons_for, to_edge
from qgraph.errors import at_least
from qgraph.evidence.edges import LearnedEdges
from qgraph.evidence.embedding import Embedding
from qgraph.evidence.facts import Facts
from qgraph.evidence.reasons import likely_clues
from qgraph.evidence.shown import ShownEdges
from qgraph.evidence.source import Given
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.holdout import missing_share
from qgraph.kg.vocabulary import Vocabulary
from qgraph.methods.search import Propagate
from qgraph.progress import progress_bar
from qgraph.survey import doubtful, missing
from qgraph.survey.results import Edges, Neighbour, Neighbours
from qgraph.tensors import no_autograd
from qgraph.weights import Weights

Relations = str | Sequence[str] | None
EXPLAINED = 10_000
"""Only the first so many edges of a list get reasons."""

_UNSUPPORTED = "no path of the other facts speaks for it"


class Survey:
    """The base of :class:`qgraph.Model`, which sets these attributes."""

    graph: KnowledgeGraph
    weights: Weights
    settings: dict[str, Any]

    @cached_property
    @no_autograd
    def facts(self) -> Facts:
        """The recorded facts as methods see them, on the model's device."""
        return Facts.of(self.graph, "valid", self.weights.calibrator.shared.device)

    @property
    def missing(self) -> float:
        """How many facts the calibrator takes to be missing for each that it learned from."""
        return self.settings.get(
            "missing", missing_share(len(self.graph.train), len(self.graph.valid))
        )

    def _relations(self, relation: Relations) -> list[int]:
        names = self.graph.vocabulary.relations
        if relation is None:
            return list(range(0, 2 * len(names), 2))
        return sorted(
            {2 * names.find(r) for r in ([relation] if isinstance(relation, str) else relation)}
        )

    def _edges(self) -> ShownEdges:
        given = Given(self.weights.predictor, self.facts)
        return ShownEdges(LearnedEdges(self.weights.calibrator, given))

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

        >>> from qgraph import Model
        >>> facts = [("Portugal", "borders", "Spain"), ("Portugal", "borders", "Euro")]
        >>> Model.embedded().score_facts(facts)
        tensor([1., 0.])
        """
        from qgraph.io.readers.ordered import read_in_order  # asking need not wait for Arrow

        edges = read_in_order(facts, self.graph.vocabulary, **options)
        return self._edges().score(edges.to(self.facts.index.device))

    @no_autograd
    def suggest(
        self,
        relation: Relations = None,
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

        >>> from qgraph import Model
        >>> (edge,) = Model.embedded().suggest("borders", top=1)
        >>> edge.known, edge.reasons[0].rule
        (False, 'borders(X, Y) if borders(Y, X)')
        """
        at_least(1, top=top, rows=rows)
        names, relations = self.graph.vocabulary, self._relations(relation)
        total = len(relations) * names.num_entities
        budget = rows or missing.default_rows(names.num_entities)
        edges, scores, seen = missing.likeliest(
            self._edges(), relations, top or total * names.num_entities, budget, progress
        )
        found = list(zip(map(tuple, edges.tolist()), scores.tolist(), strict=True))
        why = reasons_for(dict(found[:EXPLAINED]), Propagate(self.weights, self.facts), names)
        items = tuple(
            to_edge(fact, names, score, False, why.get(fact, ())) for fact, score in found
        )
        note = f"Searched the most promising {seen:,} of {total:,} pairs of a head and a relation."
        return Edges("The likeliest missing facts", items, [note] * (seen < total))

    @no_autograd
    def audit(
        self, relation: Relations = None, top: int | None = 100, progress: bool = True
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

        >>> from qgraph import Model
        >>> model = Model.embedded().update(add=[("Spain", "in_continent", "Oceania")])
        >>> "in_continent(Spain, Oceania)" in [edge.atom for edge in model.audit("in_continent", 3)]
        True
        """
        at_least(1, top=top)
        facts, names = self.graph.facts("valid"), self.graph.vocabulary
        wanted = torch.isin(facts[:, 1], facts.new_tensor(self._relations(relation))).nonzero()[
            :, 0
        ]
        judge, scores = self._supports(facts, wanted, progress)
        scores, order = (x[:top] for x in scores.sort(stable=True))
        blocks = judge.hiding(wanted[order[:EXPLAINED]])
        why = chain((r for block in blocks for r in _doubts(judge, *block, names)), repeat(()))
        found = zip(map(tuple, facts[wanted[order]].tolist()), scores.tolist(), why, strict=False)
        items = (to_edge(fact, names, score, True, reasons) for fact, score, reasons in found)
        return Edges("The recorded facts with the least support", tuple(items))

    def _supports(
        self, facts: Tensor, wanted: Tensor, progress: bool
    ) -> tuple[doubtful.Judge, Tensor]:
        """The judge, and the support ``[m]`` of the ``facts`` ``[n, 3]`` at ``wanted`` ``[m]``."""
        from qgraph.training.following import refitted, unlearned

        calibrator, prior = refitted(self.graph, self.weights)
        plain, scores = doubtful.without_embedding(calibrator, prior), torch.empty(len(wanted))
        judge = doubtful.Judge(plain, facts, self.facts, self.missing)
        fold = judge.group[wanted] % doubtful.folds(len(facts))
        with progress_bar("auditing", len(wanted), "fact", progress) as bar:
            for places in ((fold == number).nonzero()[:, 0] for number in fold.unique()):
                predictor, scoring, found = judge.given.predictor, plain, []
                rest = facts[~torch.isin(judge.group, judge.group[wanted[places]])]
                if isinstance(calibrator.scores, Embedding) and len(rest):
                    tables = self.weights.tables("audit")
                    predictor, scoring = unlearned(tables, calibrator, rest, self.settings)
                for edges, given in judge.hiding(wanted[places]):
                    found.append(judge.support(scoring, edges, given._replace(predictor=predictor)))
                    bar.update(len(edges))
                scores[places] = torch.cat(found).cpu()
        return judge, scores

    @no_autograd
    def embeddings(self, names: str | Iterable[str] | None = None) -> Tensor:
        """The vectors of some entities.

        Args:
            names: Their names or labels. By default all entities, in the order of their ids.

        Returns:
            ``[n, dim]``, a copy.

        Raises:
            QueryError: A name is unknown or ambiguous.

        >>> from qgraph import Model
        >>> Model.embedded().embeddings(["Peru", "Chile"]).shape
        torch.Size([2, 256])
        """
        table = self.weights.tables("this call").entities
        if names is None:
            return table.clone()
        ids = map(self.graph.vocabulary.entities.find, [names] if isinstance(names, str) else names)
        return table[list(ids)]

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

        >>> from qgraph import Model
        >>> "Chile" in [found.entity for found in Model.embedded().similar("Peru")]
        True
        """
        at_least(1, top=top)
        names, sets = self.graph.vocabulary.entities, self.facts.role_sets
        table, own = self.weights.tables("this call").entities, names.find(entity)
        owner = torch.repeat_interleave(sets.size)
        shared = torch.isin(sets.roles, sets.roles[owner == sets.of_entity[own]])
        alike = torch.isin(sets.of_entity, owner[shared])
        alike[own] = False
        ids, lengths = (
            alike.nonzero()[:, 0].to(table.device),
            torch.linalg.vector_norm(table, dim=1).clamp_(min=1e-12),
        )
        scores, order = (table @ table[own] / lengths / lengths[own])[ids].sort(
            descending=True, stable=True
        )
        found = zip(ids[order[:top]].tolist(), scores[:top].tolist(), strict=True)
        items = tuple(Neighbour(names.label(e), names.names[e], score) for e, score in found)
        return Neighbours(f"The entities most like {names.label(own)}", items)


def _doubts(
    judge: doubtful.Judge, edges: Tensor, given: Given, names: Vocabulary
) -> Iterator[tuple[Reason, ...]]:
    """For each of the hidden ``edges`` ``[n, 3]``: what speaks for or against it, and a rival."""
    rivals, scores = judge.rivals(edges, given)
    own, theirs = (
        zip(
            map(tuple, some.tolist()),
            likely_clues(judge.calibrator, given, some),
            strict=True,
        )
        for some in (edges, rivals)
    )
    cases = zip(own, judge.conflicts(edges, given), theirs, scores.tolist(), strict=True)
    for (fact, clues), conflict, (rival, best), score in cases:
        why = path_reasons(fact, clues, names) or (Reason(_UNSUPPORTED, 0.0, (), "none"),)
        if conflict:
            why = (exclusion_reason(conflict, names), *why)
        if score and best:
            text = f"{to_edge(rival, names).atom} is likelier, at {format_score(score)}"
            why += (replace(path_reasons(rival, best, names)[0], rule=text, kind="rival"),)
        yield why
