"""A network's folder: its weights as safetensors, and in JSON how to make it again. No code."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from qgraph import __version__
from qgraph.benchmark.checks import overlap
from qgraph.benchmark.folder import Benchmark
from qgraph.errors import ModelError
from qgraph.io import storage
from qgraph.networks import kinds
from qgraph.networks.kinds import NETWORKS, Network
from qgraph.nn.lessons import Lesson, by_fingerprint, lessons_of, note_loading
from qgraph.nn.predictor import LinkPredictor
from qgraph.nn.scorers import SCORERS
from qgraph.tensors import resolve_device

_FACTS = ".learned_from"  # No key of a state dict starts with a dot.
_VOCABULARY = "_qgraph_vocabulary"  # A loaded network keeps its names' fingerprint here.


def describe(network: nn.Module, benchmark: Benchmark) -> dict[str, Any]:
    """The manifest, or a refusal if the network's state is more than tensors."""
    for key, value in network.state_dict().items():
        if not isinstance(value, Tensor):
            raise ModelError(f"the network cannot be saved: its state {key} is not a tensor")
    names, kind = benchmark.kg.vocabulary, type(network)
    manifest = {
        "written_by": __version__,
        "network": kinds.name_of(kind),
        "options": kinds.options_of(network),
        "data": benchmark.name,
        "vocabulary": names.fingerprint,
        "sizes": {"num_entities": names.num_entities, "num_relations": names.num_relations},
    }
    if kinds.takes_predictor(kind):
        prefix, predictor = kinds.predictor_in(network)
        scorer = getattr(predictor, "scorer", None)
        name = next((name for name, known in SCORERS.items() if type(scorer) is known), None)
        if name is None:
            return manifest | {"options": None}
        manifest["predictor"] = {"at": prefix, "scorer": name, "options": vars(scorer)}
    return manifest


def save(
    network: nn.Module, folder: str | Path, data: str | Path | Benchmark, overwrite: bool = False
) -> None:
    """Keep a network in a folder, with the predictor that it builds on.

    Args:
        network: Any module.
        folder: Where to keep it. If saving fails, what was there stays whole.
        data: The benchmark that it learned from, whose names its ids stand for.
        overwrite: Whether what was saved there before may be replaced.

    Raises:
        ModelError: The folder is taken or cannot be written, or a weight is not finite.

    Example:
        >>> import tempfile, qgraph
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(qgraph.nn.GQE(908, 12, dim=8), folder, "countries")
        ...     load(folder).dim
        8
    """
    benchmark = Benchmark.load(data)
    manifest = describe(network, benchmark)
    # Tied weights share their memory, which safetensors refuses.
    tensors = {key: value.clone() for key, value in network.state_dict().items()}
    own = Lesson(benchmark.kg.vocabulary, benchmark.kg.train)
    for names, facts in by_fingerprint([own, *lessons_of(network)]).items():
        tensors[_FACTS if names == own.fingerprint else f"{_FACTS}.{names}"] = facts.int()
    storage.save(Path(folder).expanduser(), manifest, tensors, overwrite=overwrite)


