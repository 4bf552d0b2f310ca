"""The exceptions that stand for a user's mistake. Any other exception is a bug."""

from collections.abc import Mapping
from importlib import import_module
from types import ModuleType


class QGraphError(ValueError):
    """A user's mistake, and the base class of the other three. The message names the cause.

    >>> import qgraph
    >>> qgraph.train("countries", dim=0)
    Traceback (most recent call last):
    qgraph.errors.QGraphError: dim must be at least 1, not 0
    """


class DataError(QGraphError):
    """A graph or benchmark cannot be read.

    >>> from qgraph import KnowledgeGraph
    >>> KnowledgeGraph.load([])
    Traceback (most recent call last):
    qgraph.errors.DataError: there are no facts...
    """


class QueryError(QGraphError):
    """A query is malformed, names something unknown, or is beyond the chosen method.

    >>> from qgraph import Model
    >>> Model.embedded().ask("?x : borders(Portugl, ?x)")
    Traceback (most recent call last):
    qgraph.errors.QueryError: unknown entity 'Portugl': did you mean 'Portugal'...
    """


class ModelError(QGraphError):
    """A model cannot be read or written, or does not fit the data.

    >>> from qgraph import Model
    >>> Model.load("nowhere")
    Traceback (most recent call last):
    qgraph.errors.ModelError: nowhere is not a model...
    """


def choose[T](what: str, name: str, options: Mapping[str, T]) -> T:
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
