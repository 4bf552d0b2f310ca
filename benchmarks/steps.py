"""The time of a training step, in float32 and in mixed precision, as a multiple of its floor.

    python benchmarks/steps.py FB15k-237-betae NELL-betae --dim 2000

The floor is the step's three bare products, in bfloat16 where the device has it. On CUDA, steps
in float32 multiply in TensorFloat-32.
"""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import islice
from statistics import median

import torch
from common import hardware, now

import qgraph
from qgraph.display import text_table
from qgraph.tensors import has_bfloat16, resolve_device
from qgraph.training.batches import Batch
from qgraph.training.gradients import take
from qgraph.training.predictor import Trainer, _tensor_cores
from qgraph.training.settings import Settings

STEPS, ROUNDS = 20, 5


def steps(trainer: Trainer, batches: list[Batch], mixed: bool) -> None:
    trainer.mixed = mixed
    for batch in batches:
        trainer.step(batch, trainer.settings.learning_rate)


def products(trainer: Trainer, batches: list[Batch]) -> Callable[[], None]:
    """Multiplies matrices of about the batches' sizes, rounded up to what the hardware likes."""
    table = trainer.predictor.entities
    table = table.bfloat16() if has_bfloat16(table.device) else table
    width = int(median(len(take(table, batch.candidates)) for batch in batches))
    sizes = -(-width // 16) * 16, trainer.batches.batch_size
    tails, queries = (table.new_empty(size, table.shape[1]).normal_() for size in sizes)
    scores, for_tails, for_queries = queries @ tails.T, tails.clone(), queries.clone()

    def run() -> None:
        for _ in batches:
            torch.mm(queries, tails.T, out=scores)
            torch.mm(scores, tails, out=for_queries)
            torch.mm(scores.T, queries, out=for_tails)

    return run


@torch.no_grad()
def measure(data: str, dim: int, device: torch.device) -> list[str]:
    kg = qgraph.KnowledgeGraph.load(data)
    settings = Settings(dim=dim).completed(kg, index := kg.index(), device)
    trainer = Trainer(kg, index.to(device), settings, None)
    batches = list(islice(trainer.batches.epoch(0), STEPS))
    runs: list[Callable] = [
        partial(steps, trainer, batches, mixed) for mixed in (False, trainer.mixed)
    ]
    times: dict[Callable, list[float]] = {run: [] for run in (*runs, products(trainer, batches))}
    with _tensor_cores():
        for _ in range(ROUNDS):
            for run, seconds in times.items():
                start = now()
                run()
                seconds.append((now() - start) / len(batches))
    plain, default, floor = map(median, times.values())
    return [data, *(f"{1000 * x:.2f}" for x in (plain, default, floor)), f"{default / floor:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--dim", type=int, default=256)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    device = resolve_device(args.device)
    print(f"dim {args.dim}, {hardware(device)}, torch {torch.__version__}")
    table = [["", "float32, ms", "default, ms", "floor, ms", "× floor"]]
    table += [measure(data, args.dim, device) for data in args.data]
    print(text_table(table, numbers=range(1, 5)))


if __name__ == "__main__":
    main()