def load(
    folder: str | Path,
    network: Network | None = None,
    data: str | Path | Benchmark | None = None,
    device: str | torch.device = "auto",
) -> nn.Module:
    """Open a network that :func:`save` or :func:`train` kept.

    Args:
        folder: Its folder.
        network: For a network of your own, its class, its ``module:Class``, or a module to put
            the weights in. Nothing is imported because a folder names it. A class serves if
            :func:`train` made the network, or if it keeps each argument as an attribute.
        data: A benchmark to check it against, before it is evaluated there.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.

    Returns:
        The network, in eval mode. It refuses batches that were made with other names, and
        :func:`qgraph.evaluate` refuses it on facts that it has learned from.

    Raises:
        ModelError: The folder holds no network or a damaged one, ``network`` is needed or does not
            fit, or ``data`` has other names or holds out facts that the network learned from.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(nn.Linear(2, 3), folder, "countries")
        ...     load(folder, nn.Linear(2, 3)).weight.shape
        torch.Size([3, 2])
    """
    device = resolve_device(device)
    manifest, tensors = storage.load(Path(folder).expanduser())
    if "network" not in manifest:
        raise ModelError(f"{folder} holds a model, not a network: open it with Model.load")
    lessons = _take_lessons(manifest, tensors)
    if data is not None:
        _check_data(manifest, lessons, Benchmark.load(data))
    if not isinstance(network, nn.Module):
        network = _make(folder, manifest, tensors, network)
    own = network.state_dict()
    for key in sorted(own.keys() | tensors.keys()):
        if key not in own or key not in tensors or not _fits(own[key], tensors[key]):
            name = type(network).__name__
            raise ModelError(f"the weights in {folder} do not fit this {name}, first at {key}")
    network.load_state_dict(tensors)
    note_loading(network, lessons)
    if not hasattr(network, _VOCABULARY):  # A module may be loaded into more than once.
        network.register_forward_pre_hook(_check_batch, with_kwargs=True)
    setattr(network, _VOCABULARY, manifest["vocabulary"])
    return network.to(device).eval()


def _take_lessons(manifest: dict, tensors: dict[str, Tensor]) -> list[Lesson]:
    """Take the lessons out of ``tensors``. A key ends in a fingerprint if it is for other names."""
    lessons = []
    for key in [key for key in tensors if key.startswith(_FACTS)]:
        names = manifest["vocabulary"] if key == _FACTS else int(key.rpartition(".")[2])
        lessons.append(Lesson(names, tensors.pop(key).long()))
    return lessons


def _fits(own: Tensor, saved: Tensor) -> bool:
    return nn.parameter.is_lazy(own) or own.shape == saved.shape


def _make(folder: str | Path, manifest: dict, tensors: dict[str, Tensor], given: Any) -> nn.Module:
    name = manifest["network"]
    if given is None and name not in NETWORKS:
        raise ModelError(
            f"{folder} holds a network of the class {name!r}, which is imported only if you name "
            "it (--network, or network=)"
        )
    if manifest["options"] is None:
        raise ModelError(
            f"{folder} does not say how its {name!r} was made: make one and pass it as network="
        )
    supplied = dict(manifest["sizes"])
    if saved := manifest.get("predictor"):
        if saved["scorer"] not in SCORERS:
            raise ModelError(f"{folder} needs the scorer {saved['scorer']!r}: register it first")
        tables = (tensors[f"{saved['at']}.{table}"] for table in ("entities", "relations"))
        supplied["predictor"] = LinkPredictor(SCORERS[saved["scorer"]](**saved["options"]), *tables)
    return kinds.build(kinds.find_class(given or name), supplied, manifest["options"])


def _check_data(manifest: dict, lessons: list[Lesson], benchmark: Benchmark) -> None:
    kg = benchmark.kg
    if kg.vocabulary.fingerprint != manifest["vocabulary"]:
        raise ModelError(
            f"the network was trained on {manifest['data']!r}, and {benchmark.name!r} has other "
            "names or another order"
        )
    learned = by_fingerprint(lessons)[manifest["vocabulary"]]
    if leaked := overlap(learned, torch.cat([kg.valid, kg.test]), kg):
        raise ModelError(f"the network has learned from {leaked:,} of the held-out facts")


def _check_batch(network: nn.Module, arguments: tuple, keywords: dict[str, Any]) -> None:
    """Refuse a batch, a query or a list of queries whose ids stand for other names."""
    own = getattr(network, _VOCABULARY)
    for argument in (*arguments, *keywords.values()):
        for queries in argument if isinstance(argument, list) else [argument]:
            found = getattr(queries, "vocabulary", None)
            if isinstance(found, Tensor) and ((found != 0) & (found != own)).any():
                raise ModelError("the queries and the network have different vocabularies")
