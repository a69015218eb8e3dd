"""The training loop of every agent that learns a policy from conversations."""

from collections.abc import Iterator
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from cochpl_agent.base import Exploration, TrainableAgent, Training
from cochpl_agent.tensors import run_in_parallel
from cochpl_agent.training.algorithm import copy_network
from cochpl_agent.training.rounds import RoundTrainer
from mtamcr_env.agent import Turns
from mtamcr_env.compiled import hash_integers
from mtamcr_env.conversations import Conversations
from mtamcr_env.evaluation import Step, make_turn_env, play
from mtamcr_env.metrics import Results
from mtamcr_env.rules.rewards import resolve_rewards
from mtamcr_env.storage import Arrays

TRAIN_POINTS_PER_ROUND = 4


class Trainer(RoundTrainer):
    """Runs an agent's `Algorithm`.

    Acting and learning run side by side: each step is played with the network as it was before the updates on the
    previous step. The result does not depend on the number of threads.
    """

    def __init__(self, agent: TrainableAgent, training: Training) -> None:
        super().__init__(agent, agent.network, training)
        rewards = resolve_rewards(self.settings.rewards, agent.dataset.name, agent.rules)
        self.algorithm = agent.build_algorithm(rewards, training.episodes)

    def get_facts(self) -> dict[str, Any]:
        algorithm = self.algorithm
        return {
            "episodes": algorithm.episode_count,
            "turns": algorithm.turn_count,
            "updates": algorithm.update_count,
            "update_seconds": algorithm.update_seconds,
        }

    def get_state(self) -> Arrays:
        return self.algorithm.get_state()

    def restore_state(self, state: Arrays) -> None:
        self.algorithm.restore_state(state)

    def _build_actor(self) -> tuple[TrainableAgent, np.ndarray | None]:
        """The agent that plays this round, and the pairs that it plays if they are not the whole train split."""
        pairs: np.ndarray | None
        if self.settings.policy_split == "history":
            prior, pairs = self.agent.prior, self.agent.dataset.splits["history"]
        else:
            prior, pairs = self.hold_out_round()
        actor = copy(self.agent) if prior is self.agent.prior else self.agent.with_prior(prior)
        actor.network = copy_network(self.agent.network)
        return actor, pairs

    def _play_steps(self, actor: TrainableAgent, pairs: np.ndarray | None, episodes: int, seed: int) -> Iterator[Any]:
        """Each step of `episodes` exploring conversations, with its transitions."""
        algorithm = self.algorithm
        random = np.random.default_rng([seed, 1])
        turn_count = algorithm.turn_count
        episode_count = algorithm.episode_count
        records = []

        def explore(conversations: Conversations) -> Turns:
            exploration = Exploration(random, turn_count, episode_count / self.training.episodes)
            with torch.inference_mode():
                turns, record = actor.select_turns(conversations, exploration)
            records.append(record)
            return turns

        env = make_turn_env(
            actor.dataset,
            actor.rules,
            self.settings.parallel_conversations,
            pairs=pairs,
            rewards=algorithm.rewards,
            simulated_user=self.training.simulated_user,
        )
        for step in play(env, explore, episodes, seed):
            turn_count += len(step.done)
            episode_count += int(step.done.sum())
            yield step, algorithm.collect_transitions(actor, step, records.pop())

    def run_round(self, target_episodes: int, progress_bar: tqdm) -> None:
        algorithm = self.algorithm
        seed = hash_integers(self.agent.seed, self.progress.rounds)
        algorithm.random = np.random.default_rng(seed)
        first_episode = algorithm.episode_count
        episodes = target_episodes - first_episode
        turns, ranks = np.zeros((2, episodes), np.int64)
        actor, pairs = self._build_actor()
        play_step = partial(next, self._play_steps(actor, pairs, episodes, seed), None)
        parameter_lists = list(actor.network.parameters()), list(self.agent.network.parameters())
        played: tuple[Step, Any] | None = play_step()
        while played:
            step, transitions = played
            if ended_count := int(step.done.sum()):
                turns[step.episode[step.done]] = step.info["turns"][step.done]
                ranks[step.episode[step.done]] = step.info["rank"][step.done]
            algorithm.episode_count += ended_count
            algorithm.turn_count += len(step.done)
            with torch.no_grad():
                torch._foreach_copy_(*parameter_lists)
            played, _ = run_in_parallel(play_step, partial(algorithm.learn, transitions))
            progress_bar.update(ended_count)
        run_in_parallel(algorithm.finish_round)
        for part in np.array_split(np.arange(episodes), min(TRAIN_POINTS_PER_ROUND, episodes)):
            results = Results(turns[part], ranks[part], self.agent.rules.max_turns)
            self.log_point("train", first_episode + int(part[-1]) + 1, results)
