"""Logical queries over incomplete knowledge graphs, on PyTorch Geometric.

Names load on first use, so that ``qgraph --help`` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from qgraph.errors import DataError, ModelError, QGraphError, QueryError

if TYPE_CHECKING:
    from qgraph.benchmark.evaluation import evaluate, evaluate_links
    from qgraph.benchmark.folder import Benchmark
    from qgraph.kg.graph import KnowledgeGraph
    from qgraph.model import Model
    from qgraph.query.batch import QueryBatch
    from qgraph.training.pipeline import train

__version__ = "0.2.0"
__all__ = [
    "Benchmark",
    "DataError",
    "KnowledgeGraph",
    "Model",
    "ModelError",
    "QGraphError",
    "QueryBatch",
    "QueryError",
    "evaluate",
    "evaluate_links",
    "train",
]

_HOMES = {
    "Benchmark": "benchmark.folder",
    "KnowledgeGraph": "kg.graph",
    "Model": "model",
    "QueryBatch": "query.batch",
    "evaluate": "benchmark.evaluation",
    "evaluate_links": "benchmark.evaluation",
    "train": "training.pipeline",
}


def __getattr__(name: str) -> Any:
    if name == "viz":
        return import_module("qgraph.viz")
    if name not in _HOMES:
        raise AttributeError(f"module 'qgraph' has no attribute {name!r}")
    return getattr(import_module(f"qgraph.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
