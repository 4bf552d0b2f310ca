"""Plans as SQL for DuckDB, which works out what the recorded facts prove.

The SQL holds nothing but numbers and names of our own: every term is an id, and every list is a
table that is handed over as arrays.
"""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partialmethod
from typing import Any

import numpy as np
import torch

from qgraph.joins import tables
from qgraph.joins.plan import JoinStep, Plan
from qgraph.kg.magnitudes import OPERATORS, Magnitude, ValueSpace, holds
from qgraph.kg.terms import COUNTED, Universe
from qgraph.limits import BUDGETS, POLL_SECONDS, Runaway, TooManyRows, result_in_time
from qgraph.query.formula import Atom, Closure, Compare, Count, Term, Var, terms

type Arrays = Mapping[str, np.ndarray]


class _Text(str):
    """An expression of SQL, with the operators that :func:`~qgraph.kg.magnitudes.holds` uses."""

    def _with(self, word: str, other: object) -> _Text:
        return _Text(f"({self} {word} {other})")

    def __invert__(self) -> _Text:
        return _Text(f"(NOT {self})")


for _name, _word in {
    "add": "+", "and": "AND", "or": "OR",
    "eq": "=", "ne": "<>", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}.items():  # fmt: skip
    setattr(_Text, f"__{_name}__", partialmethod(_Text._with, _word))


@cache
def _database(process: int) -> Any:
    """In memory only: it neither spills to disk nor opens any file or address."""
    import duckdb

    memory = f"{BUDGETS.duckdb_gigabytes}GB"
    database = duckdb.connect(config={"temp_directory": "", "memory_limit": memory})
    database.execute("SET enable_external_access = false; SET preserve_insertion_order = false")
    return database


def _execute(query: str, sources: Mapping[str, Arrays]) -> Arrays:
    """The columns that ``query`` gives over the tables ``sources``.

    DuckDB works on another thread, while this one keeps the time and receives signals. On the
    main thread it would swallow Ctrl-C, and raise a ``RuntimeError`` in its place.
    """
    import duckdb

    with _database(os.getpid()).cursor() as cursor, ThreadPoolExecutor(1) as pool:
        settings = f"SET threads = {torch.get_num_threads()}; SET enable_progress_bar = false"

        def work() -> Arrays:
            cursor.execute(settings)
            for name, arrays in sources.items():
                cursor.register(name, arrays)
            return cursor.execute(query).fetchnumpy()

        job = pool.submit(work)
        try:
            return result_in_time(job)
        except duckdb.OutOfMemoryException:
            most = BUDGETS.duckdb_gigabytes
            raise Runaway(f"the query's joins need more than the limit of {most} GB") from None
        finally:
            while not job.done():  # DuckDB forgets an interrupt that falls between statements.
                cursor.interrupt()
                wait([job], POLL_SECONDS)


def run(
    plan: Plan, head: Iterable[Var], universe: Universe, start: tables.Table | None
) -> tables.Table:
    """The bindings of ``head`` that ``plan`` gives on the recorded facts, with multiplicities."""
    writer, head = _Writer(universe), tuple(head)
    bound = {key: column for key, column in (start or {}).items() if isinstance(key, Var)}
    first = writer.unit()
    if bound:
        listed = writer.source({writer.name(v): column for v, column in bound.items()})
        first = writer.add(f"SELECT *, 1.0::DOUBLE AS w FROM {listed}")
    last = writer.run(plan, first)
    query = f"{writer.text()} SELECT * FROM {last} LIMIT {BUDGETS.known_answers + 1}"
    found = _execute(query, writer.sources)
    if len(found["w"]) > BUDGETS.known_answers:
        raise TooManyRows(BUDGETS.known_answers)
    columns = {variable: np.asarray(found[writer.name(variable)], np.int64) for variable in head}
    return tables.table(columns, len(found["w"])) | {tables.WAYS: np.asarray(found["w"], float)}


