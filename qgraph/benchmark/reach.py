"""The modules, models and indexed facts that a user's callable can be seen to use."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from torch import nn

from qgraph.kg.index import FactIndex
from qgraph.model import Model

type Holder = nn.Module | Model | FactIndex

_LIBRARIES = {*sys.stdlib_module_names, "numpy", "qgraph", "torch", "torch_geometric"}


def sources_of(function: Any) -> list[Holder]:
    """All that ``function`` is, is bound to, or names in its code, however indirectly.

    Lists and dictionaries are not searched. They often hold the rivals in a comparison, and one
    that is unfit must not get the others refused.
    """
    seen, pending = {id(function): function}, [function]
    while pending:
        for item in _used_by(pending.pop()):
            if id(item) not in seen:
                seen[id(item)] = item
                pending.append(item)
    return [item for item in seen.values() if isinstance(item, nn.Module | Model | FactIndex)]


def _used_by(item: Any) -> Iterator[Any]:
    if isinstance(item, partial):
        yield from (item.func, *item.args, *item.keywords.values())
    elif isinstance(item, nn.Module):
        yield from (item.forward, *item.children(), *vars(item).values())
    elif inspect.ismethod(item):
        yield item.__self__
        yield from _named_in(item.__func__, item.__self__)
    elif inspect.isfunction(item):
        yield from _named_in(item)
    elif callable(item) and not isinstance(item, type) and inspect.ismethod(item.__call__):
        yield item.__call__


def _named_in(function: Any, *owners: Any) -> Iterator[Any]:
    """The outer variables and defaults of ``function``, and the attributes that it reads."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function) or str(function.__module__).split(".")[0] in _LIBRARIES:
        return
    values = [*owners, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    with suppress(ValueError):  # An outer variable may not have been assigned yet.
        outer = inspect.getclosurevars(function)
        values += [*outer.nonlocals.values(), *outer.globals.values()]
    yield from values
    for value in values:
        if not isinstance(value, Model):
            attributes = getattr(value, "__dict__", {})
            yield from (attributes[n] for n in function.__code__.co_names if n in attributes)
