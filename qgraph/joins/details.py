"""The rows behind a count or a closure, which a witness finds by one number."""

from collections.abc import Callable
from functools import cache

import numpy as np

from qgraph.joins import tables
from qgraph.joins.tables import Table, take
from qgraph.kg.edges import spread

LISTED = 10
"""A witness shows at most so many recorded members of a count, and as many predicted ones."""

type Lister = Callable[[np.ndarray], tuple[np.ndarray, Table]]
"""``f(numbers)`` gives ``(owner, rows)``, where row ``i`` belongs to ``numbers[owner[i]]``."""

_KEYS_PER_LISTER = 2**44


class Details:
    """The listers of all searches for one query."""

    def __init__(self) -> None:
        self.listers: list[Lister] = []

    def add(self, lister: Lister, numbers: np.ndarray) -> np.ndarray:
        """``[n]``: the keys by which :meth:`find` gives the rows of ``numbers`` ``[n]``."""
        self.listers.append(lister)
        return numbers + (len(self.listers) - 1) * _KEYS_PER_LISTER

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, Table]:
        """What a ``Lister`` gives, for one or more sorted ``keys`` ``[n]``."""
        lister, numbers = np.divmod(keys, _KEYS_PER_LISTER)
        owners, found = [], []
        for at in np.unique(lister):
            places = (lister == at).nonzero()[0]
            owner, rows = self.listers[at](numbers[places])
            owners.append(places[owner])
            found.append(rows)
        return np.concatenate(owners), tables.stack(found)


def by_group(rows: Table, group: np.ndarray, merit: np.ndarray) -> Lister:
    """Lists ``rows`` by their ``group`` ``[rows]``, those with the most ``merit`` first."""

    @cache  # The sort can wait, since most searches are never asked for their details.
    def arranged() -> tuple[np.ndarray, np.ndarray]:
        places = np.lexsort((-merit, group))
        return places, group[places]

    def listed(numbers: np.ndarray) -> tuple[np.ndarray, Table]:
        places, groups = arranged()
        start = groups.searchsorted(numbers)
        owner, at = spread(start, groups.searchsorted(numbers, "right") - start)
        return owner, take(rows, places[at])

    return listed
