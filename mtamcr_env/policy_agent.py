"""Any policy for `actions="choice"` as an `Agent`, for evaluations, benchmarks and chats."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mtamcr_env.agent import Turns
from mtamcr_env.conversations import Conversations
from mtamcr_env.data.loading import DatasetLike, load_dataset
from mtamcr_env.envs.turn_builder import TurnBuilder, validate_actions
from mtamcr_env.inference.history_prior import Scorer, resolve_scorer
from mtamcr_env.inference.priors import ItemPrior
from mtamcr_env.rules.settings import Rules

type Policy = Callable[[dict[str, np.ndarray]], Any]


class PolicyAgent:
    """Shows `policy` the observations that the environment would, and sends the chains that it builds.

    Args:
        policy: Takes a batched observation and returns one action for each row. A row is not the same conversation
            from call to call.
        dataset: The dataset that the agent plays.
        rules: Those that `policy` was trained with.
        scorer: The one that `policy` was trained with. It becomes the attribute `prior`.
    """

    supports_answer_model = True

    def __init__(
        self, policy: Policy, dataset: DatasetLike, rules: Rules | None = None, scorer: Scorer | ItemPrior | None = None
    ) -> None:
        self.policy = policy
        self.dataset = load_dataset(dataset).without_test()
        self.rules = rules or Rules()
        self.prior = resolve_scorer(scorer, self.dataset)

    def act(self, conversations: Conversations) -> Turns:
        conversations.check_dataset(self.dataset)
        builder = TurnBuilder(conversations, self.prior)
        building = np.ones(len(conversations), bool)
        actions = np.zeros(len(conversations), np.int64)
        while count := int(np.count_nonzero(building)):
            builder.update()
            actions[building] = validate_actions(self.policy(builder.observe(building)), count)
            building &= ~builder.append_choices(building, actions)[1]
        return Turns(*builder.get_turns())
