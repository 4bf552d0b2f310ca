"""The ``k``-th relation has the id ``2k``, and its inverse ``2k + 1``.

Each function takes one id, or an array or a tensor of them.
"""

from typing import Any


def inverse_of(relation: Any) -> Any:
    return relation ^ 1


def inverted_if(relation: Any, condition: Any) -> Any:
    return relation ^ condition


def is_inverse(relation: Any) -> Any:
    return relation & 1 == 1


def uninverted(relation: Any) -> Any:
    """The one of ``relation`` and its inverse under which facts are recorded."""
    return relation & ~1
