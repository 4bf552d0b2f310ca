"""Ways of answering queries. A new method is one file and one line in ``METHODS``."""

from collections.abc import Mapping
from dataclasses import fields
from importlib import import_module
from typing import TYPE_CHECKING, Any

from qgraph.errors import QGraphError, at_least, choose
from qgraph.limits import off_the_clock

if TYPE_CHECKING:
    from qgraph.evidence.facts import Facts
    from qgraph.methods.base import Method
    from qgraph.weights import Weights

METHODS = {
    "propagate": "qgraph.methods.search:Propagate",
    "var2vec": "qgraph.methods.var2vec:Var2VecMethod",
    "cqd-beam": "qgraph.methods.search:Beam",
    "cqd-co": "qgraph.methods.continuous:Continuous",
    "exact": "qgraph.methods.search:Exact",
}
"""Each method's class, imported on first use: only Var2Vec has to wait for PyG's layers."""


def check(name: str, options: Mapping[str, Any]) -> type[Method]:
    """The class of a method, provided that it takes these ``options``."""
    module, attribute = choose("method", name, METHODS).split(":")
    with off_the_clock():
        method = getattr(import_module(module), attribute)
    known = {field.name: field for field in fields(method)}
    for key, value in options.items():
        default = (field := choose(f"{name} option", key, known)).default
        number = (int, float) if "float" in str(field.type) else (int,)
        expected = {float: (int, float), type(None): (*number, type(None))}.get(type(default))
        if not isinstance(value, expected or type(default)):
            raise QGraphError(
                f"the option {key} takes a value like {default or 1!r}, not {value!r}"
            )
    at_least(1, block=options.get("block"))
    return method


def build(name: str, weights: Weights, facts: Facts, /, **options: Any) -> Method:
    """Set a method up with its ``options``, taking ``facts`` as recorded."""
    return check(name, options)(weights, facts, **options)
