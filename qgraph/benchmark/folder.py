"""A benchmark: a graph with held-out facts, and queries whose answers need them."""

import logging
from collections import defaultdict
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from qgraph.benchmark.answers import Stage, empty_sets
from qgraph.benchmark.notation import Patterns, name_of, select_patterns, structure_of
from qgraph.benchmark.patterns import Structure, is_structure, to_group, to_leaves
from qgraph.benchmark.queries import QuerySet, require_patterns, subset
from qgraph.benchmark.training import TRAINING_PATTERNS, TRAINING_QUERIES, draw_training
from qgraph.errors import DataError, QGraphError, at_least
from qgraph.io import betae
from qgraph.io.download import EMBEDDED, add_training_queries, checksum, downloaded, locate
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.sets import Sets
from qgraph.query.group import Group
from qgraph.query.shape import encode

log = logging.getLogger(__name__)

_OFFICIAL_QUERIES = {
    "NELL-betae": "1eaf9e1321dcfba2fc1a748ff4082956434770933db4b77ab4218e2bce42df37",
    "FB15k-237-betae": "b5c7dd792283a03f6b3c5c0a964f45510987a7f9d5a1c9b4dfeec423a25f2e13",
    "FB15k-betae": "f6f712d302afb2f1e3f1759d9991ebcb1f440b7547bf7611f4807be143c6cd17",
    "NELL-q2b": "e2e7bfeb039e4debd3e5d2f26ad0f17fa72ec1c7093ab52ec780f97b835a7427",
    "FB15k-237-q2b": "b948fa6039ec0f82564b5623c538d47f72073c5c99638bd96bf427fcad6f319c",
}
"""The SHA-256 of official query files that are also handed around outside the archive."""


@dataclass(eq=False)
class Benchmark:
    """A folder in the BetaE layout, or of splits with text in ``{split}-queries.tsv``.

    Attributes:
        path: The folder.
        kg: Its facts.

    Example:
        >>> benchmark = Benchmark.load("countries")
        >>> len(benchmark.queries("test").counts), len(benchmark.kg.test)
        (14, 212)
    """

    path: Path
    kg: KnowledgeGraph

    @classmethod
    def load(cls, source: str | Path | Benchmark = EMBEDDED) -> Benchmark:
        """Open a benchmark.

        Args:
            source: A folder, or a name such as ``NELL-betae``, which is downloaded if need be.
                The default is the embedded graph. A file of facts has training queries only.

        Returns:
            The benchmark, with its facts read. Queries are read by :meth:`queries`.

        Raises:
            DataError: There is no such benchmark, or its facts cannot be read.

        Example:
            >>> Benchmark.load().name
            'countries'
        """
        if isinstance(source, Benchmark):
            return source
        if not isinstance(source, str | PathLike):
            raise DataError(
                f"a benchmark is a name or a folder, not a {type(source).__name__}. To evaluate "
                "some of its queries, choose them with Benchmark.load(name).queries(...)"
            )
        path = locate(source)
        return cls(path, KnowledgeGraph.load(path))

    @property
    def name(self) -> str:
        """The folder's name."""
        return self.path.absolute().name

    def origin(self, file: Path) -> str:
        """Where the queries in ``file`` come from. Only official ones repeat a paper's experiment.

        Args:
            file: A file of queries in the benchmark's folder.

        Returns:
            ``official`` if qgraph downloaded them or knows their checksum, ``sampled`` if qgraph
            drew them, and otherwise ``unverified``.

        Example:
            >>> benchmark = Benchmark.load("countries")
            >>> benchmark.origin(benchmark.path / "test-queries.tsv")
            'sampled'
        """
        if file.suffix == ".tsv":
            return "sampled" if self.path.samefile(EMBEDDED) else "unverified"
        if downloaded(file) or checksum(file) in _OFFICIAL_QUERIES.values():
            return "official"
        return "sampled" if (self.path / "sampled.json").exists() else "unverified"

    def queries(
        self,
        split: str = "test",
        patterns: Patterns = None,
        limit: int | None = None,
        seed: int = 0,
    ) -> QuerySet:
        """The queries of a split, with their answers.

        Training queries that the folder lacks are drawn from the training facts alone: by default
        10,000 for each of the ten patterns that the official ones have. A small graph has fewer.

        Args:
            split: ``train``, ``valid`` or ``test``.
            patterns: Names such as ``2p``, or the labels of a ``.tsv`` file, as a list or
                comma-separated. The default is all that the file has.
            limit: The most queries of each pattern.
            seed: Decides which queries those are.

        Returns:
            A :class:`QuerySet`, with the PyG ``batch`` and the ``easy`` and ``hard`` answers.

        Raises:
            DataError: The file of queries is missing or damaged, or lacks one of the ``patterns``.

        Example:
            >>> training = Benchmark.load("countries").queries("train", "2p,2in", limit=100)
            >>> training.counts, bool(training.batch.num_answers.min() > 0)
            ({'2p': 100, '2in': 100}, True)
        """
        stage = Stage(self.kg, split)
        at_least(1, limit=limit)
        if split == "train":
            add_training_queries(self.path)
        pickled, text = (self.path / f"{split}-queries.{ending}" for ending in ("pkl", "tsv"))
        file = text if text.exists() and not pickled.exists() else pickled
        nothing = QuerySet(self, stage, [], {}, "sampled", None, limit, seed)
        if split == "train" and not file.exists():
            wanted = select_patterns(TRAINING_PATTERNS if patterns is None else patterns)
            return _add_drawn(nothing, wanted)
        if not file.exists():
            raise DataError(f"{file} is missing: 'qgraph sample' makes a benchmark from any graph")
        if not (found := _read_text(file) if file == text else _read_pickled(file)):
            raise DataError(f"{file} has no queries")
        wanted = select_patterns(patterns, found)
        if split != "train":
            require_patterns(wanted, found, file)
        read = self._read(nothing, file, {name: found[name] for name in wanted if name in found})
        lacking = [name for name in wanted if name not in found]
        return _add_drawn(read, lacking) if lacking else read

    def _read(self, empty: QuerySet, file: Path, found: dict[str, list]) -> QuerySet:
        """Fill ``empty`` with its sample of the queries that were ``found`` in ``file``."""
        groups: list[Group] = []
        counts, chosen, text = {}, list[Structure](), file.suffix == ".tsv"
        convert = self._from_text if text else self._from_tuples
        for name, queries in found.items():
            try:
                ordered = queries if text else sorted(queries)
                some = [ordered[i] for i in subset(len(ordered), name, empty.limit, empty.seed)]
                groups += convert(name, some, len(chosen))
            except (QGraphError, TypeError, ValueError, OverflowError) as error:
                raise DataError(f"{file} has a {name} query that does not fit: {error}") from error
            counts[name] = len(some)
            chosen += some
        tuples, origin = None if text else chosen, self.origin(file)
        return replace(empty, groups=groups, counts=counts, tuples=tuples, origin=origin)

    def _from_tuples(self, name: str, queries: list[Structure], first: int) -> list[Group]:
        structure = structure_of(name)
        group = to_group(structure, to_leaves(structure, queries), first)
        group.check(self.kg.vocabulary)
        return [group]

    def _from_text(self, name: str, queries: list[str], first: int) -> list[Group]:
        """One group for each run of queries with the same shape, which keeps them in order."""
        encoded = [encode(query, self.kg.vocabulary) for query in queries]
        starts = [i for i, q in enumerate(encoded) if not i or q.shape != encoded[i - 1].shape]
        runs = zip(starts, [*starts[1:], len(encoded)], strict=True)
        return [Group.gather(encoded[a:b], range(first + a, first + b)) for a, b in runs]


