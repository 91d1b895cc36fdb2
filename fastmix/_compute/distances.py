"""Pairwise distances, the smallest-ball search and annulus counts."""

import math

import numpy as np

from fastmix._compute.rows import copy_centered_rows, find_exact_origin, make_kernel_rows, round_up
from fastmix._kernels import distances
from fastmix._kernels.dialect import MAX_VECTOR_WIDTH
from fastmix._kernels.micro_tile import MIN_DOT_PRODUCT_COLUMNS
from fastmix._runtime.launch import Workload, run_kernel
from fastmix._utils.types import Array

CACHE_BLOCK_BYTES = 1 << 18  # For the centers and for the rows, so both fit in a core's cache
MAX_SELECTION_VALUES = 1 << 20  # Distances held in memory at once
SUBSAMPLE_ROWS = 4096  # Sufficient for an approximate ranking of the centers
# The data's squared extent, in squared radii, up to which float32 changes a distance by less than
# 1.2e-4 of a radius.
MAX_FLOAT32_SQUARED_EXTENT = 1e6


def compute_squared_distances(
    X: Array, Y: Array, x_indices: Array | None = None, y_indices: Array | None = None
) -> Array:
    """Return the squared distances from rows of `X` to rows of `Y`, which must share a dtype."""
    grid, block_count, block_cost = _make_block_grid(X, Y, x_indices, y_indices)
    out = np.empty((grid.centers.n, grid.rows.n), X.dtype)
    layout = distances.compute_pairwise_layout(
        X.shape[1], grid.centers_per_block, grid.rows_per_block, MAX_VECTOR_WIDTH
    )
    workload = Workload(block_count, block_cost, n_reals=layout.n_reals, n_ints=layout.n_ints)
    job = distances.PairwiseJob(grid, out)
    run_kernel(distances.write_pairwise_distances, job, X.dtype, workload)
    return out


def count_rows_in_balls(
    X: Array, center_indices: Array | None, row_indices: Array | None, squared_radius: float
) -> Array:
    """Count the rows strictly within the radius of each center. None selects all rows of `X`."""
    grid, block_count, block_cost = _make_block_grid(X, X, center_indices, row_indices)
    layout = distances.compute_ball_count_layout(
        X.shape[1], grid.centers_per_block, MAX_VECTOR_WIDTH
    )
    workload = Workload(
        block_count, block_cost, n_reals=layout.n_reals, n_ints=layout.n_ints, n_sums=grid.centers.n
    )
    job = distances.BallCountJob(grid, squared_radius, is_symmetric=center_indices is row_indices)
    return run_kernel(distances.count_ball_rows, job, X.dtype, workload)


