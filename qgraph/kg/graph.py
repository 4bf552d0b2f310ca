"""A knowledge graph: a vocabulary and up to three disjoint splits of facts."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from qgraph.display import printable, text_table
from qgraph.errors import DataError, at_least, choose
from qgraph.kg.holdout import choose_held_out
from qgraph.kg.index import FactIndex, with_inverses
from qgraph.kg.values import Values
from qgraph.kg.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch_geometric.data import Data

SPLITS = ("train", "valid", "test")
MASKS = {"train": "train_mask", "valid": "val_mask", "test": "test_mask"}  # PyG names them so.


def _no_facts() -> Tensor:
    return torch.empty(0, 3, dtype=torch.long)


@dataclass(frozen=True, eq=False, repr=False)
class KnowledgeGraph:
    """Facts as ids, with their names. :meth:`load` reads one, and it is never changed in place.

    Attributes:
        vocabulary: The names of the entities and relations.
        train, valid, test: ``[facts, 3]`` rows of (head, relation, tail), distinct and without
            inverses, so every relation id is even. A single file is all ``train``.
        skipped: How many of each kind of thing the reader left out.
        columns: The column that the reader took for each of ``head``, ``relation`` and ``tail``:
            its name, or its position from 0. Empty if the source was not a table.
        labels: How many labels the reader was ``given``, and how many ``matched`` a name.
        values: RDF literals, and the kinds from a labels file. They are recorded, never learned.

    >>> kg = KnowledgeGraph.load([("otter", "eats", "trout"), ("trout", "lives_in", "river")])
    >>> kg.vocabulary.entities.names
    ['otter', 'river', 'trout']
    >>> kg.train.tolist()
    [[0, 0, 2], [2, 2, 1]]
    """

    vocabulary: Vocabulary
    train: Tensor
    valid: Tensor = field(default_factory=_no_facts)
    test: Tensor = field(default_factory=_no_facts)
    skipped: dict[str, int] = field(default_factory=dict)
    columns: dict[str, str | int] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    values: Values = field(default_factory=Values)

    @classmethod
    def load(cls, source: Any, **options: Any) -> KnowledgeGraph:
        """Read a file, a folder of splits, a benchmark, or triples held in memory.

        Args:
            source: A text table, or a Parquet, xlsx, JSON, GraphML or RDF file; a folder of
                splits or a benchmark's name; or rows, records, a DataFrame, a networkx graph,
                PyG data or a :class:`KnowledgeGraph`.
            **options: Any of those below.

        Keyword Args:
            columns: The head, relation and tail columns, by name or by position from 0, as a
                sequence or as one string with commas: ``"film,role,person"``, ``(0, 2, 1)``. For
                networkx it is ``("source", attribute, "target")``. By default the header decides,
                or else the order.
            labels: Readable names, as a mapping or a file. They override the source's own.
            header: Whether the first row is a header. By default the usual spellings count.
            separator: The character between a text table's cells, or ``"tab"`` or ``"space"``.
            literals: Make RDF literals entities, so that they are embedded and predicted.
            encoding: That of text files without a byte-order mark, labels included, such as
                ``windows-1252``, ``gbk`` or ``utf-16-le``. By default UTF-8.
            sheet: The name of a workbook's sheet. By default the only one that fits.

        Returns:
            The graph. A :class:`KnowledgeGraph` comes back as it is, or as a copy with ``labels``.

        Raises:
            DataError: The source cannot be read, can be read in two ways, or has no use for an
                option that was given.

        >>> kg = KnowledgeGraph.load([{"from": "Q1", "to": "Q2", "type": "eats"}])
        >>> KnowledgeGraph.load(kg, labels={"Q1": "otter"}).vocabulary.entities.label(0)
        'otter'
        """
        from qgraph.io.readers import read

        return read(source, **options)

    def facts(self, through: str = "train") -> Tensor:
        """``[facts, 3]``: the split named ``through`` and those before it.

        Raises:
            QGraphError: ``through`` is not ``train``, ``valid`` or ``test``.

        >>> KnowledgeGraph.load([("a", "r", "b")]).facts("test").tolist()
        [[0, 0, 1]]
        """
        count = choose("split", through, {name: i + 1 for i, name in enumerate(SPLITS)})
        return torch.cat([getattr(self, name) for name in SPLITS[:count]])

    def index(self, through: str = "train") -> FactIndex:
        """An index of :meth:`facts` with the same ``through``, for look-ups in both directions.

        >>> KnowledgeGraph.load([("a", "r", "b")]).index().num_entities
        2
        """
        names = self._with_entities()
        return FactIndex(self.facts(through), names.num_entities, names.num_relations)

    def hold_out(self, split: str, count: int, seed: int = 0) -> KnowledgeGraph:
        """Move up to ``count`` random training facts to the split ``valid`` or ``test``.

        Every entity and relation keeps a training fact, so a sparse graph may give up fewer. A fact
        and its mirror, such as the same border from the other side, move together.

        Args:
            split: ``valid`` or ``test``.
            count: How many facts to move.
            seed: Decides which.

        Returns:
            A new graph with the same vocabulary.

        Raises:
            QGraphError: ``split`` is neither, or ``count`` is negative.

        >>> kg = KnowledgeGraph.load([(a, "knows", b) for a in "abc" for b in "xyz"])
        >>> len(kg.hold_out("test", 2).test)
        2
        """
        choose("split to hold out", split, dict.fromkeys(SPLITS[1:]))
        at_least(0, count=count)
        moved = choose_held_out(self.train, self._with_entities(), count, seed)
        held: dict[str, Any] = {split: torch.cat([getattr(self, split), self.train[moved]])}
        return replace(self, train=self.train[~moved], **held)

    def to_pyg(self, inverses: bool = False, through: str = "train") -> Data:
        """The training facts as a PyG graph, which :meth:`load` reads back with the same ids.

        Args:
            inverses: Also give each fact's reverse edge. ``edge_type`` then holds relation ids as
                queries do: ``2k`` for the k-th relation and ``2k + 1`` for its inverse. Otherwise
                it holds ``k``, as PyG's link predictors expect.
            through: ``valid`` adds the validation facts, and ``test`` gives all three splits. Only
                the masks then keep a network from passing messages along held-out facts.

        Returns:
            ``Data`` with ``edge_index`` ``[2, edges]``; ``edge_type``, ``train_mask``,
            ``val_mask`` and ``test_mask``, each ``[edges]``; and ``num_nodes``,
            ``num_relations``, ``has_inverses``, ``vocabulary`` and ``literals``, which holds
            :attr:`values` if there are any.

        >>> data = KnowledgeGraph.load([("a", "r", "b"), ("b", "s", "c")]).to_pyg(inverses=True)
        >>> data.edge_index.tolist(), data.edge_type.tolist()
        ([[0, 1, 1, 2], [1, 2, 0, 1]], [0, 2, 1, 3])
        """
        from torch_geometric.data import Data

        facts, names = self.facts(through), self.vocabulary
        sizes = torch.tensor([len(getattr(self, split)) for split in SPLITS])
        splits = torch.repeat_interleave(sizes)[: len(facts)].repeat(2 if inverses else 1)
        edges = with_inverses(facts) if inverses else facts
        step = 1 if inverses else 2
        return Data(
            edge_index=edges[:, ::2].T.contiguous(),
            edge_type=edges[:, 1] // step,
            num_nodes=names.num_entities,
            num_relations=names.num_relations // step,
            has_inverses=bool(inverses),
            vocabulary=names,
            literals=self.values or None,
            **{MASKS[split]: splits == i for i, split in enumerate(SPLITS)},
        )

    def info(self) -> dict[str, Any]:
        """What was read, as plain values that JSON can hold.

        Returns:
            The training split's numbers of ``facts``, ``entities`` and ``relations``; the same
            for the other ``splits``; the numbers of ``values`` and ``kinds``, if there are any;
            ``skipped``, ``columns`` and ``labels``; a ``sample`` fact;
            and ``by_relation``, with the ``name``, ``label``, number of ``facts`` and an
            ``example`` of each relation, the commonest first. Facts are shown by their labels.

        >>> KnowledgeGraph.load([("a", "r", "b")]).info()["by_relation"]
        [{'name': 'r', 'label': 'r', 'facts': 1, 'example': ['a', 'r', 'b']}]
        """
        entities, relations = self.vocabulary.entities, self.vocabulary.relations
        kinds, rows = self.train[:, 1].cpu() // 2, torch.arange(len(self.train))
        counts = kinds.bincount(minlength=len(relations))
        firsts = torch.zeros_like(counts).scatter_reduce(0, kinds, rows, "amin", include_self=False)
        table = []
        for k in counts.argsort(descending=True, stable=True)[: counts.count_nonzero()].tolist():
            head, _, tail = self.train[firsts[k]].tolist()
            label = relations.label(k)
            example = [entities.label(head), label, entities.label(tail)]
            row = {"name": relations.names[k], "label": label, "facts": int(counts[k])}
            table.append(row | {"example": example})
        return {
            **self._counts(),
            "columns": dict(self.columns),
            "sample": table[0]["example"] if table else None,
            "labels": dict(self.labels),
            "by_relation": table,
        }

    def describe(self, relations: bool = False) -> str:
        """:meth:`info` in words, with the table of ``relations`` if asked for.

        >>> rows = [("src", "dst", "type"), ("Q1", "Q2", "eats")]
        >>> print(KnowledgeGraph.load(rows, labels={"Q1": "otter", "Q9": "eel"}).describe())
        1 facts, 2 entities, 1 relations
        columns: head 'src', relation 'type', tail 'dst'
        sample fact: eats(otter, Q2)
        labels: 1 of 2 matched
        """
        info = self.info()
        lines = _count_lines(info)
        if self.columns:
            lines.append("columns: " + ", ".join(f"{k} {v!r}" for k, v in self.columns.items()))
        if info["sample"]:
            lines.append("sample fact: {1}({0}, {2})".format(*map(_short, info["sample"])))
        if self.labels:
            lines.append("labels: {matched:,} of {given:,} matched".format(**self.labels))
        lines = list(map(printable, lines))
        if relations:
            table = [["relation", "facts", "example"]]
            for row in info["by_relation"]:
                head, _, tail = map(_short, row["example"])
                table.append([row["label"], f"{row['facts']:,}", f"{head} -> {tail}"])
            lines += ["", text_table(table, numbers=[1])]
        return "\n".join(lines)

    def _with_entities(self) -> Vocabulary:
        if not self.vocabulary.num_entities:
            raise DataError("the graph has only literals: the literals option makes facts of them")
        return self.vocabulary

    def _counts(self) -> dict[str, Any]:
        def count(facts: Tensor) -> dict[str, int]:
            return {
                "facts": len(facts),
                "entities": int(facts[:, ::2].flatten().bincount().count_nonzero()),
                "relations": int(facts[:, 1].bincount().count_nonzero()),
            }

        others = {name: count(facts) for name in SPLITS[1:] if len(facts := getattr(self, name))}
        recorded = count(self.train) | self.values.counts()
        return {**recorded, "splits": others, "skipped": dict(self.skipped)}

    def __repr__(self) -> str:
        return f"KnowledgeGraph({'; '.join(_count_lines(self._counts()))})"


def _count_lines(counts: dict[str, Any]) -> list[str]:
    lines = ["{facts:,} facts, {entities:,} entities, {relations:,} relations".format(**counts)]
    lines += [f"{what}: {counts[what]:,}" for what in ("values", "kinds") if what in counts]
    lines += [f"{name}: {split['facts']:,} facts" for name, split in counts["splits"].items()]
    return lines + [f"skipped {what}: {count:,}" for what, count in counts["skipped"].items()]


def _short(label: str) -> str:
    return label if len(label) <= 80 else f"{label[:77]}..."
