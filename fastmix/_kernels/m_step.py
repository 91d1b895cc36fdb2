"""The M-step sums for one cache block: selection of the rows that each component accumulates."""

from fastmix._kernels.accumulation import (
    SCATTER_DIAGONAL,
    SCATTER_FULL,
    SCATTER_POOLED,
    MomentSums,
    accumulate_moments,
)
from fastmix._kernels.dialect import (
    VECTOR_WIDTH,
    Reals,
    broadcast,
    compute_less_mask,
    count_set_bits,
    count_trailing_zeros,
    load_vector,
    store_vector,
)
from fastmix._kernels.em_job import EMJob, EMScratch
from fastmix._kernels.missing_patterns import ImputationScratch
from fastmix._kernels.missing_values import accumulate_observed_moments, impute_block
from fastmix._kernels.panels import (
    Panels,
    RowSelection,
    get_row_index,
    pack_panel,
    select_rows,
    slice_panels,
)

MASK_BITS = 64  # The width of an int, which is a multiple of every VECTOR_WIDTH


def gather_nonzero_rows(
    source: RowSelection, scratch: EMScratch, responsibilities: Reals, begin: int, n_panels: int
) -> Panels:
    """Pack the block's rows that have nonzero `responsibilities` into separate panels."""
    row_count = 0
    for mask_begin in range(0, n_panels * VECTOR_WIDTH, MASK_BITS):
        mask = 0  # It spans several panels, because each exit of the bit loop is mispredicted.
        for lane in range(0, min(MASK_BITS, n_panels * VECTOR_WIDTH - mask_begin), VECTOR_WIDTH):
            responsibility = load_vector(responsibilities + (mask_begin + lane))
            mask += compute_less_mask(broadcast(0.0), responsibility) << lane
        while mask != 0:
            i = mask_begin + count_trailing_zeros(mask)
            mask &= mask - 1
            scratch.gathered_indices[row_count] = get_row_index(source, begin + i)
            scratch.gathered_responsibilities[row_count] = responsibilities[i]
            row_count += 1
    store_vector(scratch.gathered_responsibilities + row_count, broadcast(0.0))
    rows = select_rows(source, scratch.gathered_indices)
    for i in range(0, row_count, VECTOR_WIDTH):
        panel = scratch.gathered_values + i // VECTOR_WIDTH * scratch.block.stride
        pack_panel(rows, i, min(VECTOR_WIDTH, row_count - i), scratch.row_offsets, panel)
    return Panels(
        scratch.gathered_values,
        (row_count + VECTOR_WIDTH - 1) // VECTOR_WIDTH,
        scratch.block.stride,
        scratch.gathered_responsibilities,
        0,
    )


def gather_nonzero_lanes(scratch: EMScratch, panels: Panels, j: int, d: int) -> Panels:
    """Copy the lanes of imputed `panels` that have a nonzero responsibility to separate panels."""
    responsibilities = panels.responsibilities + j * panels.component_stride
    row_count = 0
    for i in range(panels.n * VECTOR_WIDTH):
        scratch.gathered_indices[row_count] = i // VECTOR_WIDTH * panels.stride + i % VECTOR_WIDTH
        scratch.gathered_responsibilities[row_count] = responsibilities[i]
        row_count += int(responsibilities[i] > 0.0)
    store_vector(scratch.gathered_responsibilities + row_count, broadcast(0.0))
    n_panels = (row_count + VECTOR_WIDTH - 1) // VECTOR_WIDTH
    for i in range(n_panels * VECTOR_WIDTH):
        source = panels.values + scratch.gathered_indices[min(i, row_count - 1)]
        target = scratch.gathered_values + (i // VECTOR_WIDTH * panels.stride + i % VECTOR_WIDTH)
        for column in range(d):
            target[column * VECTOR_WIDTH] = source[column * VECTOR_WIDTH]
    weights = scratch.gathered_responsibilities
    return Panels(scratch.gathered_values, n_panels, panels.stride, weights, 0)


def run_block_m_step(
    job: EMJob,
    scratch: EMScratch,
    imputation: ImputationScratch,
    begin: int,
    end: int,
    sums: MomentSums,
) -> None:
    """Add the block of rows from `begin` to `end` to `sums`.

    A component is accumulated separately if the block has missing values to impute, or if few
    rows have a nonzero responsibility. The others are deferred to one final iteration, j == k.
    """
    n_panels = (end - begin + VECTOR_WIDTH - 1) // VECTOR_WIDTH
    block = slice_panels(scratch.block, 0, n_panels)
    # Gathering a row costs about as much as a few dozen multiplications.
    min_reduction = 2 if sums.scatter_type == SCATTER_FULL and sums.d >= 8 else 8
    max_gathered_rows = n_panels // min_reduction * VECTOR_WIDTH
    n_deferred = 0
    for j in range(job.model.k + 1):
        panels = block
        components = scratch.component_indices + n_deferred
        components[0] = j
        n_components = 1
        if j == job.model.k:
            components = scratch.component_indices
            n_components = n_deferred
        else:
            responsibilities = block.responsibilities + j * block.component_stride
            nonzero_count = 0
            for panel_index in range(n_panels):
                responsibility = load_vector(responsibilities + panel_index * VECTOR_WIDTH)
                nonzero_count += count_set_bits(compute_less_mask(broadcast(0.0), responsibility))
                if nonzero_count > max_gathered_rows:
                    break
            if nonzero_count == 0:
                continue
            is_sparse = nonzero_count <= max_gathered_rows and sums.scatter_type != SCATTER_POOLED
            has_missing = job.missing_model.max_missing_count > 0
            is_diagonal = sums.scatter_type == SCATTER_DIAGONAL
            if has_missing and not (is_diagonal and job.model.factor_indices[j] < 0):
                panels = impute_block(job.model, j, block, sums.d, imputation)
                if is_sparse:
                    panels = gather_nonzero_lanes(scratch, panels, j, sums.d)
            else:
                if is_sparse:
                    panels = gather_nonzero_rows(
                        job.rows, scratch, responsibilities, begin, n_panels
                    )
                if has_missing:
                    accumulate_observed_moments(job.model.means + j * sums.d, j, panels, sums)
                    continue
                if not is_sparse:
                    n_deferred += 1
                    continue
        accumulate_moments(
            panels, job.model.means, components, n_components, sums, scratch.residuals
        )
