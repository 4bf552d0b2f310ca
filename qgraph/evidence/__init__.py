"""What speaks for a missing edge, and the calibrator that turns it into a probability."""

from qgraph.evidence.source import DenseSource, Given, Pairs, Source

__all__ = ["DenseSource", "Given", "Pairs", "Source"]
