"""CoCHPL's encoder and heads."""

import torch
from torch import Tensor, nn

from cochpl_agent.cochpl.settings import CoCHPLSettings
from cochpl_agent.networks.attention import apply_attention
from cochpl_agent.networks.encoder import GraphEncoder
from cochpl_agent.networks.features import STATE_FEATURES
from cochpl_agent.networks.inputs import PolicyInput, Shortlist
from cochpl_agent.networks.layers import (
    HEAD_COUNT,
    HIDDEN_SIZE,
    NO_VALUE,
    ChoiceHead,
    NodeEmbeddings,
    build_mlp,
)
from cochpl_agent.priors.embeddings import Embeddings

STATE_SIZE = HIDDEN_SIZE + STATE_FEATURES


class OptionHeads(nn.Module):
    """One option's advantage, feedback predictor and termination function."""

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.advantage = ChoiceHead(STATE_SIZE, dimensions)
        self.feedback = ChoiceHead(STATE_SIZE, dimensions)
        self.termination = build_mlp(STATE_SIZE)


class OptionCritic(nn.Module):
    """States have shape (n, STATE_SIZE), and values and probabilities of choices (n, choices)."""

    def __init__(self, embeddings: Embeddings, settings: CoCHPLSettings) -> None:
        super().__init__()
        self.temperature = settings.temperature
        self.nodes = NodeEmbeddings(embeddings, settings.train_embeddings)
        self.convolutions = GraphEncoder(embeddings.dimensions, settings.convolution)
        self.attention = nn.MultiheadAttention(HIDDEN_SIZE, HEAD_COUNT, batch_first=True)
        self.value = build_mlp(STATE_SIZE)
        self.ask = OptionHeads(embeddings.dimensions)
        self.recommend = OptionHeads(embeddings.dimensions)

    def get_heads(self, option: int) -> OptionHeads:
        return (self.ask, self.recommend)[option]

    def encode_states(self, inputs: PolicyInput) -> Tensor:
        """Graph convolutions, attention over the accepted attributes and their mean; then the state's features."""
        tokens, packing = self.convolutions(inputs, self.nodes)
        mean = packing.average(apply_attention(self.attention, tokens, packing))
        return torch.cat(
            [self.attention.out_proj(mean), inputs.state], dim=1
        )  # it is linear, so it may follow the mean

    def compute_choice_values(self, option: int, state: Tensor, shortlist: Shortlist) -> Tensor:
        """Q_U: the shared value of the state, plus the option's advantage of each choice."""
        head = self.get_heads(option).advantage
        values = self.value(state) + head(state, head.project_choices(self.nodes.embed_shortlist(shortlist)))
        return torch.where(shortlist.present, values, NO_VALUE)

    def compute_option_value(self, choice_values: Tensor) -> Tensor:
        """Q_O: the softmax-weighted mean of Q_U over the shortlist."""
        if not self.temperature:
            return choice_values.amax(dim=1)
        return (choice_values * (choice_values / self.temperature).softmax(dim=1)).sum(dim=1)

    def predict_acceptance(self, option: int, state: Tensor, shortlist: Shortlist) -> Tensor:
        """f: the probability that the user accepts each choice."""
        head = self.get_heads(option).feedback
        return head(state, head.project_choices(self.nodes.embed_shortlist(shortlist))).sigmoid()

    def compute_termination(self, option: int, state: Tensor) -> Tensor:
        """beta: the probability that the option's chain ends in this state."""
        return self.get_heads(option).termination(state).squeeze(1).sigmoid()
