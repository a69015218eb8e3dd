"""Time the text environment: `python examples/text_env_speed.py lastfm`.

The actions are recorded first, so that only `reset` and `step` are timed.
"""

import sys
import time

from mtamcr_env.envs.text import TextEnv

STEP_COUNT = 5000


def play_steps(env, select_action):
    env.reset(seed=0)
    actions = []
    for step in range(STEP_COUNT):
        actions.append(select_action(step))
        if env.step(actions[-1])[2]:
            env.reset()
    return actions


dataset = sys.argv[1] if len(sys.argv) > 1 else "demo"
for shortlists in (True, False):
    recorder = TextEnv(dataset=dataset, shortlists=shortlists)
    actions = play_steps(recorder, lambda _, recorder=recorder: recorder.sample_random_action())
    env = TextEnv(dataset=dataset, shortlists=shortlists)
    started = time.process_time()
    play_steps(env, actions.__getitem__)
    print(f"shortlists={shortlists}: {STEP_COUNT / (time.process_time() - started):,.0f} steps per CPU-second")
