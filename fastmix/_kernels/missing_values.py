"""Exact marginalization of missing values, which are NaN in the panels.

With precision matrix P and missing columns M, the missing values of z = x - mean have conditional
covariance inverse(P[M, M]) and conditional mean -inverse(P[M, M]) · P[M, ~M] · z[~M]. A row
imputed with that mean has the Mahalanobis distance of its observed values, so the kernels for
complete rows apply unchanged. A diagonal component needs no matrix, so its cost is linear in d.

Each lane factors its own P[M, M], padded with the identity to the panel's largest size, `m`.
`p` and `q` index its rows and columns. Rows should be sorted by their number of missing values,
and then by pattern, because consecutive panels with the same patterns share a factorization.
"""

from typing import NamedTuple

from fastmix._kernels.accumulation import SCATTER_DIAGONAL, MomentSums, sum_responsibilities
from fastmix._kernels.density import LOG_2PI, PackedComponents, whiten_panel, write_term
from fastmix._kernels.dialect import (
    VECTOR_WIDTH,
    Doubles,
    Ints,
    Reals,
    Vector,
    broadcast,
    compute_scalar_log,
    fma,
    load_vector,
    maximum,
    reduce_sum,
    select_where_less,
    sqrt,
    store_vector,
)
from fastmix._kernels.elementary import compute_log
from fastmix._kernels.micro_tile import add_square
from fastmix._kernels.missing_patterns import ImputationScratch, PatternRun, select_where_observed
from fastmix._kernels.panels import Panels

MIN_RELATIVE_PIVOT = 1e-16  # Rounding must not make a pivot of a Cholesky factorization negative.


class MissingValueModel(NamedTuple):
    precisions: Doubles  # (n_factors, d, d), indexed like the factors; None if there is none
    max_missing_count: int  # Per row; zero if all rows are complete


def write_log_deviations(model: PackedComponents, d: int, scratch: ImputationScratch) -> None:
    """Initialize `scratch.log_deviations`, once for each task."""
    for j in range(model.k):
        for i in range(j * d, j * d + (d if model.factor_indices[j] < 0 else 0)):
            scratch.log_deviations[i] = LOG_2PI / 2 - compute_scalar_log(model.scales[i])


def get_variance_offset(sums: MomentSums, j: int, column: int) -> int:
    """Return the offset of a diagonal entry of component `j` in `sums.second_moments`."""
    if sums.scatter_type == SCATTER_DIAGONAL:
        return j * sums.d + column
    return (j * sums.padded_d + column) * sums.padded_d + column


def write_diagonal_marginal_terms(
    model: PackedComponents, j: int, panels: Panels, d: int, scratch: ImputationScratch
) -> None:
    """Write the terms of a diagonal component, and `scratch.corrections`."""
    terms = panels.responsibilities + j * panels.component_stride
    for panel_index in range(panels.n):
        norms = correction = zeros = broadcast(0.0)
        for column in range(d):
            x = load_vector(panels.values + (panel_index * panels.stride + column * VECTOR_WIDTH))
            i = j * d + column
            z = (x - broadcast(model.means[i])) * broadcast(model.scales[i])
            norms = add_square(select_where_observed(x, z, zeros), norms)
            correction += select_where_observed(x, zeros, broadcast(scratch.log_deviations[i]))
        write_term(terms + panel_index * VECTOR_WIDTH, norms, model.log_normalizers[j])
        store_vector(scratch.corrections + panel_index * VECTOR_WIDTH, correction)


def add_conditional_variances(
    model: PackedComponents, j: int, panels: Panels, sums: MomentSums
) -> None:
    responsibilities = panels.responsibilities + j * panels.component_stride
    for column in range(sums.d):
        weights = broadcast(0.0)
        for panel_index in range(panels.n):
            x = load_vector(panels.values + (panel_index * panels.stride + column * VECTOR_WIDTH))
            responsibility = load_vector(responsibilities + panel_index * VECTOR_WIDTH)
            weights += select_where_observed(x, broadcast(0.0), responsibility)
        scale = model.scales[j * sums.d + column]
        offset = get_variance_offset(sums, j, column)
        sums.second_moments[offset] += reduce_sum(weights) / scale / scale


