"""The base class of every built-in agent."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from cochpl_agent.arrays import add_key_prefix, select_key_prefix
from cochpl_agent.priors.embeddings import EmbeddingPrior, Embeddings
from cochpl_agent.priors.factory import fit_node_embeddings, fit_prior, load_prior
from cochpl_agent.priors.repeats import fit_repeat_term
from cochpl_agent.priors.settings import PriorSettings
from cochpl_agent.ranking import CandidateRanker, RankingSettings
from cochpl_agent.settings import Settings
from mtamcr_env.agent import Turns
from mtamcr_env.chat import Chat, Explanation, Turn, explain_turn
from mtamcr_env.conversations import Conversations
from mtamcr_env.data.loading import DatasetLike, load_dataset
from mtamcr_env.errors import MtamcrError, check_range
from mtamcr_env.inference.answer_fitting import fit_answer_model
from mtamcr_env.inference.answer_model import AnswerModel
from mtamcr_env.inference.posterior import Posterior
from mtamcr_env.inference.priors import ItemPrior, as_item_prior, get_fitted_splits
from mtamcr_env.rules.rewards import Rewards
from mtamcr_env.rules.settings import Rules
from mtamcr_env.storage import Arrays
from mtamcr_env.users import SimulatedUser, resolve_user

if TYPE_CHECKING:
    from torch import nn

    from cochpl_agent.training.algorithm import Algorithm

# Assumed when an agent that was fitted with a user who never errs is evaluated with one who does.
FALLBACK_ANSWER_MODEL = AnswerModel.from_rates(false_no=0.1, false_yes=0.1)


@dataclass(frozen=True)
class Training:
    """Options for `fit`.

    Attributes:
        episodes: The number of `train` conversations that a policy learns from.
        simulated_user: Who answers in them. The agent's answer model is fitted to this user too.
        progress: Whether to show progress bars.
        log: Called with each point of the learning curves.
        checkpoint: A file that is written after each round, and resumed from if it exists.
    """

    episodes: int = 10_000
    simulated_user: SimulatedUser | str = "truthful"
    progress: bool = False
    log: Callable[[dict[str, Any]], None] = lambda record: None
    checkpoint: Path | None = None

    def __post_init__(self) -> None:
        check_range("episodes", self.episodes, 0, 10**8, whole=True)


class Exploration(NamedTuple):
    """What `select_turns` gets in training: a generator, the turns played, and the share of the episodes done."""

    random: np.random.Generator
    turn_count: int
    progress: float


class Decision[Record](NamedTuple):
    """The result of `select_turns`: the turns, and what the agent's algorithm needs to learn from them."""

    turns: Turns
    record: Record


