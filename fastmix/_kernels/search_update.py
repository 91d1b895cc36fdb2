"""The M-step of a search run: from the blocks' sums to the parameters of the next pass."""

from fastmix._kernels.accumulation import SCATTER_FULL
from fastmix._kernels.covariance import (
    CHOICE_SIZE,
    MODEL_FULL,
    MODEL_UNSELECTED,
    ComponentSums,
    CovarianceScratch,
    compute_penalty,
    count_covariance_scratch,
    estimate_covariance,
    get_covariance_scratch,
    get_diagonal_step,
    get_scatter_size,
    load_choice,
    select_covariance,
    store_choice,
    update_covariance,
    whiten_estimate,
    write_diagonal_precision,
)
from fastmix._kernels.density import LOG_2PI
from fastmix._kernels.dialect import Doubles, compute_scalar_log, compute_scalar_sqrt, is_not_null
from fastmix._kernels.em_job import SCALAR_SUM_COUNT
from fastmix._kernels.linear_algebra import add_scaled_doubles, copy_scaled, fill_doubles
from fastmix._kernels.search_job import (
    RESULT_COST,
    RESULT_ERROR_GROWTH,
    RESULT_LOG_CONSTANT,
    RESULT_PENALTY,
    RESULT_PRIOR_TERM,
    RESULT_SELECTION_GAIN,
    RESULT_SIZE,
    RESULT_WEIGHT,
    RUN_MOMENTUM_STEPS,
    RUN_STATE_SIZE,
    RUN_STATUS,
    RUN_STEP_COUNT,
    STATUS_FINISHED,
    STATUS_RUNNING,
    SearchJob,
)
from fastmix._kernels.search_pass import get_block_sums

MIN_WEIGHT = 1e-12  # Stands in for the weight of a component with no rows
MAX_SHRINKAGE = 0.5  # Momentum may not reduce a weight or a variance to less than this fraction.


def count_update_scratch(d: int, is_dense: int) -> int:
    return count_covariance_scratch(d, is_dense) + 2 * (d + (d * d if is_dense else d))


def get_stored_sums(job: SearchJob, j: int) -> ComponentSums:
    table = job.components
    scatter = table.scatters + j * get_scatter_size(job.prior)
    return ComponentSums(table.weights[j], table.means + j * job.prior.d, scatter)


def reduce_blocks(job: SearchJob, j: int, buffer: Doubles) -> ComponentSums:
    """Add the blocks' sums for component j in block order, and center them on its new mean."""
    d = job.prior.d
    blocks = job.blocks
    is_full = job.template.scatter_type == SCATTER_FULL
    width = (d + 3) // 4 * 4
    shift = buffer
    scatter = buffer + d
    weight = 0.0
    fill_doubles(buffer, 0.0, d + get_scatter_size(job.prior))
    for position in range(blocks.component_entry_starts[j], blocks.component_entry_starts[j + 1]):
        block = blocks.entry_blocks[blocks.component_entries[position]]
        i = blocks.component_entries[position] - blocks.entry_starts[block]
        k = blocks.entry_starts[block + 1] - blocks.entry_starts[block]
        sums = get_block_sums(job, block) + SCALAR_SUM_COUNT
        if sums[i] > 0.0:
            weight += sums[i]
            add_scaled_doubles(shift, sums + (k + i * d), 1.0, d)
            second = sums + (k * (1 + d) + i * (blocks.entry_size - 1 - d))
            for a in range(d if is_full else 1):
                length = a + 1 if is_full else d
                add_scaled_doubles(scatter + a * d, second + a * width, 1.0, length)
    weight = max(weight, MIN_WEIGHT)
    for a in range(d):  # The pass centers both factors of a variance, but one of a covariance.
        first_moment = shift[a]
        shift[a] = job.components.packed_means[j * d + a] + first_moment / weight
        if is_full:
            add_scaled_doubles(scatter + a * d, shift, -first_moment, a + 1)
            for b in range(a):
                scatter[b * d + a] = scatter[a * d + b]
        else:
            scatter[a] -= first_moment * first_moment / weight
    return ComponentSums(weight, shift, scatter)


