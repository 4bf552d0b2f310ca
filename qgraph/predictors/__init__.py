"""Link predictors. A new scorer is one file and one line in ``SCORERS``."""

from qgraph.predictors.base import DistanceScorer, LinkPredictor, Scorer
from qgraph.predictors.complex import ComplEx
from qgraph.predictors.distmult import DistMult
from qgraph.predictors.quate import QuatE
from qgraph.predictors.rotate import RotatE
from qgraph.predictors.transe import TransE

SCORERS: dict[str, type[Scorer]] = {
    "complex": ComplEx,
    "distmult": DistMult,
    "transe": TransE,
    "rotate": RotatE,
    "quate": QuatE,
}

__all__ = ["SCORERS", "DistanceScorer", "LinkPredictor", "Scorer"]
