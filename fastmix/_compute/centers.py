"""The update step of k-means, and the per-cluster costs that rank swaps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmix._compute.nearest import Assignment, CenterState
from fastmix._kernels import centers
from fastmix._runtime.launch import Workload, create_launcher
from fastmix._utils.types import Array


class CenterUpdate(NamedTuple):
    """Totals over the clusters."""

    squared_shift: float
    between_squares: float  # The weighted squared distances from the means to the data's mean
    squared_norm: float


class ClusterCosts(NamedTuple):
    inertias: Array  # (k,)
    removal_costs: Array  # (k,) the increase in inertia if the rows move to their second center


def create_center_updater(state: CenterState, data_mean: Array) -> Callable[[float], CenterUpdate]:
    """Return a function that moves the centers by a given multiple of the way to their means."""
    (k, d), relaxation_buffer = state.centers.shape, np.ones(1)
    job = centers.CenterUpdateJob(
        state.centers, state.cluster_sums, state.shifts, data_mean, relaxation_buffer, d
    )
    workload = Workload(k, item_cost=40 * d, n_sums=len(CenterUpdate._fields))
    launch = create_launcher(centers.update_centers, job, state.centers.dtype, workload)

    def update_centers(relaxation: float) -> CenterUpdate:
        relaxation_buffer[0] = relaxation
        return CenterUpdate(*launch().tolist())

    return update_centers


def create_cost_function(
    assignment: Assignment,
    weights: Array | None,
    k: int,
    candidate_distances: Array | None = None,
) -> Callable[[], ClusterCosts]:
    """Return a function that sums the current costs of `assignment`, which must be exact.

    With `candidate_distances`, they are the costs after adding that center.
    """
    job = centers.ClusterCostJob(*assignment, candidate_distances, weights)
    workload = Workload(len(assignment.labels), item_cost=100, n_sums=2 * k)
    dtype = assignment.nearest_distances.dtype
    launch = create_launcher(centers.sum_cluster_costs, job, dtype, workload)
    return lambda: ClusterCosts(*launch().reshape(k, 2).T)