def _add_drawn(queries: QuerySet, patterns: list[str]) -> QuerySet:
    """Training ``queries``, followed by drawn ones of further ``patterns``."""
    groups, counts = list(queries.groups), dict(queries.counts)
    parts, count = [queries.hard] if groups else [], queries.limit or TRAINING_QUERIES
    for name in patterns:
        leaves, sets = draw_training(queries.stage.after, name, count, queries.seed)
        if len(leaves):
            groups.append(to_group(structure_of(name), leaves, sum(counts.values())))
            counts[name] = len(leaves)
            parts.append(sets)
        else:
            log.warning("the training facts give no %s query", name)
    if not groups:
        raise DataError(f"the training facts give no query of the patterns {', '.join(patterns)}")
    hard = Sets.join(parts)
    known = empty_sets(hard.rows, hard.width), hard
    return replace(
        queries, groups=groups, counts=counts, origin="sampled", tuples=None, _known=known
    )


def _read_pickled(file: Path) -> dict[str, list]:
    found = {}
    for structure, queries in betae.read_pickle(file).items():
        if not is_structure(structure):
            raise DataError(f"{file} has queries under {structure!r:.200}, which is no structure")
        if queries:
            found[name_of(structure)] = queries
    return found


def _read_text(file: Path) -> dict[str, list]:
    found = defaultdict(list)
    for number, line in enumerate(file.read_text("utf-8-sig", "replace").split("\n"), 1):
        if line.strip():
            fields = [field.strip() for field in line.split("\t" if "\t" in line else None, 1)]
            if len(fields) < 2 or not all(fields):
                raise DataError(f"{file}, line {number}: expected a label, a tab and a query")
            found[fields[0]].append(fields[1])
    return found
