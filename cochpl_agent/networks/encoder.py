"""The graph encoder: two PyTorch Geometric convolutions over the dynamic graph."""

import sys
import warnings
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cochpl_agent.networks.inputs import PolicyInput
from cochpl_agent.networks.layers import HIDDEN_SIZE, NodeEmbeddings, Packing
from mtamcr_env.errors import MtamcrError, check_name
from mtamcr_env.rules.settings import ACCEPTED

if sys.version_info >= (3, 15):
    raise MtamcrError(
        "This agent needs torch-geometric, which does not run on Python 3.15 yet: use a Python 3.14 environment "
        "(uv venv --python 3.14), or the planner."
    )
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "`torch.jit.script`")  # torch-geometric calls it on import; nothing here runs it
    from torch_geometric.data import Batch
    from torch_geometric.nn import GraphConv, conv

SHORT_NAMES = {"gat": "GATConv", "gcn": "GCNConv", "sage": "SAGEConv", "graphsage": "SAGEConv"}


def build_convolution(name: str, input_size: int) -> Any:
    """The layer of `torch_geometric.nn.conv` called `name`, from `input_size` to `HIDDEN_SIZE` channels."""
    layers = {layer: getattr(conv, layer) for layer in conv.__all__}
    usable = [
        layer
        for layer, layer_type in layers.items()
        if _get_required_parameters(layer_type) == ["in_channels", "out_channels"]
        and _get_required_parameters(layer_type.forward) == ["self", "x", "edge_index"]
    ]
    name = SHORT_NAMES.get(name.lower(), name)
    check_name("convolution", name, usable)
    return layers[name](input_size, HIDDEN_SIZE)


def _get_required_parameters(function: Any) -> list[str]:
    return [
        name
        for name, parameter in signature(function).parameters.items()
        if parameter.default is parameter.empty and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]


class GraphEncoder(nn.Module):
    """Encodes the accepted attributes of each state, as packed tokens of size `HIDDEN_SIZE`.

    Args:
        dimensions: The size of the node embeddings.
        convolution: The name of a PyTorch Geometric layer.
    """

    def __init__(self, dimensions: int, convolution: str = "GraphConv") -> None:
        super().__init__()
        self.first = build_convolution(convolution, dimensions)
        self.second = build_convolution(convolution, HIDDEN_SIZE)
        self.takes_weights = "edge_weight" in signature(self.first.forward).parameters

    def forward(self, inputs: PolicyInput, nodes: NodeEmbeddings) -> tuple[Tensor, Packing]:
        packing = Packing(inputs.graphs.token_counts, inputs)
        if type(self.first) is GraphConv:
            return self.encode_fused(inputs, nodes, packing), packing
        return self.encode_batch(build_batch(inputs, nodes)), packing

    def encode_batch(self, batch: Batch) -> Tensor:
        """Both layers on the whole graphs."""
        weights = {"edge_weight": batch.edge_weight} if self.takes_weights else {}
        hidden = self.first(batch.x, batch.edge_index, **weights).relu()
        return self.second(hidden, batch.edge_index, **weights)[batch.is_token].relu()

    def encode_fused(self, inputs: PolicyInput, nodes: NodeEmbeddings, packing: Packing) -> Tensor:
        """What `encode_batch` gives for `GraphConv`, computing only the nodes that the tokens depend on."""
        items, tokens, adjacency = map(inputs.to_tensor, inputs.aggregates)
        if isinstance(nodes.table, nn.Parameter):
            items, tokens = aggregate_trainable(inputs, nodes, adjacency, packing)
        weight = torch.cat([self.first.lin_rel.weight, self.first.lin_root.weight], 1)
        items = functional.linear(items, weight, self.first.lin_rel.bias).relu_()
        tokens = functional.linear(tokens, weight, self.first.lin_rel.bias).relu_()
        return (self.second.lin_rel(packing.pack(adjacency @ items)) + self.second.lin_root(tokens)).relu_()


def aggregate_trainable(
    inputs: PolicyInput, nodes: NodeEmbeddings, adjacency: Tensor, packing: Packing
) -> tuple[Tensor, Tensor]:
    """`Aggregates.items` and `Aggregates.tokens` from the trained table of `nodes`, with gradients."""
    graphs = inputs.graphs
    state_count, _, graph_items = adjacency.shape
    item_offset, attribute_offset = inputs.agent.embeddings.node_offsets
    owners = np.repeat(np.arange(state_count), np.diff(graphs.edge_starts))
    ranks = graphs.edge_items - (graphs.node_starts[:-1] + 1 + graphs.token_counts)[owners]
    first_edges = np.searchsorted(owners * graph_items + ranks, np.arange(state_count * graph_items))
    neighbors = functional.embedding_bag(
        inputs.to_tensor(graphs.node_ids[graphs.edge_neighbors]),
        nodes.table,
        inputs.to_tensor(first_edges),
        mode="sum",
        per_sample_weights=inputs.to_tensor(graphs.edge_weights),
    )
    # A missing item reads an arbitrary row, which `adjacency` weighs by 0.
    items = nodes(inputs.to_tensor(inputs.summary.items[:, :graph_items] + item_offset))
    accepted = inputs.summary.answers[:, ACCEPTED]
    tokens = nodes(inputs.to_tensor(accepted[accepted >= 0] + attribute_offset))
    return torch.cat([neighbors.view_as(items), items], 2), torch.cat([packing.pack(adjacency @ items), tokens], 1)


def build_batch(inputs: PolicyInput, nodes: NodeEmbeddings) -> Batch:
    """The graphs of `inputs`, with `x`, `edge_index`, `edge_weight`, `batch`, `ptr` and the mask `is_token`."""
    graphs = inputs.graphs
    owners = np.repeat(np.arange(len(graphs.token_counts)), np.diff(graphs.node_starts))
    positions = np.arange(len(owners)) - graphs.node_starts[owners]
    edges = np.stack([graphs.edge_items, graphs.edge_neighbors])
    arrays = {
        "edge_index": np.hstack([edges, edges[::-1]]),
        "edge_weight": np.tile(graphs.edge_weights, 2),
        "batch": owners,
        "ptr": graphs.node_starts,
        "is_token": (positions > 0) & (positions <= graphs.token_counts[owners]),
    }
    tensors = {name: inputs.to_tensor(array) for name, array in arrays.items()}
    return Batch(x=nodes(inputs.to_tensor(graphs.node_ids)), **tensors)
