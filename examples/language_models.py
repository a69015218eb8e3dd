"""Score a language model as the agent and as the user, on a few conversations.

MTAMCR_LLM_BASE_URL=http://127.0.0.1:8080/v1 python examples/language_models.py MODEL
"""

import sys

from cochpl_agent import Planner, Training
from mtamcr_bench.llm import ChatClient, LanguageModelAgent, LanguageModelUser
from mtamcr_env import evaluate

DATASET = "ml-100k"
USER_EPISODES = 10
AGENT_EPISODES = 5
model = sys.argv[1]

planner = Planner(DATASET, prior="history")
planner.fit(Training(simulated_user="human"))
user = LanguageModelUser(ChatClient(model, max_tokens=8, concurrency=1))
for name, simulated_user in (("truthful user", "truthful"), ("language-model user", user)):
    results = evaluate(planner, DATASET, episodes=USER_EPISODES, simulated_user=simulated_user, batch_size=1)
    print(f"Planner, {name}: {results}")
print(f"Yes, no, unsure: {user.answer_counts[1]} if the target has the attribute, {user.answer_counts[0]} if not")
print(user.client.usage, flush=True)

agent = LanguageModelAgent(DATASET, model=model, max_tokens=48, repair_attempts=0, concurrency=1)
agent.fit()
print(f"Language-model agent: {evaluate(agent, DATASET, episodes=AGENT_EPISODES, batch_size=1)}")
print(agent.get_usage())
