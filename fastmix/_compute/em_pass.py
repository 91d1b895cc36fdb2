"""The wrapper of the fused EM kernel: sizing a job, running it, and converting its sums."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from fastmix._compute.rows import make_kernel_rows, round_up
from fastmix._compute.sufficient_statistics import (
    SCATTER_DIAGONAL,
    SCATTER_FULL,
    SCATTER_NONE,
    SCATTER_POOLED,
    SufficientStatistics,
)
from fastmix._kernels.density import PackedComponents
from fastmix._kernels.dialect import INSTRUCTION_SETS, MAX_REGISTER_WIDTH, MAX_VECTOR_WIDTH
from fastmix._kernels.em import run_em_pass
from fastmix._kernels.em_job import (
    E_STEP_BATCH_REGISTERS,
    SCALAR_SUM_COUNT,
    EMJob,
    EMScratchLayout,
    compute_em_layout,
)
from fastmix._kernels.em_job import RowOutputs as RowOutputs
from fastmix._kernels.missing_values import MissingValueModel
from fastmix._kernels.student import (
    FAMILY_GAUSSIAN,
    FAMILY_STUDENT,
    STUDENT_SUM_COUNT,
    ComponentFamily,
)
from fastmix._runtime import backends
from fastmix._runtime.launch import Workload, run_kernel
from fastmix._utils.types import Array

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

# The size of a cache block: half of a per-core cache, which is larger where registers are wider.
CACHE_BLOCK_REGISTERS = 8192

# A responsibility below exp(cutoff) times the row's maximum is zero, so the M-step skips the row.
DEFAULT_LOG_CUTOFF = -18.0  # Negligible in a fit
ROUNDING_LOG_CUTOFF = -60.0  # Below the rounding error of float64
UNDERFLOW_LOG_CUTOFF = -700.0  # Near the smallest normal float64

NO_OUTPUTS = RowOutputs(None, None, None, None, None, 0)
NO_MISSING_VALUES = MissingValueModel(None, 0)
GAUSSIAN_FAMILY = ComponentFamily(FAMILY_GAUSSIAN, None, None, 0)

# EM repeats passes of equal size, and on small samples their Python overhead is significant.
_compute_cached_layout = lru_cache(maxsize=256)(compute_em_layout)


class PackedMixture(NamedTuple):
    """A mixture converted to the precision of one pass."""

    origin: Array  # (d,), subtracted from the rows and the means
    components: PackedComponents
    log_density_offset: float
    n_triangular_products: int  # Per row, in the E-step
    typical_missing_count: float = 0.0  # Per row, for the cost estimate


def make_row_outputs(n_components: int, **arrays: Array) -> RowOutputs:
    """Return `RowOutputs` with `arrays` in the fields of the same names, and None elsewhere."""
    return RowOutputs._make([*map(arrays.get, RowOutputs._fields[:-1]), n_components])


def compute_cluster_statistics(
    X: Array,
    labels: Array | None,
    approximate_means: Array,
    scatter_type: int,
    *,
    row_indices: Array | None = None,
    weights: Array | None = None,
) -> SufficientStatistics:
    """Return the statistics of the rows of `X` per label, excluding the label -1.

    The sums are taken about `approximate_means`, of shape (k, d), to limit cancellation.
    If `labels` is None, all rows belong to cluster 0.
    """
    origin = approximate_means[0].astype(X.dtype)
    with np.errstate(all="ignore"):  # The caller reports non-finite values.
        means = np.ascontiguousarray(approximate_means - origin, X.dtype)
        components = PackedComponents(len(means), means, None, None, None, None, None, None, 0)
        rows = make_kernel_rows(X, origin, row_indices)
        job = EMJob(
            rows=rows,
            weights=weights,
            model=components,
            family=GAUSSIAN_FAMILY,
            labels=labels,
            missing_model=NO_MISSING_VALUES,
            outputs=NO_OUTPUTS,
            log_responsibility_cutoff=0.0,
            log_density_offset=0.0,
            scatter_type=scatter_type,
            block_row_count=choose_block_row_count(rows.n, X, len(means), scatter_type),
        )
        statistics, _ = run_em_job(job, PackedMixture(origin, components, 0.0, 0))
    if X.dtype == FLOAT32 and not 1e-20 < abs(statistics.scatter).max() < 1e30:
        return compute_cluster_statistics(  # float32 may have underflowed or overflowed.
            X.astype(FLOAT64),
            labels,
            approximate_means,
            scatter_type,
            row_indices=row_indices,
            weights=weights,
        )
    return statistics


def choose_block_row_count(n_rows: int, X: Array, k: int, scatter_type: int) -> int:
    """Return the rows per cache block for a pass over `n_rows` rows of `X` with `k` components."""
    register_bytes = INSTRUCTION_SETS[backends.get_backend().instruction_set][0]
    register_width = max(32, register_bytes) // X.itemsize
    if scatter_type == SCATTER_NONE:
        return round_up(min(n_rows, E_STEP_BATCH_REGISTERS * register_width))
    cache_capacity = CACHE_BLOCK_REGISTERS * register_width // (X.shape[1] + k + 4)
    # Large k needs a long block, so that each component has several panels of its own rows in it.
    min_row_count = (64 if X.shape[1] < 4 * k else 32) * register_width
    target_row_count = min(cache_capacity, max(128 * register_width, 32 * k))
    return round_up(min(n_rows, max(min_row_count, target_row_count)))


def estimate_imputation_cost(k: int, dense_count: int, d: int, m: float) -> float:
    """Return the multiply-adds per row that `m` missing values add to a pass."""
    return k * 10 * d + dense_count * (min(d, 8 * m) * d + 16 * m * m + m**3)


def estimate_workload(job: EMJob, mixture: PackedMixture) -> Workload:
    """Return the cost per row of `job`, in multiply-adds, and the sizes of its buffers."""
    k, d, m = job.model.k, job.rows.d, mixture.typical_missing_count
    n_scatter_matrices = {SCATTER_FULL: k, SCATTER_POOLED: 1}.get(job.scatter_type, 0)
    n_triangles = mixture.n_triangular_products + n_scatter_matrices
    cost = k * (4 * d + 30) + n_triangles * d * d / 2 + 10 * d
    cost += 20 * k * (job.family.code == FAMILY_STUDENT)
    if m:
        cost += estimate_imputation_cost(k, mixture.n_triangular_products, d, m)
    row_cost = cost * mixture.origin.itemsize / 8
    layout = get_max_layout(job)
    return Workload(
        job.rows.n, row_cost, MAX_VECTOR_WIDTH, layout.n_reals, layout.n_ints, layout.n_sums
    )


def run_em_job(job: EMJob, mixture: PackedMixture) -> tuple[SufficientStatistics, bool]:
    """Run `job`. Return its statistics, and whether all input values and sums were finite."""
    dtype = mixture.origin.dtype
    sums = run_kernel(run_em_pass, job, dtype, estimate_workload(job, mixture))
    log_likelihood, entropy, finite_check = sums[:SCALAR_SUM_COUNT].tolist()
    is_finite = finite_check == 0 and (dtype == FLOAT64 or bool(np.isfinite(sums).all()))
    scatter_type, student_sums = job.scatter_type, None
    if scatter_type == SCATTER_NONE:
        total_weight = job.rows.n if job.weights is None else _sum_weights(job)
        counts = np.empty(0)
        means = scatter = np.empty((0, 0))
    else:
        counts, means, scatter = _center_moments(job, sums)
        total_weight, means = counts.sum(), means + mixture.origin
        if job.family.code == FAMILY_STUDENT:
            student_sums = np.zeros((STUDENT_SUM_COUNT, len(counts), job.rows.d + 1))
            values = sums[get_max_layout(job).student_sums :].reshape(STUDENT_SUM_COUNT, -1)
            student_sums[:, :, job.family.observed_count], total_weight = values, values[0].sum()
        if scatter_type == SCATTER_POOLED and len(counts) == 1:
            scatter_type = SCATTER_FULL  # The pooled scatter of one component is its own.
    log_likelihood += job.log_density_offset * total_weight
    statistics = SufficientStatistics(
        counts, means, scatter, scatter_type, log_likelihood, entropy, student_sums
    )
    return statistics, is_finite


def _center_moments(job: EMJob, sums: Array) -> tuple[Array, Array, Array]:
    """Convert the kernel's `sums` to counts, means minus the origin, and scatter about them."""
    k, d, layout = job.model.k, job.rows.d, get_max_layout(job)
    counts = sums[layout.counts : layout.first_moments]
    first_moments = sums[layout.first_moments : layout.second_moments].reshape(k, d)
    second_moments = sums[layout.second_moments : layout.student_sums]
    mean_shifts = first_moments / np.maximum(counts, 1e-300)[:, None]
    means = mean_shifts + np.asarray(job.model.means)
    if job.scatter_type == SCATTER_DIAGONAL:
        return counts, means, second_moments.reshape(k, d) - first_moments * mean_shifts
    if job.scatter_type == SCATTER_POOLED:
        correction = first_moments.T @ means
    else:
        correction = first_moments[:, :, None] * means[:, None, :]
    scatter = second_moments.reshape(-1, layout.padded_d, layout.padded_d)[:, :d, :d] - correction
    return counts, means, np.where(_get_lower_triangle_mask(d), scatter, scatter.mT)


def get_max_layout(job: EMJob) -> EMScratchLayout:
    """Return the layout of `job` at the maximum widths, whose sizes suffice for every build."""
    missing_model = job.missing_model
    return _compute_cached_layout(
        job.model.k,
        job.rows.d,
        job.scatter_type,
        job.block_row_count,
        missing_model.max_missing_count,
        int(missing_model.precisions is not None),
        job.family.code,
        MAX_VECTOR_WIDTH,
        MAX_REGISTER_WIDTH,
    )


def _sum_weights(job: EMJob) -> float:
    weights, indices = np.asarray(job.weights), job.rows.indices
    return (weights if indices is None else weights.take(np.asarray(indices))).sum()


@cache
def _get_lower_triangle_mask(d: int) -> Array:
    return np.tri(d, dtype=bool)
