"""Which facts a module's weights have learned from, so that it is never evaluated on those.

The record is an attribute of the module. So it goes wherever the module does: into a network that
is built on it, into a copy, and into a pickle.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from qgraph.kg.vocabulary import Vocabulary

_LESSONS = "_qgraph_lessons"


@dataclass(frozen=True, eq=False)
class Lesson:
    """``facts`` ``[n, 3]`` in the ids of ``names``, which may be given as their fingerprint.

    A lesson is ``assumed`` if the weights were made elsewhere, and the user named their graph.
    """

    names: Vocabulary | int
    facts: Tensor
    assumed: bool = False

    @property
    def fingerprint(self) -> int:
        """That of the names. It takes long for a large graph, so it waits until it is needed."""
        return self.names if isinstance(self.names, int) else self.names.fingerprint

    def __deepcopy__(self, memo: dict) -> Lesson:
        return self

    def __reduce__(self) -> tuple:
        return Lesson, (self.fingerprint, self.facts, self.assumed)


def _own(module: nn.Module) -> tuple[Lesson, ...]:
    return vars(module).get(_LESSONS, ())


def lessons_of(module: nn.Module) -> list[Lesson]:
    """Those of ``module`` and of all its parts."""
    return list(dict.fromkeys(lesson for part in module.modules() for lesson in _own(part)))


def note_loading(module: nn.Module, lessons: Sequence[Lesson]) -> None:
    """Give every part of ``module`` the ``lessons`` of its new weights, in place of its own."""
    for part in module.modules():
        vars(part)[_LESSONS] = tuple(lessons)


def note_origin(modules: Iterable[nn.Module], lesson: Lesson) -> None:
    """Give ``lesson`` to each of ``modules``, unless it is known to have learned from others."""
    for module in modules:
        if all(earlier.assumed for earlier in _own(module)):
            vars(module)[_LESSONS] = (lesson,)


def note_training(network: nn.Module, lesson: Lesson) -> None:
    """Add ``lesson`` to each part of ``network`` that gradients can change."""
    for part in network.modules():
        if any(parameter.requires_grad for parameter in part.parameters()):
            vars(part)[_LESSONS] = (*_own(part), lesson)


def by_fingerprint(lessons: Iterable[Lesson]) -> dict[int, Tensor]:
    """The facts ``[n, 3]`` of ``lessons`` for each vocabulary."""
    found: dict[int, Tensor] = {}
    for lesson in lessons:
        earlier = found.setdefault(lesson.fingerprint, lesson.facts)
        if earlier is not lesson.facts and not earlier.equal(lesson.facts):
            found[lesson.fingerprint] = torch.cat([earlier, lesson.facts]).unique(dim=0)
    return found


class Learner(nn.Module):
    """A module whose lessons also travel with its ``state_dict``, in torch's own metadata."""

    def __init__(self) -> None:
        super().__init__()
        self.register_state_dict_post_hook(_write_lessons)
        self.register_load_state_dict_pre_hook(_read_lessons)


def _write_lessons(module: nn.Module, state: Any, prefix: str, metadata: dict) -> None:
    metadata[_LESSONS] = by_fingerprint(lessons_of(module))


def _read_lessons(module: nn.Module, state: Any, prefix: str, metadata: dict, *_: Any) -> None:
    if _LESSONS in metadata:
        saved = metadata[_LESSONS].items()
        note_loading(module, [Lesson(names, facts.cpu()) for names, facts in saved])
