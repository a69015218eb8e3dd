"""The largest input that an import takes. Within these, every id and edge count fits 32 bits with a wide margin."""

from mtamcr_env.errors import MtamcrError

LIMITS = {
    "bytes": 4_000_000_000,  # of one text file or workbook, uncompressed
    "rows": 30_000_000,  # of one table
    "columns": 1_000,
    "items": 2_000_000,
    "attribute types": 1_000,
    "attributes": 1_000_000,
    "item-attribute edges": 30_000_000,
}
MAX_CELL_LENGTH = 2**24  # characters; a shop's HTML descriptions may embed images
MAX_PACKED_KEYS = 100  # the commonest keys that a column of objects or key=value cells keeps


def check_limit(quantity: str, count: int, source: str, remedy: str = "Import a part of it.") -> None:
    if count > LIMITS[quantity]:
        raise MtamcrError(
            f"{source} has more than {LIMITS[quantity]:,} {quantity}, the most that an import takes. {remedy}"
        )
