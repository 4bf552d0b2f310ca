"""Entities that have lost their last fact leave the model, as a fresh load would not have them."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.values import EMBEDDED, FORMER, KIND, LABEL, Row, Values
from qgraph.kg.vocabulary import Names
from qgraph.nn.predictor import LinkPredictor
from qgraph.weights import Weights


class Narrowed(nn.Module):
    """A user's own ``predictor``, for only the entities whose ids it knows as ``kept`` ``[n]``."""

    kept: Tensor

    def __init__(self, predictor: nn.Module, kept: Tensor) -> None:
        super().__init__()
        self.predictor = predictor
        self.register_buffer("kept", kept)

    def forward(self, heads: Tensor, relations: Tensor) -> Tensor:
        """Raw scores ``[rows, n]`` for ``heads`` and ``relations``, both ``[rows]``."""
        return self.predictor(self.kept[heads], relations)[:, self.kept]


def stranded(graph: KnowledgeGraph, changed: Tensor) -> Tensor:
    """``[entities]``: the ends of the facts ``changed`` ``[n, 3]`` that have no fact in ``graph``.

    An entity that never had one, as in a benchmark with its own ids, is not among them.
    """
    found = torch.zeros(graph.vocabulary.num_entities, dtype=torch.bool)
    found[changed[:, ::2]] = True
    found[graph.facts("valid")[:, ::2]] = False
    return found


def drop_from_graph(graph: KnowledgeGraph, gone: Tensor) -> KnowledgeGraph:
    """Without the entities of the mask ``gone`` ``[entities]``. The others keep their order."""
    entities, new_id = graph.vocabulary.entities, (~gone).cumsum(0) - 1
    kept, dropped = ([entities.names[i] for i in m.nonzero()[:, 0].tolist()] for m in (~gone, gone))
    train, valid = graph.train.clone(), graph.valid.clone()
    for facts in (train, valid):
        facts[:, ::2] = new_id[facts[:, ::2]]
    names = replace(graph.vocabulary, entities=Names(entities.kind, kept, entities.labels))
    values = _set_aside(graph.values, dropped, entities.labels)
    return replace(graph, vocabulary=names, train=train, valid=valid, values=values)


def _set_aside(values: Values, dropped: list[str], labels: dict[str, str]) -> Values:
    """Keep the kinds and labels of ``dropped`` entities out of sight, in case they come back."""
    outdated = [row for row in values.about(dropped) if row[1] in (KIND, EMBEDDED)]
    former: list[Row] = [(row[0], FORMER, row[2], KIND, "") for row in outdated if row[1] == KIND]
    from_rdf = values.labels(dropped)
    given = (name for name in dropped if labels.get(name) not in (None, from_rdf.get(name)))
    former += [(name, FORMER, labels[name], LABEL, "") for name in given]
    return values.changed(former, outdated)


def drop_from_weights(weights: Weights, gone: Tensor) -> None:
    """Drop the entities of the mask ``gone`` in place, from ``weights`` that no model has yet."""
    kept, predictor = (~gone).nonzero()[:, 0].to(weights.entity_changes.device), weights.predictor
    if type(predictor) is LinkPredictor:
        vectors = predictor.entities[kept], predictor.relations
        weights.predictor = LinkPredictor(predictor.scorer, *vectors)
    elif isinstance(predictor, Narrowed):
        weights.predictor = Narrowed(predictor.predictor, predictor.kept[kept])
    else:
        weights.predictor = Narrowed(predictor, kept)
    weights.entity_changes = weights.entity_changes[kept]
