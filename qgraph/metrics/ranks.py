"""Filtered ranks of hard answers, found by counting: no row is sorted."""

import torch
from torch import Tensor

from qgraph.kg.sets import Sets
from qgraph.tensors import offsets, spans, working_rows

METRICS = ("mrr", "hits@1", "hits@3", "hits@10")


def measures(rank: Tensor) -> Tensor:
    """``[n, len(METRICS) + 1]``: the metrics of each ``rank`` ``[n]``, and a 1 to count it."""
    return torch.stack([1 / rank, rank <= 1, rank <= 3, rank <= 10, rank > 0], 1).double()


def mean_metrics(owner: Tensor, rank: Tensor, count: int) -> Tensor:
    """``[count, len(METRICS)]``: the means over the ranks of each ``owner``, both ``[n]``."""
    values = measures(rank)
    sums = values.new_zeros(count, values.shape[1]).index_add_(0, owner, values)
    return sums[:, :-1] / sums[:, -1:]


class Ranker:
    """Ranks each hard answer among its *rivals*: the entities that are neither easy nor hard.

    A tie takes the mean of its ranks, at an infinite score too. NaN always counts against the
    answer: a rival scored NaN comes before it, and an answer scored NaN comes last.

    Args:
        entities: The number of real columns, if the rows are padded to ``hard.width``.
    """

    def __init__(
        self, easy: Sets, hard: Sets, device: torch.device, entities: int | None = None
    ) -> None:
        self.width, self.entities = hard.width, entities or hard.width
        self.easy, self.hard = (
            (offsets(sets.sizes()).to(device), sets.members()[1].to(device))
            for sets in (easy, hard)
        )
        filtered = self.easy[0].diff() + hard.without(easy).sizes().to(device)
        self.rivals = self.entities - filtered
        self.buffer = working_rows(self.width, device)
        self.copies = torch.empty_like(self.buffer[: len(self.buffer) // 2])

    def places(self, ids: Tensor) -> Tensor:
        """``[answers]``: where the hard answers of the queries ``ids`` ``[n]`` lie among all."""
        ptr = self.hard[0]
        return spans(ptr[ids], ptr[ids + 1] - ptr[ids])[1]

    def _members(self, sets: tuple[Tensor, Tensor], ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        ptr, entities = sets
        size = ptr[ids + 1] - ptr[ids]
        row, at = spans(ptr[ids], size)
        return row, entities.index_select(0, at).add_(row, alpha=self.width), size

    def ranks(self, ids: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """For the queries ``ids`` ``[n]``, each hard answer's (row, rank), both ``[answers]``.

        ``scores`` ``[n, width]`` are overwritten.
        """
        row, hard, size = self._members(self.hard, ids)
        flat = scores.view(-1)
        targets = flat.index_select(0, hard)
        flat.index_fill_(0, hard, -torch.inf)
        flat.index_fill_(0, self._members(self.easy, ids)[1], -torch.inf)
        scores[:, self.entities :] = -torch.inf
        rivals = self.rivals[ids][row]
        # With s = above - below over n columns, above + ties / 2 is (n + s) / 2.
        # A filtered column is one of those below. If the answer is at -inf too, it must not count.
        columns = torch.where(targets == -torch.inf, rivals, self.width)
        ahead = (self._sign_sums(scores, targets, size) + columns) / 2
        return row, torch.where(targets.isnan(), rivals, ahead) + 1

    def _sign_sums(self, scores: Tensor, targets: Tensor, size: Tensor) -> Tensor:
        """``Σ sign(row - target)`` for ``targets`` ``[answers]``, of which a row has ``size``.

        A NaN in a row adds 1. Rows with about as many targets are compared together, in a buffer
        that fits the cache.
        """
        self.buffer, self.copies = self.buffer.to(scores.dtype), self.copies.to(scores.dtype)
        capacity = len(self.buffer)
        row, part = spans(size * 0, -(-size // capacity))
        count, order = (size[row] - part * capacity).clamp_(max=capacity).sort(descending=True)
        first, row = (offsets(size)[row] + part * capacity)[order], row[order]
        counts = count.tolist()
        columns = torch.arange(max(counts, default=0), device=row.device)
        places, real = first[:, None] + columns, columns < count[:, None]
        padded = targets[places * real][:, :, None]
        sums, totals, start = torch.zeros_like(padded[:, :, 0]), scores.new_empty(len(row)), 0
        while start < len(counts):
            most = counts[start]
            stop = min(start + capacity // most, len(counts))
            work = self.buffer[: (stop - start) * most].view(-1, most, self.width)
            rows = self.copies[: stop - start] if most > 1 else work[:, 0]
            torch.index_select(scores, 0, row[start:stop], out=rows)
            torch.sum(rows, 1, out=totals[start:stop])  # A sum is the cheapest test for NaN.
            torch.sub(rows[:, None], padded[start:stop, :most], out=work)
            sums[start:stop, :most] = work.sign_().sum(2)  # A NaN, such as inf - inf, adds 0.
            start = stop
        suspect = totals.isnan().nonzero()[:, 0]
        sums[suspect] += scores[row[suspect]].isnan().sum(1, keepdim=True)
        return torch.empty_like(targets).index_put_((places[real],), sums[real])
