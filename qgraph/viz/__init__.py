"""Pictures of queries, batches, witnesses and variables' vectors. They need the ``viz`` extra.

Each function draws on ``ax`` if it is given one, or else on a new figure, and returns the figure.
"""

from qgraph.viz.queries import draw_batch, draw_query
from qgraph.viz.variables import draw_variables
from qgraph.viz.witness import draw_witness

__all__ = ["draw_batch", "draw_query", "draw_variables", "draw_witness"]
