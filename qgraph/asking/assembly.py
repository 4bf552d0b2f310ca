"""The one assembler of answers: from what an engine found, in ids, to what ``ask`` returns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import islice

import numpy as np

from qgraph.asking.answers import Answer, Columns
from qgraph.asking.plans import QueryPlan
from qgraph.asking.witnesses import Trace, WitnessWriter
from qgraph.joins.tables import SCORE, Table
from qgraph.query.resolve import Resolved

_FEW = 1024  # The names of up to so many answers are looked up one by one.


class Findings(ABC):
    """What an engine found for one query.

    Attributes:
        rows: The answers to show, the known ones first, with a column for each variable and SCORE.
        ways, absent: ``[known]``, for those: the number of witnesses, and whether each rests on an
            absence.
        num_known: How many are known, shown or not.
    """

    rows: Table
    ways: np.ndarray
    absent: np.ndarray
    num_known: int
    notes: list[str]
    plan: QueryPlan

    @abstractmethod
    def traces(self) -> list[list[Trace]]:
        """The best witnesses of each row, best first."""

    @abstractmethod
    def proofs(self, places: list[int]) -> list[list[Trace]]:
        """The same for the known rows at some ``places``, on the recorded facts alone."""


def listed(found: Findings, resolved: Resolved) -> Columns:
    """The answers without witnesses."""
    universe, more = resolved.universe, len(found.rows[SCORE]) - len(found.ways)

    def spell(labels: bool) -> list[list]:
        columns = (found.rows[variable] for variable in resolved.query.head)
        if len(found.rows[SCORE]) > _FEW:
            return [universe.spell(terms, labels).tolist() for terms in columns]
        return [[universe.spell_one(term, labels) for term in terms.tolist()] for terms in columns]

    ids = spell(False)
    labels = spell(True) if len(found.rows[SCORE]) <= _FEW or universe.terms.has_labels else ids
    known, ways = [True] * len(found.ways), found.ways.clip(max=2**62).astype(np.int64).tolist()
    flags = known + [False] * more, found.absent.tolist() + [False] * more, ways + [0] * more
    return Columns(labels, ids, [found.rows[SCORE].tolist(), *flags])


def explained(
    plain: Sequence[Answer], found: Findings, writer: WitnessWriter
) -> tuple[Answer, ...]:
    """With witnesses, and with a proof for each known answer whose best witness is none."""
    traces = found.traces()
    written = iter(writer.write([trace for some in traces for trace in some]))
    answers = [
        answer._replace(witnesses=tuple(islice(written, len(some))))
        for answer, some in zip(plain, traces, strict=True)
    ]
    proved = [answer.witness and answer.witness.proves for answer in answers]
    if unproved := [at for at, answer in enumerate(answers) if answer.known and not proved[at]]:
        recorded = zip(unproved, found.proofs(unproved), strict=True)
        proofs = {at: some[0] for at, some in recorded if some}
        for at, proof in zip(proofs, writer.write(list(proofs.values())), strict=True):
            answers[at] = answers[at]._replace(proof=proof)
    return tuple(answers)
