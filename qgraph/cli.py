"""The command line. Each command imports what it needs, so that ``--help`` is instant."""

import json
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from qgraph import __version__
from qgraph.display import printable_lines
from qgraph.errors import QGraphError

if TYPE_CHECKING:
    from qgraph import Benchmark, KnowledgeGraph, Model

log = logging.getLogger("qgraph")
app = typer.Typer(
    help="Answer logical queries over an incomplete knowledge graph.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Data = Annotated[str, Argument(help="A file of triples, a folder of splits or a benchmark's name.")]
Columns = Annotated[
    str | None, Option(help="Head, relation and tail columns, as 'a,b,c' or '0,2,1'.")
]
Labels = Annotated[Path | None, Option(help="A file that gives names a readable label.")]
Header = Annotated[
    bool | None, Option(help="Whether the table has a header. [default: recognised]")
]
Separator = Annotated[str | None, Option(help="One character, 'tab' or 'space'.")]
Literals = Annotated[bool, Option("--literals", help="Keep RDF literals as entities.")]
ModelFolder = Annotated[Path | None, Option("--model", help="A folder that 'qgraph train' wrote.")]
Method = Annotated[str, Option(help="propagate, var2vec, cqd-beam, cqd-co or exact.")]
Options = Annotated[
    list[str] | None,
    Option("--option", "-o", metavar="KEY=VALUE", help="An option of the method, such as k=32."),
]
Patterns = Annotated[str | None, Option(help="Comma-separated, such as 2p,2in. [default: all]")]
Splits = Annotated[
    str | None, Option(help="A benchmark's name or folder. [default: the embedded one]")
]
Split = Annotated[str, Option(help="test or valid.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
_BY_DATA = "[default: by the data]"


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def parse_options(pairs: list[str] | None) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, value = pair.replace(" ", "").partition("=")
        if not equals:
            raise QGraphError(f"--option takes KEY=VALUE, not {pair!r}")
        options[key := key.replace("-", "_")] = value
        with suppress(ValueError):
            options[key] = json.loads(value)
    return options


def _read(context: typer.Context) -> "KnowledgeGraph":
    """The graph that a command's DATA and reading options describe."""
    from qgraph import KnowledgeGraph

    names = "columns", "labels", "header", "separator", "literals"
    return KnowledgeGraph.load(context.params["data"], **{n: context.params[n] for n in names})


def _benchmark(data: str | None) -> "Benchmark":
    """What ``--data`` names, fetched by one process on each machine."""
    from qgraph import Benchmark, distributed

    with distributed.first_goes_first():
        return Benchmark.load() if data is None else Benchmark.load(data)


def _open_or_train(
    folder: Path | None, kg: "KnowledgeGraph", device: str, **settings: Any
) -> "Model":
    from qgraph import Model, train

    if folder:
        return Model.load(folder, device)
    log.info("no --model was given, so one is trained first")
    return train(kg, device=device, **settings)


def _version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[
        bool, Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def info(
    context: typer.Context,
    data: Data,
    as_json: Json = False,
    columns: Columns = None,
    labels: Labels = None,
    header: Header = None,
    separator: Separator = None,
    literals: Literals = False,
) -> None:
    """Say what was read from a graph, and what was skipped."""
    kg = _read(context)
    print(json.dumps(kg.info()) if as_json else kg.describe())


@app.command()
def train(
    context: typer.Context,
    data: Data,
    out: Annotated[
        Path | None, Option(help="The model's folder. [default: DATA's name + -model]")
    ] = None,
    scorer: Annotated[str, Option(help="complex, distmult, transe, rotate or quate.")] = "complex",
    dim: Annotated[int, Option(help="Real numbers in a vector.")] = 256,
    epochs: Annotated[int | None, Option(help=f"The most epochs. {_BY_DATA}")] = None,
    seed: int = 0,
    device: Device = "auto",
    negatives: Annotated[int | None, Option(help=f"0 is the full softmax. {_BY_DATA}")] = None,
    batch_size: Annotated[int | None, Option(help=_BY_DATA)] = None,
    learning_rate: float | None = None,
    n3: Annotated[float | None, Option(help=f"The N3 weight. {_BY_DATA}")] = None,
    relation_loss: Annotated[float | None, Option(help=f"Its weight. {_BY_DATA}")] = None,
    message: Annotated[list[str] | None, Option(help="Also fit mlp2 or mlp3.")] = None,
    linked: Annotated[bool, Option(help="Let the calibrator see which pairs are linked.")] = True,
    columns: Columns = None,
    labels: Labels = None,
    header: Header = None,
    separator: Separator = None,
    literals: Literals = False,
) -> None:
    """Train a model from facts. After an interruption, the same command resumes."""
    import qgraph
    from qgraph import distributed

    folder = out or Path(f"{Path(data).resolve().name.split('.')[0]}-model")
    settings = _given(scorer=scorer, dim=dim, epochs=epochs, seed=seed, negatives=negatives, n3=n3)
    settings |= _given(
        batch_size=batch_size, learning_rate=learning_rate, relation_loss=relation_loss
    )
    with distributed.joined(device) as device:
        with distributed.first_goes_first():
            kg = _read(context)
        log.info("read %s", kg.describe())
        model = qgraph.train(
            kg, out=folder, device=device, messages=message or (), linked=linked, **settings
        )
    if "validation_mrr" in model.settings:
        log.info("MRR on held-out facts: %.3f", model.settings["validation_mrr"])
    log.info("saved the model in %s", folder)


@app.command()
def ask(
    query: Annotated[
        str | None, Argument(help="Such as '?x : borders(France, ?x)', or SPARQL.")
    ] = None,
    model: ModelFolder = None,
    method: Method = "propagate",
    top: Annotated[int, Option(help="How many answers.")] = 10,
    explain: Annotated[bool, Option("--explain", help="Give each answer's best witness.")] = False,
    witnesses: Annotated[int, Option(help="Give this many witnesses for each answer.")] = 0,
    new: Annotated[bool, Option("--new", help="Leave out the known answers.")] = False,
    as_json: Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    file: Annotated[Path | None, Option(help="One query a line. Prints JSON Lines or CSV.")] = None,
    option: Options = None,
    device: Device = "auto",
) -> None:
    """Answer a query. Without --model, it is about the embedded graph of countries."""
    if (query is None) == (file is None):
        raise QGraphError("give either a query or --file")
    if as_json and as_csv:
        raise QGraphError("give either --json or --csv")
    from qgraph import Model
    from qgraph.asking import files

    lines = files.read(file) if file else [(1, query or "")]
    loaded: Model = Model.load(model, device) if model else Model.embedded(device)
    settings = {"method": method, "top": top, "explain": witnesses or explain, "new": new}
    settings |= {"options": parse_options(option)}
    if file or as_csv:
        files.answer_all(loaded, lines, sys.stdout, as_csv, settings)
    else:
        answers = files.answer(loaded, query or "", settings)
        print(json.dumps(answers.to_dict()) if as_json else answers)


@app.command("eval")
def evaluate(
    data: Splits = None,
    model: ModelFolder = None,
    method: Method = "var2vec",
    split: Split = "test",
    patterns: Patterns = None,
    limit: Annotated[int | None, Option(help="A seeded sample of N queries a pattern.")] = None,
    seed: int = 0,
    recorded: Annotated[str, Option(help="What methods see: train or train+valid.")] = "train",
    option: Options = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Print the papers' table for a benchmark. Without --model, one is trained first."""
    import qgraph
    from qgraph import distributed, methods
    from qgraph.methods.messages import MESSAGES

    options = parse_options(option)
    methods.check(method, options)
    with distributed.joined(device) as device:
        benchmark = _benchmark(data)
        queries = benchmark.queries(split, patterns, limit, seed)
        wanted = [name for name in MESSAGES if name == options.get("message")]
        loaded = _open_or_train(model, benchmark.kg, device, seed=seed, messages=wanted)
        report = qgraph.evaluate(
            loaded, queries, method, recorded=recorded, progress=True, **options
        )
        if distributed.rank() == 0:
            print(json.dumps(report.to_dict()) if as_json else report)


@app.command()
def links(
    data: Splits = None,
    model: ModelFolder = None,
    split: Split = "test",
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Evaluate link prediction on held-out facts. Without --model, one is trained first."""
    from qgraph import distributed
    from qgraph.benchmark.evaluation import evaluate_links, held_out

    with distributed.joined(device) as device:
        kg = _benchmark(data).kg
        held_out(kg, split)  # before any training
        report = evaluate_links(_open_or_train(model, kg, device), kg, split=split)
        if distributed.rank() == 0:
            print(json.dumps(report.to_dict()) if as_json else report)


@app.command()
def sample(
    context: typer.Context,
    data: Data,
    out: Annotated[Path, Option(help="A new folder for the benchmark.")],
    patterns: Patterns = None,
    count: Annotated[int, Option(help="Queries for each pattern and split.")] = 500,
    seed: int = 0,
    columns: Columns = None,
    labels: Labels = None,
    header: Header = None,
    separator: Separator = None,
    literals: Literals = False,
) -> None:
    """Make a benchmark from a graph, holding out facts if it has no splits."""
    from qgraph.benchmark import sampler

    counts = sampler.sample(_read(context), out, patterns, count, seed)
    valid, test = (sum(counts[split].values()) for split in ("valid", "test"))
    log.info("wrote %d validation and %d test queries to %s", valid, test, out)


@app.command("import")
def import_checkpoint(
    checkpoint: Annotated[Path, Argument(help="ComplEx embeddings that torch.save wrote.")],
    data: Annotated[str, Option(help="The graph or benchmark that they were trained on.")],
    layout: Annotated[str, Option(help="kbc, cqd or qto.")],
    out: Annotated[Path, Option(help="The model's folder.")],
    entities: Annotated[Path | None, Option(help="The source's ids, such as kbc's ent_id.")] = None,
    relations: Annotated[Path | None, Option(help="The same for relations.")] = None,
    check: Annotated[bool, Option(help="Refuse embeddings that do not fit the facts.")] = True,
    device: Device = "auto",
) -> None:
    """Make a model of another program's checkpoint."""
    from qgraph.predictors.importers import from_checkpoint

    model = from_checkpoint(
        checkpoint, data, layout, entities=entities, relations=relations, check=check, device=device
    )
    model.save(out)
    log.info("saved the model in %s", out)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake ends with its cause and status 1."""
    log.handlers = [logging.StreamHandler()]
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        app(arguments, prog_name="qgraph")
    except (QGraphError, OSError, MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "allocate" not in str(error):  # how torch runs out
            raise
        print(f"error: {printable_lines(str(error) or 'out of memory')}", file=sys.stderr)
        sys.exit(1)
