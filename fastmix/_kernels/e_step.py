"""The E-step for one cache block: its responsibilities and its per-row outputs.

A *term* is a weighted log-density, as in `density`. Records are passed by value, so the functions
that run for each batch of complete rows take only the fields that they need, or else
return a Vector, which makes the backends inline them.
"""

from fastmix._kernels.accumulation import SCATTER_NONE, MomentSums, sum_responsibilities
from fastmix._kernels.density import (
    PackedComponents,
    SoftmaxResult,
    apply_softmax,
    whiten_panel,
    write_all_terms,
)
from fastmix._kernels.dialect import (
    MAX_REAL,
    REGISTER_WIDTH,
    VECTOR_WIDTH,
    Doubles,
    Ints,
    Reals,
    Vector,
    broadcast,
    compute_less_mask,
    fma,
    is_not_null,
    load_vector,
    maximum,
    reduce_sum,
    select_where_less,
    store_vector,
)
from fastmix._kernels.em_job import (
    E_STEP_BATCH_REGISTERS,
    ENTROPY_INDEX,
    FINITE_CHECK_INDEX,
    LOG_LIKELIHOOD_INDEX,
    EMJob,
    EMScratch,
    RowOutputs,
)
from fastmix._kernels.missing_patterns import (
    ImputationScratch,
    PatternRun,
    find_pattern_run,
    has_dense_component,
)
from fastmix._kernels.missing_values import (
    add_conditional_covariances,
    add_conditional_variances,
    impute_block,
    write_dense_marginal_terms,
    write_diagonal_marginal_terms,
)
from fastmix._kernels.panels import (
    Panels,
    RowSelection,
    get_row_index,
    load_weights,
    pack_panel,
    slice_panels,
    store_by_row,
)
from fastmix._kernels.student import FAMILY_STUDENT, apply_student_weights, convert_to_student_terms


def write_complete_row_terms(
    model: PackedComponents, panels: Panels, d: int, centered: Reals, whitened: Reals
) -> None:
    """Write every component's terms for `panels`, which have no missing values."""
    if model.is_tied:
        for panel_index in range(panels.n):
            panel = panels.values + panel_index * panels.stride
            out = whitened + panel_index * panels.stride
            whiten_panel(panel, model.means, model.factors, d, centered, out, True)
        panels = Panels(
            whitened,
            panels.n,
            panels.stride,
            panels.responsibilities,
            panels.component_stride,
        )
    write_all_terms(model, panels, d, centered)


def write_incomplete_row_terms(
    job: EMJob, imputation: ImputationScratch, panels: Panels, run: PatternRun, student_bases: Reals
) -> None:
    """Write every component's terms for the observed values of `panels`."""
    model = job.model
    precisions = job.missing_model.precisions
    for j in range(model.k):
        if model.factor_indices[j] < 0:
            write_diagonal_marginal_terms(model, j, panels, job.rows.d, imputation)
        else:
            correction = write_dense_marginal_terms(
                model, precisions, j, panels, job.rows.d, run, imputation
            )
            for panel_index in range(panels.n):
                store_vector(imputation.corrections + panel_index * VECTOR_WIDTH, correction)
        if job.family.code == FAMILY_STUDENT:
            convert_to_student_terms(job.family, j, panels, student_bases)
        terms = panels.responsibilities + j * panels.component_stride
        for i in range(0, panels.n * VECTOR_WIDTH, VECTOR_WIDTH):
            store_vector(
                terms + i, load_vector(terms + i) + load_vector(imputation.corrections + i)
            )


def add_missing_value_moments(
    job: EMJob, imputation: ImputationScratch, panels: Panels, run: PatternRun, sums: MomentSums
) -> None:
    """Add the conditional covariances of the missing values to the second moments."""
    for j in range(job.model.k):
        weights = sum_responsibilities(panels, j)
        if compute_less_mask(broadcast(0.0), weights) == 0:
            continue
        factor_index = job.model.factor_indices[j]
        if factor_index < 0:
            add_conditional_variances(job.model, j, panels, sums)
        else:
            precision = job.missing_model.precisions + factor_index * sums.d * sums.d
            add_conditional_covariances(precision, j, weights, run, imputation, sums)


def write_labels(
    outputs: RowOutputs,
    rows: RowSelection,
    k: int,
    scores: Reals,
    stride: int,
    begin: int,
    count: int,
    lanes: Reals,
) -> Vector:
    """Write the argmax of a panel's `scores` (responsibilities or terms), and return the maximum.

    The background has the label -1, and its score is the sum over its components.
    """
    best_score = broadcast(0.0 if outputs.n_components < k else -MAX_REAL)
    for j in range(outputs.n_components, k):
        best_score += load_vector(scores + j * stride)
    label = broadcast(-1.0)
    for j in range(outputs.n_components):
        score = load_vector(scores + j * stride)
        label = select_where_less(best_score, score, broadcast(j), label)
        best_score = maximum(score, best_score)
    store_vector(lanes, label)
    for lane in range(count):
        outputs.labels[get_row_index(rows, begin + lane)] = int(lanes[lane])
    return best_score


