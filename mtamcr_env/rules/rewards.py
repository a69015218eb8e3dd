"""The reward of a turn."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mtamcr_env.compiled import noalloc_kernel
from mtamcr_env.errors import check_name, check_range
from mtamcr_env.rules.settings import ACCEPTED, ASK, REJECTED, Rules


class Rewards(NamedTuple):
    """The first four are earned by a choice, the rest by the turn. A skipped question earns nothing."""

    attribute_accepted: float = 0.0
    attribute_rejected: float = 0.0
    item_rejected: float = 0.0
    success: float = 1.0
    list_missed: float = 0.0
    turn: float = 0.0
    out_of_turns: float = 0.0


RewardsLike = str | Rewards | Mapping[str, float]
REWARD_NAMES = ("cochpl", "mcmipl", "turns")


def resolve_rewards(rewards: RewardsLike, dataset_name: str, rules: Rules) -> Rewards:
    """`rewards`, a name of `REWARD_NAMES` or a mapping of fields, as validated `Rewards`."""
    if isinstance(rewards, Rewards):
        rewards = rewards._asdict()
    if isinstance(rewards, Mapping):
        for name, value in rewards.items():
            check_name("reward", name, Rewards._fields)
            check_range(name, value, -1e9, 1e9)
        return Rewards(**{name: float(value) for name, value in rewards.items()})
    check_name("rewards", rewards, REWARD_NAMES)
    if rewards == "cochpl":
        return Rewards(1e-5 if dataset_name == "movielens" else 1e-2, -1e-4, -1e-4)
    if rewards == "mcmipl":
        return Rewards(0.01, -0.1, list_missed=-0.1, out_of_turns=-0.3)
    return Rewards(turn=-1 / rules.max_turns)


def compute_lowest_turn_reward(rewards: Rewards, rules: Rules) -> float:
    """The lowest reward of an unsuccessful turn, at most 0. Each turn that a leaving user forfeits earns this."""
    questions = rules.max_attributes * min(rewards.attribute_accepted, rewards.attribute_rejected)
    missed_list = rewards.list_missed + min(rewards.item_rejected, rules.max_items * rewards.item_rejected)
    return min(rewards.turn + min(questions, missed_list, 0.0), 0.0)


@noalloc_kernel
def compute_reward(
    rewards: Rewards, option: int, answers: np.ndarray, rank: int, failed: bool, penalty: float, parts: np.ndarray
) -> float:
    """The reward of one turn.

    Args:
        answers: int64 of shape (width,), padded with `NO_ANSWER`.
        rank: The rank of the accepted item, from 1, or 0.
        failed: Whether the conversation ends in this turn without a success.
        penalty: Added to the turn's own reward if `failed`.
        parts: The output, float64 zeros of shape (width + 1,): each choice's reward, then the turn's own.
    """
    total = 0.0
    for position in range(len(answers)):
        if answers[position] == ACCEPTED:
            parts[position] = rewards.attribute_accepted if option == ASK else rewards.success
        elif answers[position] == REJECTED:
            parts[position] = rewards.attribute_rejected if option == ASK else rewards.item_rejected
        total += parts[position]
    turn_reward = rewards.turn
    if option != ASK and rank == 0 and answers[0] == REJECTED:
        turn_reward += rewards.list_missed
    if failed:
        turn_reward += rewards.out_of_turns + penalty
    parts[len(answers)] = turn_reward
    return total + turn_reward
