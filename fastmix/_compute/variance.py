"""The largest variance in any direction, by Lanczos iteration."""

from collections.abc import Callable

import numpy as np
lazy from scipy.linalg.lapack import dstev

from fastmix._compute.em_pass import compute_cluster_statistics
from fastmix._compute.rows import copy_centered_rows
from fastmix._compute.sufficient_statistics import SCATTER_DIAGONAL, SCATTER_FULL
from fastmix._kernels import power
from fastmix._kernels.dialect import MAX_VECTOR_WIDTH
from fastmix._runtime.launch import Workload, run_kernel
from fastmix._utils.types import Array

# Up to this width, forming the scatter matrix once costs less than one data pass per iteration.
MAX_EXPLICIT_SCATTER_COLUMNS = 768
MAX_LANCZOS_ITERATIONS = 300
# For any spectrum, at most this fraction of random start vectors misses the tolerance.
FAILURE_PROBABILITY = 0.01


def compute_max_variance(X: Array, row_indices: Array | None = None) -> tuple[float, Array]:
    """Return the largest eigenvalue of the rows' covariance, and its eigenvector.

    Both are NaN if any value is not finite.
    """
    d = X.shape[1]
    first_rows = X[:64] if row_indices is None else X[row_indices[:64]]
    approximate_mean = np.sort(first_rows, axis=0)[[len(first_rows) // 2]].astype(np.float64)
    is_explicit = d <= MAX_EXPLICIT_SCATTER_COLUMNS
    scatter_type = SCATTER_FULL if is_explicit else SCATTER_DIAGONAL
    statistics = compute_cluster_statistics(
        X, None, approximate_mean, scatter_type, row_indices=row_indices
    )
    scatter = statistics.scatter[0]
    if not np.isfinite(scatter).all():
        return np.nan, np.full(d, np.nan)
    # The operator is normalized by its trace, so that no square overflows or underflows.
    trace = float(scatter.trace() if is_explicit else scatter.sum()) or 1.0
    total_variance = trace / statistics.counts[0]
    if is_explicit:  # Iterations are cheap here, so converge to full accuracy.
        fraction, direction = _run_lanczos(
            lambda vector: scatter @ vector / trace, d, tolerance=1e-7
        )
        return fraction * total_variance, direction
    # Each iteration is memory-bound, so use float32 where the squares are within its range.
    dtype = np.dtype(np.float32 if 1e-20 < scatter.max() < 1e30 else np.float64)
    centered_rows = copy_centered_rows(X, row_indices, statistics.means[0], dtype)
    layout = power.compute_power_iteration_layout(d, MAX_VECTOR_WIDTH)
    workload = Workload(
        len(centered_rows), item_cost=8 * d, granularity=4, n_reals=layout.n_reals, n_sums=d
    )

    def multiply_vector(vector: Array) -> Array:
        job = power.PowerIterationJob(centered_rows, d, vector.astype(dtype))
        return run_kernel(power.multiply_by_scatter, job, dtype, workload) / trace

    fraction, direction = _run_lanczos(multiply_vector, d, tolerance=1e-3)
    return fraction * total_variance, direction


def _run_lanczos(
    multiply_vector: Callable[[Array], Array], d: int, tolerance: float
) -> tuple[float, Array]:
    """Return the largest eigenvalue and its eigenvector, to a relative `tolerance`.

    A small residual shows only that some eigenvalue is near the estimate. The coefficient of a
    larger one starts at about 1 / √d, is multiplied by the Lanczos polynomial's value there, and
    cannot exceed 1. So the iteration stops once that value makes a larger eigenvalue improbable
    (van Dorsselaer, Hochstenbach and van der Vorst).
    """
    max_iterations = min(d, MAX_LANCZOS_ITERATIONS)
    basis = np.empty((max_iterations, d))
    diagonal, off_diagonal = np.zeros(max_iterations), np.zeros(max_iterations)
    vector = np.random.default_rng(0).standard_normal(d)
    for i in range(max_iterations):
        basis[i] = vector / np.linalg.norm(vector)
        krylov_basis = basis[: i + 1]
        vector = multiply_vector(basis[i])
        diagonal[i] = vector @ basis[i]
        for _ in range(2):  # The second orthogonalization removes the rounding error of the first.
            vector -= (krylov_basis @ vector) @ krylov_basis
        off_diagonal[i] = np.linalg.norm(vector)
        tridiagonal = diagonal[: i + 1], off_diagonal[: max(i, 1)]
        ritz_values = dstev(*tridiagonal, compute_v=False)[0]
        with np.errstate(all="ignore"):  # Infinite or NaN once the Krylov subspace is invariant
            differences = ritz_values[-1] * (1 + tolerance) - ritz_values
            log_polynomial = np.log(differences / off_diagonal[: i + 1]).sum()
        if not log_polynomial < np.log(d**0.5 / FAILURE_PROBABILITY):
            break
    return max(float(ritz_values[-1]), 0.0), dstev(*tridiagonal)[1][:, -1] @ krylov_basis