def write_row_outputs(
    job: EMJob,
    log_density: Vector,
    responsibilities: Reals,
    stride: int,
    begin: int,
    count: int,
    lanes: Reals,
) -> None:
    """Write the requested outputs, except `imputed`, for one panel."""
    outputs = job.outputs
    if is_not_null(outputs.log_density):
        values = log_density + broadcast(job.log_density_offset)
        store_by_row(outputs.log_density, 1, values, job.rows, begin, count, lanes)
    if is_not_null(outputs.labels):
        confidence = write_labels(
            outputs, job.rows, job.model.k, responsibilities, stride, begin, count, lanes
        )
        if is_not_null(outputs.confidence):
            store_by_row(outputs.confidence, 1, confidence, job.rows, begin, count, lanes)
    if is_not_null(outputs.posterior):
        for lane in range(count):
            row = outputs.posterior + get_row_index(job.rows, begin + lane) * outputs.n_components
            for j in range(outputs.n_components):
                row[j] = responsibilities[j * stride + lane]


def write_imputed_values(
    job: EMJob, scratch: EMScratch, imputation: ImputationScratch, begin: int, end: int
) -> None:
    """Write the posterior mean of each of the block's missing values to `outputs.imputed`."""
    d = job.rows.d
    block = slice_panels(scratch.block, 0, (end - begin + VECTOR_WIDTH - 1) // VECTOR_WIDTH)
    for j in range(job.model.k):
        imputed = impute_block(job.model, j, block, d, imputation)
        posteriors = block.responsibilities + j * block.component_stride
        for panel_index in range(block.n):
            posterior = load_vector(posteriors + panel_index * VECTOR_WIDTH)
            for column in range(d):
                offset = panel_index * block.stride + column * VECTOR_WIDTH
                mean = load_vector(imputation.posterior_means + offset) if j else broadcast(0.0)
                mean = fma(posterior, load_vector(imputed.values + offset), mean)
                store_vector(imputation.posterior_means + offset, mean)
    for i in range(end - begin):
        row = job.outputs.imputed + get_row_index(job.rows, begin + i) * d
        for column in range(d):
            offset = i // VECTOR_WIDTH * block.stride + column * VECTOR_WIDTH + i % VECTOR_WIDTH
            if block.values[offset] != block.values[offset]:
                row[column] = job.rows.origin[column] + imputation.posterior_means[offset]


def write_hard_responsibilities(job: EMJob, panels: Panels, begin: int, end: int) -> None:
    """Assign each row's whole weight to the component in `job.labels`, or to none for -1."""
    for j in range(job.model.k):
        for panel_index in range(panels.n):
            offset = j * panels.component_stride + panel_index * VECTOR_WIDTH
            store_vector(panels.responsibilities + offset, broadcast(0.0))
    for i in range(end - begin):
        row_index = get_row_index(job.rows, begin + i)
        label = job.labels[row_index] if is_not_null(job.labels) else 0
        if label >= 0:
            weight = job.weights[row_index] if is_not_null(job.weights) else 1.0
            panels.responsibilities[label * panels.component_stride + i] = weight


def pack_panel_batch(
    rows: RowSelection, offsets: Ints, panels: Panels, begin: int, end: int
) -> float:
    """Pack rows `begin` to `end` into `panels`. Return NaN if a value is non-finite, else zero."""
    finite_check = broadcast(0.0)
    for panel_index in range(panels.n):
        panel_begin = begin + panel_index * VECTOR_WIDTH
        panel = panels.values + panel_index * panels.stride
        count = min(VECTOR_WIDTH, end - panel_begin)
        row_sums = pack_panel(rows, panel_begin, count, offsets, panel)
        finite_check = fma(row_sums, broadcast(0.0), finite_check)
    return reduce_sum(finite_check)


def needs_responsibilities(job: EMJob) -> bool:
    """Return False if only labels are requested and there is no background to sum over."""
    outputs = job.outputs
    if (
        job.scatter_type != SCATTER_NONE
        or not is_not_null(outputs.labels)
        or outputs.n_components < job.model.k
    ):
        return True
    return (
        is_not_null(outputs.log_density)
        or is_not_null(outputs.confidence)
        or is_not_null(outputs.posterior)
        or is_not_null(outputs.imputed)
    )


def normalize_terms(
    job: EMJob, lanes: Reals, panels: Panels, begin: int, end: int
) -> SoftmaxResult:
    """Convert terms to responsibilities, write the row outputs, and return weighted sums."""
    stride = panels.component_stride
    needs_softmax = needs_responsibilities(job)
    log_likelihood = entropy = broadcast(0.0)
    for panel_index in range(panels.n):
        panel_begin = begin + panel_index * VECTOR_WIDTH
        count = min(VECTOR_WIDTH, end - panel_begin)
        terms = panels.responsibilities + panel_index * VECTOR_WIDTH
        if not needs_softmax:
            write_labels(
                job.outputs, job.rows, job.model.k, terms, stride, panel_begin, count, lanes
            )
            continue
        weights = load_weights(job.weights, job.rows, panel_begin, count, lanes)
        softmax = apply_softmax(terms, stride, job.model.k, job.log_responsibility_cutoff, weights)
        log_likelihood = fma(softmax.log_density, weights, log_likelihood)
        entropy = fma(softmax.entropy, weights, entropy)
        write_row_outputs(job, softmax.log_density, terms, stride, panel_begin, count, lanes)
    return SoftmaxResult(log_likelihood, entropy)


def add_scalar_sums(scalar_sums: Doubles, totals: SoftmaxResult) -> None:
    scalar_sums[LOG_LIKELIHOOD_INDEX] += reduce_sum(totals.log_density)
    scalar_sums[ENTROPY_INDEX] += reduce_sum(totals.entropy)


def run_incomplete_e_step(
    job: EMJob,
    scratch: EMScratch,
    imputation: ImputationScratch,
    panel_index: int,
    begin: int,
    end: int,
    scalar_sums: Doubles,
    sums: MomentSums,
) -> None:
    """Compute the responsibilities of rows `begin` to `end`, packed from `panel_index` on."""
    needs_patterns = has_dense_component(job.model)
    bases = scratch.student_bases
    while begin < end:
        n_panels = (end - begin + VECTOR_WIDTH - 1) // VECTOR_WIDTH
        panels = slice_panels(scratch.block, panel_index, n_panels)
        run = PatternRun(panel_index, n_panels, 0, 0, 0, 0)
        if needs_patterns:
            run = find_pattern_run(panels, panel_index, job.model.k, job.rows.d, imputation)
            panels = slice_panels(panels, 0, run.n_panels)
        write_incomplete_row_terms(job, imputation, panels, run, bases)
        totals = normalize_terms(job, scratch.vector, panels, begin, end)
        add_scalar_sums(scalar_sums, totals)
        if job.scatter_type != SCATTER_NONE:
            add_missing_value_moments(job, imputation, panels, run, sums)
            if job.family.code == FAMILY_STUDENT:
                apply_student_weights(job.family, job.model.k, panels, bases, sums.student_sums)
        panel_index += panels.n
        begin += panels.n * VECTOR_WIDTH


def run_block_e_step(
    job: EMJob,
    scratch: EMScratch,
    imputation: ImputationScratch,
    begin: int,
    end: int,
    scalar_sums: Doubles,
    sums: MomentSums,
) -> None:
    """Pack rows `begin` to `end` into `scratch.block`, and compute their responsibilities."""
    is_student = job.family.code == FAMILY_STUDENT
    bases = scratch.student_bases
    batch_begin = begin
    while batch_begin < end:
        batch_end = min(batch_begin + E_STEP_BATCH_REGISTERS * REGISTER_WIDTH, end)
        panel_index = (batch_begin - begin) // VECTOR_WIDTH
        n_panels = (batch_end - batch_begin + VECTOR_WIDTH - 1) // VECTOR_WIDTH
        panels = slice_panels(scratch.block, panel_index, n_panels)
        scalar_sums[FINITE_CHECK_INDEX] += pack_panel_batch(
            job.rows, scratch.row_offsets, panels, batch_begin, batch_end
        )
        if not is_not_null(job.model.log_normalizers):
            write_hard_responsibilities(job, panels, batch_begin, batch_end)
        elif job.missing_model.max_missing_count > 0:
            run_incomplete_e_step(
                job, scratch, imputation, panel_index, batch_begin, batch_end, scalar_sums, sums
            )
        else:
            write_complete_row_terms(
                job.model, panels, job.rows.d, scratch.centered, scratch.whitened
            )
            for j in range(job.model.k if is_student else 0):
                convert_to_student_terms(job.family, j, panels, bases)
            totals = normalize_terms(job, scratch.vector, panels, batch_begin, batch_end)
            add_scalar_sums(scalar_sums, totals)
            if is_student and job.scatter_type != SCATTER_NONE:
                apply_student_weights(job.family, job.model.k, panels, bases, sums.student_sums)
        batch_begin = batch_end
