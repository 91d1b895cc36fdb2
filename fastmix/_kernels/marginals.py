"""Marginal densities of a mixture at its own draws, for many patterns of missing values.

With precision P, missing columns M and g = P z, the observed values of z have the squared
Mahalanobis distance z · g - g[M] · inverse(P[M, M]) · g[M]. So the cost of a pattern is quadratic
in its number of missing columns, m, and not in d. In this file, a lane is a component.
"""

from typing import NamedTuple

from fastmix._kernels.density import LOG_2PI, apply_softmax
from fastmix._kernels.dialect import (
    MAX_REAL,
    VECTOR_WIDTH,
    Ints,
    Reals,
    Vector,
    broadcast,
    float64_kernel,
    fma,
    is_not_null,
    load_vector,
    maximum,
    minimum,
    select_where_less,
    sqrt,
    store_vector,
)
from fastmix._kernels.elementary import compute_log
from fastmix._kernels.panels import RowSelection, get_row_index, store_partial
from fastmix._kernels.student import compute_student_base
from fastmix._kernels.tasks import Task

# A smaller squared distance in the observed columns is rounding error of the difference above.
MIN_OBSERVED_MAHALANOBIS = 1e-12


class TransposedComponents(NamedTuple):
    """Precisions with the component axis last, padded to length `padded_k`."""

    precisions: Reals  # (d, d, padded_k) if `is_dense`, else (d, padded_k)
    padded_k: int
    is_dense: int
    max_missing_count: int  # Per pattern


class MissingPattern(NamedTuple):
    """Scratch for one set of missing columns."""

    columns: Ints  # (m,)
    covariance: Reals  # The conditional covariance, in Vectors: (m, m) if dense, else (m,)
    weighted_residuals: Reals  # g[M], in Vectors: (m,)


class MarginalJob(NamedTuple):
    """Draw i is the mean of `source_component` plus a multiple of the direction v[i].

    For each component, u is the source component's mean minus its own, and P is its precision.
    The arrays whose last axis has length k are followed by one Vector of padding.
    """

    patterns: RowSelection  # One row per pattern, with NaN in its missing columns
    model: TransposedComponents
    k: int
    source_component: int
    n_draws: int
    weighted_log_normalizers: Reals  # (k,)
    inverse_degrees: Reals  # (k,) as in `ComponentFamily`, or None for Gaussians
    exponents: Reals  # (k,) -(degrees of freedom + observed columns) / 2
    weighted_offsets: Reals  # (d, k): P u
    weighted_directions: Reals  # (n_draws, d, k): P v
    quadratic_forms: Reals  # (n_draws, 3, k): u P u, 2 u P v and v P v
    squared_radii: Reals  # (n_draws,) target squared Mahalanobis distances in the observed columns
    log_responsibility_cutoff: float
    out: Reals  # (patterns, n_draws) log-densities


class MarginalLayout(NamedTuple):
    """Offsets into the scratch reals, and scratch sizes. The ints hold the missing columns."""

    draw_scales: int
    log_terms: int
    term_stride: int  # From one component's terms to the next
    weighted_residuals: int
    covariance: int
    n_reals: int
    n_ints: int


def compute_marginal_layout(
    d: int, k: int, n_draws: int, m: int, is_dense: int, vector_width: int
) -> MarginalLayout:
    term_stride = (n_draws + vector_width - 1) // vector_width * vector_width + vector_width
    log_terms = term_stride
    weighted_residuals = log_terms + k * term_stride
    covariance = weighted_residuals + m * vector_width
    n_reals = covariance + (m * m if is_dense else m) * vector_width
    return MarginalLayout(0, log_terms, term_stride, weighted_residuals, covariance, n_reals, d + 1)


def find_missing_columns(rows: RowSelection, i: int, columns: Ints) -> int:
    """Write the missing columns of row `i` to `columns`, and return their count."""
    x = rows.X + get_row_index(rows, i) * rows.d
    m = 0
    for column in range(rows.d):
        columns[m] = column
        m += int(x[column] != x[column])
    return m


