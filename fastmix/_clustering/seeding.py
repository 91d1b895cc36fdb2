"""Seeding by k-means++ (Arthur and Vassilvitskii) and LocalSearch++ (Lattanzi and Sohler)."""

import math
from functools import partial
from typing import Any

import numpy as np

from fastmix._clustering.partition import (
    Partition,
    assign_block,
    convert_to_points,
    draw_indices,
    take_unsorted_rows,
)
from fastmix._clustering.sparse_source import is_sparse
from fastmix._clustering.tuning import KMEANS_TUNING
from fastmix._compute.centers import create_cost_function
from fastmix._compute.distances import compute_squared_distances
from fastmix._compute.nearest import SCAN_ALL, SCAN_UNASSIGNED, CenterState
from fastmix._compute.sparse import compute_sparse_distances
from fastmix._data.base import Block, Source
from fastmix._data.inputs import collect_weights
from fastmix._utils.types import Array


def run_kmeans_plus_plus(source: Source, k: int, rng: np.random.Generator) -> Array:
    """Return k centers with exactly the k-means++ distribution, in few passes over `source`.

    Each pass draws a batch by stale distances, and rejection sampling corrects for them.
    """
    weights = collect_weights(source)
    first_index = draw_indices(np.ones(source.n_rows) if weights is None else weights, 1, rng)
    centers = new_centers = convert_to_points(source.take_rows(first_index))
    squared_distances, new_indices = np.full(source.n_rows, np.inf), first_index
    while (missing_count := k - len(centers)) > 0:
        new_distances = source.map_blocks(partial(_compute_nearest_squares, new_centers))
        np.minimum(squared_distances, np.concatenate(list(new_distances)), out=squared_distances)
        squared_distances[new_indices] = 0
        scores = squared_distances if weights is None else squared_distances * weights
        draw_count = min(4 * len(centers), 2 * missing_count, KMEANS_TUNING.max_seeding_draws) + 8
        row_indices = draw_indices(scores, draw_count, rng)
        if len(row_indices) == 0:  # Every row already coincides with a center.
            return centers[np.arange(k) % len(centers)]
        candidates = take_unsorted_rows(source, row_indices)
        accepted = _accept_candidates(candidates, squared_distances[row_indices], rng)
        accepted = accepted[:missing_count]
        new_centers, new_indices = convert_to_points(candidates[accepted]), row_indices[accepted]
        centers = np.concatenate([centers, new_centers])
    return centers


def run_local_search(source: Source, centers: Array, rng: np.random.Generator) -> Partition:
    """Repeatedly draw a row, and swap it for the best center if that lowers the inertia.

    Update `centers` in place, and return their exact partition of the rows.
    """
    k, shifts = len(centers), np.zeros(len(centers))
    partition = Partition(source, CenterState(centers, shifts))
    labels, _, second_distances = partition.assignment
    point = np.empty((1, source.n_columns))
    point_partition = Partition(source, CenterState(point, np.zeros(1)))
    point_distances = point_partition.assignment.nearest_distances
    compute_costs_with_point = create_cost_function(
        partition.assignment, partition.weights, k, point_distances
    )

    def measure_distances(new_point: Array) -> Array:
        point[:] = new_point
        point_partition.assign_rows(SCAN_ALL)
        return point_distances

    partition.assign_rows(SCAN_ALL)
    inertias = partition.compute_costs().inertias
    for _ in range(math.ceil(KMEANS_TUNING.local_search_steps_per_center * k)):
        if not inertias.any():
            break
        row_index = partition.draw_member(draw_indices(inertias, 1, rng)[0], rng)
        candidate = convert_to_points(source.take_rows(np.array([row_index])))
        measure_distances(candidate)
        new_inertias, removal_costs = compute_costs_with_point()
        removed = int(removal_costs.argmin())
        if removal_costs[removed] < (inertias - new_inertias).sum():
            # Only the rows with either center among their two nearest can change.
            limits = 1.001 * second_distances
            is_affected = point_distances <= limits
            is_affected |= measure_distances(centers[removed]) <= limits
            labels[np.flatnonzero(is_affected)] = -1
            shifts[:], shifts[removed], centers[removed] = 0, np.inf, candidate[0]
            partition.assign_rows(SCAN_UNASSIGNED)
            inertias = partition.compute_costs().inertias
    return partition


def _accept_candidates(
    candidates: Any, squared_distances: Array, rng: np.random.Generator
) -> list[int]:
    """Accept each candidate with probability current / stale squared distance.

    `squared_distances` holds the stale values, and is updated in place after each acceptance.
    """
    if is_sparse(candidates):
        pairwise_distances = compute_sparse_distances(candidates, candidates.toarray())
    else:
        pairwise_distances = compute_squared_distances(candidates, candidates)
    accepted: list[int] = []
    for i, threshold in enumerate(squared_distances * rng.random(len(squared_distances))):
        if squared_distances[i] > threshold:
            accepted.append(i)
            np.minimum(squared_distances, pairwise_distances[i], out=squared_distances)
    return accepted


def _compute_nearest_squares(centers: Array, block: Block) -> Array:
    return np.square(assign_block(centers, block)[0].nearest_distances)
