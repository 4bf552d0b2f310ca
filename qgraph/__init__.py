"""Logical queries over incomplete knowledge graphs, on PyTorch Geometric.

Names load on first use, so that ``qgraph --help`` does not wait for torch.
"""

# ruff: noqa: F401

import warnings
from typing import TYPE_CHECKING

from qgraph.lazy import lazy_names

if TYPE_CHECKING:
    from qgraph.benchmark.evaluation import evaluate
    from qgraph.benchmark.folder import Benchmark
    from qgraph.benchmark.links import evaluate_links
    from qgraph.errors import DataError, ModelError, QGraphError, QueryError
    from qgraph.kg.graph import KnowledgeGraph
    from qgraph.model import Model, train
    from qgraph.query.batch import QueryBatch

# PyG calls torch.jit.script as it is imported, and our users can do nothing about that.
warnings.filterwarnings("ignore", "`torch.jit.script`", FutureWarning, r"torch\.jit\.")

__version__ = "0.5.0"
_MODULES = "networks", "nn", "transforms", "viz"
__getattr__, __dir__, __all__ = lazy_names(__name__, __file__, _MODULES)