def invert_missing_precision(
    model: TransposedComponents, d: int, j: int, pattern: MissingPattern, m: int
) -> Vector:
    """Set `pattern.covariance` for the components from `j`, and return its log-determinant."""
    matrix = pattern.covariance
    log_determinant = broadcast(0.0)
    if not model.is_dense:
        for p in range(m):
            precision = load_vector(model.precisions + (pattern.columns[p] * model.padded_k + j))
            variance = broadcast(1.0) / precision
            store_vector(matrix + p * VECTOR_WIDTH, variance)
            log_determinant += compute_log(variance)
        return log_determinant
    for p in range(m):
        for q in range(m):
            offset = (pattern.columns[p] * d + pattern.columns[q]) * model.padded_k + j
            precision = load_vector(model.precisions + offset)
            store_vector(matrix + (p * m + q) * VECTOR_WIDTH, precision)
    for p in range(m):  # In-place Gauss-Jordan; a positive definite matrix needs no pivoting.
        pivot_row = matrix + p * m * VECTOR_WIDTH
        inverse_pivot = broadcast(1.0) / load_vector(pivot_row + p * VECTOR_WIDTH)
        log_determinant += compute_log(inverse_pivot)
        store_vector(pivot_row + p * VECTOR_WIDTH, broadcast(1.0))
        for q in range(m):
            entry = pivot_row + q * VECTOR_WIDTH
            store_vector(entry, load_vector(entry) * inverse_pivot)
        for row_index in range(m):
            if row_index != p:
                row = matrix + row_index * m * VECTOR_WIDTH
                multiplier = broadcast(0.0) - load_vector(row + p * VECTOR_WIDTH)
                store_vector(row + p * VECTOR_WIDTH, broadcast(0.0))
                for q in range(m):
                    entry = row + q * VECTOR_WIDTH
                    pivot_entry = load_vector(pivot_row + q * VECTOR_WIDTH)
                    store_vector(entry, fma(multiplier, pivot_entry, load_vector(entry)))
    return log_determinant


def compute_marginal_terms(
    job: MarginalJob, j: int, squared_distances: Vector, log_normalizers: Vector
) -> Vector:
    """Return the weighted log-densities at `squared_distances` from the components from `j`."""
    terms = squared_distances * broadcast(-0.5)
    if is_not_null(job.inverse_degrees):
        inverse_degrees = load_vector(job.inverse_degrees + j)
        log_bases = compute_log(compute_student_base(terms, inverse_degrees))
        student_terms = log_bases * load_vector(job.exponents + j)
        terms = select_where_less(broadcast(0.0), inverse_degrees, student_terms, terms)
    return terms + log_normalizers


def compute_missing_contribution(job: MarginalJob, pattern: MissingPattern, m: int) -> Vector:
    """Return g[M] · inverse(P[M, M]) · g[M], where g[M] is `pattern.weighted_residuals`."""
    residuals = pattern.weighted_residuals
    is_dense = job.model.is_dense
    half_sum = broadcast(0.0)
    for p in range(m):
        residual = load_vector(residuals + p * VECTOR_WIDTH)
        row = pattern.covariance + p * m * VECTOR_WIDTH if is_dense else pattern.covariance
        row_sum = load_vector(row + p * VECTOR_WIDTH) * (residual * broadcast(0.5))
        for q in range(p if is_dense else 0):
            covariance = load_vector(row + q * VECTOR_WIDTH)
            row_sum = fma(covariance, load_vector(residuals + q * VECTOR_WIDTH), row_sum)
        half_sum = fma(row_sum, residual, half_sum)
    return half_sum + half_sum


def compute_draw_scales(job: MarginalJob, pattern: MissingPattern, m: int, scales: Reals) -> None:
    """Set `scales[i]` to the multiple of v[i] that has draw i's target radius."""
    d = job.patterns.d
    residuals = pattern.weighted_residuals
    lane_buffer = residuals  # The residuals of a draw are consumed before it is written.
    first_component = job.source_component // VECTOR_WIDTH * VECTOR_WIDTH
    source_lane = job.source_component - first_component
    invert_missing_precision(job.model, d, first_component, pattern, m)
    for i in range(job.n_draws):
        for p in range(m):
            offset = (i * d + pattern.columns[p]) * job.k + first_component
            store_vector(
                residuals + p * VECTOR_WIDTH, load_vector(job.weighted_directions + offset)
            )
        complete_form = load_vector(job.quadratic_forms + ((3 * i + 2) * job.k + first_component))
        store_vector(lane_buffer, complete_form - compute_missing_contribution(job, pattern, m))
        scales[i] = job.squared_radii[i] / max(lane_buffer[source_lane], MIN_OBSERVED_MAHALANOBIS)
    for i in range(0, job.n_draws, VECTOR_WIDTH):
        store_vector(scales + i, sqrt(load_vector(scales + i)))


