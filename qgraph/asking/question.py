"""One question: score every entity, put the known answers first, and find their witnesses."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from qgraph.asking.answers import Answer, Answers
from qgraph.asking.witnesses import Writer
from qgraph.engine.boolean import Boolean
from qgraph.engine.family import Family
from qgraph.engine.plan import plan
from qgraph.engine.proofs import Proofs, Prover
from qgraph.engine.reconciliation import SPARE, Reconciliation
from qgraph.errors import QueryError
from qgraph.kg.vocabulary import Vocabulary
from qgraph.methods.base import Method, Solution
from qgraph.query.group import Group
from qgraph.query.shape import ANSWER, Encoded, Op
from qgraph.query.spelling import spell_query

_ROUNDS = 50


class _Deferred(Prover):
    """Runs its query only if something is asked of it."""

    def __init__(self, search: Boolean, family: Family, count: int) -> None:
        self.count, self._arguments = count, (search, family, count)

    def __getattr__(self, name: str) -> Any:
        super().__init__(*self._arguments)
        return object.__getattribute__(self, name)


def ask(
    query: Encoded,
    names: Vocabulary,
    text: str | None,
    method: Method,
    top: int,
    count: int,
    new: bool,
    ways: np.ndarray | None,
) -> Answers:
    """See :meth:`Model.ask`.

    ``count`` witnesses are written for each answer. ``ways`` ``[entities]`` says how many the
    recorded facts give it, if that can be more than one.
    """
    shape, index = query.shape, method.index
    family = Family.of(Group.gather([query], [0]), method.plan(shape)).to(index.device)
    boolean = Boolean(index)
    recorded = _Deferred(boolean, family.at(plan(shape)), count)
    support = recorded.value.dense()[0] if ways is None else torch.from_numpy(ways).to(index.device)
    known, notes = support > 0, []

    with method.solve(family, recorded) as solution:
        reconciliation = solution.reconciliation
        best, scores = _settle(solution, support, top + SPARE * bool(reconciliation), new)
        if reconciliation:
            found, monotone = dict(zip(best, scores, strict=True)), Op.NOT not in shape.op_kind
            best, scores = _reconciled(reconciliation, found, known, top, monotone)
        proofs = (reconciliation or solution).prove(best) if count else {}
    if count and solution.note:
        notes.append(solution.note)

    certain = known
    if Op.NOT in shape.op_kind and known[best].any():
        certain = boolean.run([family.at(plan(shape, open_world=True))]).dense()[0]
    flags = zip(known[best].tolist(), certain[best].tolist(), support[best].tolist(), strict=True)
    label, ids = names.entities.label, names.entities.names
    answers = [
        Answer((label(e),), (ids[e],), score, proved, proved and not sure, int(number))
        for e, score, (proved, sure, number) in zip(best, scores, flags, strict=True)
    ]
    if count:
        answers = _explained(
            dict(zip(best, answers, strict=True)), proofs, recorded, Writer(query, names, method)
        )
    text = text or spell_query(query, names)
    return Answers(
        text, method.name, tuple(answers), int(known.count_nonzero()), notes, (query.name(ANSWER),)
    )


def _explained(
    answers: dict[int, Answer], proofs: Proofs, recorded: Prover, writer: Writer
) -> list[Answer]:
    """Add the witnesses, and a proof to each known answer whose best witness is none."""
    witnesses = writer.write(proofs)
    proved = {e for e, found in witnesses.items() if found and found[0].proves}
    unproved = [e for e, answer in answers.items() if answer.known and e not in proved]
    extra = writer.write(recorded.prove(unproved)) if unproved else {}
    return [
        answer._replace(witnesses=witnesses.get(e, ()), proof=extra[e][0] if e in extra else None)
        for e, answer in answers.items()
    ]


def _reconciled(
    reconciliation: Reconciliation,
    scores: dict[int, float],
    known: Tensor,
    top: int,
    monotone: bool,
) -> tuple[list[int], list[float]]:
    """The ``top`` of the answers in ``scores``, by the scores that their shown edges give them.

    The ``known`` ones, a mask ``[entities]``, stay first. In a ``monotone`` query they score 1.
    """
    entities = list(scores)
    split = int(known[entities].count_nonzero())
    proved, others = entities[:split], entities[split:] if split < top else []
    doubtful = others[: reconciliation.limit]
    if not monotone:
        doubtful += proved[: reconciliation.limit]
    if doubtful:
        scores = scores | reconciliation.scores(doubtful)
    others = [entity for entity in others if scores[entity] > 0]
    best = [e for some in (proved, others) for e in sorted(some, key=lambda e: -scores[e])][:top]
    return best, [scores[entity] for entity in best]


def _settle(
    solution: Solution, support: Tensor, top: int, new: bool
) -> tuple[list[int], list[float]]:
    """:func:`_rank`, once the method has looked hard at every answer that it would show.

    Each round looks further down the list, as more answers may be about to fall out of it.
    """
    scores, reach = solution.scores, top
    for _ in range(_ROUNDS):
        shown = _rank(scores, support, top, new)
        if (better := solution.improve(shown[0])) is None:
            return shown
        reach = min(4 * reach, len(scores))
        further = (
            solution.improve(_rank(better, support, reach, new)[0]) if reach > 4 * top else None
        )
        scores = better if further is None else further
    raise QueryError(
        "the best answers do not settle: tie the query's variables to entities, or use 'known'"
    )


def _rank(scores: Tensor, support: Tensor, top: int, new: bool) -> tuple[list[int], list[float]]:
    """The best entities and their scores: known ones first, then by score, ``support`` and id.

    ``scores`` is ``[entities]``, and so is ``support``, each one's number of recorded witnesses.
    """
    known, best = support > 0, list[Tensor]()
    if not new:
        ids = known.nonzero()[:, 0]
        best.append(ids[support[ids].double().argsort(descending=True, stable=True)])
    if new or len(best[0]) < top:
        others = scores.masked_fill(known, 0)
        threshold = others.topk(min(top, len(others))).values[-1]
        best.append(((others >= threshold) if threshold > 0 else others).nonzero()[:, 0])
    chosen = torch.cat([ids[scores[ids].argsort(descending=True, stable=True)] for ids in best])
    return chosen[:top].tolist(), scores[chosen[:top]].tolist()
