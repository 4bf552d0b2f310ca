"""What a PyG user builds with: scorers, link predictors, logics, layers and whole networks.

Names load on first use, so that a question does not wait for PyG.
"""

# ruff: noqa: F401

from typing import TYPE_CHECKING

from qgraph.lazy import lazy_names

if TYPE_CHECKING:
    from qgraph.nn.betae import BetaE
    from qgraph.nn.encoder import QueryEncoder
    from qgraph.nn.fuzzy_lmpnn import FuzzyLMPNN
    from qgraph.nn.gqe import GQE
    from qgraph.nn.lmpnn import LMPNN
    from qgraph.nn.logic import Logic
    from qgraph.nn.messages import MessageFunction
    from qgraph.nn.predictor import LinkPredictor
    from qgraph.nn.scorers import SCORERS, DistanceScorer, Scorer
    from qgraph.nn.structure import levels, negated_messages
    from qgraph.nn.var2vec import Var2Vec, Var2VecConv

__getattr__, __dir__, __all__ = lazy_names(__name__, __file__)