def write_marginal_terms(
    job: MarginalJob,
    pattern: MissingPattern,
    m: int,
    j: int,
    scales: Reals,
    log_terms: Reals,
    stride: int,
) -> None:
    """Write the draws' weighted log-densities under one Vector of components, starting at j."""
    d = job.patterns.d
    residuals = pattern.weighted_residuals
    lane_buffer = residuals  # The residuals of a draw are consumed before it is written.
    log_determinant = invert_missing_precision(job.model, d, j, pattern, m)
    log_normalizers = fma(
        log_determinant + broadcast(m * LOG_2PI),
        broadcast(0.5),
        load_vector(job.weighted_log_normalizers + j),
    )
    for i in range(job.n_draws):
        scale = broadcast(scales[i])
        for p in range(m):
            offset = pattern.columns[p] * job.k + j
            weighted_direction = load_vector(job.weighted_directions + (i * d * job.k + offset))
            residual = fma(scale, weighted_direction, load_vector(job.weighted_offsets + offset))
            store_vector(residuals + p * VECTOR_WIDTH, residual)
        # (u + scale·v) P (u + scale·v), by Horner's rule
        forms = job.quadratic_forms + (3 * i * job.k + j)
        complete_form = fma(scale, load_vector(forms + 2 * job.k), load_vector(forms + job.k))
        complete_form = fma(scale, complete_form, load_vector(forms))
        squared_distance = complete_form - compute_missing_contribution(job, pattern, m)
        squared_distance = maximum(minimum(squared_distance, broadcast(MAX_REAL)), broadcast(0.0))
        store_vector(lane_buffer, compute_marginal_terms(job, j, squared_distance, log_normalizers))
        for lane in range(min(VECTOR_WIDTH, job.k - j)):
            log_terms[(j + lane) * stride + i] = lane_buffer[lane]
    # The source component's distances are known exactly, so replace the rounded ones.
    source = job.source_component
    if j <= source and source < j + VECTOR_WIDTH:
        for i in range(job.n_draws):
            squared_distance = broadcast(job.squared_radii[i])
            store_vector(
                lane_buffer, compute_marginal_terms(job, j, squared_distance, log_normalizers)
            )
            log_terms[source * stride + i] = lane_buffer[source - j]


@float64_kernel
def write_marginal_densities(job: MarginalJob, task: Task) -> None:
    """Write `job.out`. An item is a pattern; each has exactly `max_missing_count` columns."""
    m = job.model.max_missing_count
    n_draws = job.n_draws
    layout = compute_marginal_layout(
        job.patterns.d, job.k, n_draws, m, job.model.is_dense, VECTOR_WIDTH
    )
    stride = layout.term_stride
    scales = task.scratch_reals + layout.draw_scales
    log_terms = task.scratch_reals + layout.log_terms
    residuals = task.scratch_reals + layout.weighted_residuals
    pattern = MissingPattern(task.scratch_ints, task.scratch_reals + layout.covariance, residuals)
    # Zero the scales and terms, so that their padding lanes hold no subnormal number or NaN.
    for offset in range(layout.weighted_residuals):
        task.scratch_reals[offset] = 0.0
    for pattern_index in range(task.begin, task.end):
        find_missing_columns(job.patterns, pattern_index, pattern.columns)
        compute_draw_scales(job, pattern, m, scales)
        for j in range(0, job.k, VECTOR_WIDTH):
            write_marginal_terms(job, pattern, m, j, scales, log_terms, stride)
        for i in range(0, n_draws, VECTOR_WIDTH):
            softmax = apply_softmax(
                log_terms + i, stride, job.k, job.log_responsibility_cutoff, broadcast(1.0)
            )
            out = job.out + (pattern_index * n_draws + i)
            store_partial(out, softmax.log_density, n_draws - i, residuals)