def compute_lane_dot(a: Reals, b: Reals, length: int) -> Vector:
    """Return, for each lane, the dot product of two arrays of `length` Vectors."""
    even = odd = broadcast(0.0)
    for i in range(0, length - 1, 2):
        even = fma(load_vector(a + i * VECTOR_WIDTH), load_vector(b + i * VECTOR_WIDTH), even)
        offset = (i + 1) * VECTOR_WIDTH
        odd = fma(load_vector(a + offset), load_vector(b + offset), odd)
    if length % 2:
        offset = (length - 1) * VECTOR_WIDTH
        even = fma(load_vector(a + offset), load_vector(b + offset), even)
    return even + odd


def factor_missing_precisions(
    precision: Doubles, d: int, run: PatternRun, columns: Ints, used_lanes: Reals, matrix: Reals
) -> None:
    """Write the Cholesky factor of P[M, M] to `matrix`, with its diagonal inverted."""
    m = run.m
    for p in range(m):
        row_indices = columns + p * VECTOR_WIDTH
        for q in range(p + 1):
            column_indices = columns + q * VECTOR_WIDTH
            target = matrix + (p * m + q) * VECTOR_WIDTH
            if run.is_uniform:
                store_vector(target, broadcast(precision[row_indices[0] * d + column_indices[0]]))
                continue
            for lane in range(VECTOR_WIDTH):
                target[lane] = precision[row_indices[lane] * d + column_indices[lane]]
    for q in range(m):
        pivot_row = matrix + q * m * VECTOR_WIDTH
        diagonal = load_vector(pivot_row + q * VECTOR_WIDTH)
        pivot = diagonal - compute_lane_dot(pivot_row, pivot_row, q)
        pivot = maximum(pivot, diagonal * broadcast(MIN_RELATIVE_PIVOT))
        is_used = load_vector(used_lanes + q * VECTOR_WIDTH)
        pivot = select_where_less(broadcast(0.0), is_used, pivot, broadcast(1.0))
        inverse = broadcast(1.0) / sqrt(pivot)
        store_vector(pivot_row + q * VECTOR_WIDTH, inverse)
        for p in range(q + 1, m):
            row = matrix + p * m * VECTOR_WIDTH
            entry = load_vector(row + q * VECTOR_WIDTH) - compute_lane_dot(row, pivot_row, q)
            is_used = load_vector(used_lanes + p * VECTOR_WIDTH)
            store_vector(row + q * VECTOR_WIDTH, entry * (inverse * is_used))


def apply_precision_rows(
    precision: Doubles,
    mean: Reals,
    panel: Reals,
    d: int,
    incomplete_columns: Ints,
    n_columns: int,
    out: Reals,
) -> None:
    """Compute P · (mean - x) in the `n_columns` incomplete columns, four at a time."""
    for i in range(0, n_columns, 4):
        columns = incomplete_columns + i
        v0 = v1 = v2 = v3 = broadcast(0.0)
        for column in range(d):
            z = broadcast(mean[column]) - load_vector(panel + column * VECTOR_WIDTH)
            v0 = fma(z, broadcast(precision[columns[0] * d + column]), v0)
            v1 = fma(z, broadcast(precision[columns[1] * d + column]), v1)
            v2 = fma(z, broadcast(precision[columns[2] * d + column]), v2)
            v3 = fma(z, broadcast(precision[columns[3] * d + column]), v3)
        store_vector(out + columns[0] * VECTOR_WIDTH, v0)
        store_vector(out + columns[1] * VECTOR_WIDTH, v1)
        store_vector(out + columns[2] * VECTOR_WIDTH, v2)
        store_vector(out + columns[3] * VECTOR_WIDTH, v3)
    store_vector(out + d * VECTOR_WIDTH, broadcast(0.0))


