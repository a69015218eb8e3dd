"""Register the text environment with GEM, and play it through GEM's vector environment and wrappers.

gem-llm 0.1.0 declares Python 3.12 at most. docs/text.md says how to install it.
"""

import gem
from gem.wrappers.episode_tracking_wrapper import EpisodeTrackingWrapper

from mtamcr_env.envs.text import TextEnv


class GemConversation(gem.Env):
    def __init__(self, seed=None, **settings):
        self.env = TextEnv(**settings)
        self.initial_seed = seed  # gem.make_vec gives each copy its own

    def reset(self, seed=None):
        seed = self.initial_seed if seed is None else seed
        self.initial_seed = None
        return self.env.reset(seed=seed)

    def step(self, action):
        return self.env.step(action)

    def sample_random_action(self):
        return f"\\boxed{{{self.env.sample_random_action()}}}"


gem.register("recommendation:MTAMCR-Demo-v0", GemConversation, dataset="demo")
envs = gem.make_vec(["recommendation:MTAMCR-Demo-v0"] * 4, wrappers=[EpisodeTrackingWrapper])
prompts, _ = envs.reset()
print(prompts[0])
rewards = []
for _ in range(100):
    # A language model would read `prompts` here.
    prompts, reward, terminated, _, _ = envs.step([env.unwrapped.sample_random_action() for env in envs.envs])
    rewards += reward[terminated].tolist()
print(f"{len(rewards)} conversations ended, {sum(value > 0.5 for value in rewards)} with success")
