"""k-core filtering: drop rare users, items and attributes until all that remains meets every minimum."""

import numpy as np

from mtamcr_env.compiled import kernel
from mtamcr_env.data.catalogue import build_incidence_matrix


@kernel
def _peel_nodes(starts: np.ndarray, neighbours: np.ndarray, slack: np.ndarray, first_attribute: int) -> np.ndarray:
    """bool (n_nodes,): the nodes of a CSR graph that remain.

    `slack`, int64 (n_nodes, 2), is how many edges each node may lose: to users or items, and to attributes.
    """
    is_kept = (slack[:, 0] >= 0) & (slack[:, 1] >= 0)
    pending = list(np.flatnonzero(~is_kept))
    while pending:
        node = pending.pop()
        column = int(node >= first_attribute)
        for neighbour in neighbours[starts[node] : starts[node + 1]]:
            slack[neighbour, column] -= 1
            if is_kept[neighbour] and slack[neighbour, column] < 0:
                is_kept[neighbour] = False
                pending.append(np.int64(neighbour))
    return is_kept


def compute_k_core_masks(
    pairs: np.ndarray, edges: np.ndarray, sizes: tuple[int, int, int], minimums: tuple[int, int, int]
) -> list[np.ndarray]:
    """Masks of the users, items and attributes that remain. Each drop can cause others, so they share one graph.

    Args:
        pairs: int32 (n, 2) rows of (user, item).
        edges: int32 (m, 2) rows of (item, attribute).
        sizes: The numbers of users, items and attributes.
        minimums: The fewest items of a user, users of an item, and items of an attribute.
    """
    n_users, n_items, _ = sizes
    first_attribute = n_users + n_items
    n_nodes = sum(sizes)
    offsets = np.array([0, n_users, first_attribute], np.int32)
    graph = build_incidence_matrix(np.concatenate([pairs + offsets[:2], edges + offsets[1:]]), (n_nodes, n_nodes))
    graph = graph + graph.T
    slack = np.zeros((n_nodes, 2), np.int64)
    slack[n_users:first_attribute, 1] = np.bincount(edges[:, 0], minlength=n_items)
    slack[:, 0] = np.diff(graph.indptr) - slack[:, 1] - np.repeat(minimums, sizes)
    slack[n_users:first_attribute, 1] -= 1
    return np.split(_peel_nodes(graph.indptr, graph.indices, slack, first_attribute), [n_users, first_attribute])
