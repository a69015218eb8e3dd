"""The project's error type, and shared argument checks."""

from collections.abc import Collection
from numbers import Integral, Real


class MtamcrError(ValueError):
    """Invalid input or state. The message names the cause and the remedy."""


def check_name(kind: str, name: object, known: Collection[str]) -> None:
    if isinstance(name, str) and name in known:
        return
    from rapidfuzz import fuzz, process

    closest = process.extractOne(
        str(name).lower(), list(known), scorer=fuzz.ratio, processor=str.lower, score_cutoff=60
    )
    hint = f" Did you mean {closest[0]!r}?" if closest else ""
    raise MtamcrError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}.")


def check_range(name: str, value: object, low: float, high: float, *, whole: bool = False) -> None:
    number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not number or not low <= value <= high:  # type: ignore[operator]
        kind = "a whole number" if whole else "a number"
        raise MtamcrError(f"{name} must be {kind} from {low:,} to {high:,}, not {value!r}.")
