"""The nearest-neighbor graph of a sample, and its totals between groups of rows."""

from typing import NamedTuple

import numpy as np

from fastmix._compute.neighbors import find_nearest_neighbors
from fastmix._utils.types import Array

NEIGHBOR_COUNT = 15
BANDWIDTH_RANK = 8  # A row's bandwidth is its distance to this neighbor.
MAX_GRAPH_DIMENSIONS = 32  # Later coordinates hardly discriminate, and only slow the search.
MAX_COORDINATE = 1e15  # Keeps squared distances finite in float32
MIN_EDGE_WEIGHT = 1e-6  # Gives every row a positive degree


class NeighborGraph(NamedTuple):
    neighbors: Array  # (n, neighbor_count) row indices
    edge_weights: Array  # (n, neighbor_count)
    log_radii: Array  # (n,) the log of each row's bandwidth, which falls as the density rises

    def sum_edge_weights(self, labels: Array, group_count: int) -> Array:
        """Return the symmetric matrix of total edge weights between the groups in `labels`."""
        pairs = labels[:, None] * group_count + labels[self.neighbors]
        totals = np.bincount(pairs.ravel(), self.edge_weights.ravel(), group_count**2)
        directed_totals = totals.reshape(group_count, group_count)
        return directed_totals + directed_totals.T


def build_neighbor_graph(X: Array, weights: Array, is_outlier: Array) -> NeighborGraph:
    """Join each row to its neighbors, with a Gaussian kernel of the smaller of two bandwidths.

    An edge is thus weak across a gap, and also from a sparse region into a dense one. The rows
    in the mask `is_outlier` get strong edges, so that they join the nearest cluster early.
    """
    X = X[:, :MAX_GRAPH_DIMENSIONS].clip(-MAX_COORDINATE, MAX_COORDINATE)
    neighbor_count = min(NEIGHBOR_COUNT, len(X) - 1)
    neighbors, squared_distances = find_nearest_neighbors(X.astype(np.float32), neighbor_count)
    squared_distances = squared_distances.astype(np.float64)
    squared_radii = squared_distances[:, min(BANDWIDTH_RANK, neighbor_count) - 1] + 1e-30
    squared_bandwidths = np.minimum(squared_radii[:, None], squared_radii[neighbors])
    edge_weights = np.exp(-2 * np.minimum(squared_distances / squared_bandwidths, 50))
    edge_weights[is_outlier] = 1
    edge_weights = (edge_weights + MIN_EDGE_WEIGHT) * np.minimum(
        weights[:, None], weights[neighbors]
    )
    return NeighborGraph(neighbors, edge_weights, np.log(squared_radii) / 2)