def solve_missing_system(matrix: Reals, m: int, solution: Reals) -> None:
    """Multiply `solution` by inverse(P[M, M]), by forward and back substitution."""
    for p in range(m):
        row = matrix + p * m * VECTOR_WIDTH
        value = load_vector(solution + p * VECTOR_WIDTH) - compute_lane_dot(row, solution, p)
        store_vector(solution + p * VECTOR_WIDTH, value * load_vector(row + p * VECTOR_WIDTH))
    for i in range(m):
        p = m - 1 - i
        row = matrix + p * m * VECTOR_WIDTH
        value = load_vector(solution + p * VECTOR_WIDTH) * load_vector(row + p * VECTOR_WIDTH)
        store_vector(solution + p * VECTOR_WIDTH, value)
        for q in range(p):
            entry = solution + q * VECTOR_WIDTH
            store_vector(entry, load_vector(entry) - value * load_vector(row + q * VECTOR_WIDTH))


def get_deviations(scratch: ImputationScratch, j: int, panel_index: int) -> Reals:
    offset = (j * scratch.n_block_panels + panel_index) * scratch.max_m
    return scratch.deviations + offset * VECTOR_WIDTH


def add_deviations(deviations: Reals, offsets: Ints, m: int, is_uniform: int, panel: Reals) -> None:
    """Add the deviations of the conditional means to the missing values of `panel`."""
    for p in range(m):
        if is_uniform:
            target = panel + offsets[p * VECTOR_WIDTH]
            store_vector(target, load_vector(target) + load_vector(deviations + p * VECTOR_WIDTH))
            continue
        for lane in range(VECTOR_WIDTH):
            panel[offsets[p * VECTOR_WIDTH + lane]] += deviations[p * VECTOR_WIDTH + lane]


def fill_with_mean(panel: Reals, mean: Reals, d: int, out: Reals) -> None:
    for column in range(d):
        x = load_vector(panel + column * VECTOR_WIDTH)
        store_vector(
            out + column * VECTOR_WIDTH, select_where_observed(x, x, broadcast(mean[column]))
        )
    store_vector(out + d * VECTOR_WIDTH, broadcast(0.0))


def write_dense_marginal_terms(
    model: PackedComponents,
    precisions: Doubles,
    j: int,
    panels: Panels,
    d: int,
    run: PatternRun,
    scratch: ImputationScratch,
) -> Vector:
    """Write the terms of a dense component and its deviations. Return the lanes' corrections."""
    mean = model.means + j * d
    factor = model.factors + model.factor_indices[j] * d * d
    precision = precisions + model.factor_indices[j] * d * d
    matrix = scratch.matrices + j * run.matrix_stride
    offsets = scratch.offsets + run.first_panel_index * scratch.max_m * VECTOR_WIDTH
    factor_missing_precisions(precision, d, run, scratch.columns, scratch.is_used, matrix)
    correction = broadcast(0.0)
    for p in range(run.m):
        inverse_pivot = load_vector(matrix + p * (run.m + 1) * VECTOR_WIDTH)
        is_used = load_vector(scratch.is_used + p * VECTOR_WIDTH)
        correction += fma(is_used, broadcast(LOG_2PI / 2), compute_log(inverse_pivot))
    for panel_index in range(panels.n):
        imputed = scratch.values + panel_index * panels.stride
        fill_with_mean(panels.values + panel_index * panels.stride, mean, d, imputed)
        apply_precision_rows(
            precision,
            mean,
            imputed,
            d,
            scratch.incomplete_columns,
            run.n_incomplete_columns,
            scratch.weighted_residuals,
        )
        deviations = get_deviations(scratch, j, run.first_panel_index + panel_index)
        for p in range(run.m):
            if run.is_uniform:
                source = scratch.weighted_residuals + offsets[p * VECTOR_WIDTH]
                store_vector(deviations + p * VECTOR_WIDTH, load_vector(source))
                continue
            for lane in range(VECTOR_WIDTH):
                i = p * VECTOR_WIDTH + lane
                deviations[i] = scratch.weighted_residuals[offsets[i]]
    # In separate loops, a Vector is not loaded directly after the stores to its lanes.
    for panel_index in range(panels.n):
        deviations = get_deviations(scratch, j, run.first_panel_index + panel_index)
        solve_missing_system(matrix, run.m, deviations)
        imputed = scratch.values + panel_index * panels.stride
        add_deviations(deviations, offsets, run.m, run.is_uniform, imputed)
    terms = panels.responsibilities + j * panels.component_stride
    for panel_index in range(panels.n):
        imputed = scratch.values + panel_index * panels.stride
        norms = whiten_panel(imputed, mean, factor, d, scratch.residuals, imputed, False)
        write_term(terms + panel_index * VECTOR_WIDTH, norms, model.log_normalizers[j])
    return correction


