"""The agent `llm`: a language model that reads the text environment's prompts."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from cochpl_agent.base import Decision, Exploration, TrainableAgent
from cochpl_agent.priors.settings import PriorSettings
from mtamcr_bench.llm.client import ChatClient, Messages
from mtamcr_env.agent import Turns
from mtamcr_env.conversations import Conversations
from mtamcr_env.errors import MtamcrError
from mtamcr_env.rules.settings import ASK
from mtamcr_env.text.actions import get_codec
from mtamcr_env.text.prompts import format_feedback, format_prompts


@dataclass(frozen=True)
class LanguageModelSettings(PriorSettings):
    """The endpoint and its key are not settings, so that no run or benchmark cell stores them.

    `ChatClient` describes the settings from `temperature` on.
    """

    prior: str = "history"
    model: Annotated[str, Field(max_length=500)] = ""
    shortlists: bool = True
    repair_attempts: Annotated[int, Field(ge=0, le=10)] = 1
    temperature: Annotated[float | None, Field(ge=0, le=2)] = 0.0
    max_tokens: Annotated[int, Field(ge=1, le=10**6)] = 512
    concurrency: Annotated[int, Field(ge=1, le=1024)] = 8
    timeout: Annotated[float, Field(ge=0.001, le=86_400)] = 120.0
    max_retries: Annotated[int, Field(ge=0, le=100)] = 3
    cache: bool = True


class LanguageModelAgent(TrainableAgent):
    """Sends one prompt for each turn. `fit` fits the prior of the shortlists, and sends nothing.

    A reply with no legal choice is returned to the model with the reason, up to `repair_attempts` times. After that
    the turn is spent.

    Args:
        base_url: The endpoint. Defaults to `MTAMCR_LLM_BASE_URL`.
        api_key: Its key; see `ChatClient`.
        *args, **kwargs: Those of `TrainableAgent`, with `LanguageModelSettings`. `model` is required.
    """

    settings_type = LanguageModelSettings

    def __init__(self, *args: Any, base_url: str | None = None, api_key: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        settings = self.settings
        if not settings.model:
            raise MtamcrError("The agent llm needs the setting model, as in --set model=NAME.")
        options = ("temperature", "max_tokens", "concurrency", "timeout", "max_retries", "cache")
        self.client = ChatClient(
            settings.model, base_url, api_key, seed=self.seed, **{name: getattr(settings, name) for name in options}
        )
        self.unusable_reply_count = 0

    def get_usage(self) -> dict[str, int]:
        """The client's `Usage`, and the number of replies that had no legal choice."""
        return asdict(self.client.usage) | {"unusable_replies": self.unusable_reply_count}

    def select_turns(self, conversations: Conversations, exploration: Exploration | None = None) -> Decision[None]:
        turns = Turns.empty(conversations)
        scorer = self.prior if self.settings.shortlists else None
        prompts = format_prompts(get_codec(self.dataset), conversations, scorer)
        pending: dict[int, Messages] = {
            index: [{"role": "user", "content": prompt}] for index, prompt in enumerate(prompts)
        }
        for _ in range(self.settings.repair_attempts + 1):
            replies = self.client.complete_chats(list(pending.values()))
            for index, reply in zip(list(pending), replies, strict=True):
                if feedback := self._read_turn(reply, conversations, index, turns):
                    self.unusable_reply_count += 1
                    pending[index] += [
                        {"role": "assistant", "content": reply},
                        {"role": "user", "content": f"Problem with your last reply: {feedback} Try again."},
                    ]
                else:
                    del pending[index]
            if not pending:
                break
        return Decision(turns, None)

    def _read_turn(self, reply: str, conversations: Conversations, index: int, turns: Turns) -> str:
        """Write the turn of `reply` into row `index` of `turns`. Returns the reason if it has no legal choice."""

        def get_candidates(option: int) -> np.ndarray:
            return (conversations.candidate_attributes if option == ASK else conversations.candidate_items)(index)

        parsed = get_codec(self.dataset).parse_action(reply, conversations.rules.limit, get_candidates)
        candidates = set(get_candidates(parsed.option).tolist())
        legal = [choice for choice in dict.fromkeys(parsed.choices) if choice in candidates]
        legal = legal[: conversations.rules.limit(parsed.option)]
        turns.option[index] = parsed.option
        turns.choices[index, : len(legal)] = legal
        return "" if legal else format_feedback(parsed.error, len(parsed.choices))
