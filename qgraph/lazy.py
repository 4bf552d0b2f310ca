"""A package's names, imported on first use."""

import ast
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any


def lazy_names(
    package: str, file: str, modules: Sequence[str] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """``__getattr__``, ``__dir__`` and ``__all__``, for what ``file`` imports if TYPE_CHECKING."""
    block = next(x for x in ast.parse(Path(file).read_bytes()).body if isinstance(x, ast.If))
    imports = (line for line in block.body if isinstance(line, ast.ImportFrom))
    home = {alias.name: str(line.module) for line in imports for alias in line.names}

    def find(name: str) -> Any:
        if name in modules:
            return import_module(f"{package}.{name}")
        if name not in home:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(home[name]), name)

    return find, lambda: sorted([*home, *modules]), sorted(home)