def add_conditional_covariances(
    precision: Doubles,
    j: int,
    weights: Vector,
    run: PatternRun,
    scratch: ImputationScratch,
    sums: MomentSums,
) -> None:
    """Add inverse(P[M, M]) times each lane's weight to the second moments of component `j`."""
    m = run.m
    matrix = scratch.matrices + j * run.matrix_stride
    if run.matrix_stride == 0:
        factor_missing_precisions(precision, sums.d, run, scratch.columns, scratch.is_used, matrix)
    for p in range(m):  # The upper triangle becomes the transposed inverse of the factor.
        row = matrix + p * m * VECTOR_WIDTH
        multiplier = broadcast(0.0) - load_vector(row + p * VECTOR_WIDTH)
        for q in range(p):
            diagonal = matrix + q * (m + 1) * VECTOR_WIDTH
            entry = compute_lane_dot(row + q * VECTOR_WIDTH, diagonal, p - q) * multiplier
            store_vector(diagonal + (p - q) * VECTOR_WIDTH, entry)
    is_diagonal = sums.scatter_type == SCATTER_DIAGONAL
    row_stride = 0 if is_diagonal else sums.padded_d
    target = sums.second_moments + get_variance_offset(sums, j, 0)
    entries = scratch.weighted_residuals
    for p in range(m):
        diagonal = matrix + p * (m + 1) * VECTOR_WIDTH
        row_weights = weights * load_vector(scratch.is_used + p * VECTOR_WIDTH)
        row_indices = scratch.columns + p * VECTOR_WIDTH
        for q in range(p if is_diagonal else 0, p + 1):
            entry = compute_lane_dot(diagonal, matrix + (q * m + p) * VECTOR_WIDTH, m - p)
            column_indices = scratch.columns + q * VECTOR_WIDTH
            if run.is_uniform:
                target[row_indices[0] * row_stride + column_indices[0]] += reduce_sum(
                    entry * weights
                )
                continue
            store_vector(entries, entry * row_weights)
            for lane in range(VECTOR_WIDTH):
                target[row_indices[lane] * row_stride + column_indices[lane]] += entries[lane]


def impute_block(
    model: PackedComponents, j: int, block: Panels, d: int, scratch: ImputationScratch
) -> Panels:
    """Return the cache block with the conditional means that its E-step found for component `j`."""
    for panel_index in range(block.n):
        out = scratch.values + panel_index * block.stride
        fill_with_mean(block.values + panel_index * block.stride, model.means + j * d, d, out)
        if model.factor_indices[j] >= 0:
            offsets = scratch.offsets + panel_index * scratch.max_m * VECTOR_WIDTH
            m = scratch.panel_sizes[panel_index]
            deviations = get_deviations(scratch, j, panel_index)
            add_deviations(deviations, offsets, m, scratch.is_uniform[panel_index], out)
    return Panels(
        scratch.values, block.n, block.stride, block.responsibilities, block.component_stride
    )


def accumulate_observed_moments(mean: Reals, j: int, panels: Panels, sums: MomentSums) -> None:
    """Sum the diagonal moments of a diagonal component, whose missing values deviate by zero."""
    responsibilities = panels.responsibilities + j * panels.component_stride
    sums.counts[j] += reduce_sum(sum_responsibilities(panels, j))
    for column in range(sums.d):
        first = second = broadcast(0.0)
        for panel_index in range(panels.n):
            x = load_vector(panels.values + (panel_index * panels.stride + column * VECTOR_WIDTH))
            z = select_where_observed(x, x - broadcast(mean[column]), broadcast(0.0))
            weighted = z * load_vector(responsibilities + panel_index * VECTOR_WIDTH)
            first += weighted
            second = fma(weighted, z, second)
        sums.first_moments[j * sums.d + column] += reduce_sum(first)
        sums.second_moments[j * sums.d + column] += reduce_sum(second)
