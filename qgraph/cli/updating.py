"""``qgraph update``, ``transfer`` and ``calibrate``: new models from a saved one."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import qgraph
from qgraph.cli.common import Csv, Device, Json, Overwrite, one_format, write_csv
from qgraph.cli.reading import Data, Reading, takes_reading_options
from qgraph.errors import QGraphError

log = logging.getLogger(__name__)
Folder = Annotated[Path, Argument(help="A folder that 'qgraph train' wrote.")]
Out = Annotated[Path | None, Option(help="Write the new model here. [default: replace MODEL]")]
type Revision = Callable[[qgraph.Model], qgraph.Model]


def _rewrite(
    folder: Path, out: Path | None, overwrite: bool, device: str, change: Revision
) -> qgraph.Model:
    """Load, change and save under one lock, so that two commands at once lose neither's work."""
    from qgraph.io import storage

    folder = folder.expanduser()
    target, overwrite = (out.expanduser(), overwrite) if out else (folder, True)
    if not folder.is_dir():  # Taking the lock would make the folder.
        raise QGraphError(f"{folder} is not a model: there is no such folder")
    with storage.locked(target):
        storage.prepare(target, overwrite)
        model = change(qgraph.Model.load(folder, device))
        model.save(target, overwrite)
    log.info("saved the model in %s", target)
    return model


@takes_reading_options
def update(
    reading: Reading,
    model: Folder,
    add: Annotated[str | None, Option(metavar="FILE", help="Facts to record.")] = None,
    remove: Annotated[str | None, Option(metavar="FILE", help="Facts to take back.")] = None,
    out: Out = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Add and remove facts, new entities and relations included, without training again."""
    if add is None and remove is None:
        raise QGraphError("give --add, --remove or both")
    one_format(as_json, as_csv)
    newer = _rewrite(model, out, overwrite, device, lambda old: old.update(add, remove, **reading))
    counts = newer.settings["update"]
    if as_csv:
        write_csv([counts, counts.values()])
    elif as_json:
        print(json.dumps(counts))
    else:
        shown = [k for k, n in counts.items() if k in ("added", "removed") or n and n is not True]
        print(", ".join(f"{counts[key]:,} {key.replace('_', ' ')}" for key in shown))


@takes_reading_options
def transfer(
    reading: Reading,
    model: Folder,
    data: Data,
    out: Annotated[Path, Option(help="The new model's folder.")],
    overwrite: Overwrite = False,
    device: Device = "auto",
) -> None:
    """Make a model for other entities under the same relations."""
    kg = qgraph.KnowledgeGraph.load(data, **reading)
    log.info("read %s", kg.describe())
    _rewrite(model, out, overwrite, device, lambda old: old.transfer(kg))


def calibrate(
    model: Folder,
    linked: Annotated[
        bool | None,
        Option(help="Let the calibrator see which pairs are linked. [default: as before]"),
    ] = None,
    out: Out = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
) -> None:
    """Mine rules from a model's facts and fit its calibrator again. The embeddings stay."""
    _rewrite(model, out, overwrite, device, lambda old: old.calibrate(linked))
