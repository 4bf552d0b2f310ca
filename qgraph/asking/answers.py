"""What ``Model.ask`` returns, and how it shows in a terminal, a notebook, JSON or a DataFrame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple

from qgraph.asking.plans import QueryPlan
from qgraph.display import Tabular
from qgraph.errors import require
from qgraph.kg.values import Literal
from qgraph.query.text import quote

FIELDS = ("entity", "id", "score", "known", "rests_on_absence")


def format_score(score: float) -> str:
    return f"{score:.4f}" if score >= 1e-3 or not score else f"{score:.1e}"


@dataclass(frozen=True)
class Reason:
    """Something that speaks for a predicted edge.

    Attributes:
        rule: Such as ``treats(X, Y) if resembles(X, A) and treats(A, Y)``.
        confidence: The share of the pairs joined by the rule's path for which it holds.
        facts: The recorded edges of one such path, in order from the head to the tail.
        kind: ``path`` for such a rule. Where no rule raised the score, it is ``embedding`` or
            ``roles``: ``rule`` then says so, ``confidence`` is the edge's score, and any ``facts``
            are the same edge for similar entities. An ``exclusion`` is a rule against the edge,
            with the one fact that sets it off. ``audit`` also gives ``none`` where no path
            supports a fact, and ``rival`` for a likelier tail. A source that was added to the
            model gives its own name, and as ``confidence`` the share of the odds that it brought.

    >>> from qgraph import Model
    >>> model = Model.embedded().update(add=[("Atlantis", "borders", "Portugal")])
    >>> (edge,) = model.ask("borders(Portugal, Atlantis)", explain=True)[0].witness.edges
    >>> edge.reasons[0].rule, edge.reasons[0].facts[0].atom
    ('borders(X, Y) if borders(Y, X)', 'borders(Atlantis, Portugal)')
    """

    rule: str
    confidence: float
    facts: tuple[Edge, ...]
    kind: str = "path"

    def lines(self) -> list[str]:
        """The reason as text."""
        atoms = [fact.atom for fact in self.facts]
        if self.kind in ("embedding", "roles") or not atoms:
            return [self.rule + (f"; compare {', '.join(atoms)}" if atoms else "")]
        if self.kind not in ("path", "exclusion"):
            return [f"{self.rule}, because {' and '.join(atoms)}"]
        share = f"{self.confidence:.0%}" if self.confidence >= 0.01 else f"{self.confidence:.2%}"
        word = "because" if self.kind == "path" else "in spite of"
        return [f"{word} {' and '.join(atoms)}", f"  holds for {share}: {self.rule}"]


@dataclass(frozen=True)
class Edge:
    """A fact, recorded or predicted. In a witness, it is an atom with its variables bound.

    Attributes:
        head, relation, tail: Labels, which need not be unique. An end that is bound to no entity
            has its variable's name.
        score: Its truth degree, in 0..1.
        known: Whether it is a recorded fact.
        negated: Whether it counts against the answer.
        head_id, tail_id: The names in the data, or None for an end that is bound to no entity.
        reasons: For a predicted edge, up to three :class:`Reason` objects, the strongest first.

    >>> from qgraph import Model
    >>> answers = Model.embedded().ask("?x : borders(Portugal, ?x)", explain=True)
    >>> print(answers[0].witness.edges[0])
    borders(Portugal, Spain)  known 1.0000
    """

    head: str
    relation: str
    tail: str
    score: float
    known: bool
    negated: bool
    head_id: str | None
    tail_id: str | None
    reasons: tuple[Reason, ...] = ()

    @property
    def atom(self) -> str:
        """The edge as a query would have it."""
        return f"{quote(self.relation)}({quote(self.head)}, {quote(self.tail)})"

    def __str__(self) -> str:
        return f"{self.atom}  {'known' if self.known else 'predicted'} {format_score(self.score)}"

    def lines(self) -> list[str]:
        """The edge, and its reasons beneath it. One that counts against an answer gets only one."""
        reasons = self.reasons[: 1 if self.negated else None]
        return [str(self), *(f"  {line}" for reason in reasons for line in reason.lines())]

    def to_dict(self) -> dict[str, Any]:
        """The fields and the reasons, as plain values that JSON can hold."""
        reasons = [vars(r) | {"facts": [fact.to_dict() for fact in r.facts]} for r in self.reasons]
        return vars(self) | {"reasons": reasons}


@dataclass(frozen=True)
class Witness:
    """One way in which an answer satisfies the query.

    Attributes:
        score: What the scores of its parts combine to.
        bindings, binding_ids: The label and the name of the entity at each variable outside the
            negations.
        edges: Each atom as an :class:`Edge`.
        structure: The formula as a tree of dictionaries, each with its ``op`` and its ``score``.
            An ``and`` or ``or`` has ``parts``, less any branch that scores 0. An ``edge`` has its
            position in ``edges``. A ``not`` has what it ``looked_for``, and as its part the closest
            match, if there is one. A ``different``, ``compare`` or ``kind`` has its ``text``. A
            ``path`` has its ``text``, and its steps as ``parts``. A ``count`` has its ``text``, the
            number of ``recorded`` members, and as ``parts`` some of those and the likeliest others.

    >>> from qgraph import Model
    >>> query = "?m : borders(Portugal, ?c) and uses(?c, ?m)"
    >>> witness = Model.embedded().ask(query, "exact", explain=True)[0].witness
    >>> witness.bindings["?c"], witness.proves, witness.structure["op"]
    ('Spain', True, 'and')
    """

    score: float
    bindings: dict[str, str]
    edges: tuple[Edge, ...]
    structure: dict[str, Any]
    binding_ids: dict[str, str]

    @property
    def proves(self) -> bool:
        """Whether it holds on the recorded facts alone."""
        return all(edge.known != edge.negated for edge in self.edges)

    def to_dict(self) -> dict[str, Any]:
        """The edges under ``witness``, the bindings and the structure, as JSON can hold them."""
        edges = [edge.to_dict() for edge in self.edges]
        bindings = {"bindings": self.bindings, "binding_ids": self.binding_ids}
        return {"witness": edges, **bindings, "structure": self.structure}

    def lines(self) -> list[str]:
        """The structure as indented text."""

        def write(node: dict[str, Any], top: bool) -> Iterator[str]:
            if "parts" not in node:
                yield from [node["text"]] if "text" in node else self.edges[node["edge"]].lines()
                return
            if heading := "text" in node:
                recorded = f", with {node['recorded']:,} recorded" if "recorded" in node else ""
                yield f"{node['text']}  {format_score(node['score'])}{recorded}"
            elif node["op"] == "not":
                found = "closest match:" if node["parts"] else "none found"
                yield f"not {node['looked_for']}  {format_score(node['score'])}, {found}"
            elif heading := node["op"] == "or" or not top:
                yield f"{'any' if node['op'] == 'or' else 'all'} of  {format_score(node['score'])}"
            indent = "  " if node["op"] == "not" or heading else ""
            for part in node["parts"]:
                yield from (indent + line for line in write(part, node["op"] == "not"))

        return list(write(self.structure, True))


class Answer(NamedTuple):
    """One binding of the answer variables.

    Attributes:
        entities: The readable labels, in the order of the variables. One that is unbound is None.
        ids: The names in the data. That of a literal or a count is a :class:`Literal`.
        score: The truth degree, in 0..1.
        known: Whether the query is true of the recorded facts.
        rests_on_absence: Whether that holds only because some fact is not recorded.
        num_witnesses: In how many ways the recorded facts make it true.
        witnesses: The best :class:`Witness` objects, if ``explain`` asked for any.
        proof: For a known answer whose best witness uses predicted edges, one that uses none.

    >>> from qgraph import Model
    >>> answer = Model.embedded().ask("?c, ?m : borders(Portugal, ?c) and uses(?c, ?m)")[0]
    >>> answer.entities, answer.entity, answer.status
    (('Spain', 'Euro'), 'Spain, Euro', 'known')
    """

    entities: tuple[Any, ...]
    ids: tuple[Any, ...]
    score: float
    known: bool
    rests_on_absence: bool = False
    num_witnesses: int = 0
    witnesses: tuple[Witness, ...] = ()
    proof: Witness | None = None

    @property
    def entity(self) -> str:
        """The label, or those of a tuple with commas between them."""
        return _joined(self.entities)

    @property
    def id(self) -> str:
        """The name, or those of a tuple with commas between them."""
        return _joined(self.ids)

    @property
    def witness(self) -> Witness | None:
        """The best witness, if witnesses were asked for."""
        return self.witnesses[0] if self.witnesses else None

    @property
    def status(self) -> str:
        """``known``, ``known*`` if that rests on an absence, ``predicted`` or ``not found``."""
        if not self.known and not self.score:
            return "not found"
        return "predicted" if not self.known else "known" + "*" * self.rests_on_absence

    def fields(self) -> dict[str, Any]:
        """What every answer has one of."""
        return {key: getattr(self, key) for key in FIELDS}

    def explanation(self) -> list[str]:
        """The witnesses as lines of text."""
        lines = []
        for place, witness in enumerate(self.witnesses):
            if place:
                lines.append(f"or else, at {format_score(witness.score)}:")
            lines += witness.lines()
        return [*lines, "known by:", *self.proof.lines()] if self.proof else lines

    def to_dict(self) -> dict[str, Any]:
        """The fields and the witnesses, as plain values that JSON can hold."""
        others = [{"score": w.score, **w.to_dict()} for w in self.witnesses[1:]]
        best = shown.to_dict() if (shown := self.witness or self.proof) else {}
        best |= {"proof": self.proof.to_dict()} if self.proof else {}
        best |= {"entities": list(self.entities), "ids": list(self.ids)}
        best["num_witnesses"] = self.num_witnesses
        literals = [vars(name) if isinstance(name, Literal) else None for name in self.ids]
        best |= {"literals": literals} if any(literals) else {}
        return self.fields() | best | ({"other_witnesses": others} if others else {})


class Columns(Sequence[Answer]):
    """Answers without witnesses, each made when it is asked for, since there may be millions.

    ``labels`` and ``ids`` have a list for each variable, and ``fields`` one for each later field.
    """

    def __init__(self, labels: list[list], ids: list[list], fields: list[list]) -> None:
        self.labels, self.ids, self.fields = labels, ids, fields

    def __len__(self) -> int:
        return len(self.fields[0])

    def __iter__(self) -> Iterator[Answer]:
        cells = (zip(*x, strict=True) if x else repeat(()) for x in (self.labels, self.ids))
        rows = zip(*cells, *self.fields, repeat(()), repeat(None), strict=False)
        return map(tuple.__new__, repeat(Answer), rows)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return tuple(self[i] for i in range(len(self))[at])
        groups = self.labels, self.ids, self.fields
        labels, ids, fields = (tuple(column[at] for column in group) for group in groups)
        return Answer(labels, ids, *fields)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)


def _joined(cells: tuple[str | None, ...]) -> str:
    return cells[0] or "" if len(cells) == 1 else ", ".join(cell or "" for cell in cells)


@dataclass(frozen=True, repr=False)
class Answers(Tabular, Sequence[Answer]):
    """What ``ask`` gives: a sequence of :class:`Answer` objects, the known ones first.

    It prints as a table, in a terminal or a notebook.

    Attributes:
        query, method: What was asked, and which method answered.
        num_known: The number of known answers, with those that ``top`` or ``new`` left out. In
            SPARQL, each repeated row counts.
        variables: The answer variables.
        notes: Hints for the reader, such as arguments that seem to be swapped.
        plan: The :class:`QueryPlan`: which engine ran, in what order, and what was cut.

    >>> from qgraph import Model
    >>> Model.embedded().ask("?x : borders(Portugal, ?x)", top=1)
       answer   score  status
    1  Spain   1.0000  known
    """

    query: str
    method: str
    answers: Sequence[Answer]
    num_known: int
    notes: list[str] = field(default_factory=list)
    variables: tuple[str, ...] = ("?x",)
    plan: QueryPlan | None = field(default=None, compare=False)

    def __len__(self) -> int:
        return len(self.answers)

    def __getitem__(self, position: Any) -> Any:
        return self.answers[position]

    def __iter__(self) -> Iterator[Answer]:
        return iter(self.answers)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the plan as plain values, as ``qgraph ask --json`` prints it."""
        fields = {key: value for key, value in vars(self).items() if key != "plan"}
        answers = [answer.to_dict() for answer in self]
        return fields | {"answers": answers, "variables": list(self.variables)}

    def records(self) -> Iterator[dict[str, Any]]:
        """A flat dictionary for each answer: its fields, any ``explanation``, and its variables.

        Each variable of a tuple or of the best witness has a key such as ``?c``, which holds a
        label. ``?c.id`` holds the name in the data, where that differs.
        """
        for answer in self:
            found = answer.fields()
            found |= {"explanation": "\n".join(lines)} if (lines := answer.explanation()) else {}
            found["num_witnesses"] = answer.num_witnesses
            cells = list(zip(self.variables, answer.entities, answer.ids, strict=True))
            cells *= len(cells) > 1
            if witness := answer.witness or answer.proof:
                names = witness.binding_ids
                cells += [(v, label, names.get(v)) for v, label in witness.bindings.items()]
            for variable, label, name in cells:
                found |= {variable: label} | ({f"{variable}.id": name} if name != label else {})
            yield found

    def to_dataframe(self) -> Any:
        """A pandas DataFrame of :meth:`records`. It needs the ``viz`` extra."""
        records = list(self.records())
        keys = (key for record in records for key in record)
        columns = dict.fromkeys([*FIELDS, *keys, "num_witnesses"])
        frame = require("pandas", "viz").DataFrame(records, columns=list(columns))
        for column in (name for name in columns if name.endswith(".id")):
            frame[column] = frame[column].fillna(frame[column.removesuffix(".id")])
        return frame

    def _table(self) -> tuple[list[list[Any]], list[list[str]]]:
        counted = any(answer.num_witnesses > 1 for answer in self)
        names = ("answer",) if len(self.variables) == 1 else self.variables
        rows = [["", *names, "score", "status", *["witnesses"] * counted]]
        for place, answer in enumerate(self, 1):
            labels = (label or "" for label in answer.entities)
            ways = [f"{answer.num_witnesses:,}" if answer.known else ""] * counted
            rows.append([str(place), *labels, format_score(answer.score), answer.status, *ways])
        return rows, [answer.explanation() for answer in self]

    def _around(self) -> tuple[str, list[str]]:
        shown = sum(answer.known for answer in self)
        lines = [] if self.answers else ["No answers."]
        if shown < self.num_known:
            lines.append(f"Known answers not shown: {self.num_known - shown:,}.")
        if any(answer.rests_on_absence for answer in self):
            lines.append("* True of the recorded facts only because a fact is absent from them.")
        return f"{self.query} ({self.method})", lines + self.notes
