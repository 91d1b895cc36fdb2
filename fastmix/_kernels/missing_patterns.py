"""The patterns of missing values (NaN) in rows and panels, and the scratch that records them.

`m` is the largest number of missing values in a lane of a panel, and `p` indexes them.
"""

from typing import NamedTuple

from fastmix._kernels.density import PackedComponents
from fastmix._kernels.dialect import (
    MAX_REAL,
    VECTOR_WIDTH,
    Ints,
    Reals,
    Vector,
    broadcast,
    compute_less_mask,
    count_trailing_zeros,
    float64_kernel,
    load_vector,
    select_where_less,
    store_vector,
)
from fastmix._kernels.panels import Panels, RowSelection
from fastmix._kernels.tasks import Task

# In Vectors. Larger factorizations are repeated for the conditional covariances, not stored.
MAX_STORED_FACTOR_SIZE = 4096


class ImputationScratch(NamedTuple):
    """Lengths are in Vectors, or in groups of VECTOR_WIDTH integers, unless stated otherwise."""

    max_m: int
    n_block_panels: int
    # Kept from the E-step to the M-step of a cache block:
    panel_sizes: Ints  # (n_block_panels,) scalars: m
    is_uniform: Ints  # (n_block_panels,) scalars: whether all lanes have the same pattern
    offsets: Ints  # (n_block_panels, max_m) of the missing values in a panel; column d pads them.
    deviations: Reals  # (k, n_block_panels, max_m) conditional means minus component means
    # For one `PatternRun`:
    columns: Ints  # (m,) each lane's missing columns, padded with 0
    is_used: Reals  # (m,) one where p is below the lane's missing count, else zero
    missing_counts: Ints  # (1,)
    observed_masks: Ints  # (d,) scalars, with a bit for each lane
    incomplete_columns: Ints  # (d + 4,) scalars: those that are missing in any lane
    matrices: Reals  # (k or 1, m, m) see `factor_missing_precisions`
    # For one component:
    values: Reals  # Imputed panels
    corrections: Reals  # (n_panels,) what marginalization adds to each row's term
    residuals: Reals  # (d,) for `whiten_panel`
    weighted_residuals: Reals  # (d + 1,) P · (mean - x)
    log_deviations: Reals  # (k, d) scalars: a diagonal component's correction for each column
    posterior_means: Reals  # The block's imputed panels, averaged over the components


class PatternRun(NamedTuple):
    """Consecutive panels in which each lane has the same missing columns."""

    first_panel_index: int  # In the cache block
    n_panels: int
    m: int
    n_incomplete_columns: int
    is_uniform: int  # If all lanes have the same pattern, Vectors replace gathers and scatters.
    matrix_stride: int  # Between the components in `matrices`; zero if they share one buffer


class PatternHashJob(NamedTuple):
    rows: RowSelection
    missing_counts: Ints  # (n,) output
    hashes: Ints  # (n,) output: a hash of the set of missing columns


@float64_kernel
def hash_missing_patterns(job: PatternHashJob, task: Task) -> None:
    """Count and hash each row's missing columns, and count the infinite values in `sums[0]`."""
    for i in range(task.begin, task.end):
        x = job.rows.X + i * job.rows.d
        m = pattern_hash = non_finite_count = 0
        for column in range(job.rows.d):
            is_missing = int(x[column] != x[column])
            m += is_missing
            pattern_hash += is_missing * ((column + 1) * (column + 3) * (column + 7) * 40503 // 64)
            non_finite_count += int(x[column] - x[column] != 0.0)
        job.missing_counts[i] = m
        job.hashes[i] = pattern_hash
        task.sums[0] += non_finite_count - m


def create_infinity() -> Vector:
    return broadcast(MAX_REAL) * broadcast(10.0)


def select_where_observed(x: Vector, if_observed: Vector, if_missing: Vector) -> Vector:
    return select_where_less(x, create_infinity(), if_observed, if_missing)


def compute_observed_mask(panel: Reals, column: int) -> int:
    return compute_less_mask(load_vector(panel + column * VECTOR_WIDTH), create_infinity())


def has_dense_component(model: PackedComponents) -> bool:
    max_factor_index = -1
    for j in range(model.k):
        max_factor_index = max(max_factor_index, model.factor_indices[j])
    return max_factor_index >= 0


def count_equal_patterns(panels: Panels, d: int, observed_masks: Ints) -> int:
    """Return the number of leading panels that have the masks of the first."""
    for panel_index in range(1, panels.n):
        panel = panels.values + panel_index * panels.stride
        for column in range(d):
            if compute_observed_mask(panel, column) != observed_masks[column]:
                return panel_index
    return panels.n


def find_pattern_run(
    panels: Panels, first_panel_index: int, k: int, d: int, scratch: ImputationScratch
) -> PatternRun:
    """List the missing columns of each lane of the first panel in `scratch`."""
    all_lanes = compute_less_mask(broadcast(0.0), broadcast(1.0))
    counts = scratch.missing_counts
    panel_stride = scratch.max_m * VECTOR_WIDTH
    offsets = scratch.offsets + first_panel_index * panel_stride
    for lane in range(VECTOR_WIDTH):
        counts[lane] = 0
    n_incomplete = 0
    for column in range(d):
        scratch.observed_masks[column] = compute_observed_mask(panels.values, column)
        mask = all_lanes - scratch.observed_masks[column]
        scratch.incomplete_columns[n_incomplete] = column
        n_incomplete += int(mask != 0)
        while mask != 0:
            missing_lane = count_trailing_zeros(mask)
            mask &= mask - 1
            index = counts[missing_lane] * VECTOR_WIDTH + missing_lane
            scratch.columns[index] = column
            offsets[index] = column * VECTOR_WIDTH + missing_lane
            counts[missing_lane] += 1
    for i in range(4):
        scratch.incomplete_columns[n_incomplete + i] = 0
    m = total_count = 0
    for lane in range(VECTOR_WIDTH):
        m = max(m, counts[lane])
        total_count += counts[lane]
    is_uniform = int(total_count == n_incomplete * VECTOR_WIDTH)
    for p in range(m):
        store_vector(scratch.is_used + p * VECTOR_WIDTH, broadcast(1.0))
    for lane in range(VECTOR_WIDTH):
        for p in range(counts[lane], m):
            scratch.is_used[p * VECTOR_WIDTH + lane] = 0.0
            scratch.columns[p * VECTOR_WIDTH + lane] = 0
            offsets[p * VECTOR_WIDTH + lane] = d * VECTOR_WIDTH + lane
    n_panels = count_equal_patterns(panels, d, scratch.observed_masks)
    for panel_index in range(n_panels):
        scratch.panel_sizes[first_panel_index + panel_index] = m
        scratch.is_uniform[first_panel_index + panel_index] = is_uniform
        for i in range(m * VECTOR_WIDTH if panel_index else 0):
            offsets[panel_index * panel_stride + i] = offsets[i]
    matrix_stride = m * m * VECTOR_WIDTH if k * m * m <= MAX_STORED_FACTOR_SIZE else 0
    return PatternRun(first_panel_index, n_panels, m, n_incomplete, is_uniform, matrix_stride)
