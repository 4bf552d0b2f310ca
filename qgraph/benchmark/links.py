"""Evaluating link prediction on held-out facts."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from qgraph.benchmark.answers import EARLIER
from qgraph.benchmark.checks import check_unseen, describe, overlap
from qgraph.benchmark.report import Captioned, percent, title
from qgraph.errors import DataError, ModelError, choose, require
from qgraph.evidence.facts import Facts
from qgraph.evidence.source import Given
from qgraph.io.download import EMBEDDED
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import FactIndex, decode, encode
from qgraph.kg.matching import translate
from qgraph.metrics.links import SCORES, LinkRanker, link_scorers
from qgraph.metrics.ranks import METRICS
from qgraph.tensors import no_autograd

if TYPE_CHECKING:
    from qgraph.model import Model

Metrics = dict[str, float]


@dataclass(repr=False)
class LinkReport(Captioned):
    """What :func:`evaluate_links` found. All metrics lie in 0..1.

    Attributes:
        facts: How many were ranked.
        scores: For ``ask``, ``raw`` and ``popularity``, the metrics of predicting the facts'
            ``tails``, their ``heads``, and ``both``.
        relations: If asked for, each one's ``relation`` (its label), ``name``, number of ``facts``,
            and MRR by each kind of score.
        seconds: The time, with that of setting up the filter.
        settings: The split, the model, and how many facts were ``skipped``.

    >>> from qgraph import Model
    >>> report = evaluate_links(Model.embedded(), "countries", raw_only=True)
    >>> report.facts, report.mrr == report.scores["raw"]["both"]["mrr"]
    (212, True)
    """

    facts: int
    scores: dict[str, dict[str, Metrics]]
    relations: list[dict[str, Any]]
    seconds: float
    settings: dict[str, Any]

    @property
    def sides(self) -> dict[str, Metrics]:
        """The metrics of the raw scores, as papers on embeddings report them."""
        return self.scores["raw"]

    @property
    def mrr(self) -> float:
        """The MRR of the raw scores. That of ``ask`` is ``scores["ask"]["both"]["mrr"]``."""
        return self.sides["both"]["mrr"]

    def to_dict(self) -> dict[str, Any]:
        """The figures and settings, as ``qgraph links --json`` prints them."""
        own = {key: value for key, value in vars(self).items() if key != "settings"}
        return own | {"sides": self.sides, **self.settings}

    def to_dataframe(self) -> Any:
        """A DataFrame with a row for each relation if asked for, else each score and side."""
        rows = self.relations or [
            {"scores": name, "side": side, **metrics}
            for name, sides in self.scores.items()
            for side, metrics in sides.items()
        ]
        return require("pandas", "viz").DataFrame(rows)

    def _table(self) -> list[list[str]]:
        if self.relations:
            every = {name: sides["both"]["mrr"] for name, sides in self.scores.items()}
            rows = [*self.relations, {"relation": "all", "facts": self.facts, **every}]
            return [["MRR", "facts", *every]] + [
                [row["relation"], f"{row['facts']:,}", *(percent(row[name]) for name in every)]
                for row in rows
            ]
        table = [["", *map(title, METRICS), "MRR, tails", "MRR, heads"]]
        for name, sides in self.scores.items():
            values = [*sides["both"].values(), sides["tails"]["mrr"], sides["heads"]["mrr"]]
            table.append([SCORES[name], *map(percent, values)])
        return table

    def _caption(self) -> list[str]:
        text = "link prediction on {facts:,} {split} facts: {scorer}, dim {dim}, {seconds:.1f} s"
        lines = [text.format(**self.to_dict())]
        if skipped := self.settings["skipped"]:
            lines.append(f"skipped {skipped:,} facts with a name that the model lacks")
        return lines + ([self.settings["caveat"]] if "caveat" in self.settings else [])


@no_autograd
def evaluate_links(
    model: Model,
    data: Any = EMBEDDED,
    *,
    split: str = "test",
    relations: str | Sequence[str] | None = None,
    by_relation: bool = False,
    recorded: str = "train",
    raw_only: bool = False,
) -> LinkReport:
    """Rank the tail and the head of each held-out fact, with other true facts filtered out.

    Three kinds of score are compared: those that ``ask`` shows, the predictor's raw scores, and
    popularity, which counts an entity's edges of the relation.

    Args:
        model: Its names are matched with the data's, so it may have been updated or transferred.
        data: A graph with splits, or anything that :meth:`KnowledgeGraph.load` takes.
        split: ``test`` or ``valid``.
        relations: The relations to rank, by default all.
        by_relation: Give each relation's MRR too.
        recorded: ``train`` if paths may follow only the model's training facts, as in the papers,
            or ``valid`` if its validation facts count too, as in ``ask``.
        raw_only: Rank by raw scores alone, which is quickest.

    Returns:
        A :class:`LinkReport`, which prints as a table.

    Raises:
        DataError: There are no such facts.
        ModelError: The model has learned from some of them, or knows none of their names.

    >>> from qgraph import Model
    >>> scores = evaluate_links(Model.embedded(), "countries", relations="speaks").scores
    >>> scores["ask"]["both"]["mrr"] > scores["popularity"]["both"]["mrr"]
    True
    """
    kg, names, start = KnowledgeGraph.load(data), model.vocabulary, time.perf_counter()
    held_out(kg, split)
    if choose("set of recorded facts", recorded, {"train": 0, "valid": 1}) and split == "valid":
        raise ModelError("validation facts cannot count as recorded when they are ranked")
    every = kg.facts(split)
    if kg.vocabulary.fingerprint != names.fingerprint:
        every = translate(every, kg.vocabulary, names)
    facts = every[-len(getattr(kg, split)) :]
    if relations is not None:
        chosen = [relations] if isinstance(relations, str) else relations
        ids = facts.new_tensor([2 * names.relations.find(name) for name in chosen])
        if not len(facts := facts[torch.isin(facts[:, 1], ids)]):
            raise DataError(f"the data has no {split} facts of those relations")
    offered, facts = len(facts), facts[(facts >= 0).all(1)]
    if not len(facts):
        raise ModelError(
            "the model was trained on another vocabulary: it lacks a name in each of the facts"
        )
    check_unseen(model, facts, split)

    true = torch.cat([every[(every >= 0).all(1)], model.graph.facts(EARLIER[split])])
    true = decode(encode(true, names.num_entities).unique(), names.num_entities)
    known = FactIndex(true, names.num_entities, names.num_relations).to(model.device)
    ranker = LinkRanker(known, facts)
    seen = Facts(known) if raw_only else Facts.of(model.graph, recorded, model.device)
    scorers = link_scorers(model.weights.calibrator, Given(model.predictor, seen))
    sums = {n: ranker.by_relation(s) for n, s in scorers.items() if n == "raw" or not raw_only}

    settings = {"split": split, "recorded": recorded, "skipped": offered - len(facts)}
    if not raw_only and overlap(model.graph.valid, facts, model.graph):
        settings["caveat"] = "the calibrator behind ask's scores has learned from these facts"
    scores = {name: _sides(table) for name, table in sums.items()}
    table = _by_relation(sums, model) if by_relation else []
    seconds = time.perf_counter() - start
    return LinkReport(len(facts), scores, table, seconds, settings | describe(model))


def _sides(sums: Tensor) -> dict[str, Metrics]:
    """The metrics of tails, heads and both, from the sums of :meth:`LinkRanker.by_relation`."""
    totals = {"both": sums.sum(0), "tails": sums[::2].sum(0), "heads": sums[1::2].sum(0)}
    return {
        side: dict(zip(METRICS, (total[:-1] / total[-1]).tolist(), strict=True))
        for side, total in totals.items()
    }


def _by_relation(sums: dict[str, Tensor], model: Model) -> list[dict[str, Any]]:
    names, counts = model.vocabulary.relations, sums["raw"][::2, -1]
    mrr = {name: (table[::2, 0] + table[1::2, 0]) / (2 * counts) for name, table in sums.items()}
    return [
        {"relation": names.label(k), "name": names.names[k], "facts": int(counts[k])}
        | {name: float(values[k]) for name, values in mrr.items()}
        for k in counts.argsort(descending=True, stable=True)[: counts.count_nonzero()].tolist()
    ]


def held_out(kg: KnowledgeGraph, split: str) -> Tensor:
    """The facts ``[n, 3]`` of ``valid`` or ``test``, provided that there are any."""
    choose("split", split, EARLIER)
    if not len(facts := getattr(kg, split)):
        raise DataError(
            f"the data has no {split} facts: give a folder of splits, which 'qgraph sample' makes"
        )
    return facts
