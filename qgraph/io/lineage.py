"""Which saved models a model descends from, so that saving it undoes nobody's change."""

from dataclasses import dataclass, field
from pathlib import Path

from qgraph.errors import ModelError


@dataclass(frozen=True)
class Lineage:
    """The *revision* of a saved model is a name that no other save has.

    Attributes:
        own: For each folder that the model was loaded from or saved to, its revision there.
        earlier: The same for each model that it was made from. These are the very tables that
            those models hold, so a chain of updates may be saved link by link at any time.
        is_new: Whether the model was trained, and neither loaded nor made from another.
    """

    own: dict[Path, str] = field(default_factory=dict)
    earlier: tuple[dict[Path, str], ...] = ()
    is_new: bool = True

    @classmethod
    def loaded(cls, folder: Path, revision: str) -> Lineage:
        """The lineage of a model that was just read from ``folder``."""
        return cls({folder.resolve(): revision}, is_new=False)

    def child(self) -> Lineage:
        """The lineage of a model that is made from this one."""
        return Lineage({}, (*self.earlier, self.own), is_new=False)

    def record(self, folder: Path, revision: str) -> None:
        """Note that the model was saved to ``folder``."""
        self.own[folder.resolve()] = revision

    def check(self, folder: Path, revision: str | None) -> None:
        """Refuse to replace ``revision`` if it came into ``folder`` behind this model's back.

        Saving a new model, or saving to a folder for the first time, is meant to replace.
        """
        if self.is_new or revision is None:
            return
        place = folder.resolve()
        seen = {table[place] for table in (*self.earlier, self.own) if place in table}
        if seen and revision not in seen:
            raise ModelError(
                f"another model was saved in {folder} since this one was loaded or saved there, "
                "and its changes would be lost, so nothing was written. Load the folder again and "
                "repeat your change, or save to another folder, or discard those changes with "
                "force=True"
            )
