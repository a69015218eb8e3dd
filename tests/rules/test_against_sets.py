import math
import random
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from set_model import SetModel, dataset_of

from mtamcr_env import Conversations, Rules
from mtamcr_env.rules.settings import ACCEPTED, ASK, REJECTED, SKIPPED


def random_items(rng):
    """From one word of bits to enough items that rare attributes get no bitset."""
    n_items, n_attributes = rng.choice([1, 5, 64, 65, 130, 700]), rng.choice([3, 12, 200])
    shares = [rng.choice([0.002, 0.05, 0.5, 0.95]) for _ in range(n_attributes)]
    items = [{a for a in range(n_attributes) if rng.random() < shares[a]} for _ in range(n_items)]
    return [held or {0} for held in items], n_attributes


@dataclass
class ModularUser:
    """Skips multiples of 5 and, if it errs, gets multiples of 3 wrong."""

    errs: bool

    def reply(self, attribute, truth):
        wrong = self.errs and attribute % 3 == 0
        return SKIPPED if attribute % 5 == 0 else ACCEPTED if truth != wrong else REJECTED

    def answer(self, questions):
        return np.array([self.reply(*question) for question in zip(questions.attribute, questions.truth, strict=True)])


def listed(array):
    return array[array >= 0].tolist()


@pytest.mark.parametrize("prune", [True, False])
@pytest.mark.parametrize("user", [None, ModularUser(False), ModularUser(True)])
@given(seed=st.integers(0, 2**32))
def test_a_conversation_follows_the_set_model(prune, user, seed):
    rng = random.Random(seed)
    items, n_attributes = random_items(rng)
    k_p, k_v, max_turns = rng.randint(1, 5), rng.randint(1, 12), rng.randint(1, 8)
    settings = {"max_attributes": k_p, "max_items": k_v, "max_turns": max_turns, "prune_rejected": prune}
    dataset = dataset_of(items, n_attributes)
    env = gym.make("MTAMCR-v0", dataset=dataset, actions="turn", simulated_user=user or "truthful", **settings)
    target = rng.randrange(len(items))
    opening = rng.choice(sorted(items[target]))
    model = SetModel(items, opening, prune, math.inf if user and user.errs else 0)
    obs, _ = env.reset(options={"target": target, "opening": opening})
    for turn in range(1, max_turns + 1):
        option, width = rng.randint(0, 1), max(k_p, k_v)
        pool = sorted(model.candidate_items() if option else model.candidate_attributes())
        anything = range(-1, max(len(items), n_attributes))
        choices = [rng.choice(pool if pool and rng.random() < 0.7 else anything) for _ in range(width)]
        legal = model.legal(option, choices, k_v if option else k_p)
        obs, reward, done, truncated, info = env.step({"option": option, "choices": np.array(choices)})

        rank = legal.index(target) + 1 if option and target in legal else 0
        if option:
            missed = legal[: rank - 1] if rank else legal
            model.rejected_items += missed
            expected = bool(rank) - 1e-4 * len(missed)
        else:
            truths = [attribute in items[target] for attribute in legal]
            replies = (
                list(map(user.reply, legal, truths, strict=False)) if user else [int(not truth) for truth in truths]
            )
            for attribute, reply in zip(legal, replies, strict=True):
                (model.accepted, model.rejected, model.skipped)[reply].append(attribute)
            expected = 1e-2 * replies.count(ACCEPTED) - 1e-4 * replies.count(REJECTED)

        assert listed(info["choices"]) == legal
        assert info["illegal"] == sum(choice >= 0 for choice in choices) - len(legal)
        assert reward == pytest.approx(expected) == info["reward_parts"].sum()
        assert (done, truncated, obs["turn"]) == (bool(rank) or turn == max_turns, False, turn)
        for name in ("accepted", "rejected", "skipped", "rejected_items"):
            assert listed(obs[name]) == getattr(model, name)
        assert env.unwrapped.candidate_items().tolist() == sorted(model.candidate_items())
        assert env.unwrapped.candidate_attributes().tolist() == sorted(model.candidate_attributes())
        assert (obs["n_items"], obs["n_attributes"]) == (
            len(model.candidate_items()),
            len(model.candidate_attributes()),
        )
        rebuilt = Conversations.from_observation(dataset.catalogue, env.unwrapped.rules, obs)
        assert rebuilt.candidate_items().tolist() == sorted(model.candidate_items())
        assert ("target" in info) == done
        if done:
            assert (info["is_success"], info["turns"], info["rank"]) == (bool(rank), turn, rank)
            break


@given(seed=st.integers(0, 2**32), allowed=st.integers(0, 3), prune=st.booleans())
def test_imagined_answers_within_an_allowance_of_errors(seed, allowed, prune):
    rng = random.Random(seed)
    items, n_attributes = random_items(rng)
    opening = min(items[0])
    rules = Rules(prune_rejected=prune, allowed_errors=allowed)
    real = imagined = Conversations.opened(dataset_of(items, n_attributes).catalogue, rules, [0], [[opening]])
    model, before = SetModel(items, opening, prune, allowed), real.rows.copy()
    for attribute in rng.sample(sorted(set(range(n_attributes)) - {opening}), min(n_attributes - 1, 6)):
        answer = rng.choice([ACCEPTED, REJECTED])
        imagined = imagined.imagine(ASK, [attribute], [answer])
        (model.accepted, model.rejected)[answer].append(attribute)
        assert imagined.candidate_items().tolist() == sorted(model.candidate_items())
    assert np.array_equal(real.rows, before)
