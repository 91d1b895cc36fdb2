"""A search for lower k-means minima that adds centers and removes others (after Fritzke)."""

import math
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastmix._clustering.lloyd import LloydSolver
from fastmix._clustering.partition import Partition, convert_to_points, take_unsorted_rows
from fastmix._clustering.tuning import KMEANS_TUNING
from fastmix._compute.nearest import estimate_row_cost
from fastmix._utils.progress import ProgressEvent, report_progress
from fastmix._utils.types import Array


class RelaxedLloydResult(NamedTuple):
    inertia: float
    iteration_count: int


def run_relaxed_lloyd(
    solver: LloydSolver, centers: Array, max_iter: int, tol: float, target_inertia: float = math.inf
) -> RelaxedLloydResult:
    """Iterate from `centers`, and leave the result in `solver.centers`.

    Stop when the relative gain is at most `tol`, or too small to reach `target_inertia`.
    """
    tuning, inertia, iteration_count = KMEANS_TUNING, math.inf, 0
    for step in islice(solver.iterate(centers, tuning.relaxation), max_iter):
        gain, inertia, iteration_count = inertia - step.inertia, step.inertia, iteration_count + 1
        if (
            gain <= tol * abs(inertia)
            or inertia - tuning.forecast_iterations * gain > target_inertia
        ):
            break
    solver.move_to_means()
    return RelaxedLloydResult(inertia, iteration_count)


def run_swap_search(
    solver: LloydSolver, centers: Array, max_iter: int, rng: np.random.Generator
) -> Array:
    """Return centers of lower inertia, after at least one move.

    A move is followed by another if its gain per iteration is sufficient, or within a small budget.
    A move without a clear gain makes the next one smaller.
    """
    tuning, k, source, enlarged = KMEANS_TUNING, len(centers), solver.source, solver
    swap_count = min(max(tuning.swap_count, int(tuning.swap_fraction * k)), k)
    row_cost = estimate_row_cost(k, source.n_columns, source.dtype.itemsize)
    iteration_budget = tuning.min_operation_budget / (source.n_rows * row_cost)
    run_relaxed_lloyd(solver, centers, max_iter, tuning.coarse_tol)
    best_inertia, best_centers = solver.assign_exactly(), solver.centers.copy()
    while best_inertia > 0:
        report_progress(ProgressEvent("seeding", value=best_inertia))
        if len(enlarged.centers) != k + swap_count:
            enlarged = LloydSolver(source, k + swap_count)
        assert solver.partition and enlarged.partition
        extra_centers = _propose_extra_centers(solver.partition, swap_count, rng)
        centers = np.concatenate([best_centers, extra_centers])
        growth = run_relaxed_lloyd(enlarged, centers, max_iter, tuning.coarse_tol)
        enlarged.assign_exactly()
        centers = _prune_centers(enlarged.partition, k)
        descent = run_relaxed_lloyd(solver, centers, max_iter, tuning.fine_tol, best_inertia)
        gain, iteration_count = 0.0, growth.iteration_count + descent.iteration_count
        if descent.inertia < best_inertia and (inertia := solver.assign_exactly()) < best_inertia:
            gain = 1 - inertia / best_inertia
            best_inertia, best_centers = inertia, solver.centers.copy()
        iteration_budget -= iteration_count
        swap_count = swap_count if gain > tuning.coarse_tol else 2 * swap_count // 3
        is_profitable = gain > tuning.min_gain_per_iteration * iteration_count
        if swap_count == 0 or not (is_profitable or iteration_budget > 0):
            break
        solver.set_centers(best_centers)
    return best_centers


def _propose_extra_centers(partition: Partition, count: int, rng: np.random.Generator) -> Array:
    """Return a new center in each of `count` high-inertia clusters.

    Each lies toward a row that is drawn in proportion to its weighted squared distance.
    """
    inertias = partition.compute_costs().inertias
    scores = inertias * rng.uniform(KMEANS_TUNING.min_jitter, 1, len(inertias))
    clusters = np.argsort(-scores)
    clusters = clusters[np.arange(count) % np.count_nonzero(scores)]
    row_indices = np.array([partition.draw_member(cluster, rng) for cluster in clusters])
    rows = convert_to_points(take_unsorted_rows(partition.source, row_indices))
    parent_centers = partition.state.centers[clusters]
    # In high dimensions a row is far from all others, so a center on it would form a singleton.
    step_fraction = min(1, KMEANS_TUNING.split_distance / rows.shape[1] ** 0.5)
    return parent_centers + (rows - parent_centers) * step_fraction


def _prune_centers(partition: Partition, k: int) -> Array:
    """Return k centers, after removing those whose rows cost the least to reassign."""
    centers, removal_costs = partition.state.centers, partition.compute_costs().removal_costs
    is_kept = np.ones(len(centers), bool)
    for _ in range(len(centers) - k):
        removed_index = np.flatnonzero(is_kept)[removal_costs[is_kept].argmin()]
        is_kept[removed_index] = False
        # The removed center's cost assumed that its nearest neighbor remains.
        offsets = centers - centers[removed_index]
        squared_distances = np.einsum("ij,ij->i", offsets, offsets)
        removal_costs[np.where(is_kept, squared_distances, np.inf).argmin()] = np.inf
    return centers[is_kept]
