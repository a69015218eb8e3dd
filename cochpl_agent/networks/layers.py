"""The layers that the graph agents are built from."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cochpl_agent.networks.features import CHOICE_FEATURES
from cochpl_agent.networks.inputs import PolicyInput, Shortlist
from cochpl_agent.priors.embeddings import Embeddings
from mtamcr_env.rules.settings import ASK, RECOMMEND

HIDDEN_SIZE = 100
HEAD_COUNT = 4
NO_VALUE = -1e4  # of a missing choice, or of an option with no choice


class Packing:
    """Where the tokens of all states, packed in one matrix, belong. Linear layers then spend nothing on padding.

    Args:
        counts: The number of tokens of each state.
        inputs: Gives the device.
    """

    def __init__(self, counts: np.ndarray, inputs: PolicyInput) -> None:
        self.counts = counts
        self.mask = np.arange(counts.max(initial=1)) < counts[:, None]
        self.shape = self.mask.shape
        self.to_tensor = inputs.to_tensor
        self.positions = self.to_tensor(np.flatnonzero(self.mask))

    @property
    def attention_bias(self) -> Tensor:
        """Added to attention scores of shape (states, most tokens), it hides the padding."""
        return self.to_tensor(~self.mask * np.float32(-1e9))

    def pad(self, tokens: Tensor) -> Tensor:
        """(tokens, size) to (states, most tokens, size)."""
        padded = tokens.new_zeros(self.shape[0] * self.shape[1], tokens.shape[1])
        return padded.index_copy_(0, self.positions, tokens).view(*self.shape, tokens.shape[1])

    def pack(self, padded: Tensor) -> Tensor:
        """The inverse of `pad`."""
        return padded.flatten(0, 1).index_select(0, self.positions)

    def average(self, tokens: Tensor) -> Tensor:
        """The mean token of each state, or zero if it has none."""
        offsets = self.to_tensor(np.cumsum(self.counts) - self.counts)
        return functional.embedding_bag(self.to_tensor(np.arange(len(tokens))), tokens, offsets, mode="mean")


def build_mlp(input_size: int, output_size: int = 1, hidden_size: int = HIDDEN_SIZE) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_size, hidden_size), nn.ReLU(inplace=True), nn.Linear(hidden_size, output_size))


class NodeEmbeddings(nn.Module):
    """The table `Embeddings.nodes`: frozen and left out of the state dict, or `trainable`."""

    table: Tensor

    def __init__(self, embeddings: Embeddings, trainable: bool = False) -> None:
        super().__init__()
        self.dimensions = embeddings.dimensions
        if trainable:
            self.table = nn.Parameter(torch.tensor(embeddings.nodes))
        else:
            self.register_buffer("table", torch.from_numpy(embeddings.nodes), persistent=False)

    def forward(self, node_ids: Tensor) -> Tensor:
        return functional.embedding(node_ids, self.table)

    def embed_shortlist(self, shortlist: Shortlist) -> Tensor:
        """Each choice's vector, then its features."""
        return torch.cat([self(shortlist.node_ids), shortlist.features], dim=-1)


class ChoiceHead(nn.Module):
    """A hidden layer over a state and a choice, split so that each half is computed once.

    Attributes and items have different features, so a head that serves both has `kind_count=2` sets of weights.
    """

    def __init__(self, state_size: int, dimensions: int, kind_count: int = 1) -> None:
        super().__init__()
        self.state = nn.Linear(state_size, HIDDEN_SIZE)
        self.vector = nn.Linear(dimensions, HIDDEN_SIZE, bias=False)
        self.features = nn.ModuleList(nn.Linear(CHOICE_FEATURES, HIDDEN_SIZE) for _ in range(kind_count))
        self.out = nn.Linear(HIDDEN_SIZE, 1)

    def project_choices(self, choices: Tensor, kind: int = 0) -> Tensor:
        """The choice's half of the hidden layer, from `NodeEmbeddings.embed_shortlist`."""
        features: Any = self.features[kind]
        return functional.linear(choices, torch.cat([self.vector.weight, features.weight], 1), features.bias)

    def forward(self, state: Tensor, projected: Tensor) -> Tensor:
        """One number for each of the `projected` choices, which have shape (..., choices, HIDDEN_SIZE)."""
        return self.out((self.state(state).unsqueeze(-2) + projected).relu_()).squeeze(-1)


class DuelingHead(nn.Module):
    """One Q for all actions: the attribute shortlist, then the item shortlist."""

    def __init__(self, state_size: int, dimensions: int) -> None:
        super().__init__()
        self.value = build_mlp(state_size)
        self.advantage = ChoiceHead(state_size, dimensions, kind_count=2)

    def forward(self, states: Tensor, inputs: PolicyInput, nodes: NodeEmbeddings) -> Tensor:
        """`states` has shape (n, interests, size). An action's value is its largest over the interests."""
        shortlists = [inputs.get_shortlist(option) for option in (ASK, RECOMMEND)]
        projected = [
            self.advantage.project_choices(nodes.embed_shortlist(shortlist), kind)
            for kind, shortlist in enumerate(shortlists)
        ]
        values = self.value(states) + self.advantage(states, torch.cat(projected, dim=1)[:, None])
        present = torch.cat([shortlist.present for shortlist in shortlists], dim=1)
        return torch.where(present, values.amax(dim=1), NO_VALUE)
