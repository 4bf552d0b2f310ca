"""Progress bars: on standard error, and only where someone is watching."""

from tqdm import tqdm

from qgraph import distributed


def progress_bar(title: str, total: int, unit: str, show: bool, initial: int = 0) -> tqdm:
    silent = not show or distributed.rank() > 0
    return tqdm(
        desc=title, total=total, unit=unit, initial=initial, leave=False, disable=silent or None
    )
