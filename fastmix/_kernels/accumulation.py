"""Accumulation of counts, first moments and second moments over panels.

With responsibility r, the dense second moment is the sum of r (x - mean) xᵀ, and the caller
centers the right operand afterwards. Centering the left operand limits the rounding error to
that of storing x, and the uncentered right operand is shared by all components.
"""

from typing import NamedTuple

from fastmix._kernels.dialect import (
    REGISTER_WIDTH,
    REGISTERS_PER_VECTOR,
    VECTOR_WIDTH,
    Doubles,
    Ints,
    Reals,
    Vector,
    add_register_sums,
    broadcast,
    fma,
    load_strided,
    load_vector,
    reduce_sum,
    store_vector,
)
from fastmix._kernels.panels import Panels, slice_panels

# Registers per column that are accumulated at a time. More would evict the weighted residuals
# from the L1 cache, and with fewer, horizontal sums would take a large fraction of the time.
ACCUMULATION_BATCH_REGISTERS = 64

# Scatter types: which second moments are accumulated
SCATTER_NONE = 0
SCATTER_DIAGONAL = 1  # (k, d), with both operands centered
SCATTER_FULL = 2  # (k, padded_d, padded_d), lower triangles
SCATTER_POOLED = 3  # (1, padded_d, padded_d), summed over the components


class MomentSums(NamedTuple):
    """The accumulators of one task."""

    scatter_type: int
    d: int
    padded_d: int  # d, rounded up to a multiple of four
    counts: Doubles  # (k,)
    first_moments: Doubles  # (k, d), about the current means
    second_moments: Doubles  # The shape depends on `scatter_type`.
    student_sums: Doubles  # (STUDENT_SUM_COUNT, k), for FAMILY_STUDENT


def write_weighted_residuals(
    panels: Panels,
    j: int,
    column: int,
    mean: Reals,
    sums: MomentSums,
    residuals: Reals,
    accumulate: bool,
) -> None:
    """Compute r (x - mean) for component `j` in `column` and the next, and sum its first moments.

    Write the values to `residuals`, or add them to it if `accumulate`.
    """
    responsibilities = panels.responsibilities + j * panels.component_stride
    next_column = min(column + 1, sums.d - 1)
    mean0 = broadcast(mean[column])
    mean1 = broadcast(mean[next_column])
    sum0 = sum1 = broadcast(0.0)
    for panel_index in range(panels.n):
        panel = panels.values + panel_index * panels.stride
        responsibility = load_vector(responsibilities + panel_index * VECTOR_WIDTH)
        residual0 = (load_vector(panel + column * VECTOR_WIDTH) - mean0) * responsibility
        residual1 = (load_vector(panel + next_column * VECTOR_WIDTH) - mean1) * responsibility
        sum0 += residual0
        sum1 += residual1
        target = residuals + 4 * panel_index * VECTOR_WIDTH
        store_vector(target, residual0 + load_vector(target) if accumulate else residual0)
        store_vector(
            target + VECTOR_WIDTH,
            residual1 + load_vector(target + VECTOR_WIDTH) if accumulate else residual1,
        )
    add_column_sums(sums.first_moments + (j * sums.d + column), next_column - column, sum0, sum1)


def accumulate_diagonal_moments(
    panels: Panels, j: int, column: int, mean: Reals, sums: MomentSums
) -> None:
    """Sum r (x - mean) and r (x - mean)² for component `j` in `column` and the next."""
    responsibilities = panels.responsibilities + j * panels.component_stride
    next_column = min(column + 1, sums.d - 1)
    mean0 = broadcast(mean[column])
    mean1 = broadcast(mean[next_column])
    sum0 = sum1 = square_sum0 = square_sum1 = broadcast(0.0)
    for panel_index in range(panels.n):
        panel = panels.values + panel_index * panels.stride
        responsibility = load_vector(responsibilities + panel_index * VECTOR_WIDTH)
        z = load_vector(panel + column * VECTOR_WIDTH) - mean0
        sum0 = sum0 + z * responsibility
        square_sum0 = fma(z * responsibility, z, square_sum0)
        z = load_vector(panel + next_column * VECTOR_WIDTH) - mean1
        sum1 = sum1 + z * responsibility
        square_sum1 = fma(z * responsibility, z, square_sum1)
    offset = j * sums.d + column
    add_column_sums(sums.first_moments + offset, next_column - column, sum0, sum1)
    add_column_sums(sums.second_moments + offset, next_column - column, square_sum0, square_sum1)


