"""`actions="text"`: observations are prompts, and actions are a language model's replies."""

import string
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from mtamcr_env.data.loading import load_dataset
from mtamcr_env.envs.interface import build_final_info, build_reset_info, build_step_info, get_env_info, make_interface
from mtamcr_env.envs.shortlists import SHORTLIST
from mtamcr_env.envs.single_base import SingleEnv
from mtamcr_env.envs.turn_builder import TurnBuilder
from mtamcr_env.errors import MtamcrError, check_range
from mtamcr_env.inference.history_prior import Scorer, resolve_scorer
from mtamcr_env.inference.priors import ItemPrior
from mtamcr_env.rules.candidates import count_members
from mtamcr_env.rules.settings import ASK, RECOMMEND
from mtamcr_env.text.actions import MAX_ACTION_LENGTH, ActionCodec, get_codec
from mtamcr_env.text.formatting import Exchange, format_exchange, format_opening, format_outcome
from mtamcr_env.text.prompts import format_feedback, format_rules, format_status, sort_exchange

_TEMPLATE_LENGTH = 2000  # an upper bound on the characters of one turn, names excluded


class TextEnv(SingleEnv[str, str]):
    """The conversation of `ConversationEnv`, in text. One step is one turn.

    The observation is a prompt with the rules, the dialogue and the shortlists. An action ends with a line
    `ask: NAME; NAME` or `recommend: NAME; NAME`, or has one in `\\boxed{}`. An action with no usable name spends the
    turn; the next prompt and `info["error"]` say why. Rewards, endings and the rest of `info` are those of
    `actions="turn"`. docs/text.md has the details.

    Args:
        shortlists: Whether the prompt suggests the attributes and items that `actions="choice"` would offer.
        incremental: Return only the text that is new since the last step, for clients that keep the chat history.
        scorer: The `ItemPrior` or scorer function that ranks the shortlists. Defaults to `HistoryScorer`.
        **settings: The settings of `ConversationEnv`. With `strict=True`, an unparsable action raises.
    """

    def __init__(
        self,
        render_mode: str | None = None,
        shortlists: bool = True,
        incremental: bool = False,
        scorer: Scorer | ItemPrior | None = None,
        **settings: Any,
    ) -> None:
        for name, value in (("shortlists", shortlists), ("incremental", incremental)):
            if not isinstance(value, bool):
                raise MtamcrError(f"{name} must be True or False, not {value!r}.")
        simulator = make_interface(1, "turn", **settings).simulator
        super().__init__(simulator, render_mode)
        self._builder = None
        if shortlists:
            scorer = resolve_scorer(scorer, self.dataset)
            self._builder = TurnBuilder(simulator.conversations, scorer, simulator.candidate_sets)
        self._incremental = incremental
        self._exchanges: list[Exchange] = []
        self._transcript = ""

        characters = "".join(sorted(self.codec.characters.union(string.printable)))
        name_count = 2 * (self.rules.max_turns * self.rules.width + SHORTLIST) + 1
        max_length = name_count * (self.codec.max_label_length + 2) + (self.rules.max_turns + 1) * _TEMPLATE_LENGTH
        self.observation_space = spaces.Text(max_length, charset=characters)
        self.action_space = spaces.Text(MAX_ACTION_LENGTH, min_length=0, charset=characters)

    @property
    def codec(self) -> ActionCodec:
        """The names of the prompts. `codec.format_action(option, ids)` gives the action for a turn."""
        return get_codec(self.dataset)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        self._begin_conversation(seed, options)
        simulator = self._simulator
        if self._builder:
            self._builder.begin(self._mask)
        if self._dialogues:
            self._dialogues.begin(self._mask)
        opening = format_opening(self.codec, simulator.conversations.field("accepted")[0, :1])
        self._exchanges = []
        self._transcript = f"{format_rules(self.rules)}\n\nUser: {opening}\n"
        prompt = f"{self._transcript}\n{self._format_status()}"
        self._is_running = True
        return prompt, get_env_info(build_reset_info(simulator), 0)

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        if not self._is_running:
            raise gymnasium.error.ResetNeeded("No conversation is under way. Call reset() first.")
        if not isinstance(action, str):
            raise MtamcrError(f"With actions='text', an action is a string, not {type(action).__name__}.")
        simulator = self._simulator
        codec = self.codec
        parsed = codec.parse_action(action, self.rules.limit, self._get_candidates)
        choices = parsed.choices
        if len(choices) > self.rules.width:  # illegal choices must not take the room of legal ones
            candidates = set(self._get_candidates(parsed.option).tolist())
            choices = [choice for choice in dict.fromkeys(choices) if choice in candidates][: self.rules.width]
        dropped_count = len(parsed.choices) - len(choices)
        if simulator.strict and (parsed.error or dropped_count):
            raise MtamcrError(f"Invalid action. {format_feedback(parsed.error, dropped_count)}")
        padded = np.array([choices + [-1] * (self.rules.width - len(choices))], np.int64)
        result = simulator.play(self._mask, np.array([parsed.option], np.int64), padded)
        terminated = result.done.item()
        self._is_running = not terminated
        if self._builder:
            self._builder.end_turns(self._mask, result.done)
        if self._dialogues:
            self._dialogues.note(result)
        info = get_env_info(build_step_info(simulator, result), 0)
        if terminated:
            info |= get_env_info(build_final_info(simulator, result), 0)
        info["error"] = format_feedback(parsed.error, info["illegal"] + dropped_count)
        info["illegal"] += dropped_count + parsed.unknown_count

        sent = [choice for choice in info["choices"].tolist() if choice >= 0]
        self._exchanges.append(sort_exchange(parsed.option, sent, info["answers"].tolist()[: len(sent)]))
        lines = format_exchange(codec, *self._exchanges[-1])
        text = "\n".join(lines) + "\n"
        self._transcript += text
        if terminated:
            status = "The user left." if info["abandoned"] else format_outcome(codec, self._exchanges)
        else:
            status = self._format_status()
        feedback = f"Problem with your last reply: {info['error']}\n" if info["error"] else ""
        prompt = f"{text if self._incremental else self._transcript}\n{feedback}{status}"
        return prompt, result.reward.item(), terminated, False, info

    def _get_candidates(self, option: int) -> np.ndarray:
        return self.candidate_attributes() if option == ASK else self.candidate_items()

    def _format_status(self) -> str:
        shortlist_ids = self._builder.get_shortlist_ids()[0].tolist() if self._builder else []
        item_count = count_members(self._simulator.candidate_sets[0])
        return format_status(self.codec, self.rules, len(self._exchanges), item_count, shortlist_ids)

    def sample_random_action(self) -> str:
        """A legal turn, drawn with `np_random`. Samples of `action_space` are almost never parsable."""
        option = RECOMMEND if self.np_random.integers(2) or not len(self.candidate_attributes()) else ASK
        candidates = self._get_candidates(option)
        count = min(self.rules.limit(option), len(candidates))
        return self.codec.format_action(option, self.np_random.choice(candidates, count, replace=False).tolist())


def make_text_vector_env(
    num_envs: int = 1, autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP, **settings: Any
) -> SyncVectorEnv:
    """`num_envs` text environments that divide a fixed list, or the `shard` of one, between them."""
    check_range("num_envs", num_envs, 1, 2**16, whole=True)
    shard_index, shard_count = settings.pop("shard", None) or (0, 1)
    if settings.get("dataset") is not None:
        settings["dataset"] = load_dataset(settings["dataset"])
        if settings.get("shortlists", True):
            settings["scorer"] = resolve_scorer(settings.get("scorer"), settings["dataset"])
    shards = [(shard_index * num_envs + index, shard_count * num_envs) for index in range(num_envs)]
    return SyncVectorEnv([partial(TextEnv, shard=shard, **settings) for shard in shards], autoreset_mode=autoreset_mode)