class TrainableAgent:
    """An agent for one dataset, composed of a prior, an answer model and, optionally, a network and an algorithm.

    A subclass defines `select_turns`, and to learn a policy `build_network` and `build_algorithm` too. One that
    trains itself overrides `fit`, `act`, `weights` and `load_weights` instead.

    Args:
        dataset: A name, the directory of an import, or a `Dataset`. The agent never holds its test pairs.
        rules: The limits of a turn and of a conversation.
        settings: An instance of `settings_type`.
        seed: Fixes pretraining, the initial weights and exploration.
        device: Where the network runs: `"cpu"` or `"cuda"`.
        prior: The name of a built-in prior, `"module:Class"`, an `ItemPrior`, or a scorer function.
        **overrides: Single settings, which replace those of `settings`.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    supports_answer_model: ClassVar[bool] = False  # whether `act` obeys `Conversations.answer_model`
    network: Any = None
    prior: Any = None
    _posterior: Posterior | None = None

    def __init_subclass__(cls) -> None:
        if cls.select_turns is not TrainableAgent.select_turns and "supports_answer_model" not in vars(cls):
            cls.supports_answer_model = True

    def __init__(
        self,
        dataset: DatasetLike,
        rules: Rules | None = None,
        settings: Settings | None = None,
        seed: int = 0,
        device: str = "cpu",
        *,
        prior: ItemPrior | Callable[..., Any] | str | None = None,
        **overrides: Any,
    ) -> None:
        check_range("seed", seed, 0, 2**31 - 1, whole=True)
        self.dataset = load_dataset(dataset).without_test()
        self.rules = rules or Rules()
        self.seed = seed
        self.device = device
        self._own_prior = None if prior is None or isinstance(prior, str) else as_item_prior(prior)
        if isinstance(prior, str):
            overrides["prior"] = prior
        if settings is None or overrides:
            settings = self.settings_type.create((asdict(settings) if settings else {}) | overrides)
        self.settings: Any = settings

    def select_turns(self, conversations: Conversations, exploration: Exploration | None = None) -> Decision[Any]:
        """The next turn of each conversation. `exploration` is given in training only."""
        raise NotImplementedError(f"{type(self).__name__} must define select_turns or act.")

    def build_network(self) -> nn.Module | None:
        """The untrained network, or None for an agent that learns no policy. `self.ranker` is ready."""
        return None

    def build_algorithm(self, rewards: Rewards, episodes: int) -> Algorithm[Any]:
        """What trains `self.network` on `episodes` conversations with these `rewards`."""
        raise NotImplementedError(f"{type(self).__name__} has a network, so it must define build_algorithm.")

    @property
    def is_fitted(self) -> bool:
        """False until `fit` or `load_weights`, unless a subclass has replaced `fit` and so keeps its own state."""
        return self._posterior is not None or type(self).fit is not TrainableAgent.fit

    @property
    def posterior(self) -> Posterior:
        if self._posterior is None:
            raise MtamcrError(f"This {type(self).__name__} has not been fitted. Call fit or load_weights first.")
        return self._posterior

    @property
    def ranker(self) -> CandidateRanker:
        """The shortlists of an agent whose settings are `RankingSettings`."""
        return CandidateRanker(self.posterior, self.embeddings, self.settings)

    def fit(self, training: Training | None = None) -> dict[str, Any]:
        """Fit the prior and the answer model, then train the policy. Returns facts for the run, such as `updates`."""
        training = training or Training()
        settings = self._get_prior_settings()
        if self._own_prior is None:
            prior, weights, facts = fit_prior(self.dataset, settings, self.seed, training)
        else:
            prior, weights, facts = self._own_prior, {}, {}
        if isinstance(settings, RankingSettings) and not isinstance(prior, EmbeddingPrior):
            embeddings = fit_node_embeddings(self.dataset, prior, settings, self.seed, training.progress)
            weights |= add_key_prefix("embeddings", embeddings.get_arrays())
        model = FALLBACK_ANSWER_MODEL
        if resolve_user(training.simulated_user).errs and len(self.dataset.splits["train"]):
            model = fit_answer_model(self.dataset, training.simulated_user, settings.answer_model_episodes)
        self._assemble(prior, weights | {"answer_model": model.probabilities})
        if self.network is None:
            return facts
        from cochpl_agent.training.trainer import Trainer

        return facts | Trainer(self, training).run()

    def act(self, conversations: Conversations) -> Turns:
        """The next turn of each conversation, which depends on its own state alone."""
        if self.network is None:
            _ = self.posterior  # raises if the agent is not fitted
            return self.select_turns(conversations).turns
        import torch

        from cochpl_agent.tensors import limit_torch_threads

        with torch.inference_mode(), limit_torch_threads():
            return self.select_turns(conversations).turns

    def weights(self) -> Arrays:
        """All that was fitted, as plain arrays. A prior of one's own is not included."""
        _ = self.posterior  # raises if the agent is not fitted
        if self.network is None:
            return dict(self._pretrained_weights)
        from cochpl_agent.tensors import get_module_arrays

        return self._pretrained_weights | add_key_prefix("network", get_module_arrays(self.network))

    def load_weights(self, weights: Arrays) -> None:
        """The inverse of `weights`, for an agent with the same dataset, settings and prior."""
        prior = self._own_prior
        if prior is None:
            prior = load_prior(self.dataset, self._get_prior_settings(), weights)
        self._assemble(prior, {name: array for name, array in weights.items() if not name.startswith("network.")})
        if self.network is not None:
            from cochpl_agent.tensors import load_module_arrays

            load_module_arrays(self.network, select_key_prefix("network", weights))

    def with_prior(self, prior: ItemPrior) -> Self:
        """The same agent, with the same network, on another prior."""
        other = copy(self)
        other._set_prior(prior)
        return other

    def holding_out(self, split: str, progress: bool = False) -> Self:
        """The agent to score on `split`. A prior that was refitted with `valid` is fitted again without it."""
        if split != "valid" or self._posterior is None or split not in get_fitted_splits(self.prior):
            return self
        if self._own_prior is not None:
            return self
        settings = replace(self._get_prior_settings(), refit=False)
        return self.with_prior(fit_prior(self.dataset, settings, self.seed, Training(progress=progress)).prior)

    def explain(self, conversation: Conversations, turn: Turn) -> Explanation | None:
        """The probability of a yes to each choice of `turn`, and the likeliest items."""
        return None if self._posterior is None else explain_turn(self._posterior, conversation, turn)

    def start(
        self,
        user: int | str | None = None,
        opening: Iterable[int | str] = (),
        answer_model: AnswerModel | str | None = None,
        text: str | None = None,
    ) -> Chat:
        """Start a `Chat` with a person. `user=None` is anonymous, and `answer_model=None` tolerates mistakes."""
        return Chat(self, self.dataset, self.rules, user, opening, answer_model, text)

    def get_answer_model(self) -> AnswerModel | None:
        """How answers are weighed under rules that allow errors, or None if they are not."""
        weighed = not isinstance(self.settings, RankingSettings) or self.settings.weighs_answers
        return AnswerModel(self._pretrained_weights["answer_model"]) if weighed else None

    def _get_prior_settings(self) -> PriorSettings:
        return self.settings if isinstance(self.settings, PriorSettings) else PriorSettings()

    def _assemble(self, prior: ItemPrior, pretrained_weights: Arrays) -> None:
        self._pretrained_weights = pretrained_weights
        self._set_prior(prior)
        if isinstance(prior, EmbeddingPrior):
            self.embeddings = prior.embeddings
        elif isinstance(self.settings, RankingSettings):
            self.embeddings = Embeddings.from_arrays(select_key_prefix("embeddings", pretrained_weights), self.dataset)
        if type(self).build_network is not TrainableAgent.build_network:
            from cochpl_agent.tensors import seed_torch

            with seed_torch(self.seed):
                network = self.build_network()
            self.network = network if network is None else network.to(self.device)

    def _set_prior(self, prior: ItemPrior) -> None:
        self.prior = prior
        if isinstance(prior, EmbeddingPrior):
            self._posterior = Posterior(self.dataset, None, self.get_answer_model(), prior.add_scores)
        else:
            fits_repeats = self._get_prior_settings().repeat_weight is None
            repeat_term = fit_repeat_term(self.dataset, prior) if fits_repeats else None
            self._posterior = Posterior(self.dataset, prior, self.get_answer_model(), repeat_term)
