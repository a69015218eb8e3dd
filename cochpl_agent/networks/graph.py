"""The dynamic graph of a state: the user, the best candidate items, and their accepted and candidate attributes.

A user-item edge has the weight `sigmoid(score)` and an item-attribute edge 1, normalised as `D^-1/2 A D^-1/2`.
"""

from typing import NamedTuple

import numpy as np

from cochpl_agent.priors.embeddings import Embeddings
from cochpl_agent.summary import CandidateSummary
from mtamcr_env.compiled import float_kernel, int64
from mtamcr_env.data.catalogue import Catalogue, CatalogueIndex
from mtamcr_env.rules.settings import ACCEPTED, REJECTED

_EXCLUDED = -1


class Graphs(NamedTuple):
    """The graphs of n states, as one edge list. A token is an accepted attribute.

    Each graph's nodes are its user, its tokens in order of acceptance, its items, and the other attributes.

    Attributes:
        node_starts: int64 of shape (n + 1,): where each graph's nodes start.
        node_ids: Each node's row of `Embeddings.nodes`.
        edge_starts: Where each graph's edges start.
        edge_items, edge_neighbors, edge_weights: Each undirected edge once: its item's node, its other node, and its
            normalised weight.
        token_counts: The number of tokens of each graph.
    """

    node_starts: np.ndarray
    node_ids: np.ndarray
    edge_starts: np.ndarray
    edge_items: np.ndarray
    edge_neighbors: np.ndarray
    edge_weights: np.ndarray
    token_counts: np.ndarray


class Aggregates(NamedTuple):
    """The first convolution's input for the items and the tokens: a node's weighted neighbours, then its own vector.

    Attributes:
        items: Shape (n, graph_items, 2 * dimensions).
        tokens: Shape (tokens of all graphs, 2 * dimensions).
        adjacency: Between tokens and items, shape (n, most tokens, graph_items).
    """

    items: np.ndarray
    tokens: np.ndarray
    adjacency: np.ndarray


@float_kernel
def _build_graphs(
    index: CatalogueIndex, summary: CandidateSummary, graph_items: int, item_offset: int, attribute_offset: int
) -> Graphs:
    count = len(summary.user)
    starts = index.item_starts
    edge_capacity = 0
    for row in range(count):
        for item in summary.items[row, :graph_items]:
            if item >= 0:
                edge_capacity += 1 + int64(starts[item + 1] - starts[item])
    node_ids = np.empty(edge_capacity + count * (1 + summary.answers.shape[2]), np.int64)
    degrees = np.zeros(len(node_ids), np.float32)
    node_starts = np.zeros(count + 1, np.int64)
    edge_starts = np.zeros(count + 1, np.int64)
    token_counts = np.zeros(count, np.int64)
    edge_items = np.empty(edge_capacity, np.int64)
    edge_neighbors = np.empty(edge_capacity, np.int64)
    edge_weights = np.empty(edge_capacity, np.float32)
    attribute_nodes = np.zeros(index.n_attributes, np.int64)  # valid if past the current user's node
    node = edge = 0
    for row in range(count):
        user_node = node
        node_ids[node] = summary.user[row] if summary.user[row] >= 0 else item_offset - 1
        node += 1
        for answer in range(3):
            for attribute in summary.answers[row, answer]:
                if attribute >= 0 and answer == ACCEPTED:
                    node_ids[node] = attribute_offset + attribute
                    attribute_nodes[attribute] = node
                    token_counts[row] += 1
                    node += 1
                elif attribute >= 0:
                    attribute_nodes[attribute] = _EXCLUDED
        first_item_node = node
        for item in summary.items[row, :graph_items]:
            if item >= 0:
                node_ids[node] = item_offset + item
                node += 1
        for rank in range(node - first_item_node):
            item = summary.items[row, rank]
            edge_items[edge] = first_item_node + rank
            edge_neighbors[edge] = user_node
            edge_weights[edge] = 1 / (1 + np.exp(-max(summary.item_scores[row, rank], -30)))
            edge += 1
            for position in range(np.uint64(starts[item]), np.uint64(starts[item + 1])):
                attribute = index.item_attributes[position]
                if attribute_nodes[attribute] == _EXCLUDED:
                    continue
                if attribute_nodes[attribute] <= user_node:
                    node_ids[node] = attribute_offset + attribute
                    attribute_nodes[attribute] = node
                    node += 1
                edge_items[edge] = first_item_node + rank
                edge_neighbors[edge] = attribute_nodes[attribute]
                edge_weights[edge] = 1
                edge += 1
        for answer in range(REJECTED, 3):
            for attribute in summary.answers[row, answer]:
                if attribute >= 0:
                    attribute_nodes[attribute] = 0
        node_starts[row + 1] = node
        edge_starts[row + 1] = edge
    for position in range(edge):
        degrees[edge_items[position]] += edge_weights[position]
        degrees[edge_neighbors[position]] += edge_weights[position]
    for position in range(edge):
        edge_weights[position] /= np.sqrt(degrees[edge_items[position]] * degrees[edge_neighbors[position]])
    return Graphs(
        node_starts,
        node_ids[:node],
        edge_starts,
        edge_items[:edge],
        edge_neighbors[:edge],
        edge_weights[:edge],
        token_counts,
    )


def build_graphs(catalogue: Catalogue, embeddings: Embeddings, summary: CandidateSummary, graph_items: int) -> Graphs:
    """The graph of each state of `summary`, with its best `graph_items` items."""
    return _build_graphs(catalogue.index, summary, graph_items, *embeddings.node_offsets)


@float_kernel
def _fill_aggregates(graphs: Graphs, nodes: np.ndarray, aggregates: Aggregates) -> None:
    items, tokens, adjacency = aggregates
    width = np.uint64(nodes.shape[1])
    first_token = 0
    for row in range(len(graphs.token_counts)):
        first_token_node = graphs.node_starts[row] + 1
        token_count = graphs.token_counts[row]
        for token in range(token_count):
            token_id = graphs.node_ids[first_token_node + token]
            for d in range(width):
                tokens[first_token + token, width + d] = nodes[token_id, d]
        for edge in range(graphs.edge_starts[row], graphs.edge_starts[row + 1]):
            rank = np.uint64(graphs.edge_items[edge] - first_token_node - token_count)
            item_id = np.uint64(graphs.node_ids[graphs.edge_items[edge]])
            neighbor_id = np.uint64(graphs.node_ids[graphs.edge_neighbors[edge]])
            weight = graphs.edge_weights[edge]
            for d in range(width):
                items[row, rank, d] += weight * nodes[neighbor_id, d]
            token = graphs.edge_neighbors[edge] - first_token_node
            if token < 0:  # the edge to the user, of which each item has one
                for d in range(width):
                    items[row, rank, width + d] = nodes[item_id, d]
            elif token < token_count:
                adjacency[row, token, rank] = weight
                for d in range(width):
                    tokens[np.uint64(first_token + token), d] += weight * nodes[item_id, d]
        first_token += token_count


def aggregate_neighbors(graphs: Graphs, nodes: np.ndarray, graph_items: int) -> Aggregates:
    """The first sum over each node's neighbours. It needs no gradient while the vectors `nodes` are frozen."""
    count = len(graphs.token_counts)
    width = 2 * nodes.shape[1]
    aggregates = Aggregates(
        items=np.zeros((count, graph_items, width), np.float32),
        tokens=np.zeros((graphs.token_counts.sum(), width), np.float32),
        adjacency=np.zeros((count, graphs.token_counts.max(initial=1), graph_items), np.float32),
    )
    _fill_aggregates(graphs, nodes, aggregates)
    return aggregates
