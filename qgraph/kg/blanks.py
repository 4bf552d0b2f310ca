"""Blank nodes. Their names hold only within one file, so they are known by what is said of them."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import count

from qgraph.errors import DataError

Statement = tuple[str, ...]
"""A fact as three names, or a value as a row of :class:`~qgraph.kg.values.Values`."""

Description = frozenset[Statement]
"""All that is said about some blank nodes that are joined to one another, and to no others."""

_ANY = "_:"


def is_blank(name: str) -> bool:
    return name.startswith(_ANY)


def blanks_of(statement: Statement) -> list[str]:
    """The blank nodes at its ends. The text of a literal is none, however it is spelt."""
    return list(filter(is_blank, statement[::2] if len(statement) == 3 else statement[:1]))


def renamed(statement: Statement, names: Mapping[str, str]) -> Statement:
    """``statement`` with other ``names`` for some of the resources at its ends."""
    head, relation, tail, *rest = statement
    return names.get(head, head), relation, tail if rest else names.get(tail, tail), *rest


def fresh_names(blanks: Sequence[str], taken: Container[str]) -> dict[str, str]:
    """A new name for each of ``blanks`` that is ``taken``. No new name is in either."""
    own, numbered = set(blanks), (f"_:b{number}" for number in count(1))
    free = (name for name in numbered if name not in taken and name not in own)
    return {name: next(free) for name in blanks if name in taken}


def descriptions(statements: Iterable[Statement]) -> Iterator[Description]:
    """Group the statements that have blank nodes."""
    about = defaultdict(list)
    for statement in statements:
        for node in blanks_of(statement):
            about[node].append(statement)
    while about:
        found, waiting = set[Statement](), [next(reversed(about))]
        while waiting:
            for statement in about.pop(waiting.pop(), ()):
                found.add(statement)
                waiting += blanks_of(statement)
        yield frozenset(found)


def _shape(statement: Statement) -> Statement:
    return renamed(statement, dict.fromkeys(blanks_of(statement), _ANY))


def _outline(description: Description) -> tuple[Statement, ...]:
    return tuple(sorted(map(_shape, description)))


def find_recorded(
    sought: Iterable[Statement],
    recorded: Iterable[Statement],
    orders: tuple[Mapping[str, int], Mapping[str, int]],
) -> tuple[list[Statement], int]:
    """The ``recorded`` statements that the ``sought`` ones stand for, and how many stand for none.

    A description stands for a recorded one that says just the same. Where several do, it makes no
    difference which is taken. ``orders`` holds the ids of each side's entities.

    Raises:
        DataError: A description may be a part of a recorded one, which may also be a stranger's.
    """
    left = defaultdict(list)
    for description in descriptions(recorded):
        left[_outline(description)].append(description)
    found, unmatched = list[Statement](), list[Description]()
    for description in descriptions(sought):
        alike = left[_outline(description)]
        same = (i for i, other in enumerate(alike) if _say_the_same(description, other, orders))
        if (position := next(same, None)) is None:
            unmatched.append(description)
        else:
            found += alike.pop(position)
    if unmatched:
        _refuse_parts(unmatched, [outline for outline, some in left.items() if some])
    return found, sum(map(len, unmatched))


def _refuse_parts(sought: list[Description], outlines: list[tuple[Statement, ...]]) -> None:
    holders = defaultdict(set)
    for number, outline in enumerate(outlines):
        for shape in outline:
            holders[shape].add(number)
    for description in sought:
        shapes = _outline(description)
        if set.intersection(*(holders[shape] for shape in shapes)):
            shown = " ".join("[]" if name == _ANY else repr(name[:80]) for name in shapes[0][:3])
            raise DataError(
                f"cannot tell which blank node is meant in {shown}: a file's names for blank nodes "
                "hold only in that file, and none in the model has just these statements. Remove "
                "all that is said about the node and add what is to stay, or remove facts in a "
                "table, under the name that answers show for the node"
            )


def _say_the_same(
    first: Description, second: Description, orders: Sequence[Mapping[str, int]]
) -> bool:
    """Whether renaming blank nodes turns one description into another of the same outline.

    Nodes are coloured by their surroundings until pairing them by colour works. Ties go by
    ``orders``, which settles a file that comes again at once. No choice is taken back, as that can
    take exponential time, so a rare, highly regular graph is missed, but none is mistaken.
    """
    sides = first, second
    colours = [{node: 0 for s in side for node in blanks_of(s)} for side in sides]
    while Counter(colours[0].values()) == (sizes := Counter(colours[1].values())):
        ours, theirs = (
            sorted(colour, key=lambda node: (colour[node], order.get(node, 0)))
            for colour, order in zip(colours, orders, strict=True)
        )
        pairing = dict(zip(ours, theirs, strict=True))
        if all(renamed(statement, pairing) in second for statement in first):
            return True
        palette: dict[object, int] = {}
        colours = [_refined(*side, palette) for side in zip(sides, colours, strict=True)]
        if len(palette) == len(sizes):  # The surroundings tell no more, so one tie is broken.
            tied = Counter(colours[0].values())
            if not (node := next((node for node in ours if tied[colours[0][node]] > 1), None)):
                return False
            colours[0][node] = colours[1][pairing[node]] = len(palette)
    return False


def _refined(
    description: Description, colour: dict[str, int], palette: dict[object, int]
) -> dict[str, int]:
    """New colours, which two nodes share only if their own and their neighbours' were alike."""
    names, around = {node: f"_:{number}" for node, number in colour.items()}, defaultdict(list)
    for statement in description:
        for node in blanks_of(statement):
            around[node].append((node == statement[0], renamed(statement, names)))
    return {node: palette.setdefault(tuple(sorted(around[node])), len(palette)) for node in colour}
