"""Play a conversation with random open actions, and print it."""

import sys

import gymnasium as gym

env = gym.make("mtamcr_env:MTAMCR-v0", dataset=sys.argv[1] if len(sys.argv) > 1 else "demo", render_mode="human")
env.action_space.seed(0)
observation, info = env.reset(seed=0)
terminated = False
while not terminated:
    action = env.action_space.sample(mask=observation["action_mask"])
    observation, reward, terminated, truncated, info = env.step(action)
print({name: info[name] for name in ("is_success", "turns", "rank", "hdcg")})
