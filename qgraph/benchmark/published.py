"""A folder's answer files, which are preferred to derived answers if they agree with the graph.

Benchmarks differ in which answers they rank: those of Gregucci et al. call an answer easy if they
want it filtered out. So files are held to what the two kinds make up together.
"""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from qgraph.benchmark.answers import Stage, answers, take_rows, unite
from qgraph.benchmark.patterns import Structure
from qgraph.errors import DataError
from qgraph.io import betae
from qgraph.kg.sets import Sets
from qgraph.query.group import Group

_SPOT_CHECKS = 20  # So many queries of each pattern are checked.
_TOLERATED = 0.05


def answer_files(folder: Path, split: str) -> tuple[Path, Path]:
    """Where the easy and the hard answers of ``split`` would be."""
    hard = "train-answers.pkl" if split == "train" else f"{split}-hard-answers.pkl"
    return folder / f"{split}-easy-answers.pkl", folder / hard


def easy_and_hard(
    folder: Path, stage: Stage, groups: Sequence[Group], tuples: Sequence[Structure] | None
) -> tuple[Sets, Sets]:
    """The answers of ``groups``, which the files list under ``tuples``. The rest are derived."""
    files, width = answer_files(folder, stage.split), stage.kg.vocabulary.num_entities
    easy, hard = (
        _read(file, tuples, width, complete) if tuples and file.exists() else None
        for file, complete in zip(files, (False, True), strict=True)
    )
    if easy or hard:
        _spot_check(easy, hard, folder, stage, groups)
    if easy is None:
        easy = stage.easy(groups)
        if hard and stage.earlier:  # An answer that the file does not rank is still not wrong.
            easy = unite(answers(stage.after, groups).without(easy).without(hard), easy)
    hard = hard or answers(stage.after, groups).without(easy)
    if stage.earlier and not hard.sizes().all():
        raise DataError(
            f"the {stage.split} queries of {folder} do not match its facts or answers: "
            f"{int((hard.sizes() == 0).sum())} of them have no hard answer"
        )
    return easy, hard


def _read(file: Path, tuples: Sequence[Structure], width: int, complete: bool) -> Sets:
    """The answers of ``tuples``. A file that need not be ``complete`` may omit empty sets."""
    table = betae.read_pickle(file)
    if complete and (absent := sum(query not in table for query in tuples)):
        raise DataError(f"{file} does not match the queries: it lacks {absent} of them")
    try:
        sets = [table.get(query, ()) for query in tuples]
        sizes = torch.tensor([len(members) for members in sets])
        entity = torch.from_numpy(np.fromiter(chain.from_iterable(sets), np.int64))
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{file} does not map queries to sets of ids: {error}") from error
    if ((entity < 0) | (entity >= width)).any():
        raise DataError(f"{file} does not match the graph: it has ids outside 0..{width - 1}")
    return Sets.of(torch.repeat_interleave(sizes), entity, len(tuples), width)


def _spot_check(
    easy: Sets | None, hard: Sets | None, folder: Path, stage: Stage, groups: Sequence[Group]
) -> None:
    """Derive a few queries' answers, which shows up a file of another graph or split."""
    easy_file, hard_file = answer_files(folder, stage.split)
    some = [group.take(slice(0, None, group.size // _SPOT_CHECKS + 1)) for group in groups]
    rows = torch.cat([group.ids for group in some])
    before, after = stage.easy(some), answers(stage.after, some)
    easy, hard = (sets and take_rows(sets, rows) for sets in (easy, hard))

    def refuse(unexplained: Sets, file: Path, beside: str = "the facts") -> None:
        differing = unexplained.sizes() > 0
        if differing.float().mean() > _TOLERATED:
            raise DataError(
                f"{file} does not match {beside} beside it, for {int(differing.sum())} of the "
                f"{len(rows)} queries checked: one of them is truncated or from elsewhere"
            )

    if hard:
        refuse(hard.without(after if easy else after.without(before)), hard_file)
    if easy:
        refuse(easy.without(before).without(after), easy_file)
    if easy and hard:
        refuse(after.without(easy).without(hard), easy_file, f"the facts and {hard_file.name}")
    elif easy:
        refuse(after.within(before).without(easy), easy_file)
