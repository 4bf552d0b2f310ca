"""What all importers share: matching rows to a graph's ids, checking them, and fitting the rest."""

import logging

import torch
from torch import Tensor

from qgraph.errors import ModelError
from qgraph.importers.ids import Ids, rows_of
from qgraph.kg.graph import KnowledgeGraph
from qgraph.model import Model
from qgraph.nn.predictor import LinkPredictor
from qgraph.nn.scorers import Scorer
from qgraph.tensors import block_rows, resolve_device
from qgraph.training.pipeline import complete

log = logging.getLogger(__name__)

_FACTS_CHECKED = 500
_MOST_MISRANKED = 0.35  # Chance would misrank half.


def align(
    kg: KnowledgeGraph,
    scorer: Scorer,
    tables: tuple[Tensor, Tensor, Tensor],
    entities: Ids,
    relations: Ids,
    device: str | torch.device,
) -> LinkPredictor:
    """Copy ``tables`` (entities, relations, inverses; each ``[rows, dim]``) into ``kg``'s order."""
    nodes, forward, backward = (table.detach().cpu().float() for table in tables)
    nodes = nodes[rows_of(kg.vocabulary.entities, entities, len(nodes))]
    rows = rows_of(kg.vocabulary.relations, relations, len(forward))
    edges = torch.stack([forward[rows], backward[rows]], 1).flatten(0, 1)
    if not (nodes.isfinite().all() and edges.isfinite().all()):
        raise ModelError("the source's embeddings hold NaN or infinity")
    return LinkPredictor(scorer, nodes, edges).to(resolve_device(device))


def misranked_share(predictor: LinkPredictor, kg: KnowledgeGraph) -> float:
    """The share of unrecorded tails that outscore a training fact, in the worse direction."""
    device = predictor.entities.device
    order = torch.randperm(len(kg.train), generator=torch.Generator().manual_seed(0))
    facts, index = kg.train[order[:_FACTS_CHECKED]].to(device), kg.index().to(device)
    wrong, pairs = torch.zeros(2, 2, device=device)
    for block in facts.split(block_rows(index.num_entities, device)):
        head, relation, tail = block.T.contiguous()
        for side, (start, end) in enumerate([(head, tail), (tail, head)]):
            scores = predictor(start, relation + side)
            own = scores.gather(1, end[:, None])
            scores[index.neighbours(start, relation + side)] = torch.nan
            wrong[side] += (scores > own).sum() + (scores == own).sum() / 2
            pairs[side] += scores.isnan().logical_not().sum()
    return float((wrong / pairs.clamp(min=1)).max())


def check_fit(share: float) -> None:
    """Refuse a :func:`misranked_share` near chance. Equal sizes do not prove equal ids."""
    if share > _MOST_MISRANKED:
        raise ModelError(
            f"the embeddings rank {share:.0%} of wrong entities above the graph's training facts, "
            "where chance is 50%: they are untrained, or their ids are not the graph's. Give the "
            "source's entity and relation names, or turn this check off"
        )


def finish(kg: KnowledgeGraph, predictor: LinkPredictor, source: str, seed: int) -> Model:
    """Fit the message functions and the calibrator. No training fact is held out for that."""
    if not len(kg.valid):
        log.warning(
            "the graph has no valid split, so nothing shows how far to trust the embeddings, and "
            "the scores of propagate are rough: add facts that the embeddings were not trained on"
        )
    settings = {"imported": source, "dim": predictor.dim, "seed": seed}
    return Model.of(complete(kg, predictor, settings))
