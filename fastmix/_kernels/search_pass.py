"""The E-step of a search run on one block of rows, against the block's candidate components."""

from fastmix._kernels.density import PackedComponents
from fastmix._kernels.dialect import (
    IS_FLOAT64,
    VECTOR_WIDTH,
    Doubles,
    Ints,
    broadcast,
    is_not_null,
    load_vector,
    maximum,
    minimum,
    select_where_less,
    store_vector,
)
from fastmix._kernels.em import get_pass_layout, run_em_pass
from fastmix._kernels.em_job import SCALAR_SUM_COUNT, EMJob, get_em_scratch
from fastmix._kernels.linear_algebra import fill_doubles
from fastmix._kernels.missing_values import MissingValueModel
from fastmix._kernels.panels import RowSelection
from fastmix._kernels.search_job import (
    RESULT_LOG_CONSTANT,
    RESULT_SIZE,
    RUN_STATE_SIZE,
    RUN_STATUS,
    RUN_STEP_COUNT,
    STATUS_LAST_STEP,
    SearchJob,
    SearchLayout,
    compute_search_layout,
    pad_candidate_count,
)
from fastmix._kernels.tasks import Task


def get_block_sums(job: SearchJob, block: int) -> Doubles:
    blocks = job.blocks
    return blocks.sums + (block * SCALAR_SUM_COUNT + blocks.entry_starts[block] * blocks.entry_size)


def get_log_shift(job: SearchJob, run: int) -> float:
    """Return what is subtracted from the run's log constants, so that they round finely."""
    return job.components.results[
        job.runs.component_starts[run] * RESULT_SIZE + RESULT_LOG_CONSTANT
    ]


def gather_components(
    job: SearchJob, block: int, layout: SearchLayout, task: Task
) -> PackedComponents:
    d = job.prior.d
    table = job.components
    first = job.blocks.entry_starts[block]
    k = job.blocks.entry_starts[block + 1] - first
    means = task.scratch_reals
    shift = get_log_shift(job, job.blocks.run_indices[block])
    for i in range(k):
        j = job.blocks.candidates[first + i]
        task.scratch_ints[i] = table.factor_indices[j]
        means[layout.constants + i] = table.results[j * RESULT_SIZE + RESULT_LOG_CONSTANT] - shift
        for a in range(d):
            mean = table.packed_means[j * d + a]
            scale = table.packed_scales[j * d + a]
            means[i * d + a] = mean
            means[layout.scales + i * d + a] = scale
            means[layout.intercepts + i * d + a] = -mean * scale
    # A search runs in float32 only if the intercepts are small; in float64 they may be of any size.
    intercepts = job.template.model.intercepts if IS_FLOAT64 else means + layout.intercepts
    return PackedComponents(
        k,
        means,
        means + layout.constants,
        task.scratch_ints,
        table.packed_factors,
        means + layout.scales,
        means,
        intercepts,
        0,
    )


def rank_components(job: SearchJob, em_job: EMJob, candidates: Ints, task: Task) -> None:
    """Write the ranking of the task's rows, from the responsibilities that a pass left."""
    panels = get_em_scratch(em_job, task, get_pass_layout(em_job)).block
    lanes = panels.values  # The pass no longer needs the rows.
    for begin in range(task.begin, task.end, VECTOR_WIDTH):
        top = runner_up = broadcast(-1.0)
        first = second = broadcast(0.0)
        for j in range(em_job.model.k):
            offset = j * panels.component_stride + begin - task.begin
            value = load_vector(panels.responsibilities + offset)
            second = select_where_less(runner_up, value, broadcast(j), second)
            second = select_where_less(top, value, first, second)
            first = select_where_less(top, value, broadcast(j), first)
            runner_up = maximum(minimum(top, value), runner_up)
            top = maximum(top, value)
        store_vector(lanes, first)
        store_vector(lanes + VECTOR_WIDTH, second)
        store_vector(lanes + 2 * VECTOR_WIDTH, maximum(runner_up / top, broadcast(0.0)))
        for lane in range(min(VECTOR_WIDTH, task.end - begin)):
            row = em_job.rows.indices[begin + lane]
            job.ranking.first[row] = candidates[int(lanes[lane])]
            job.ranking.second[row] = candidates[int(lanes[VECTOR_WIDTH + lane])]
            job.ranking.odds[row] = lanes[2 * VECTOR_WIDTH + lane]


def create_block_job(job: SearchJob, block: int, layout: SearchLayout, task: Task) -> EMJob:
    """Return the pass over a block: an E-step, or the sums by label with which a run starts."""
    template = job.template
    run = job.blocks.run_indices[block]
    rows = template.rows
    packed = gather_components(job, block, layout, task)
    labels = template.labels
    missing = template.missing_model
    if job.runs.states[run * RUN_STATE_SIZE + RUN_STEP_COUNT] < 0.0:
        labels = job.runs.labels + job.runs.label_offsets[run]
        rows = RowSelection(
            job.complete_rows, rows.n_matrix_rows, rows.d, rows.indices, 0, rows.origin
        )
        null = template.model.log_normalizers
        packed = PackedComponents(packed.k, packed.means, null, labels, null, null, null, null, 0)
        missing = MissingValueModel(missing.precisions, 0)
    return EMJob(
        rows,
        template.weights,
        packed,
        template.family,
        labels,
        missing,
        template.outputs,
        template.log_responsibility_cutoff,
        0.0,
        template.scatter_type,
        template.block_row_count,
    )


def run_block_pass(job: SearchJob, block: int, task: Task) -> None:
    blocks = job.blocks
    layout = compute_search_layout(blocks.max_candidates, job.prior.d)
    em_job = create_block_job(job, block, layout, task)
    sums = get_block_sums(job, block)
    fill_doubles(sums, 0.0, SCALAR_SUM_COUNT + em_job.model.k * blocks.entry_size)
    status = job.runs.states[blocks.run_indices[block] * RUN_STATE_SIZE + RUN_STATUS]
    reals = task.scratch_reals + layout.size
    ints = task.scratch_ints + pad_candidate_count(blocks.max_candidates)
    begin = blocks.row_spans[2 * block]
    while begin < blocks.row_spans[2 * block + 1]:
        end = min(begin + em_job.block_row_count, blocks.row_spans[2 * block + 1])
        subtask = Task(begin, end, reals, ints, task.scratch_doubles, sums)
        run_em_pass(em_job, subtask)
        if status == STATUS_LAST_STEP and is_not_null(job.ranking.first):
            rank_components(job, em_job, blocks.candidates + blocks.entry_starts[block], subtask)
        begin = end
