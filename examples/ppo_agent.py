"""A trainable agent of one's own: single-file PPO on `gym.make_vec`, in the manner of CleanRL.

mtamcr benchmark --agents examples.ppo_agent:PPOAgent fixed-rule --datasets demo --episodes 3000 --out runs/ppo
"""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

from cochpl_agent import Settings, TrainableAgent, Training
from mtamcr_env import ASK, RECOMMEND, Conversations, Turns


@dataclass(frozen=True)
class PPOSettings(Settings):
    num_envs: int = 64
    num_steps: int = 8
    update_epochs: int = 8
    learning_rate: float = 0.01
    clip_coef: float = 0.2


class PPOAgent(TrainableAgent):
    """Action 0 lists the most popular candidates. Action 1 + a asks about attribute a and the policy's next best."""

    settings_type = PPOSettings

    def create_model(self) -> None:
        torch.manual_seed(self.seed)
        self.model = nn.ModuleDict(
            {
                "state": nn.Sequential(nn.Linear(3, 32), nn.Tanh(), nn.Linear(32, 2)),  # list logit, value
                "attribute": nn.Linear(1, 1),
            }
        )
        self.popularity = 1 + self.dataset.history.sum(axis=0)

    def observe(self, conversations: Conversations) -> tuple[torch.Tensor, ...]:
        """State features, how evenly each attribute splits the candidates, the legal attributes, the best list."""
        weights = conversations.compute_item_masks() * self.popularity  # (n, n_items)
        attribute_masks = conversations.compute_attribute_masks()  # (n, n_attributes)
        probabilities = weights / weights.sum(axis=1, keepdims=True).clip(min=1)
        share = probabilities @ conversations.catalogue.matrix
        top = torch.from_numpy(probabilities).topk(min(conversations.rules.max_items, weights.shape[1]))
        counts = np.count_nonzero(weights, axis=1)
        state = np.column_stack(
            [top.values.sum(dim=1), np.log1p(counts) / 5, conversations.turn / self.rules.max_turns]
        )
        features = (torch.tensor(array, dtype=torch.float32) for array in (state, 16 * share * (1 - share)))
        return *features, torch.from_numpy(attribute_masks), top.indices.masked_fill(top.values == 0, -1)

    def compute_policy(self, state, evenness, attribute_masks) -> tuple[Categorical, torch.Tensor]:
        list_logit, value = self.model["state"](state).unbind(dim=1)
        logits = self.model["attribute"](evenness[..., None])[..., 0] + evenness
        ask_logits = logits.masked_fill(~attribute_masks, -1e9).log_softmax(dim=1).masked_fill(~attribute_masks, -1e9)
        return Categorical(logits=torch.cat([list_logit[:, None], ask_logits], dim=1)), value

    def build_turns(self, conversations: Conversations, policy: Categorical, actions, items) -> Turns:
        logits = policy.logits.scatter(1, actions[:, None], 1.0)[:, 1:]  # the selected attribute comes first
        best = logits.topk(min(conversations.rules.max_attributes, logits.shape[1]))
        questions = best.indices.masked_fill(best.values < -1e8, -1).numpy()
        turns = Turns.empty(conversations)
        ask_mask = actions.numpy() > 0
        turns.option[:] = np.where(ask_mask, ASK, RECOMMEND)
        turns.choices[ask_mask, : questions.shape[1]] = questions[ask_mask]
        turns.choices[~ask_mask, : items.shape[1]] = items.numpy()[~ask_mask]
        return turns

    @torch.no_grad()
    def act(self, conversations: Conversations) -> Turns:
        *features, items = self.observe(conversations)
        policy, _ = self.compute_policy(*features)
        actions = torch.where(policy.probs[:, 0] >= 0.5, 0, 1 + policy.logits[:, 1:].argmax(dim=1))
        return self.build_turns(conversations, policy, actions, items)

    def fit(self, training: Training) -> dict:
        settings = self.settings
        self.create_model()
        optimizer = torch.optim.Adam(self.model.parameters(), settings.learning_rate)
        envs = gym.make_vec(
            "mtamcr_env:MTAMCR-v0",
            settings.num_envs,
            dataset=self.dataset,
            actions="turn",
            rewards="turns",
            autoreset_mode="SameStep",
            simulated_user=training.simulated_user,
            **{
                name: getattr(self.rules, name)
                for name in ("max_attributes", "max_items", "max_turns", "prune_rejected")
            },
        )
        envs.reset(seed=self.seed)
        episodes = updates = 0
        while episodes < training.episodes:
            rollout = []
            with torch.no_grad():
                for _ in range(settings.num_steps):
                    conversations = envs.get_conversations()
                    *features, items = self.observe(conversations)
                    policy, values = self.compute_policy(*features)
                    actions = policy.sample()
                    turns = self.build_turns(conversations, policy, actions, items)
                    _, rewards, done, _, _ = envs.step(turns._asdict())
                    outcome = torch.tensor(rewards, dtype=torch.float32), torch.from_numpy(done)
                    rollout.append((*features, actions, policy.log_prob(actions), values, *outcome))
                *features, actions, log_probs, values, rewards, done = map(torch.stack, zip(*rollout, strict=True))
                returns = torch.zeros_like(rewards)
                next_return = self.compute_policy(*self.observe(envs.get_conversations())[:-1])[1]
                for step in reversed(range(settings.num_steps)):
                    returns[step] = next_return = rewards[step] + next_return * ~done[step]
                advantages = (returns - values).flatten()
                advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

            for _ in range(settings.update_epochs):
                policy, new_values = self.compute_policy(*(tensor.flatten(0, 1) for tensor in features))
                ratio = (policy.log_prob(actions.flatten()) - log_probs.flatten()).exp()
                clipped = ratio.clamp(1 - settings.clip_coef, 1 + settings.clip_coef)
                policy_loss = -torch.minimum(ratio * advantages, clipped * advantages).mean()
                loss = policy_loss + (new_values - returns.flatten()).square().mean()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                updates += 1
            episodes += int(done.sum())
            training.log({"episodes": episodes, "loss": loss.item()})
        return {"episodes": episodes, "updates": updates}

    def weights(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy() for name, tensor in self.model.state_dict().items()}

    def load_weights(self, weights: dict[str, np.ndarray]) -> None:
        self.create_model()
        self.model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
