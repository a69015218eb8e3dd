"""Play an agent through the public interface of the vector environment, and score it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from tqdm import tqdm

from mtamcr_env.agent import Agent, Turns, check_agent_dataset, validate_turns
from mtamcr_env.conversations import Conversations
from mtamcr_env.data.dataset import SPLITS, Dataset
from mtamcr_env.data.loading import DatasetLike, load_dataset
from mtamcr_env.errors import MtamcrError, check_name, check_range
from mtamcr_env.inference.priors import get_fitted_splits
from mtamcr_env.metrics import ConversationLog, Results, format_conversation_list
from mtamcr_env.rules.settings import ASK, RECOMMEND, Rules

RULE_SETTINGS = ("max_attributes", "max_items", "max_turns", "prune_rejected")
RESERVED_SETTINGS = ("actions", "autoreset_mode", "num_envs", "vectorization_mode", "vector_kwargs", "wrappers")


class Step(NamedTuple):
    """One answered turn of each of the n conversations that were under way.

    Attributes:
        episode: The number of each conversation, from 0; for a fixed list, its position in it.
        before, after: The public states around the turn.
        option, reward, done: Of shape (n,).
        info: The environment's `info` for these conversations, without the masks.
    """

    episode: np.ndarray
    before: Conversations
    after: Conversations
    option: np.ndarray
    reward: np.ndarray
    done: np.ndarray
    info: dict[str, np.ndarray]


def make_turn_env(dataset: DatasetLike, rules: Rules, num_envs: int, **settings: Any) -> Any:
    """The vector environment that `play` takes. A fixed list starts at its first conversation, whatever the seed.

    Args:
        rules: Its `allowed_errors` is ignored: the simulated user decides that.
        settings: Further settings of the environment.
    """
    if reserved := [name for name in RESERVED_SETTINGS if name in settings]:
        raise MtamcrError(f"The setting {reserved[0]!r} is not available here: agents play whole turns in one batch.")
    defaults: dict[str, Any] = {name: getattr(rules, name) for name in RULE_SETTINGS} | {"shard": (0, 1)}
    return gymnasium.make_vec("MTAMCR-v0", num_envs, dataset=dataset, actions="turn", **(defaults | settings))


def play(env: Any, act: Callable[[Conversations], Turns], episodes: int, seed: int = 0) -> Iterator[Step]:
    """Play exactly the first `episodes` conversations of a `make_turn_env` with `act`, each to its end."""
    env.reset(seed=seed)
    conversations = env.get_conversations()
    episode = np.arange(env.num_envs)
    resetting = np.zeros(env.num_envs, bool)
    while (episode < episodes).any():
        live = np.flatnonzero((episode < episodes) & ~resetting)
        before = conversations[live]
        turns = Turns.empty(conversations)
        if len(live):
            turns.option[live], turns.choices[live] = validate_turns(act(before[:]), before)
        _, reward, resetting, _, info = env.step(turns._asdict())
        conversations = env.get_conversations()
        if len(live):
            info = {name: value[live] for name, value in info.items() if not name.startswith("_")}
            yield Step(
                episode[live], before, conversations[live], turns.option[live], reward[live], resetting[live], info
            )
        episode += resetting * env.num_envs


def _prepare_agent(agent: Any, dataset: Dataset, split: str, progress: bool) -> Agent:
    """The agent to score on `split`. Raises `MtamcrError` if its result would be wrong."""
    name = type(agent).__name__
    check_agent_dataset(agent, dataset)
    if not getattr(agent, "is_fitted", True):
        raise MtamcrError(f"This {name} is not fitted. Call its fit method, or load a run, before evaluate.")
    if hasattr(agent, "holding_out"):
        agent = agent.holding_out(split, progress)
    prior = getattr(agent, "prior", None)
    if prior is not None and split in get_fitted_splits(prior):
        raise MtamcrError(
            f"The prior of this {name} was fitted on the {split} split, so its result there would be too good. "
            "Evaluate on another split, or fit the prior without this one."
        )
    return agent


def evaluate(
    agent: Agent,
    dataset: DatasetLike,
    *,
    split: str = "test",
    episodes: int | None = 4000,
    rules: Rules | None = None,
    batch_size: int = 500,
    progress: bool = False,
    **settings: Any,
) -> Results:
    """Score `agent` on the first conversations of a split.

    It refuses an agent that was built for another dataset, whose `is_fitted` is false, or whose `prior` was fitted on
    `split`. An agent can avoid the last by offering `holding_out(split, progress)`: the agent to score instead.

    Args:
        episodes: The number of conversations, at most the size of the split. None plays them all.
        rules: Default: the agent's own `rules`, if it has any.
        batch_size: Conversations in one call of `agent.act`. It changes no result on `valid` and `test`.
        progress: Whether to show a progress bar on a terminal.
        settings: Settings of the environment, such as `simulated_user` and `anonymous`.
    """
    dataset = load_dataset(dataset)
    check_name("split", split, SPLITS)
    check_range("batch_size", batch_size, 1, 10**9, whole=True)
    if episodes is not None:
        check_range("episodes", episodes, 1, 10**9, whole=True)
    pair_count = len(dataset.splits[split] if settings.get("pairs") is None else settings["pairs"])
    count = min(episodes or pair_count, pair_count)
    rules = rules or getattr(agent, "rules", None) or Rules()
    env = make_turn_env(dataset, rules, max(min(batch_size, count), 1), split=split, **settings)
    agent = _prepare_agent(agent, dataset, split, progress)

    outcomes = np.zeros((3, count), np.int64)
    turns, rank, openings = outcomes
    positions = np.zeros(count, np.int64)
    records = []
    illegal_count = 0
    with tqdm(
        total=count, desc=split, unit=" conversations", leave=False, disable=None if progress else True
    ) as progress_bar:
        for step in play(env, agent.act, count):
            choices = step.info["choices"].astype(np.int32)
            records.append((step.episode, step.option, step.reward, choices, step.info["answers"].astype(np.int8)))
            illegal_count += int(step.info["illegal"].sum())
            if step.done.any():
                ended = step.episode[step.done]
                turns[ended] = step.info["turns"][step.done]
                rank[ended] = step.info["rank"][step.done]
                positions[ended] = step.info["place"][step.done]
                openings[ended] = step.after.field("accepted")[step.done, 0]
                progress_bar.update(len(ended))

    episode, options, rewards, choices, answers = map(np.concatenate, zip(*records, strict=True))
    order = np.argsort(episode, kind="stable")
    log = ConversationLog(
        dataset.names,
        episodes=np.column_stack([env.get_pairs()[positions], openings]),
        returns=np.bincount(episode, rewards),
        starts=np.append(0, np.bincount(episode).cumsum()),
        options=options[order],
        choices=choices[order],
        answers=answers[order],
    )
    link_counts = np.bincount(options, (choices >= 0).sum(axis=1), minlength=2)
    lengths = (link_counts / np.maximum(np.bincount(options, minlength=2), 1)).tolist()
    statistics = {"ask_chain": lengths[ASK], "recommend_chain": lengths[RECOMMEND], "illegal": illegal_count}
    return Results(
        turns, rank, env.rules.max_turns, statistics, format_conversation_list(dataset.fingerprint, split), log
    )
