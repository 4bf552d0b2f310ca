"""The exceptions that stand for a user's mistake. Any other exception is a bug."""

from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")


class QGraphError(ValueError):
    """Base class. The message names the cause."""


class DataError(QGraphError):
    """A graph or benchmark cannot be read."""


class QueryError(QGraphError):
    """A query is malformed, names something unknown, or is beyond the chosen method."""


class ModelError(QGraphError):
    """A model cannot be read or written, or does not fit the data."""


def choose(what: str, name: str, options: Mapping[str, T]) -> T:
    """Look ``name`` up in a registry, or say what the choices are."""
    if name not in options:
        raise QGraphError(f"unknown {what} {name!r}: choose from {', '.join(options)}")
    return options[name]


def at_least(minimum: float, **values: float | None) -> None:
    """Refuse any of the named settings that is given and lies below ``minimum``."""
    for name, value in values.items():
        if value is not None and not value >= minimum:
            raise QGraphError(f"{name} must be at least {minimum}, not {value}")


def require(module: str, extra: str) -> ModuleType:
    """Import a module that one of qgraph's extras provides."""
    try:
        return import_module(module)
    except ImportError as error:
        raise QGraphError(
            f"this needs {module}: run pip install '.[{extra}]' in a clone of qgraph"
        ) from error
