"""Export the planner's conversations as chat-format JSON Lines, for supervised fine-tuning.

    python examples/export_conversations.py [DATASET] [OUTPUT] [COUNT]

Each line is one conversation. The user messages are the observations of the text environment with
`incremental=True`, and the assistant messages are the planner's turns, so a tuned model can play that environment.
"""

import json
import sys
from pathlib import Path

from cochpl_agent import Planner
from mtamcr_env.envs.text import TextEnv

dataset, output, count = [*sys.argv[1:], *["demo", "conversations.jsonl", "200"][len(sys.argv) - 1 :]]

# The conversations are on `train` pairs, so the planner's prior must not be fitted on them: a teacher that has
# memorised the targets would make guesses that nothing in the prompt explains.
planner = Planner(dataset, prior="history")
planner.fit()
env = TextEnv(dataset=dataset, split="train", incremental=True, scorer=planner.prior)

success_count = 0
with Path(output).open("x", encoding="utf-8") as file:
    for episode in range(int(count)):
        prompt, _ = env.reset(seed=0 if episode == 0 else None)
        messages = []
        terminated = False
        while not terminated:
            turns = planner.act(env.get_conversations())
            action = env.codec.format_action(int(turns.option[0]), turns.choices[0])
            messages += [{"role": "user", "content": prompt}, {"role": "assistant", "content": action}]
            prompt, _, terminated, _, info = env.step(action)
        success_count += info["is_success"]
        file.write(json.dumps({"messages": messages}, ensure_ascii=False) + "\n")
print(f"Wrote {count} conversations to {output}; {success_count} found the target.")
