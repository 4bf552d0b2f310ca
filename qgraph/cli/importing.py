"""``qgraph import``."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qgraph.cli.common import Device

log = logging.getLogger(__name__)


def import_checkpoint(
    checkpoint: Annotated[Path, Argument(help="ComplEx or DistMult, from torch.save.")],
    data: Annotated[str, Option(help="The graph or benchmark that it was trained on.")],
    layout: Annotated[str, Option(help="kbc, cqd or qto.")],
    out: Annotated[Path, Option(help="The model's folder.")],
    entities: Annotated[
        Path | None, Option(help="The source's ids, such as ent_id or ent_id.pickle.")
    ] = None,
    relations: Annotated[Path | None, Option(help="The same for relations.")] = None,
    scorer: Annotated[
        str | None, Option(help="complex or distmult. [default: by the checkpoint]")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a model in --out.")] = False,
    check: Annotated[bool, Option(help="Refuse embeddings that do not fit the facts.")] = True,
    device: Device = "auto",
) -> None:
    """Make a model of another program's checkpoint."""
    from qgraph.importers import from_checkpoint
    from qgraph.io import storage

    out = out.expanduser()
    storage.prepare(out, overwrite)
    model = from_checkpoint(
        checkpoint,
        data,
        layout,
        entities=entities,
        relations=relations,
        scorer=scorer,
        check=check,
        device=device,
    )
    model.save(out, overwrite)
    log.info("saved the model in %s", out)