def compute_squared_radii(
    X: Array, center_indices: Array, row_indices: Array | None, m: int
) -> Array:
    """Return the squared radius of the smallest ball around each center that contains `m` rows."""
    row_count = len(X) if row_indices is None else len(row_indices)
    batch_size = max(4, MAX_SELECTION_VALUES // row_count)
    squared_radii = np.empty(len(center_indices))
    for start in range(0, len(center_indices), batch_size):
        batch = slice(start, start + batch_size)
        squared_distances = compute_squared_distances(X, X, center_indices[batch], row_indices)
        squared_distances.partition(m - 1, axis=1)
        squared_radii[batch] = squared_distances[:, m - 1]
    return squared_radii


def find_smallest_ball(
    X: Array, m: int, row_indices: Array, center_indices: Array
) -> tuple[int, float]:
    """Return the center and squared radius of the smallest ball that contains `m` of the rows.

    Ties go to the lowest center index. Counting is much cheaper than selection, so each iteration
    computes exact radii for a few centers only. It then counts the rows within the best radius of
    every remaining candidate, and discards the candidates with fewer than `m`.
    """
    improvement_factor = 1 + math.sqrt(np.finfo(X.dtype).eps)
    candidates = center_indices
    if len(row_indices) > 4 * SUBSAMPLE_ROWS > 16 * len(candidates):
        subsample = row_indices[:: len(row_indices) // SUBSAMPLE_ROWS]
        subsample_m = max(1, m * len(subsample) // len(row_indices))
        batch = candidates[[compute_squared_radii(X, candidates, subsample, subsample_m).argmin()]]
    else:
        batch = candidates[:: math.isqrt(len(candidates))]
    best_squared_radius, best_center = math.inf, -1
    while len(candidates):
        previous_squared_radius = best_squared_radius
        squared_radii = compute_squared_radii(X, batch, row_indices, m)
        best_squared_radius, best_center = min(
            (best_squared_radius, best_center),
            *zip(squared_radii.tolist(), batch.tolist(), strict=True),
        )
        is_remaining = ~np.isin(candidates, batch)
        if best_squared_radius == 0:  # Only a lower index can replace the best center.
            is_remaining &= candidates < best_center
        if best_squared_radius * improvement_factor < previous_squared_radius:
            counts = _bound_ball_counts(X, candidates, row_indices, best_squared_radius)
            order = np.argsort(-counts, kind="stable")
            candidates = candidates[order[(is_remaining & (counts >= m))[order]]]
        else:
            candidates = candidates[is_remaining]
        batch = candidates[: max(1, math.isqrt(len(candidates)))]
    return best_center, best_squared_radius


def _bound_ball_counts(
    X: Array, center_indices: Array, row_indices: Array, squared_radius: float
) -> Array:
    """Return upper bounds on the ball counts. Use float32, which is twice as fast, where safe."""
    if (
        X.dtype != np.float32
        and len(center_indices) > SUBSAMPLE_ROWS
        and len(X) <= 2 * len(row_indices)
    ):
        origin = X[center_indices[0]]
        extents = np.maximum(X.max(axis=0) - origin, origin - X.min(axis=0))
        if (
            1e-20 < squared_radius < 1e20
            and extents @ extents < MAX_FLOAT32_SQUARED_EXTENT * squared_radius
        ):
            X = copy_centered_rows(X, None, origin, np.dtype(np.float32))
    precision = np.finfo(X.dtype)
    limit = squared_radius * (1 + 2 * math.sqrt(precision.eps)) + float(precision.tiny)
    return count_rows_in_balls(X, center_indices, row_indices, limit)


def count_rows_in_annuli(
    X: Array, center: Array, start: float, step: float, annulus_count: int
) -> Array | None:
    """Return the row count of each annulus, or None if any distance is not finite."""
    d = X.shape[1]
    job = distances.AnnulusJob(make_kernel_rows(X, center), start, step, annulus_count)
    layout = distances.compute_annulus_layout(d, MAX_VECTOR_WIDTH)
    workload = Workload(
        len(X),
        item_cost=10 * d + 60,
        granularity=MAX_VECTOR_WIDTH,
        n_reals=layout.n_reals,
        n_ints=layout.n_ints,
        n_sums=annulus_count + 1,
    )
    sums = run_kernel(distances.count_annulus_rows, job, X.dtype, workload)
    return None if np.isnan(sums[-1]) else sums[:-1].astype(np.int64)


def _make_block_grid(
    X: Array, Y: Array, x_indices: Array | None, y_indices: Array | None
) -> tuple[distances.BlockGrid, int, float]:
    """Return a grid of square cache blocks, the number of blocks and the cost of one."""
    d = X.shape[1]
    origin = (
        find_exact_origin(Y.dtype, *([Y] if X is Y else [Y, X]))
        if d >= MIN_DOT_PRODUCT_COLUMNS
        else np.zeros(d, Y.dtype)
    )
    centers, rows = make_kernel_rows(X, origin, x_indices), make_kernel_rows(Y, origin, y_indices)
    block_size = round_up(min(512, CACHE_BLOCK_BYTES // (d * X.itemsize) + 1))
    block_center_count = max(1, min(block_size, centers.n))
    block_count = -(-centers.n // block_size) * -(-rows.n // block_size)
    block_cost = min(block_size, rows.n + 1) * ((block_center_count + 8) * (d + 8))
    return distances.BlockGrid(centers, rows, block_size, block_size), block_count, block_cost
