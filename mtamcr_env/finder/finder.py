"""An agent with one catalogue version, ready to hold conversations."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from threading import Lock

import numpy as np

from mtamcr_env.agent import Agent, check_agent_dataset
from mtamcr_env.chat import Chat
from mtamcr_env.conversations import Conversations
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.errors import MtamcrError
from mtamcr_env.finder.index import VariantIndex, compute_cache_size
from mtamcr_env.finder.policy import TypePolicy
from mtamcr_env.finder.ranking import Likelihood
from mtamcr_env.finder.session import Session
from mtamcr_env.finder.transcript import Transcript
from mtamcr_env.inference.answer_fitting import resolve_answer_model
from mtamcr_env.inference.answer_model import AnswerModel
from mtamcr_env.inference.posterior import Posterior
from mtamcr_env.inference.priors import make_uniform_prior
from mtamcr_env.rules.settings import ANONYMOUS_USER, Rules
from mtamcr_env.text import get_parser


class Finder:
    """A product finder. It is thread-safe, and holds no conversation.

    Args:
        agent: Its `posterior` supplies the item prior, which is uniform if it has none. In a conversation of yes/no
            questions it also selects the turns.
        dataset: The catalogue. Default: the agent's.
        rules: `max_items` and `max_turns` apply to every conversation. Default: the agent's.
        answer_model: An `AnswerModel`, "exact" or the name of a simulated user. The default tolerates mistakes.
        embeddings: Whether free text is matched to synonyms with a sentence-embedding model.

    Attributes:
        available: Whether each variant may be offered, bool of shape (n_variants,).
    """

    def __init__(
        self,
        agent: Agent,
        dataset: Dataset | None = None,
        rules: Rules | None = None,
        *,
        answer_model: AnswerModel | str | None = None,
        embeddings: bool = False,
    ) -> None:
        dataset = dataset or getattr(agent, "dataset", None)
        if dataset is None:
            raise MtamcrError(f"{type(agent).__name__} has no `dataset` attribute, so Finder requires dataset=.")
        check_agent_dataset(agent, dataset)
        self.agent = agent
        self.agent_lock = Lock()  # agents need not be thread-safe
        self.dataset = dataset
        self.rules = rules or getattr(agent, "rules", None) or Rules()
        self.index = VariantIndex(dataset)
        self.parser = get_parser(dataset, embeddings=embeddings)
        self.get_logits = lru_cache(compute_cache_size(4 * self.index.variant_count))(self._compute_logits)
        self.set_answer_model(answer_model or getattr(agent, "chat_answer_model", None) or "tolerant")
        self.set_availability({})

    def set_answer_model(self, answer_model: AnswerModel | str) -> None:
        """Weigh answers and select questions by `answer_model` from now on."""
        self.answer_model = resolve_answer_model(answer_model, self.dataset)
        self.likelihood = Likelihood(self.index, self.answer_model)
        self.policy = TypePolicy(self.index, self.rules, self.likelihood.type_model.rates)

    def set_availability(self, overrides: Mapping[str, bool]) -> None:
        """Override the imported stock status, by item key or SKU. This replaces earlier overrides."""
        self.available = self.index.compute_availability(overrides)

    def start(
        self, user: str | None = None, opening: Iterable[int | str] = (), text: str = "", *, by_type: bool = True
    ) -> Session:
        """Start a conversation.

        Args:
            user: The owner's id, or the number where the dataset has no such ids. An unknown user is anonymous.
            opening: Attribute ids, or phrases that must each be understood.
            text: Free text. Words that are not understood become `Session.notes`.
            by_type: Whether to ask "Which colour?". Otherwise the agent selects yes/no questions.
        """
        session = Session(self, Transcript(user, by_type, []))
        session.add_opening([opening] if isinstance(opening, str) else opening, text)
        return session

    def resume(self, transcript: Transcript) -> Session:
        """Continue `transcript`, which may have been recorded with another version of the catalogue."""
        return Session(self, transcript)

    def open_chat(self, user: int, opening: list[int]) -> Chat:
        """The agent's own conversation with `user`, which is -1 if anonymous, from the attributes `opening`."""
        user_or_none = None if user == ANONYMOUS_USER else user
        return Chat(self.agent, self.dataset, self.rules, user_or_none, opening, self.answer_model)

    def _compute_logits(self, user: int) -> np.ndarray:
        """The prior of `user`, shared evenly among each item's variants: float32 of shape (n_variants,)."""
        dataset = self.dataset
        posterior = getattr(self.agent, "posterior", None) or Posterior(dataset, make_uniform_prior(dataset.n_items))
        items, probabilities = posterior.compute_belief(
            Conversations.opened(dataset.catalogue, self.rules, [user], [[]])
        )
        prior = np.full(dataset.n_items, probabilities.min())
        prior[items] = probabilities
        return np.log(prior / np.diff(dataset.variants.starts)).astype(np.float32)[dataset.variants.items]
