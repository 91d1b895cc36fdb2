"""k-means initialization (section 4 of the paper): seeding, then a search by center swaps."""

import numpy as np

from fastmix._clustering.lloyd import LloydSolver
from fastmix._clustering.partition import Partition, create_source
from fastmix._clustering.seeding import run_kmeans_plus_plus, run_local_search
from fastmix._clustering.swaps import run_relaxed_lloyd, run_swap_search
from fastmix._clustering.tuning import KMEANS_TUNING
from fastmix._data.array import ArraySource
from fastmix._data.base import Source
from fastmix._data.sampling import compute_sample_size, draw_sample
from fastmix._data.validation import DataSummary
from fastmix._utils.progress import ProgressEvent, report_progress
from fastmix._utils.types import Array


def find_initial_centers(
    summary: DataSummary, solver: LloydSolver, max_iter: int, rng: np.random.Generator
) -> Array:
    """Return nearly converged centers, whose inertia is at most that of the seeds.

    `solver` works on all rows. It usually ends assigned to the result, which saves a pass.
    """
    tuning, source, k = KMEANS_TUNING, summary.source, len(solver.centers)
    report_progress(ProgressEvent("seeding"))
    if not source.in_memory:
        stream_sample_size = compute_sample_size(
            tuning.min_stream_sample_rows, tuning.sample_rows_per_center, k, source.n_columns
        )
        source = ArraySource(draw_sample(summary, stream_sample_size, rng)[1])
        solver = LloydSolver(source, k)
    seeds = run_kmeans_plus_plus(source, k, rng)
    if k == 1:
        return seeds
    partition = run_local_search(source, seeds, rng)
    sample_size = max(tuning.min_sample_rows, tuning.sample_rows_per_center * k)
    if source.n_rows <= 1.5 * sample_size:
        return run_swap_search(solver, seeds, max_iter, rng)
    if (seed_inertia := partition.compute_costs().inertias.sum()) == 0:
        return seeds
    sample = _draw_importance_sample(partition, seed_inertia, sample_size, rng)
    del partition  # Frees the per-row state before the solver allocates its own.
    centers = run_swap_search(LloydSolver(sample, k), seeds, max_iter, rng)
    run_relaxed_lloyd(solver, centers, max_iter, tuning.fine_tol)
    return solver.centers.copy() if solver.assign_exactly() <= seed_inertia else seeds


def _draw_importance_sample(
    partition: Partition, inertia: float, size: int, rng: np.random.Generator
) -> Source:
    """Draw about `size` weighted rows, whose inertia estimates that of all rows for any centers.

    Distant rows and small clusters are oversampled, so that the search cannot overlook them.
    """
    (labels, distances, _), weights = partition.assignment, partition.weights
    cluster_weights = np.bincount(labels, weights)
    with np.errstate(divide="ignore"):
        cluster_terms = np.where(cluster_weights > 0, 1 / cluster_weights / len(cluster_weights), 0)
    scores = np.square(distances, dtype=np.float64)
    scores /= inertia
    scores += cluster_terms[labels]
    scores *= size / 2 if weights is None else weights * (size / 2)
    row_indices = np.flatnonzero(rng.random(len(scores)) < scores)
    sample_weights = (1 if weights is None else weights[row_indices]) / scores[row_indices].clip(
        max=1
    )
    return create_source(partition.source.take_rows(row_indices), sample_weights)
