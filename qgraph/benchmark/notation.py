"""Names for structures of any kind, and the structures that names stand for.

A structure without a name of the papers' own is spelled out. ``3p`` is three hops, ``n`` negates
what comes before it, ``&`` intersects and ``|`` unites.

>>> name_of((((("e", ("r", "r")), ("e", ("r", "n"))), ("r", "r"))))
'(2p&1pn)2p'
>>> structure_of("4i") == (("e", ("r",)),) * 4
True
"""

import re
from collections.abc import Collection, Sequence
from itertools import groupby

from qgraph.benchmark.patterns import DE_MORGAN, PATTERNS, Structure, is_path, is_structure
from qgraph.errors import QGraphError

Patterns = str | Sequence[str] | None
"""Names of patterns, as a list or as comma-separated text."""

_HOP = PATTERNS["1p"]
_NAMED = {**PATTERNS, "4p": ("e", ("r",) * 4), "4i": (_HOP,) * 4, **DE_MORGAN}
_NAMES = {structure: name for name, structure in _NAMED.items()}
_STEPS = re.compile(r"([1-9][0-9]?)p|n")
_LONGEST = 200


def name_of(structure: Structure) -> str:
    """The name that :func:`structure_of` turns back into ``structure``."""
    if structure in _NAMES:
        return _NAMES[structure]
    union = structure[-1] == ("u",)
    if set(branches := structure[: len(structure) - union]) == {_HOP}:
        return f"{len(branches)}{'u' if union else 'i'}"
    return _spell(structure)


def _spell(structure: Structure) -> str:
    if not is_path(structure):
        union = structure[-1] == ("u",)
        branches = structure[: len(structure) - union]
        return "&|"[union].join(_spell(b) if is_path(b) else f"({_spell(b)})" for b in branches)
    start, steps = structure
    runs = [(symbol, len(list(run))) for symbol, run in groupby(steps)]
    spelled = "".join(f"{size}p" if symbol == "r" else "n" * size for symbol, size in runs)
    return spelled if start == "e" else f"({_spell(start)}){spelled}"


def structure_of(name: str) -> Structure:
    """The structure with this ``name``. Case and spaces do not matter."""
    text = name.replace(" ", "").lower()
    for known, structure in _NAMED.items():
        if text == known.lower():
            return structure
    if star := re.fullmatch(r"([1-9][0-9]?)([iu])", text):
        structure, rest = (_HOP,) * int(star[1]) + (("u",),) * (star[2] == "u"), ""
    else:
        structure, rest = _parse_branches(text) if len(text) <= _LONGEST else ((), text)
    if rest or not is_structure(structure):
        raise QGraphError(
            f"unknown pattern {name!r}: choose from {', '.join(_NAMED)}, or spell one out, "
            "as in 5p, 3u or (2p&1pn)1p"
        )
    return structure


def _parse_branches(text: str) -> tuple[Structure, str]:
    """The structure at the start of ``text``, and what is left."""
    first, text = _branch(text)
    branches, sign = [first], text[:1]
    while sign in ("&", "|") and text.startswith(sign):
        branch, text = _branch(text[1:])
        branches.append(branch)
    return (tuple(branches) + (("u",),) * (sign == "|") if branches[1:] else first), text


def _branch(text: str) -> tuple[Structure, str]:
    start: Structure | str = "e"
    if text.startswith("("):
        start, text = _parse_branches(text[1:])
        if not text.startswith(")"):
            return (), text
        text = text[1:]
    steps: Structure = ()
    while step := _STEPS.match(text):
        steps, text = steps + (("r",) * int(step[1]) if step[1] else ("n",)), text[step.end() :]
    return (start if isinstance(start, tuple) and not steps else (start, steps)), text


def in_order(names: Collection[str]) -> list[str]:
    """The distinct ``names``: the papers' own in the order of their tables, then the others."""
    return [*(n for n in _NAMED if n in names), *dict.fromkeys(n for n in names if n not in _NAMED)]


def select_patterns(patterns: Patterns, labels: Collection[str] = ()) -> list[str]:
    """Check ``patterns`` and put them in order. Each is one of ``labels`` or names a structure.

    The default is all the ``labels``, or without any the papers' 14 patterns.
    """
    if patterns is None:
        return in_order(labels or PATTERNS)
    if isinstance(patterns, str):
        patterns = [patterns] if patterns in labels else patterns.split(",")
    if not (names := [str(name).strip() for name in patterns]):
        raise QGraphError("no pattern was chosen")
    chosen = []
    for name in names:
        try:
            chosen.append(name if name in labels else name_of(structure_of(name)))
        except QGraphError:
            if not labels:
                raise
            choices = ", ".join(labels)
            raise QGraphError(f"unknown pattern {name!r}: choose from {choices}") from None
    return in_order(chosen)
