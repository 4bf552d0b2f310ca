"""Sizes past which input is refused, before it can exhaust the memory or overflow an id."""

from qgraph.errors import DataError

FILE_BYTES = 8 * 2**30
EXPANSION = 200  # Real graphs unpack to 5 to 50 times their size, while gzip can reach 1,000.
EXPANSION_FREE_BYTES = 64 * 2**20
NAME_BYTES = 100_000
COLUMNS = 10_000
ROWS = 500_000_000
NESTED_TRIPLES = 1000
SHEET_CELLS = 100_000_000


def check(what: str, size: int, limit: int) -> None:
    """Refuse a ``size`` above ``limit``. ``what`` says where and in which unit."""
    if size > limit:
        raise DataError(f"{what}: {size:,} is past the limit of {limit:,}")


def check_expansion(origin: str, size: int, packed: int) -> None:
    """Refuse ``packed`` bytes that unpack to a ``size`` that no real graph would."""
    if size > max(EXPANSION_FREE_BYTES, EXPANSION * packed):
        raise DataError(
            f"{origin} unpacks to over {EXPANSION} times its size, which is the limit: "
            "if you trust it, unpack it first"
        )


def check_ids(entities: int, relations: int) -> None:
    """A fact is indexed as one int64, with an id for each relation and one for its inverse."""
    size = entities**2 * 2 * relations
    check(f"{entities:,} entities squared, times twice {relations:,} relations", size, 2**63 - 1)
