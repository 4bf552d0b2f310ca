"""Models of PyKEEN and of PyG, as objects in memory."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from qgraph.errors import ModelError
from qgraph.importers.ids import Ids, rows_of
from qgraph.importers.tables import align, check_fit, finish, misranked_share
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import encode
from qgraph.kg.vocabulary import Names
from qgraph.model import Model
from qgraph.nn.scorers import ComplEx, DistMult, QuatE, RotatE, Scorer, TransE

_INTERACTIONS: dict[str, type[Scorer]] = {
    f"{kind.__name__}Interaction": kind for kind in (ComplEx, DistMult, TransE, RotatE, QuatE)
}


@torch.no_grad()
def from_pykeen(
    model: Any,
    kg: Any,
    triples: Any = None,
    *,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> Model:
    """Import PyKEEN's ComplEx, DistMult, TransE, RotatE or QuatE, matched to ``kg`` by name.

    Args:
        model: A pipeline's result, or a model.
        kg: A graph, or anything that :meth:`KnowledgeGraph.load` takes.
        triples: The ``TriplesFactory`` that the model was trained on. A result has its own.
        seed: For fitting the message functions and the calibrator.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.

    Returns:
        A model whose link predictor gives the source's scores, up to a constant margin.

    Raises:
        ModelError: The model is of another kind, lacks one of the graph's names, or was trained on
            the graph's ``valid`` facts, to which the calibrator is fitted.

    Example:
        >>> import numpy
        >>> from pykeen.models import DistMult
        >>> from pykeen.triples import TriplesFactory
        >>> facts = [("a", "likes", "b"), ("b", "likes", "c")]
        >>> triples = TriplesFactory.from_labeled_triples(numpy.array(facts))
        >>> source = DistMult(triples_factory=triples, embedding_dim=4, random_seed=0)
        >>> from_pykeen(source, facts, triples).ask("?x : likes(a, ?x)")[0].entity
        'b'
    """
    if triples is None:
        triples = getattr(model, "training", None)
    if not hasattr(triples, "entity_to_id"):
        raise ModelError("a PyKEEN model has no names: pass the TriplesFactory it was trained on")
    kg, model = KnowledgeGraph.load(kg), getattr(model, "model", model)
    scorer, nodes, edges = _pykeen_tables(model)
    pair = (edges[::2], edges[1::2]) if model.use_inverse_triples else _with_inverses(scorer, edges)
    ids = triples.entity_to_id, triples.relation_to_id
    predictor = align(kg, scorer, (nodes, *pair), *ids, device)
    _check_unseen(kg, triples)
    return finish(kg, predictor, "pykeen", seed)


def _pykeen_tables(model: Any) -> tuple[Scorer, Tensor, Tensor]:
    interaction: Any = getattr(model, "interaction", None)
    name, kind = type(model).__name__, _INTERACTIONS.get(type(interaction).__name__)
    if kind is None:
        raise ModelError(
            f"cannot import {name} from PyKEEN: use ComplEx, DistMult, TransE, RotatE or QuatE"
        )
    if kind is TransE and interaction.power_norm:
        raise ModelError("cannot import PyKEEN's TransE with power_norm")
    scorer = TransE(interaction.p) if kind is TransE else kind()
    tables = [*model.entity_representations, *model.relation_representations]
    if len(tables) != 2:
        raise ModelError(f"cannot import {name}: it has {len(tables)} tables, not 2")
    training = model.training
    try:
        model.eval()  # Calling a table applies its normaliser, and in training its dropout too.
        nodes, edges = (table(indices=None) for table in tables)
    finally:
        model.train(training)
    if isinstance(scorer, RotatE) and (edges.abs() - 1).abs().max() > 1e-3:
        raise ModelError("cannot import a RotatE whose relations are not of unit modulus")
    sign = -1 if isinstance(scorer, QuatE) else 1  # PyKEEN negates this score.
    return scorer, _in_blocks(nodes), sign * _in_blocks(edges)


def _in_blocks(table: Tensor) -> Tensor:
    """From interleaved components to one block for each: ``[rows, dim]``."""
    table = torch.view_as_real(table) if table.is_complex() else table
    return table.transpose(1, -1).flatten(1)


def _check_unseen(kg: KnowledgeGraph, triples: Any) -> None:
    """A calibrator that is fitted on facts the predictor has seen trusts it too much."""
    size, names = len(triples.entity_to_id), kg.vocabulary
    nodes = rows_of(names.entities, triples.entity_to_id, size)
    edges = rows_of(names.relations, triples.relation_to_id, len(triples.relation_to_id))
    head, relation, tail = kg.valid.T
    valid = torch.stack([nodes[head], edges[relation // 2], nodes[tail]], 1)
    trained = encode(triples.mapped_triples.cpu(), size)
    if seen := int(torch.isin(encode(valid, size), trained).sum()):
        raise ModelError(
            f"the PyKEEN model was trained on {seen:,} of the graph's {len(valid):,} valid facts, "
            "and the calibrator needs unseen ones: give the graph the splits that PyKEEN had"
        )


@torch.no_grad()
def from_pyg(
    model: Any,
    kg: Any,
    *,
    entities: Ids = None,
    relations: Ids = None,
    check: bool = True,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> Model:
    """Import ``torch_geometric.nn.kge``'s ComplEx, DistMult, TransE or RotatE.

    Args:
        model: The trained module. It is left as it is.
        kg: A graph, or anything that :meth:`KnowledgeGraph.load` takes, such as PyG's ``Data``.
            The calibrator is fitted to its ``valid`` facts, which the model must not have seen.
        entities, relations: The model's names. By default node ``i`` is the graph's ``i``-th
            entity and edge type ``k`` its ``k``-th relation, whose id is ``2k``.
        check: Refuse embeddings that rank the training facts little better than chance.
        seed: For fitting the message functions and the calibrator.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.

    Returns:
        A model whose link predictor gives the source's scores, up to a constant margin.

    Raises:
        ModelError: The model is of another kind, or its sizes or ids are not the graph's.

    Example:
        >>> from torch_geometric.nn import kge
        >>> source = kge.TransE(num_nodes=3, num_relations=1, hidden_channels=4)
        >>> facts = [("a", "likes", "b"), ("b", "likes", "c")]
        >>> model = from_pyg(source, facts, entities=["c", "b", "a"], check=False)
        >>> model.scorer, model.ask("?x : likes(a, ?x)")[0].entity
        ('transe', 'b')
    """
    kg, (scorer, nodes, edges) = KnowledgeGraph.load(kg), _pyg_tables(model)
    if entities is None:
        entities = _numbers(kg.vocabulary.entities, len(nodes))
    if relations is None:
        relations = _numbers(kg.vocabulary.relations, len(edges))
    tables = nodes, *_with_inverses(scorer, edges)
    predictor = align(kg, scorer, tables, entities, relations, device)
    if check:
        check_fit(misranked_share(predictor, kg))
    return finish(kg, predictor, "pyg", seed)


def _numbers(names: Names, count: int) -> Ids:
    """A graph read from ``Data`` is named by PyG's numbers, less those with no training fact."""
    numbers = [str(number) for number in range(count)]
    return numbers if set(names.names) < set(numbers) else None


