"""The calls that concern a whole graph, as ``Model`` documents them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

import torch
from torch import Tensor

from qgraph.asking.answers import Reason, format_score
from qgraph.asking.reasons import exclusion_reason, path_reasons, reasons_for, to_edge
from qgraph.errors import at_least
from qgraph.evidence.edges import LearnedEdges
from qgraph.evidence.embedding import Embedding
from qgraph.evidence.reasons import likely_clues
from qgraph.evidence.shown import ShownEdges
from qgraph.evidence.source import Given
from qgraph.kg.vocabulary import Vocabulary
from qgraph.methods.search import Propagate
from qgraph.progress import progress_bar
from qgraph.snapshot import Snapshot
from qgraph.survey import doubtful, missing
from qgraph.survey.results import Edges, Neighbour, Neighbours

Relations = str | Sequence[str] | None
EXPLAINED = 10_000
"""Only the first so many edges of a list get reasons."""

_UNSUPPORTED = "no path of the other facts speaks for it"


def _relations(snapshot: Snapshot, relation: Relations) -> list[int]:
    names = snapshot.graph.vocabulary.relations
    if relation is None:
        return list(range(0, 2 * len(names), 2))
    wanted = [relation] if isinstance(relation, str) else relation
    return sorted({2 * names.find(name) for name in wanted})


def _edges(snapshot: Snapshot) -> ShownEdges:
    given = Given(snapshot.weights.predictor, snapshot.facts)
    return ShownEdges(LearnedEdges(snapshot.weights.calibrator, given))


def score_facts(snapshot: Snapshot, facts: Any, options: dict[str, Any]) -> Tensor:
    from qgraph.io.readers.ordered import read_in_order  # Asking need not wait for Arrow to load.

    edges = read_in_order(facts, snapshot.graph.vocabulary, **options)
    return _edges(snapshot).score(edges.to(snapshot.facts.index.device))


def suggest(
    snapshot: Snapshot, relation: Relations, top: int | None, rows: int | None, progress: bool
) -> Edges:
    at_least(1, top=top, rows=rows)
    names, relations = snapshot.graph.vocabulary, _relations(snapshot, relation)
    total = len(relations) * names.num_entities
    top = top or total * names.num_entities
    budget = rows or missing.default_rows(names.num_entities)
    edges, scores, seen = missing.likeliest(_edges(snapshot), relations, top, budget, progress)
    found = list(zip(map(tuple, edges.tolist()), scores.tolist(), strict=True))
    why = reasons_for(dict(found[:EXPLAINED]), Propagate(snapshot.weights, snapshot.facts), names)
    items = tuple(to_edge(fact, names, score, False, why.get(fact, ())) for fact, score in found)
    note = f"Searched the most promising {seen:,} of {total:,} pairs of a head and a relation."
    return Edges("The likeliest missing facts", items, [note] * (seen < total))


def audit(snapshot: Snapshot, relation: Relations, top: int | None, progress: bool) -> Edges:
    at_least(1, top=top)
    facts, names = snapshot.graph.facts("valid"), snapshot.graph.vocabulary
    relations = facts.new_tensor(_relations(snapshot, relation))
    wanted = torch.isin(facts[:, 1], relations).nonzero()[:, 0]
    judge, scores = _supports(snapshot, facts, wanted, progress)
    scores, order = (x[:top] for x in scores.sort(stable=True))
    blocks = judge.hiding(wanted[order[:EXPLAINED]])
    why = chain((r for block in blocks for r in _doubts(judge, *block, names)), repeat(()))
    found = zip(map(tuple, facts[wanted[order]].tolist()), scores.tolist(), why, strict=False)
    items = (to_edge(fact, names, score, True, reasons) for fact, score, reasons in found)
    return Edges("The recorded facts with the least support", tuple(items))


def _supports(
    snapshot: Snapshot, facts: Tensor, wanted: Tensor, progress: bool
) -> tuple[doubtful.Judge, Tensor]:
    """The judge, and the support ``[m]`` of the ``facts`` ``[n, 3]`` at ``wanted`` ``[m]``."""
    from qgraph.training.following import refitted, unlearned

    calibrator, prior = refitted(snapshot)
    plain, scores = doubtful.without_embedding(calibrator, prior), torch.empty(len(wanted))
    judge = doubtful.Judge(plain, facts, snapshot.facts, snapshot.missing)
    fold = judge.group[wanted] % doubtful.folds(len(facts))
    with progress_bar("auditing", len(wanted), "fact", progress) as bar:
        for places in ((fold == number).nonzero()[:, 0] for number in fold.unique()):
            predictor, scoring, found = judge.given.predictor, plain, []
            rest = facts[~torch.isin(judge.group, judge.group[wanted[places]])]
            if isinstance(calibrator.scores, Embedding) and len(rest):
                tables = snapshot.weights.tables("audit")
                predictor, scoring = unlearned(tables, calibrator, rest, snapshot.settings)
            for edges, given in judge.hiding(wanted[places]):
                found.append(judge.support(scoring, edges, given._replace(predictor=predictor)))
                bar.update(len(edges))
            scores[places] = torch.cat(found).cpu()
    return judge, scores


def embeddings(snapshot: Snapshot, names: str | Iterable[str] | None) -> Tensor:
    table = snapshot.weights.tables("this call").entities
    if names is None:
        return table.clone()
    ids = map(snapshot.graph.vocabulary.entities.find, [names] if isinstance(names, str) else names)
    return table[list(ids)]


def similar(snapshot: Snapshot, entity: str, top: int | None) -> Neighbours:
    at_least(1, top=top)
    names, sets = snapshot.graph.vocabulary.entities, snapshot.facts.role_sets
    table, own = snapshot.weights.tables("this call").entities, names.find(entity)
    owner = torch.repeat_interleave(sets.size)
    shared = torch.isin(sets.roles, sets.roles[owner == sets.of_entity[own]])
    alike = torch.isin(sets.of_entity, owner[shared])
    alike[own] = False
    ids = alike.nonzero()[:, 0].to(table.device)
    lengths = torch.linalg.vector_norm(table, dim=1).clamp_(min=1e-12)
    cosines = table @ table[own] / lengths / lengths[own]
    scores, order = cosines[ids].sort(descending=True, stable=True)
    found = zip(ids[order[:top]].tolist(), scores[:top].tolist(), strict=True)
    items = tuple(Neighbour(names.label(e), names.names[e], score) for e, score in found)
    return Neighbours(f"The entities most like {names.label(own)}", items)


def _doubts(
    judge: doubtful.Judge, edges: Tensor, given: Given, names: Vocabulary
) -> Iterator[tuple[Reason, ...]]:
    """For each of the hidden ``edges`` ``[n, 3]``: what speaks for or against it, and a rival."""
    rivals, scores = judge.rivals(edges, given)
    own, theirs = (
        zip(map(tuple, some.tolist()), likely_clues(judge.calibrator, given, some), strict=True)
        for some in (edges, rivals)
    )
    cases = zip(own, judge.conflicts(edges, given), theirs, scores.tolist(), strict=True)
    for (fact, clues), conflict, (rival, best), score in cases:
        why = path_reasons(fact, clues, names) or (Reason(_UNSUPPORTED, 0.0, (), "none"),)
        if conflict:
            why = (exclusion_reason(conflict, names), *why)
        if score and (best := [clue for clue in best if clue.path]):
            text = f"{to_edge(rival, names).atom} is likelier, at {format_score(score)}"
            why += (replace(path_reasons(rival, best, names)[0], rule=text, kind="rival"),)
        yield why