class _Writer:
    """Each step is a common table with a column for each variable, and ``w`` for multiplicity.

    A step's method takes the name of the table before it, which is ``t`` in its SQL.
    """

    def __init__(self, universe: Universe) -> None:
        self.universe, self.terms, self.edges = universe, universe.terms, universe.terms.edges
        self.sources: dict[str, Arrays] = {}
        self.common: dict[str, str] = {}
        self.uses = Counter[str]()
        self.numbers: dict[Var, int] = {}
        self.relations: dict[object, str] = {}

    def text(self) -> str:
        return "WITH RECURSIVE " + ",\n".join(
            f"{name} AS {'MATERIALIZED ' if self.uses[name] > 1 else ''}({sql})"
            for name, sql in self.common.items()
        )

    def name(self, variable: Var) -> str:
        return f"v{self.numbers.setdefault(variable, len(self.numbers))}"

    def term(self, term: Term) -> str:
        return f"t.{self.name(term)}" if isinstance(term, Var) else f"{int(term)}::BIGINT"

    def source(self, columns: Arrays) -> str:
        name = f"s{len(self.sources)}"
        self.sources[name] = {key: np.ascontiguousarray(column) for key, column in columns.items()}
        return name

    def add(self, sql: str) -> str:
        self.common[name := f"c{len(self.common)}"] = sql
        return name

    def use(self, name: str) -> str:
        self.uses[name] += 1
        return name

    def unit(self) -> str:
        return self.add("SELECT 1.0::DOUBLE AS w")

    def run(self, plan: Plan, before: str) -> str:
        for step in plan:
            before = getattr(self, step.op.name.lower())(step, before)
        return before

    def select(
        self,
        step: JoinStep,
        tables: str,
        where: Iterable[str],
        new: Mapping[Var, str] = {},
        weight: str = "t.w",
    ) -> str:
        """The table after ``step``, whose ``new`` variables have these expressions."""
        columns = [f"{new.get(v) or self.term(v)} AS {self.name(v)}" for v in step.keep]
        conditions, ending = " AND ".join(where) or "true", ""
        if step.merges:
            weight, places = f"sum({weight})", ", ".join(str(n + 1) for n in range(len(columns)))
            ending = f"GROUP BY {places}" if columns else "HAVING count(*) > 0"
        listed = ", ".join([*columns, weight])
        return self.add(f"SELECT {listed} AS w FROM {tables} WHERE {conditions} {ending}")

    def distinct(self, before: str, on: Iterable[Var]) -> str:
        if not (names := ", ".join(map(self.name, on))):
            return self.unit()
        return self.add(f"SELECT DISTINCT {names}, 1.0::DOUBLE AS w FROM {self.use(before)}")

    def agree(self, variables: Iterable[Var]) -> list[str]:
        return [f"t.{name} = u.{name}" for name in map(self.name, variables)]

    def joined(self, step: JoinStep, before: str, other: str, weight: str = "t.w * u.w") -> str:
        new = {variable: f"u.{self.name(variable)}" for variable in step.new}
        tables = f"{self.use(before)} t, {self.use(other)} u"
        return self.select(step, tables, self.agree(step.on), new, weight)

    def matched(
        self, step: JoinStep, before: str, other: str, places: Iterable[tuple[Term, str]]
    ) -> str:
        """A join with ``other``, which has each of some terms in a column of its own."""
        new, where = dict[Var, str](), []
        for term, column in places:
            if isinstance(term, Var) and term in step.new and term not in new:
                new[term] = f"u.{column}"
            else:
                where.append(f"u.{column} = {new.get(term) or self.term(term)}")  # type: ignore[arg-type]
        return self.select(step, f"{self.use(before)} t, {other} u", where, new)

    def expand(self, step: JoinStep, before: str) -> str:
        atom, edges = step.part, self.edges
        assert isinstance(atom, Atom)
        key = None if isinstance(atom.relation, Var) else int(atom.relation)
        if key not in self.relations:
            if key is None:
                spans = [edges.of(2 * k) for k in range(len(self.terms.relations))]
                at = np.concatenate([np.arange(span.start, span.stop) for span in spans])
                named = np.repeat(self.terms.relation_terms, [s.stop - s.start for s in spans])
                columns = {"h": edges.heads[at], "e": edges.tails[at], "r": named}
            else:
                columns = {"h": edges.heads[edges.of(key)], "e": edges.tails[edges.of(key)]}
            self.relations[key] = self.source(columns)
        places = [(atom.head, "h"), (atom.tail, "e")] + [(atom.relation, "r")] * (key is None)
        return self.matched(step, before, self.relations[key], places)

    def lookup(self, step: JoinStep, before: str) -> str:
        assert step.rows is not None
        columns = dict(zip(map(self.name, step.on + step.new), step.rows.T, strict=True))
        listed = self.source(columns | {"w": np.ones(len(step.rows))})
        return self.joined(step, before, listed, weight="t.w")

    def copy(self, step: JoinStep, before: str) -> str:
        (other,) = (term for term in terms(step.part) if term not in step.new)
        return self.select(step, f"{self.use(before)} t", (), {step.new[0]: self.term(other)})

    def filter(self, step: JoinStep, before: str) -> str:
        part, tables = step.part, f"{self.use(before)} t"
        head, tail = map(self.term, terms(part))
        if not isinstance(part, Compare) or part.op == "is":
            sign = "=" if isinstance(part, Compare) else "<>"
            return self.select(step, tables, [f"{head} {sign} {tail}"])
        if "values" not in self.relations:
            every = self.universe.magnitudes()
            listed = {f"m_{name}": x[every.family != 0] for name, x in every._asdict().items()}
            self.relations["values"] = self.source(listed)
        sides = []
        for term, u in (head, "a"), (tail, "b"):
            tables += f" LEFT JOIN {self.relations['values']} {u} ON {u}.m_term = {term}"
            counted = f"CASE WHEN {term} >= {COUNTED} THEN"
            fields = [
                term,
                f"({counted} {ValueSpace.NUMBER:d} ELSE coalesce({u}.m_family, 0) END)",
                f"({counted} {term} - {COUNTED} ELSE coalesce({u}.m_key, 0) END)",
                f"coalesce({u}.m_rest, 0)",
                f"coalesce({u}.m_precision, 0)",
                f"({counted} ({term} - {COUNTED})::FLOAT ELSE coalesce({u}.m_single, 0) END)",
                f"coalesce({u}.m_named, false)",
            ]
            sides.append(Magnitude(*map(_Text, fields)))
        return self.select(step, tables, [holds(part.op, sides[0], sides[1], self.universe.strict)])

    def semi_join(self, step: JoinStep, before: str) -> str:
        return self.joined(step, before, self.run(step.plans[0], self.distinct(before, step.on)))

    def anti_join(self, step: JoinStep, before: str) -> str:
        found = self.use(self.run(step.plans[0], self.distinct(before, step.on)))
        agree = " AND ".join(self.agree(step.on)) or "true"
        absent = f"NOT EXISTS (SELECT 1 FROM {found} u WHERE {agree})"
        return self.select(step, f"{self.use(before)} t", [absent])

    def union(self, step: JoinStep, before: str) -> str:
        start, names = self.distinct(before, step.on), [self.name(v) for v in step.on + step.new]
        branches = (self.columns_of(self.run(plan, start), *names, "w") for plan in step.plans)
        rows = " UNION ALL ".join(branches)
        return self.joined(step, before, self.summed(names, rows, "sum(w) AS w"))

    def columns_of(self, table: str, *columns: str) -> str:
        return f"SELECT {', '.join(columns)} FROM {self.use(table)}"

    def summed(self, names: list[str], rows: str, total: str, having: str = "count(*) > 0") -> str:
        groups = f"GROUP BY {', '.join(names)}" * bool(names)
        listed = ", ".join([*names, total])
        return self.add(f"SELECT {listed} FROM ({rows}) {groups} HAVING {having}")

    def count(self, step: JoinStep, before: str) -> str:
        count, start = step.part, self.distinct(before, step.on)
        assert isinstance(count, Count)
        by = [self.name(v) for v in step.on + step.new if v in step.on or v != count.number]
        rows = self.columns_of(self.run(step.plans[0], start), *by, "1 AS n")
        if not count.needs_members:
            rows += f" UNION ALL {self.columns_of(start, *by, '0')}"
        total = f"{'sum(n)' if count.needs_members else 1}::DOUBLE AS w"
        if not isinstance(count.number, Var):
            assert count.op in OPERATORS
            having = f"count(*) > 0 AND sum(n) {count.op} {float(count.number)!r}"
            return self.joined(step, before, self.summed(by, rows, total, having))
        total += f", ({COUNTED} + sum(n))::BIGINT AS {self.name(count.number)}"
        return self.joined(step.reading(count.number), before, self.summed(by, rows, total))

    def closure(self, step: JoinStep, before: str) -> str:
        closure, (source, target) = step.part, step.ends
        assert isinstance(closure, Closure)
        here, there = map(self.name, closure.variables[:: -1 if step.inverse else 1])
        moves = self.run(step.plans[1], self.unit())
        self.uses[moves] += 2
        origins = f"SELECT {self.term(source)} AS o"
        if isinstance(source, Var):
            nodes = self.source({"o": self.terms.nodes})
            start = self.use(self.distinct(before, [source]))
            origins += f" FROM {start} t WHERE {self.term(source)} IN (SELECT o FROM {nodes})"
        first = f"SELECT o, o AS n FROM ({origins})"
        if closure.least:
            first = f"SELECT o, m.{there} AS n FROM ({origins}) JOIN {moves} m ON m.{here} = o"
        own = f"c{len(self.common)}"
        self.add(f"{first} UNION SELECT o, m.{there} FROM {own} JOIN {moves} m ON m.{here} = n")
        return self.matched(step, before, own, [(source, "o"), (target, "n")])
