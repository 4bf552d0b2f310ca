"""Models from embeddings that were trained elsewhere."""

from qgraph.predictors.importers.checkpoints import LAYOUTS, from_checkpoint
from qgraph.predictors.importers.libraries import from_pyg, from_pykeen

__all__ = ["LAYOUTS", "from_checkpoint", "from_pyg", "from_pykeen"]
