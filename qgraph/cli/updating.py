"""``qgraph update``, ``transfer`` and ``calibrate``: new models from a saved one."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from qgraph.cli.common import Csv, Device, Json, one_format, write_csv
from qgraph.cli.reading import Data, Options, Reader, reads_graphs, takes_reading_options
from qgraph.errors import QGraphError

if TYPE_CHECKING:
    from qgraph import Model

log = logging.getLogger(__name__)
Folder = Annotated[Path, Argument(help="A folder that 'qgraph train' wrote.")]
Out = Annotated[Path | None, Option(help="Write the new model here. [default: replace MODEL]")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a model in --out.")]


def _rewrite(
    folder: Path,
    out: Path | None,
    overwrite: bool,
    device: str,
    change: Callable[[Model], Model],
) -> Model:
    """Load, change and save under one lock, so that two commands at once lose neither's work."""
    from qgraph import Model
    from qgraph.io import storage

    folder = folder.expanduser()
    target, overwrite = (out.expanduser(), overwrite) if out else (folder, True)
    if not folder.is_dir():  # the lock would make one
        raise QGraphError(f"{folder} is not a model: there is no such folder")
    with storage.locked(target):
        storage.prepare(target, overwrite)
        model = change(Model.load(folder, device))
        model.save(target, overwrite)
    log.info("saved the model in %s", target)
    return model


@takes_reading_options
def update(
    options: Options,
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
    newer = _rewrite(model, out, overwrite, device, lambda old: old.update(add, remove, **options))
    counts = newer.settings["update"]
    if as_csv:
        write_csv([counts, counts.values()])
    elif as_json:
        print(json.dumps(counts))
    else:
        shown = {
            k: n for k, n in counts.items() if k in ("added", "removed") or n and n is not True
        }
        print(", ".join(f"{count:,} {key.replace('_', ' ')}" for key, count in shown.items()))


@reads_graphs
def transfer(
    read: Reader,
    model: Folder,
    data: Data,
    out: Annotated[Path, Option(help="The new model's folder.")],
    overwrite: Overwrite = False,
    device: Device = "auto",
) -> None:
    """Make a model for other entities under the same relations."""
    kg = read(data)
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
