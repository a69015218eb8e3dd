"""Play the `-v0` environments with fixed actions. `trajectories.npz` holds this output from release 0.1.0."""

import gymnasium
import numpy as np

import mtamcr_env  # noqa: F401

USERS = ("truthful", "skip:0.2", "wrong:0.1")
STEP_INFO_KEYS = ("place", "illegal", "choices", "answers", "reward_parts")
CASES = {
    f"{actions}/{user}/{split}/{'pruned' if prune_rejected else 'unpruned'}": {
        "actions": actions,
        "simulated_user": user,
        "split": split,
        "prune_rejected": prune_rejected,
    }
    for actions in ("choice", "turn")
    for user in USERS
    for split, prune_rejected in (("train", True), ("test", True), ("train", False))
}


def sample_action(env, observation, random):
    """A random action that is illegal about one time in twenty."""
    if "action_mask" in observation:
        if random.random_sample() < 0.05:
            return random.randint(21)
        return random.choice(np.flatnonzero(observation["action_mask"]))
    option = random.randint(2)
    pool = env.unwrapped.candidate_items() if option else env.unwrapped.candidate_attributes()
    selected = random.permutation(pool)[: random.randint(1, 11)]
    choices = np.full(10, -1)
    choices[: len(selected)] = selected
    if random.random_sample() < 0.05:
        choices[0] = random.randint(60)
    return {"option": option, "choices": choices}


def record_trajectory(settings, step_count=300, dataset="demo"):
    """Each observation field, reward, ending and `info` value of `step_count` steps, stacked by key."""
    env = gymnasium.make("MTAMCR-v0", dataset=dataset, **settings)
    random = np.random.RandomState(0)  # its stream is frozen across NumPy releases
    observation, _ = env.reset(seed=7 if settings["split"] == "train" else 0)
    steps = []
    for _ in range(step_count):
        step = {f"before.{key}": value for key, value in observation.items()}
        observation, reward, terminated, _, info = env.step(sample_action(env, observation, random))
        step |= {"reward": reward, "terminated": terminated, "target": info["target"] if terminated else -1}
        steps.append(step | {key: info[key] for key in STEP_INFO_KEYS})
        if terminated:
            observation, _ = env.reset()
    return {key: np.array([step[key] for step in steps]) for key in steps[0]}
