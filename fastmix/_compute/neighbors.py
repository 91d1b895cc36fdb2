"""The nearest neighbors of each row among the other rows."""

import numpy as np

from fastmix._compute.rows import round_up
from fastmix._kernels import neighbors
from fastmix._kernels.dialect import MAX_VECTOR_WIDTH
from fastmix._runtime.launch import Workload, run_kernel
from fastmix._utils.types import Array


def find_nearest_neighbors(X: Array, neighbor_count: int) -> tuple[Array, Array]:
    """Return the indices and squared distances of each row's neighbors, the nearest first.

    `neighbor_count` must be below the row count. The search is fastest if the first column has
    the largest variance.
    """
    n, d = X.shape
    order = np.argsort(X[:, 0], kind="stable")
    columns = np.full((d, round_up(n, MAX_VECTOR_WIDTH)), np.nan, X.dtype)
    columns[:, :n] = X[order].T
    indices = np.empty((n, neighbor_count), np.int64)
    squared_distances = np.empty((n, neighbor_count), X.dtype)
    job = neighbors.NeighborJob(
        columns, columns.shape[1], n, d, neighbor_count, indices, squared_distances
    )
    workload = Workload(n, item_cost=n * d + 1000 * neighbor_count, n_reals=MAX_VECTOR_WIDTH)
    run_kernel(neighbors.write_nearest_neighbors, job, X.dtype, workload)
    ranks = np.argsort(order)
    return order[indices[ranks]], squared_distances[ranks]
