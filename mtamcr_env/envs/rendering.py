"""Conversations as dialogue: text for `ansi` and `human`, a picture for `rgb_array`."""

import textwrap
from functools import cache
from typing import Any

import numpy as np

from mtamcr_env.errors import check_name
from mtamcr_env.extras import report_missing_extra
from mtamcr_env.simulation import episodes
from mtamcr_env.simulation.simulator import Simulator, TurnResult
from mtamcr_env.simulation.transcripts import build_exchange, format_transcript
from mtamcr_env.text.formatting import Exchange

RENDER_MODES = ("ansi", "human", "rgb_array")
METADATA = {"render_modes": list(RENDER_MODES), "render_fps": 4}

WIDTH = 800
HEIGHT = 480
MARGIN = 16
LINE_HEIGHT = 22
FONT_SIZE = 15
COLUMNS = 88
COLOURS = {"User": (20, 90, 170), "Agent": (30, 30, 30)}
OTHER_COLOUR = (120, 120, 120)


@cache
def _load_font() -> Any:
    from PIL import ImageFont

    return ImageFont.load_default(FONT_SIZE)


def draw_frame(lines: list[str]) -> np.ndarray:
    """The last lines of a dialogue that fit one frame."""
    with report_missing_extra():
        from PIL import Image, ImageDraw

    rows = [
        (row, COLOURS.get(line.partition(":")[0], OTHER_COLOUR))
        for line in lines
        for row in textwrap.wrap(line, COLUMNS, subsequent_indent=" " * 8)
    ]
    image = Image.new("RGB", (WIDTH, HEIGHT), "white")
    pen = ImageDraw.Draw(image)
    for position, (row, colour) in enumerate(rows[-((HEIGHT - 2 * MARGIN) // LINE_HEIGHT) :]):
        pen.text((MARGIN, MARGIN + position * LINE_HEIGHT), row, fill=colour, font=_load_font())
    return np.array(image)


class Dialogues:
    """The turns of each environment's conversation. Only ids are kept until they are rendered."""

    def __init__(self, simulator: Simulator, mode: str) -> None:
        check_name("render_mode", mode, RENDER_MODES)
        self.simulator = simulator
        self.mode = mode
        env_count = len(simulator.conversations)
        self._exchanges: list[list[Exchange]] = [[] for _ in range(env_count)]
        self._endings = [{"done": False, "abandoned": False}] * env_count
        self._printed_counts = [0] * env_count
        self._is_started = False

    def begin(self, mask: np.ndarray) -> None:
        """Start a new dialogue in the environments of the bool `mask`."""
        self._is_started = True
        for env_index in np.flatnonzero(mask).tolist():
            self._exchanges[env_index] = []
            self._endings[env_index] = {"done": False, "abandoned": False}
            self._printed_counts[env_index] = 0
            self._print_new_lines(env_index)

    def note(self, result: TurnResult) -> None:
        """Append the turns that `result` holds."""
        for env_index, turn in enumerate(self.simulator.conversations.turn.tolist()):
            if turn > len(self._exchanges[env_index]):
                exchange = build_exchange(
                    result.options[env_index], result.choices[env_index], result.answers[env_index]
                )
                self._exchanges[env_index].append(exchange)
                self._endings[env_index] = {"done": result.done[env_index], "abandoned": result.abandoned[env_index]}
                self._print_new_lines(env_index)

    def render(self, env_index: int) -> str | np.ndarray | None:
        if self.mode == "human":
            return None  # printed as it happened
        lines = self._format_lines(env_index) if self._is_started else []
        return "".join(f"{line}\n" for line in lines) if self.mode == "ansi" else draw_frame(lines)

    def _print_new_lines(self, env_index: int) -> None:
        if self.mode == "human":
            lines = self._format_lines(env_index)
            label = f"[{env_index}] " if len(self._exchanges) > 1 else ""
            for line in lines[self._printed_counts[env_index] :]:
                print(label + line)
            self._printed_counts[env_index] = len(lines)

    def _format_lines(self, env_index: int) -> list[str]:
        simulator = self.simulator
        user = simulator.conversations.user[env_index]
        target, opening = simulator.sampler.episode_specs[env_index, [episodes.TARGET, episodes.OPENING]]
        exchanges = self._exchanges[env_index]
        return format_transcript(simulator.dataset.names, user, target, opening, exchanges, **self._endings[env_index])
