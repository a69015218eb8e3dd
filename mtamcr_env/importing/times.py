"""Times as people write them. Only their order matters."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from mtamcr_env.errors import MtamcrError
from mtamcr_env.importing.cells import Cells

ARROW_TYPES = (pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC"))  # Arrow parses these quickly
CHUNK_SIZE = 200_000  # distinct times parsed at once, since pandas makes an object of each


def _parse_with_format(texts: pa.Array, time_format: str) -> np.ndarray:
    """Seconds. It stops at the first chunk with a failure, and leaves NaN from there on."""
    seconds = np.full(len(texts), np.nan)
    for start in range(0, len(texts), CHUNK_SIZE):
        try:
            times = pd.to_datetime(
                texts[start : start + CHUNK_SIZE].to_pandas(), format=time_format, utc=True, errors="coerce"
            )
        except ValueError as error:
            raise MtamcrError(f"--time-format {time_format!r} is not a strptime format ({error}).") from error
        seconds[start : start + CHUNK_SIZE] = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
        if times.isna().any():
            break
    return seconds


def _guess_formats(samples: list[str]) -> list[str]:
    with warnings.catch_warnings(action="ignore"):
        formats = [guess_datetime_format(text, dayfirst=day_first) for text in samples for day_first in (False, True)]
    # Nobody writes the year, the day and then the month.
    return [
        "ISO8601",
        *dict.fromkeys(time_format for time_format in formats if time_format and not time_format.startswith("%Y")),
    ]


def parse_times(cells: Cells, time_format: str | None) -> np.ndarray:
    """Numbers in the order of the times in `cells`, none of which is blank."""
    if cells.is_time:
        return cells.values.to_numpy(zero_copy_only=False).astype(np.int64)
    for data_type in ARROW_TYPES if cells.is_number or not time_format else ():
        with suppress(pa.ArrowException):
            cells.values[:100].cast(data_type, safe=False)  # a cast is slow to fail, so try a few first
            numbers = cells.values.cast(data_type, safe=False).to_numpy().astype(float)
            if not np.isfinite(numbers).all():
                raise cells.make_error(~np.isfinite(numbers), "this is not a time. Correct or empty the cell.")
            return numbers
    codes, texts = cells.encode_text()
    readings = [
        _parse_with_format(texts, candidate)
        for candidate in ([time_format] if time_format else _guess_formats(texts[:20].to_pylist()))
    ]
    complete = [reading for reading in readings if not np.isnan(reading).any()]
    remedy = "name the format, as in --time-format '%d/%m/%Y'."
    if not complete:
        failed = max(int(np.isnan(reading).argmax()) for reading in readings)
        if texts[0].as_py().replace(".", "").isdigit() and not time_format:
            failed = int(pd.to_numeric(texts.to_pandas(), errors="coerce").isna().argmax())
        raise cells.make_error(
            codes == failed, f"this is not a time like the rest of the column. Correct it, or {remedy}"
        )
    if (differ := np.ptp(complete, axis=0) > 0).any():
        raise cells.make_error(differ[codes], f"is the day first, or the month? To say which, {remedy}")
    return complete[0][codes]
