"""``qgraph train`` and ``qgraph import``: the commands that make a first model."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import qgraph
from qgraph.cli.common import Device, Overwrite, given
from qgraph.cli.reading import Data, Reading, takes_reading_options

log = logging.getLogger(__name__)
BY_DATA = "[default: by the data]"


@takes_reading_options
def train(
    reading: Reading,
    data: Data,
    out: Annotated[
        Path | None, Option(help="The model's folder. [default: DATA's name + -model]")
    ] = None,
    overwrite: Overwrite = False,
    scorer: Annotated[str, Option(help="complex, distmult, transe, rotate or quate.")] = "complex",
    dim: Annotated[int, Option(help="Real numbers in a vector.")] = 256,
    minutes: Annotated[
        float | None, Option(help="Train for about this long, and choose the settings to suit.")
    ] = None,
    epochs: Annotated[int | None, Option(help=f"The most epochs. {BY_DATA}")] = None,
    seed: Annotated[int, Option(help="The same seed gives the same model.")] = 0,
    device: Device = "auto",
    negatives: Annotated[int | None, Option(help=f"0 is the full softmax. {BY_DATA}")] = None,
    batch_size: Annotated[int | None, Option(help=BY_DATA)] = None,
    learning_rate: Annotated[float | None, Option(help="Adagrad's. [default: 0.3]")] = None,
    n3: Annotated[float | None, Option(help=f"The N3 weight. {BY_DATA}")] = None,
    relation_loss: Annotated[float | None, Option(help=f"Its weight. {BY_DATA}")] = None,
    message: Annotated[list[str] | None, Option(help="Also fit mlp2 or mlp3.")] = None,
    linked: Annotated[bool, Option(help="Let the calibrator see which pairs are linked.")] = True,
) -> None:
    """Train a model from facts. After an interruption, the same command resumes."""
    from qgraph import distributed

    folder = out or Path(f"{Path(data).resolve().name.split('.')[0]}-model")
    settings = given(scorer=scorer, dim=dim, epochs=epochs, seed=seed, negatives=negatives, n3=n3)
    settings |= given(minutes=minutes, batch_size=batch_size, learning_rate=learning_rate)
    settings |= given(relation_loss=relation_loss, messages=message, linked=linked)
    with distributed.joined(device) as device:
        with distributed.first_goes_first():
            kg = qgraph.KnowledgeGraph.load(data, **reading)
        log.info("read %s", kg.describe())
        qgraph.train(kg, out=folder, overwrite=overwrite, device=device, **settings)
    log.info("saved the model in %s", folder)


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
    overwrite: Overwrite = False,
    check: Annotated[bool, Option(help="Refuse embeddings that do not fit the facts.")] = True,
    device: Device = "auto",
) -> None:
    """Make a model of another program's checkpoint."""
    from qgraph.importers import from_checkpoint
    from qgraph.io import storage

    out = out.expanduser()
    storage.prepare(out, overwrite)
    source = given(entities=entities, relations=relations, scorer=scorer)
    model = from_checkpoint(checkpoint, data, layout, check=check, device=device, **source)
    model.save(out, overwrite)
    log.info("saved the model in %s", out)