def advance_sums(job: SearchJob, j: int, momentum: float, buffer: Doubles) -> ComponentSums:
    """Store the sums of the last pass, and return them extrapolated by Nesterov's momentum."""
    d = job.prior.d
    size = get_scatter_size(job.prior)
    previous = get_stored_sums(job, j)
    latest = reduce_blocks(job, j, buffer)
    weight = latest.weight + momentum * (latest.weight - previous.weight)
    is_valid = momentum > 0.0 and weight > MAX_SHRINKAGE * latest.weight
    for a in range(d):
        index = a * get_diagonal_step(job.prior)
        change = momentum * (latest.scatter[index] - previous.scatter[index])
        is_valid = is_valid and change >= (MAX_SHRINKAGE - 1.0) * latest.scatter[index]
    result = latest
    if is_valid:
        result = ComponentSums(weight, buffer + (d + size), buffer + (2 * d + size))
        for a in range(d):
            result.mean[a] = latest.mean[a] + momentum * (latest.mean[a] - previous.mean[a])
        copy_scaled(result.scatter, latest.scatter, 1.0 + momentum, size)
        add_scaled_doubles(result.scatter, previous.scatter, -momentum, size)
    job.components.weights[j] = latest.weight
    copy_scaled(previous.mean, latest.mean, 1.0, d)
    copy_scaled(previous.scatter, latest.scatter, 1.0, size)
    return result


def pack_component(
    job: SearchJob,
    j: int,
    sums: ComponentSums,
    owner: int,
    precision: Doubles,
    scratch: CovarianceScratch,
) -> None:
    """Write the parameters of component j for the next pass.

    `owner` is the component that holds its whitening factor, or -1 if its covariance is diagonal.
    """
    d = job.prior.d
    table = job.components
    results = table.results + j * RESULT_SIZE
    log_constant = compute_scalar_log(sums.weight) - d * LOG_2PI / 2
    condition = squared_offset = 1.0
    for a in range(d):
        scale = 1.0 / compute_scalar_sqrt(scratch.variances[a])
        if owner >= 0:
            scale = scratch.lower[a * d + a]
        table.packed_means[j * d + a] = sums.mean[a]
        table.packed_scales[j * d + a] = scale
        log_constant += compute_scalar_log(scale)
        condition = max(condition, scratch.variances[a] * scale * scale)
        squared_offset = max(squared_offset, sums.mean[a] * scale * sums.mean[a] * scale)
    table.factor_indices[j] = owner
    if owner == j:
        for i in range(d * d):
            table.packed_factors[j * d * d + i] = scratch.lower[i]
    if is_not_null(table.precisions):
        size = get_scatter_size(job.prior)
        copy_scaled(table.precisions + j * size, precision, 1.0, size)
    results[RESULT_WEIGHT] = sums.weight
    results[RESULT_LOG_CONSTANT] = log_constant
    results[RESULT_ERROR_GROWTH] = condition * compute_scalar_sqrt(squared_offset)


def update_background(job: SearchJob, j: int, layer: int, scratch: CovarianceScratch) -> None:
    d = job.prior.d
    precision = scratch.precision if job.prior.is_dense else scratch.vector
    copy_scaled(scratch.variances, job.background_variances + layer * d, 1.0, d)
    write_diagonal_precision(job.prior, scratch.variances, precision)
    fill_doubles(scratch.min_pivots, 0.0, d)
    sums = ComponentSums(job.components.weights[j], scratch.min_pivots, precision)
    pack_component(job, j, sums, -1, precision, scratch)


