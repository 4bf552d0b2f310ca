"""Making a network from its name or class, and reading back what it was made from."""

import inspect
import json
import math
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from torch import nn

from qgraph.errors import ModelError, QGraphError, choose
from qgraph.nn.predictor import LinkPredictor

NETWORKS = {
    "gqe": "qgraph.nn.gqe:GQE",
    "betae": "qgraph.nn.betae:BetaE",
    "lmpnn": "qgraph.nn.lmpnn:LMPNN",
    "fuzzy-lmpnn": "qgraph.nn.fuzzy_lmpnn:FuzzyLMPNN",
}

type Network = nn.Module | type[nn.Module] | str
"""A module, its class, one of ``NETWORKS``, or ``module:Class``."""

_SUPPLIED = ("num_entities", "num_relations", "predictor")
_OPTIONS = "_qgraph_options"


def find_class(network: type[nn.Module] | str) -> type[nn.Module]:
    """The class that ``network`` is or names. Naming one imports its module."""
    kind: Any = network
    if isinstance(network, str):
        path = network if ":" in network else choose("network", network.lower(), NETWORKS)
        try:
            kind = resolve_name(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise ModelError(f"cannot import the network {network!r}: {error}") from error
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise ModelError(f"a network is a torch.nn.Module, and {network!r:.80} is not")
    return kind


def name_of(kind: type) -> str:
    """A class's name in ``NETWORKS``, or else ``module:Class``."""
    path = f"{kind.__module__}:{kind.__qualname__}"
    return next((name for name, own in NETWORKS.items() if own == path), path)


def _parameters(kind: type) -> dict[str, inspect.Parameter]:
    inherited = kind.__init__ is nn.Module.__init__  # type: ignore[misc]
    return {} if inherited else dict(inspect.signature(kind).parameters)


def takes_predictor(kind: type) -> bool:
    return "predictor" in _parameters(kind)


def build(kind: type[nn.Module], supplied: Mapping[str, Any], options: Mapping) -> nn.Module:
    """Call ``kind`` with ``options``, and those of ``supplied`` that it has a parameter for."""
    parameters = _parameters(kind)
    for key, value in options.items():
        if key in _SUPPLIED:
            raise QGraphError(f"{key} is no option: it comes from the data or the model")
        if name_of(kind) in NETWORKS:
            defaults = {k: p.default for k, p in parameters.items() if k not in _SUPPLIED}
            default = choose(f"{kind.__name__} option", key, defaults)
            lowest, what = (-math.inf, "value") if key == "eps" else (0, "positive value")
            if type(value) not in (int, type(default)) or not lowest < value < math.inf:
                raise QGraphError(f"{key} takes a {what} like {default}, not {value!r}")
    arguments = {key: value for key, value in supplied.items() if key in parameters} | dict(options)
    try:
        inspect.Signature(list(parameters.values())).bind(**arguments)
    except TypeError as error:
        raise QGraphError(f"cannot make a {kind.__name__}: {error}") from error
    network = kind(**arguments)
    setattr(network, _OPTIONS, dict(options))
    return network


def options_of(network: nn.Module) -> dict[str, Any] | None:
    """The options that make ``network`` again, or None where they are not all known.

    They are known if :func:`build` made it, or if it keeps each as an attribute of that name.
    """
    names = [name for name in _parameters(type(network)) if name not in _SUPPLIED]
    options = getattr(network, _OPTIONS, None)
    kept = {name: getattr(network, name) for name in names if hasattr(network, name)}
    if options is None or name_of(type(network)) in NETWORKS:
        options = kept if len(kept) == len(names) else None
    try:
        return options if json.loads(json.dumps(options)) == options else None
    except TypeError:
        return None


def predictor_in(network: nn.Module) -> tuple[str, LinkPredictor | None]:
    """The network's link predictor, if any, after the prefix of its keys in the state."""
    found = network.named_modules()
    return next(((at, part) for at, part in found if isinstance(part, LinkPredictor)), ("", None))
