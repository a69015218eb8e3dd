"""Learning curves, as a plot and as TensorBoard logs."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from mtamcr_bench.documents import is_number
from mtamcr_env.storage import open_atomic

type Point = dict[str, Any]  # one of STEP_KEYS, optionally `split`, and the metrics measured there

STEP_KEYS = ("episodes", "epoch", "step")
LABELS = {"at": "Average turns", "sr": "Success rate", "hdcg": "hDCG", "loss": "Loss"}
MAX_PANELS = 16
PANELS_PER_ROW = 4


def _get_step_key(point: Point) -> str | None:
    return next((key for key in STEP_KEYS if is_number(point.get(key))), None)


def _get_metrics(point: Point) -> dict[str, float]:
    return {name: value for name, value in point.items() if name not in STEP_KEYS and is_number(value)}


def plot_curves(points: Sequence[Point], path: Path, title: str) -> bool:
    """Write a PNG with a panel for each of the first `MAX_PANELS` metrics. Returns False if `points` has none."""
    panels: defaultdict[str, defaultdict[str, list[Point]]] = defaultdict(lambda: defaultdict(list))
    for point in points:
        for name in _get_metrics(point):
            panels[name][str(point.get("split", "train"))].append(point)
    names = [name for name in dict.fromkeys([*LABELS, *panels]) if name in panels][:MAX_PANELS]
    if not names:
        return False
    from matplotlib.figure import Figure

    column_count = min(len(names), PANELS_PER_ROW)
    row_count = math.ceil(len(names) / column_count)
    figure = Figure(figsize=(3.4 * column_count + 0.6, 3.2 * row_count), layout="constrained")
    for position, name in enumerate(names, start=1):
        axes = figure.add_subplot(row_count, column_count, position)
        axes.set_title(LABELS.get(name, name), parse_math=False)
        for split, series in panels[name].items():
            step_key = _get_step_key(series[0])
            steps = [point.get(step_key or "", index) for index, point in enumerate(series)]
            style = {"train": "C0-", "valid": "C1o-"}.get(split, "-") if len(series) > 1 else "o"
            axes.plot(steps, [point[name] for point in series], style, label=" " + split.replace("$", r"\$"))
            axes.set_xlabel((step_key or "point").capitalize())
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    figure.suptitle(title, parse_math=False)
    with open_atomic(path) as file:
        figure.savefig(file, format="png", dpi=130)
    return True


@contextmanager
def open_tensorboard_log(directory: Path) -> Iterator[Callable[[Point], None]]:
    """Yield a function that writes each numeric key of a point as the scalar `SPLIT/KEY`, and each string as text."""
    from torch.utils.tensorboard import SummaryWriter

    with ExitStack() as stack:
        # Opened at the first point, once the run has locked its directory. A resumed run logs all points again.
        get_writer = cache(lambda: stack.enter_context(SummaryWriter(directory, purge_step=0)))
        point_counts: Counter[str] = Counter()

        def log_point(point: Point) -> None:
            split = str(point.get("split", "train"))
            step = int(point.get(_get_step_key(point) or "", point_counts[split]))
            point_counts[split] += 1
            for name, value in point.items():
                if name not in (*STEP_KEYS, "split") and value is not None:
                    if is_number(value):
                        get_writer().add_scalar(f"{split}/{name}", value, step)
                    else:
                        get_writer().add_text(f"{split}/{name}", str(value), step)

        yield log_point