def reselect_covariance(
    job: SearchJob, j: int, sums: ComponentSums, scratch: CovarianceScratch
) -> None:
    """Store the best choice for the final statistics, its cost, and its gain over the last one."""
    stored_choice = job.components.choices + j * CHOICE_SIZE
    results = job.components.results + j * RESULT_SIZE
    best = select_covariance(job.prior, sums, scratch)
    choice = load_choice(stored_choice)
    results[RESULT_COST] = best.cost
    if choice.model != MODEL_UNSELECTED:
        cost = estimate_covariance(job.prior, sums, choice, scratch).cost
        results[RESULT_SELECTION_GAIN] = cost - best.cost
    store_choice(stored_choice, best.choice)


def update_parameters(
    job: SearchJob, begin: int, end: int, sums: ComponentSums, scratch: CovarianceScratch
) -> None:
    """Estimate one covariance from `sums`, for components `begin` to `end`."""
    table = job.components
    estimate = update_covariance(job.prior, sums, table.choices + begin * CHOICE_SIZE, scratch)
    precision = whiten_estimate(job.prior, estimate, int(is_not_null(table.precisions)), scratch)
    penalty = compute_penalty(job.prior, sums, estimate, precision)
    table.results[begin * RESULT_SIZE + RESULT_PRIOR_TERM] = penalty.prior_term
    table.results[begin * RESULT_SIZE + RESULT_PENALTY] = penalty.total
    owner = begin if estimate.choice.model >= MODEL_FULL else -1
    for j in range(begin, end):
        pack_component(
            job, j, get_stored_sums(job, j) if job.is_tied else sums, owner, precision, scratch
        )


def center_on_member(job: SearchJob, j: int, run: int) -> None:
    """Set the point about which a start from labels sums to a row of component j."""
    d = job.prior.d
    labels = job.runs.labels + job.runs.label_offsets[run]
    indices = job.template.rows.indices
    position = job.blocks.row_spans[2 * job.runs.block_starts[run]]
    last = job.blocks.row_spans[2 * job.runs.block_starts[run + 1] - 1] - 1
    while position < last and labels[indices[position]] != j - job.runs.component_starts[run]:
        position += 1
    for a in range(d):
        job.components.packed_means[j * d + a] = job.complete_rows[indices[position] * d + a]


def update_component(job: SearchJob, j: int, buffer: Doubles) -> None:
    """Run the M-step of component j. With a tied covariance, the first does so for its run."""
    d = job.prior.d
    size = get_scatter_size(job.prior)
    run = job.components.run_indices[j]
    state = job.runs.states + run * RUN_STATE_SIZE
    if state[RUN_STEP_COUNT] < 0.0:
        center_on_member(job, j, run)
        return
    first_layer = job.runs.component_starts[run + 1] - job.n_layers
    is_tied = job.is_tied > 0 and j < first_layer
    if is_tied and j > job.runs.component_starts[run]:
        return
    scratch = get_covariance_scratch(buffer, job.prior)
    sums_buffer = buffer + count_covariance_scratch(d, job.prior.is_dense)
    end = first_layer if is_tied else j + 1
    momentum_steps = state[RUN_MOMENTUM_STEPS]
    momentum = 0.0
    if state[RUN_STATUS] == STATUS_RUNNING and j < first_layer and not is_tied:
        momentum = max(momentum_steps - 1.0, 0.0) / (momentum_steps + 2.0)
    sums = get_stored_sums(job, j)
    is_from_labels = state[RUN_STEP_COUNT] == 0.0 and j >= first_layer
    if momentum_steps >= 0.0 and not is_from_labels:  # Labels give the background no rows.
        for member in range(j, end):
            sums = advance_sums(job, member, momentum, sums_buffer)
    if is_tied:
        fill_doubles(sums_buffer, 0.0, d + size)
        weight = 0.0
        for member in range(j, end):
            weight += job.components.weights[member]
            add_scaled_doubles(sums_buffer + d, job.components.scatters + member * size, 1.0, size)
        sums = ComponentSums(weight, sums_buffer, sums_buffer + d)
    if j >= first_layer:
        update_background(job, j, j - first_layer, scratch)
    elif state[RUN_STATUS] == STATUS_FINISHED:
        reselect_covariance(job, j, sums, scratch)
    else:
        update_parameters(job, j, end, sums, scratch)
