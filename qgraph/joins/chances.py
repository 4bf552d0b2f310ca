"""The Poisson binomial distribution: the chance that a number of independent events happen."""

from collections.abc import Iterator

import numpy as np

from qgraph.kg.edges import spread
from qgraph.limits import check_deadline


def distributions(
    group: np.ndarray, chances: np.ndarray, most: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each group that has events, the chance that exactly 0, 1, … of them happen.

    Each event is the polynomial ``1 - p + p·x``, and a group's are multiplied in pairs until one is
    left. The group then drops out, so that small groups do not pay for the width of large ones.

    Args:
        group, chances: ``[events]``, the group of each event and its probability.
        most: The last of ``most + 1`` columns takes in all higher numbers.

    Yields:
        Some groups ``[n]`` and their distributions ``[n, width]``, no wider than ``most + 1``.

    >>> found = distributions(np.array([0, 0, 0, 4]), np.full(4, 0.5), 2)
    >>> [(groups.tolist(), shares.tolist()) for groups, shares in found]
    [([4], [[0.5, 0.5]]), ([0], [[0.125, 0.375, 0.5]])]
    """
    groups, sizes = np.unique(group, return_counts=True)
    chances = chances[group.argsort(kind="stable")]
    terms = np.stack([1 - chances, chances])  # [width, polynomials]
    while len(groups):
        starts, done, width = sizes.cumsum() - sizes, sizes == 1, len(terms)
        if done.any():
            yield groups[done], terms[:, starts[done]].T
        groups, starts, sizes = groups[~done], starts[~done], sizes[~done]
        owner, pair = spread(np.zeros_like(sizes), (sizes + 1) // 2)
        first = starts[owner] + 2 * pair
        terms = np.concatenate([terms, np.eye(width, 1)], 1)  # An odd one out is multiplied by 1.
        left = terms[:, first]
        right = terms[:, np.where(2 * pair + 1 < sizes[owner], first + 1, -1)]
        terms = np.zeros((2 * width - 1, len(first)))
        for power, factor in enumerate(left):
            check_deadline()
            terms[power : power + width] += factor * right
        if len(terms) > most + 1:
            terms = np.concatenate([terms[:most], terms[most:].sum(0, keepdims=True)])
        sizes = (sizes + 1) // 2
