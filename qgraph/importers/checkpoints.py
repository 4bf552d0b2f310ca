"""The ComplEx and DistMult checkpoints of kbc, CQD and QTO."""

import logging
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from qgraph.errors import ModelError, choose
from qgraph.importers.ids import Ids, read_ids, with_named_inverses
from qgraph.importers.pickles import read_checkpoint
from qgraph.importers.tables import align, check_fit, finish, misranked_share
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.vocabulary import Names
from qgraph.model import Model
from qgraph.nn.predictor import LinkPredictor
from qgraph.nn.scorers import ComplEx, DistMult, Scorer

log = logging.getLogger(__name__)

LAYOUTS = {"kbc": False, "cqd": True, "qto": True}
"""Whether each inverse follows its relation. Otherwise the inverses are the table's second half."""

_SCORERS: dict[str, type[Scorer]] = {"complex": ComplEx, "distmult": DistMult}
_KEYS = ("embeddings.0.weight", "embeddings.1.weight")
_Rows = dict[str, int] | None


@torch.no_grad()
def from_checkpoint(
    path: str | Path,
    kg: Any,
    layout: str,
    *,
    entities: Ids = None,
    relations: Ids = None,
    scorer: str | None = None,
    check: bool = True,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> Model:
    """Import ComplEx or DistMult from a file of kbc, CQD or QTO. No code in any file runs.

    Args:
        path: What ``torch.save`` wrote: a state dict, alone or inside CQD's checkpoint.
        kg: A graph, or anything that :meth:`KnowledgeGraph.load` takes. The calibrator is fitted
            to its ``valid`` facts, which the source must not have been trained on.
        layout: ``kbc`` if the inverse relations are the second half of their table, or ``cqd`` or
            ``qto`` if each follows its relation.
        entities, relations: The source's names: a list, a mapping to ids, or a file such as kbc's
            ``ent_id`` or CQD's ``rel_id.pickle``. By default its order is the graph's.
        scorer: ``complex`` or ``distmult``, for a file that does not name its own. By default it
            is ComplEx, unless the check finds that DistMult fits the training facts much better.
        check: Refuse embeddings that rank the training facts little better than chance, or much
            better in another layout.
        seed: For fitting the message functions and the calibrator.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.

    Returns:
        A model whose link predictor gives the source's scores.

    Raises:
        ModelError: A file is damaged, holds another kind of model, or does not fit the graph.

    Example:
        >>> import tempfile
        >>> tables = {"embeddings.0.weight": torch.eye(3), "embeddings.1.weight": torch.ones(2, 3)}
        >>> facts = [("a", "likes", "b"), ("b", "likes", "c")]
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = Path(folder, "model.pt")
        ...     torch.save({"factorizer_name": "DistMult", "model_state_dict": tables}, path)
        ...     names = ["likes", "likes_reverse"]
        ...     model = from_checkpoint(path, facts, "cqd", relations=names, check=False)
        >>> model.scorer, model.ask("?x : likes(a, ?x)")[0].entity
        ('distmult', 'b')
    """
    paired = choose("layout", layout, LAYOUTS)
    nodes, edges, scorers = _read(Path(path).expanduser(), scorer)
    kg = KnowledgeGraph.load(kg)
    node_rows = _trained(read_ids(kg.vocabulary.entities, entities), len(nodes))
    edge_rows = read_ids(kg.vocabulary.relations, relations)

    def arrange(kind: type[Scorer], adjacent: bool) -> LinkPredictor:
        forward, backward, names = _relations(kg.vocabulary.relations, edges, edge_rows, adjacent)
        return align(kg, kind(), (nodes, forward, backward), node_rows, names, device)

    def share(kind: type[Scorer], adjacent: bool) -> float:
        try:
            return misranked_share(arrange(kind, adjacent), kg)
        except ModelError:
            if adjacent == paired:
                raise
            return 1.0

    best = scorers[0]
    if check:
        shares = {kind: share(kind, paired) for kind in scorers}
        if 2 * shares[scorers[-1]] < shares[best]:
            best = scorers[-1]
            log.info("%s names no scorer, and fits the facts as %s", path, best.__name__)
        if shares[best] > 3 * (other := min(share(kind, not paired) for kind in scorers)) + 0.01:
            fitting = " or ".join(name for name in LAYOUTS if LAYOUTS[name] != paired)
            raise ModelError(
                f"{path} seems to have the layout {fitting}: {other:.1%} of wrong entities then "
                f"rank above the graph's training facts, against {shares[best]:.1%} as {layout}"
            )
        check_fit(shares[best])
    return finish(kg, arrange(best, paired), layout, seed)


def _read(path: Path, wanted: str | None) -> tuple[Tensor, Tensor, list[type[Scorer]]]:
    """The entities and relations, both ``[rows, dim]``, and the scorers that they may be for."""
    name, tables = read_checkpoint(path)
    if name is not None and name.lower() not in _SCORERS:
        raise ModelError(f"cannot import the factorizer {name!r}: use ComplEx or DistMult")
    if name and wanted and name.lower() != wanted.lower():
        raise ModelError(f"{path} says that it holds {name}, not {wanted}")
    wrong = [f"no {key}" for key in _KEYS if key not in tables]
    wrong += [f"a third table, {key}" for key in tables if key.startswith("embeddings.2")]
    if wrong:
        found = ", ".join(repr(key[:50]) for key in list(tables)[:8])
        raise ModelError(
            f"{path} has {wrong[0]}: it should be a saved state_dict() of ComplEx or DistMult, "
            f"and its keys are: {found or 'none'}"
        )
    nodes, edges = (tables[key] for key in _KEYS)
    if nodes is None or edges is None:
        raise ModelError(f"{path} has an embedding table that is not a dense tensor")
    name = name or wanted
    scorers = [choose("scorer", name.lower(), _SCORERS)] if name else list(_SCORERS.values())
    fitting = [kind for kind in scorers if nodes.shape[1] % kind.components == 0]
    if nodes.shape[1] != edges.shape[1] or not fitting:
        raise ModelError(
            f"{path} is not {' or '.join(kind.__name__ for kind in scorers)}: its tables have the "
            f"shapes {list(nodes.shape)} and {list(edges.shape)}"
        )
    return nodes, edges, fitting


def _trained(rows: _Rows, count: int) -> _Rows:
    """kbc numbers the names of all splits, but its tables end at the last id that train uses."""
    return rows and {name: row for name, row in rows.items() if row < count}


def _relations(
    names: Names, table: Tensor, rows: _Rows, paired: bool
) -> tuple[Tensor, Tensor, Ids]:
    """Split ``table`` into relations and inverses, both ``[n, dim]``, and name the ``n`` rows."""
    if rows is None:
        # The trainer of kbc adds reciprocals even to data that has inverses.
        doubled = paired and len(table) == 4 * len(names)
        table = table.chunk(2)[0] if doubled else table
    elif named := with_named_inverses(rows):
        own_inverses = with_named_inverses(names.ids)
        doubled = paired and len(table) == 2 * len(rows) and not own_inverses
        if doubled or len(table) == len(rows):
            forward, backward = table[torch.tensor(list(named.values())).T]
            return forward, backward, list(named)
    if len(table) % 2:
        raise ModelError(
            f"the source has {len(table):,} relation vectors, so not every relation has an "
            "inverse: give the source's relation names, with those of the inverses"
        )
    if paired:
        return table[::2], table[1::2], rows
    half = len(table) // 2
    return table[:half], table[half:], _trained(rows, half)
