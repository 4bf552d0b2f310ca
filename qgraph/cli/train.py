"""``qgraph train``."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from qgraph.cli.common import BY_DATA, Device, given
from qgraph.cli.reading import Data, Reader, reads_graphs

log = logging.getLogger(__name__)


@reads_graphs
def train(
    read: Reader,
    data: Data,
    out: Annotated[
        Path | None, Option(help="The model's folder. [default: DATA's name + -model]")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a model in --out.")] = False,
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
    import qgraph
    from qgraph import distributed

    folder = out or Path(f"{Path(data).resolve().name.split('.')[0]}-model")
    settings = given(scorer=scorer, dim=dim, epochs=epochs, seed=seed, negatives=negatives, n3=n3)
    settings |= given(
        minutes=minutes,
        batch_size=batch_size,
        learning_rate=learning_rate,
        relation_loss=relation_loss,
    )
    with distributed.joined(device) as device:
        with distributed.first_goes_first():
            kg = read(data)
        log.info("read %s", kg.describe())
        qgraph.train(
            kg,
            out=folder,
            overwrite=overwrite,
            device=device,
            messages=message or (),
            linked=linked,
            **settings,
        )
    log.info("saved the model in %s", folder)