def _pyg_tables(model: Any) -> tuple[Scorer, Tensor, Tensor]:
    from torch_geometric.nn import kge

    def table(*names: str) -> Tensor:
        return torch.cat([getattr(model, name).weight for name in names], 1)

    match getattr(type(model), "forward", None):  # A subclass may score differently.
        case kge.ComplEx.forward:
            return ComplEx(), table("node_emb", "node_emb_im"), table("rel_emb", "rel_emb_im")
        case kge.DistMult.forward:
            return DistMult(), table("node_emb"), table("rel_emb")
        case kge.TransE.forward:
            nodes = normalize(table("node_emb"), model.p_norm)
            return TransE(model.p_norm), nodes, table("rel_emb")
        case kge.RotatE.forward:
            angles = table("rel_emb")
            rotations = torch.cat([angles.cos(), angles.sin()], 1)
            return RotatE(margin=model.margin), table("node_emb", "node_emb_im"), rotations
    raise ModelError(
        f"cannot import {type(model).__name__} from PyG: use ComplEx, DistMult, TransE or RotatE"
    )


def _with_inverses(scorer: Scorer, relations: Tensor) -> tuple[Tensor, Tensor]:
    inverses = scorer.invert(relations)
    assert inverses is not None  # Each scorer of these libraries can invert a relation.
    return relations, inverses
