"""The settings of an import. Each is a keyword in Python and a flag of `mtamcr data import`."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from mtamcr_env.errors import MtamcrError, check_name, check_range
from mtamcr_env.importing.headers import is_listed


@dataclass(frozen=True)
class ImportOptions:
    """The options of `import_dataset`. docs/import.md describes each."""

    # Columns whose names are not among the usual ones.
    user_column: str | None = None
    item_column: str | None = None
    rating_column: str | None = None
    time_column: str | None = None
    id_column: str | None = None
    name_column: str | None = None
    type_column: str | None = None
    value_column: str | None = None
    group_column: str | None = None
    price_column: str | None = None
    image_column: str | None = None
    link_column: str | None = None

    # How files and cells are read.
    encoding: str = "utf-8-sig"
    quotes: bool = True
    delimiter: str | None = None
    items_header: Sequence[str] = ()
    interactions_header: Sequence[str] = ()
    detect_format: bool = True
    decimal: str | None = None
    time_format: str | None = None
    value_separator: str | Mapping[str, str] | None = None  # for all types, or by type with "" for all others
    base_url: str | None = None

    # What becomes an attribute. These name attribute types: the columns of a wide table.
    attributes: Sequence[str] = ()
    ignore: Sequence[str] = ()
    text: Sequence[str] = ()
    numeric: Sequence[str] = ()
    ranges: int = 5
    cuts: Mapping[str, Sequence[float]] = field(default_factory=dict)

    # What is kept, and how it is split.
    where: Sequence[str] = ()
    status_filter: bool = True
    min_rating: float | None = None
    all_ratings: bool = False
    min_user: int = 1
    min_item: int = 0
    min_attribute: int = 1
    split: str = "random"
    shares: Sequence[float] = (70, 15, 5, 10)
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("attributes", "ignore", "text", "numeric", "where"):
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, [value])
        for name in ("items_header", "interactions_header"):
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, value.split(","))
        for name in ("min_user", "min_item", "min_attribute", "seed"):
            check_range(name, getattr(self, name), 0, 2**31 - 1, whole=True)
        check_range("ranges", self.ranges, 2, 100, whole=True)
        check_name("split", self.split, ["random", "time"])
        if self.min_rating is not None:
            check_range("min_rating", self.min_rating, -math.inf, math.inf)
            if self.all_ratings:
                raise MtamcrError("Pass either --min-rating or --all-ratings, not both.")
        if self.decimal not in (None, ".", ","):
            raise MtamcrError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.delimiter and re.search(r'["\r\n]', self.delimiter):
            raise MtamcrError(f"delimiter must hold no quotation mark or line break, not {self.delimiter!r}.")
        if self.base_url and not re.match(r"https?://[\w.-]", self.base_url):
            raise MtamcrError(f"base_url must start with http:// or https:// and a host, not {self.base_url!r}.")
        if len(self.shares) != 4 or not all(0 < share < math.inf for share in self.shares):
            raise MtamcrError("shares must be four positive numbers, for history, train, valid and test.")
        for name, cuts in self.cuts.items():
            if not len(cuts) or not all(low < high for low, high in pairwise([-math.inf, *cuts, math.inf])):
                raise MtamcrError(f"The cuts of {name!r} must be one or more numbers in increasing order.")

    def get_value_separator(self, *type_names: str) -> str | None:
        """The separator that was given for a type with one of `type_names`, or None."""
        if not isinstance(self.value_separator, Mapping):
            return self.value_separator
        matches = (value for name, value in self.value_separator.items() if is_listed(name, type_names))
        return next(matches, self.value_separator.get(""))

    def list_type_names(self) -> list[str]:
        """Every attribute type that an option names."""
        separated = self.value_separator if isinstance(self.value_separator, Mapping) else ()
        return [*self.attributes, *self.ignore, *self.text, *self.numeric, *self.cuts, *separated]
