"""The reasons for a predicted edge, as recorded paths and remarks beside it."""

from collections.abc import Hashable, Iterator, Sequence

from qgraph.asking.answers import Edge, Reason
from qgraph.viz import styles
from qgraph.viz.diagram import Cluster, Link, Node
from qgraph.viz.text import LINE_LENGTH, wrap

End = tuple[str, str | None]
_SIMILAR_NAMED = 2


def ends(edge: Edge) -> tuple[End, End]:
    """The keys of an edge's head and tail. They have the id too, since labels may repeat."""
    return (edge.head, edge.head_id), (edge.tail, edge.tail_id)


def remarks(edge: Edge, reasons: Sequence[Reason]) -> Iterator[str]:
    """Lines for a reason that has no path: the similar entities that have such an edge."""
    for reason in reasons:
        if reason.kind == "embedding":
            yield "from embeddings"
            others = [end for fact in reason.facts for end in ends(fact) if end not in ends(edge)]
            for label, _ in list(dict.fromkeys(others))[:_SIMILAR_NAMED]:
                yield f"as with {wrap(label, LINE_LENGTH)}"
        elif reason.kind == "exclusion":
            yield f"in spite of {wrap(reason.facts[0].atom, LINE_LENGTH)}"


class RuleBoxes:
    """The parts of a diagram that show rules. Each path has a box, and shares only its ends."""

    def __init__(self) -> None:
        self.nodes: dict[Hashable, Node] = {}
        self.links: list[Link] = []
        self.ties: list[tuple[Hashable, Hashable]] = []

    def add(self, reason: Reason, predicted: Link, number: int) -> None:
        """Lay a reason's facts between the ends of a link, in the box of this ``number``."""
        share = _share(reason.confidence or 0)
        title = f"reason: {predicted.label} holds in {share} of such cases"
        groups = (*predicted.groups, Cluster(number, title, styles.REASON))
        start, stop, rightwards = predicted.head, predicted.tail, predicted.rightwards
        facts = reason.facts
        if start not in ends(facts[0]):  # A rule with a constant may hang on the tail alone.
            start, stop, rightwards = stop, start, not rightwards
            facts = facts if start in ends(facts[0]) else facts[::-1]
        keys = {start: start}
        at = start
        for step, fact in enumerate(facts, 1):
            head, tail = ends(fact)
            forwards = head == at
            before, at = keys[at], tail if forwards else head
            if step == len(facts) and at == stop:
                keys[at] = stop
            else:
                keys[at] = "reason", number, step
                self.nodes[keys[at]] = Node(wrap(at[0]), styles.REASON_ENTITY, groups)
            pair = (before, keys[at]) if forwards else (keys[at], before)
            link = Link(*pair, wrap(fact.relation), styles.REASON_FACT, groups)
            self.links.append(link._replace(rightwards=forwards == rightwards))
        if keys[at] != stop:
            self.ties.append((keys[at], stop) if rightwards else (stop, keys[at]))


def _share(confidence: float) -> str:
    """A percentage that is never rounded to 0% or 100%.

    >>> [_share(x) for x in (0.002, 0.62, 0.998, 1)]
    ['under 1%', '62%', 'over 99%', '100%']
    """
    if confidence < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < confidence < 1 else f"{confidence:.0%}"