def add_column_sums(target: Doubles, is_pair: int, sum0: Vector, sum1: Vector) -> None:
    """Add the lanes of `sum0` to `target[0]`, and those of `sum1` to `target[1]` if `is_pair`."""
    target[0] += reduce_sum(sum0)
    if is_pair:
        target[1] += reduce_sum(sum1)


def accumulate_scatter_rows(
    residuals: Reals, panels: Panels, n_columns: int, out: Doubles, out_stride: int
) -> None:
    """Add residualsᵀ · X[:, :n_columns] to four rows of `out`. `residuals` has four columns."""
    for column in range(0, n_columns, REGISTERS_PER_VECTOR):
        v0 = v1 = v2 = v3 = broadcast(0.0)
        for panel_index in range(panels.n):
            for lane in range(0, VECTOR_WIDTH, REGISTER_WIDTH):
                offset = panel_index * panels.stride + column * VECTOR_WIDTH + lane
                right = load_strided(panels.values + offset, VECTOR_WIDTH)
                left = residuals + (4 * panel_index * VECTOR_WIDTH + lane)
                v0 = fma(load_strided(left, 0), right, v0)
                v1 = fma(load_strided(left + VECTOR_WIDTH, 0), right, v1)
                v2 = fma(load_strided(left + 2 * VECTOR_WIDTH, 0), right, v2)
                v3 = fma(load_strided(left + 3 * VECTOR_WIDTH, 0), right, v3)
        add_register_sums(out + column, v0)
        add_register_sums(out + (out_stride + column), v1)
        add_register_sums(out + (2 * out_stride + column), v2)
        add_register_sums(out + (3 * out_stride + column), v3)


def accumulate_dense_moments(
    panels: Panels,
    means: Reals,
    components: Ints,
    n_components: int,
    sums: MomentSums,
    residuals: Reals,
) -> None:
    """Sum the first moments and the full or pooled second moments, four matrix rows at a time."""
    d = sums.d
    padded_d = sums.padded_d
    for column_begin in range(0, d, 4):
        column_end = min(column_begin + 4, d)
        for i in range(n_components):
            j = components[i]
            accumulate = sums.scatter_type == SCATTER_POOLED and i > 0
            for column in range(column_begin, column_end, 2):
                target = residuals + (column - column_begin) * VECTOR_WIDTH
                write_weighted_residuals(panels, j, column, means + j * d, sums, target, accumulate)
            if sums.scatter_type == SCATTER_FULL or i == n_components - 1:
                matrix_index = j if sums.scatter_type == SCATTER_FULL else 0
                out = sums.second_moments + (matrix_index * padded_d + column_begin) * padded_d
                accumulate_scatter_rows(residuals, panels, column_end, out, padded_d)


def sum_responsibilities(panels: Panels, j: int) -> Vector:
    """Return the sum over the panels, for each lane, of the responsibilities of component `j`."""
    count = broadcast(0.0)
    for panel_index in range(panels.n):
        offset = j * panels.component_stride + panel_index * VECTOR_WIDTH
        count += load_vector(panels.responsibilities + offset)
    return count


def accumulate_moments(
    panels: Panels,
    means: Reals,
    components: Ints,
    n_components: int,
    sums: MomentSums,
    residuals: Reals,
) -> None:
    """Add `panels` to the sums of the listed `components`. `residuals` is four-column scratch."""
    for i in range(n_components):
        sums.counts[components[i]] += reduce_sum(sum_responsibilities(panels, components[i]))
    if sums.scatter_type == SCATTER_DIAGONAL:
        for column_begin in range(0, sums.d, 4):
            for i in range(n_components):
                j = components[i]
                for column in range(column_begin, min(column_begin + 4, sums.d), 2):
                    accumulate_diagonal_moments(panels, j, column, means + j * sums.d, sums)
    else:
        batch_size = ACCUMULATION_BATCH_REGISTERS // REGISTERS_PER_VECTOR
        for batch_index in range((panels.n + batch_size - 1) // batch_size):
            batch = slice_panels(panels, batch_index * batch_size, batch_size)
            accumulate_dense_moments(batch, means, components, n_components, sums, residuals)
