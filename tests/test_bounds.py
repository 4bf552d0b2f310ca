"""Under ``NUMBA_BOUNDSCHECK=1`` the compiled loops really are checked, whatever code is stored."""

import os

import numpy as np
import pytest

from qgraph.evidence.adjacency import locate


@pytest.mark.skipif(os.environ.get("NUMBA_BOUNDSCHECK") != "1", reason="needs NUMBA_BOUNDSCHECK=1")
def test_a_loop_that_leaves_its_array_raises():
    with pytest.raises(IndexError):
        locate(np.arange(4), 0, 4000, 3999)
