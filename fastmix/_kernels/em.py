"""The fused EM pass: each cache block of rows is scored and then accumulated while in cache."""

from fastmix._kernels.accumulation import SCATTER_FULL, SCATTER_NONE, MomentSums
from fastmix._kernels.dialect import (
    REGISTER_WIDTH,
    VECTOR_WIDTH,
    broadcast,
    is_not_null,
    kernel,
    store_vector,
)
from fastmix._kernels.e_step import run_block_e_step, write_imputed_values
from fastmix._kernels.em_job import (
    EMJob,
    EMScratchLayout,
    compute_em_layout,
    get_em_scratch,
    get_imputation_scratch,
)
from fastmix._kernels.m_step import run_block_m_step
from fastmix._kernels.missing_values import write_log_deviations
from fastmix._kernels.tasks import Task


def get_pass_layout(job: EMJob) -> EMScratchLayout:
    return compute_em_layout(
        job.model.k,
        job.rows.d,
        job.scatter_type,
        job.block_row_count,
        job.missing_model.max_missing_count,
        int(is_not_null(job.missing_model.precisions)),
        job.family.code,
        VECTOR_WIDTH,
        REGISTER_WIDTH,
    )


@kernel
def run_em_pass(job: EMJob, task: Task) -> None:
    """Write the requested row outputs, and accumulate the scalar sums and the moments."""
    d = job.rows.d
    layout = get_pass_layout(job)
    scratch = get_em_scratch(job, task, layout)
    imputation = get_imputation_scratch(job, task, layout)
    has_missing = job.missing_model.max_missing_count > 0
    if has_missing:
        write_log_deviations(job.model, d, imputation)
    # With missing values, dense moments are taken over the imputed panels.
    values = imputation.values if has_missing else scratch.block.values
    if d < layout.padded_d and job.scatter_type >= SCATTER_FULL:
        # Sums over the padding columns are ignored, but uninitialized denormals would be slow.
        zeros = broadcast(0.0)
        stride = layout.panel_stride
        for panel_index in range(scratch.block.n):
            for column in range(d, layout.padded_d):
                offset = column * VECTOR_WIDTH
                store_vector(values + (panel_index * stride + offset), zeros)
                store_vector(scratch.gathered_values + (panel_index // 2 * stride + offset), zeros)
                residual_offset = (4 * panel_index + column % 4) * VECTOR_WIDTH
                store_vector(scratch.residuals + residual_offset, zeros)
    sums = MomentSums(
        job.scatter_type,
        d,
        layout.padded_d,
        task.sums + layout.counts,
        task.sums + layout.first_moments,
        task.sums + layout.second_moments,
        task.sums + layout.student_sums,
    )
    begin = task.begin
    while begin < task.end:
        end = min(begin + job.block_row_count, task.end)
        run_block_e_step(job, scratch, imputation, begin, end, task.sums, sums)
        if has_missing and is_not_null(job.outputs.imputed):
            write_imputed_values(job, scratch, imputation, begin, end)
        if job.scatter_type != SCATTER_NONE:
            run_block_m_step(job, scratch, imputation, begin, end, sums)
        begin = end
