"""The arguments of the fused EM pass, and the layout of its scratch buffers and sums."""

from typing import NamedTuple

from fastmix._kernels.accumulation import SCATTER_DIAGONAL, SCATTER_FULL, SCATTER_NONE
from fastmix._kernels.density import PackedComponents
from fastmix._kernels.dialect import VECTOR_WIDTH, Doubles, Ints, Reals
from fastmix._kernels.missing_patterns import MAX_STORED_FACTOR_SIZE, ImputationScratch
from fastmix._kernels.missing_values import MissingValueModel
from fastmix._kernels.panels import Panels, RowSelection
from fastmix._kernels.student import FAMILY_STUDENT, STUDENT_SUM_COUNT, ComponentFamily
from fastmix._kernels.tasks import Task

# A task's sums start with these scalars, and the moments follow.
LOG_LIKELIHOOD_INDEX = 0
ENTROPY_INDEX = 1
FINITE_CHECK_INDEX = 2  # NaN if an input value is non-finite, else zero
SCALAR_SUM_COUNT = 3

# Registers per column that the E-step scores at a time, while a component's factor is in cache
E_STEP_BATCH_REGISTERS = 16


class RowOutputs(NamedTuple):
    """Output arrays, indexed like the rows of the matrix. None skips an output."""

    log_density: Reals
    labels: Ints
    confidence: Reals  # Requires `labels`.
    posterior: Reals  # (n_matrix_rows, n_components)
    imputed: Reals  # (n_matrix_rows, d); only the missing values are written.
    n_components: int  # The model's remaining components are background, with the label -1.


class EMJob(NamedTuple):
    rows: RowSelection
    weights: Doubles  # Or None
    model: PackedComponents  # If `log_normalizers` is None, `labels` replaces the E-step.
    family: ComponentFamily
    labels: Ints  # None assigns every row to component 0.
    missing_model: MissingValueModel
    outputs: RowOutputs
    log_responsibility_cutoff: float  # See `apply_softmax`.
    log_density_offset: float  # Subtracted from `log_normalizers` to reduce their rounding error
    scatter_type: int
    block_row_count: int  # Rows per cache block; a multiple of MAX_VECTOR_WIDTH


class EMScratch(NamedTuple):
    """The scratch buffers of one worker."""

    vector: Reals  # One Vector, for access to individual lanes
    centered: Reals  # One panel of x - mean
    whitened: Reals  # One E-step batch of panels, whitened by the tied factor
    residuals: Reals  # Four columns of r (x - mean)
    block: Panels  # The current cache block
    gathered_values: Reals  # Panels of the rows for which one component is responsible
    gathered_responsibilities: Reals
    row_offsets: Ints  # For `pack_panel`
    component_indices: Ints  # The components that are accumulated together
    gathered_indices: Ints
    student_bases: Reals  # For one E-step batch; see `convert_to_student_terms`.


class EMScratchLayout(NamedTuple):
    """Strides, offsets and total sizes, in elements, for `EMScratch` and `MomentSums`."""

    padded_d: int
    panel_stride: int
    component_stride: int
    # Offsets in `Task.scratch_reals`, which starts with `EMScratch.vector`
    centered: int
    whitened: int
    residuals: int
    block_values: int
    gathered_values: int
    gathered_responsibilities: int
    responsibilities: int
    student_bases: int
    posterior_means: int
    imputed_values: int
    corrections: int
    weighted_residuals: int
    deviations: int
    is_used: int
    matrices: int
    log_deviations: int
    n_reals: int
    # Offsets in `Task.scratch_ints`, which starts with `EMScratch.row_offsets`
    component_indices: int
    gathered_indices: int
    observed_masks: int
    incomplete_columns: int
    missing_counts: int
    missing_columns: int
    missing_offsets: int
    panel_sizes: int
    is_uniform: int
    n_ints: int
    # Offsets in `Task.sums`, which starts with the scalar sums
    counts: int
    first_moments: int
    second_moments: int
    student_sums: int
    n_sums: int


def compute_em_layout(
    k: int,
    d: int,
    scatter_type: int,
    block_row_count: int,
    max_missing_count: int,
    is_dense: int,
    family_code: int,
    vector_width: int,
    register_width: int,
) -> EMScratchLayout:
    """Return the buffer layout of an `EMJob` with these sizes.

    The kernel calls this for the offsets, and `fastmix._compute.em_pass` calls it as plain Python
    for the total sizes, so it must use only integers and no build constants. The total sizes must
    be largest at the maximum widths, and the layout of the sums must not depend on the widths.
    """
    padded_d = (d + 3) // 4 * 4
    # The extra Vector in each stride prevents cache-set aliasing.
    panel_stride = (padded_d + 1) * vector_width
    component_stride = block_row_count + vector_width
    n_panels = block_row_count // vector_width
    n_batch_panels = min(E_STEP_BATCH_REGISTERS * register_width // vector_width, n_panels)
    is_student = int(family_code == FAMILY_STUDENT)
    has_missing = int(max_missing_count > 0)
    n_imputed_reals = has_missing * n_panels * panel_stride
    max_m = is_dense * max_missing_count
    n_block_entries = block_row_count * max_m
    n_matrix_entries = max(max_m * max_m, min(k * max_m * max_m, MAX_STORED_FACTOR_SIZE))

    centered = vector_width
    whitened = centered + panel_stride
    residuals = whitened + n_batch_panels * panel_stride
    block_values = residuals + 4 * block_row_count
    gathered_values = block_values + n_panels * panel_stride
    # The M-step gathers at most half of a block's rows.
    gathered_responsibilities = gathered_values + (n_panels + 1) // 2 * panel_stride
    responsibilities = gathered_responsibilities + block_row_count
    student_bases = responsibilities + k * component_stride
    posterior_means = student_bases + is_student * 2 * k * n_batch_panels * vector_width
    imputed_values = posterior_means + n_imputed_reals
    corrections = imputed_values + n_imputed_reals
    weighted_residuals = corrections + block_row_count
    deviations = weighted_residuals + panel_stride
    is_used = deviations + k * n_block_entries
    matrices = is_used + max_m * vector_width
    log_deviations = matrices + n_matrix_entries * vector_width
    n_reals = log_deviations + has_missing * k * d

    component_indices = vector_width
    gathered_indices = component_indices + (k + 1)
    observed_masks = gathered_indices + block_row_count
    incomplete_columns = observed_masks + d
    missing_counts = incomplete_columns + (d + 4)
    missing_columns = missing_counts + vector_width
    missing_offsets = missing_columns + max_m * vector_width
    panel_sizes = missing_offsets + n_block_entries
    is_uniform = panel_sizes + block_row_count
    n_ints = is_uniform + block_row_count

    counts = SCALAR_SUM_COUNT
    first_moments = counts + k
    second_moments = first_moments + k * d
    n_matrices = k if scatter_type == SCATTER_FULL else 1
    n_second_moments = (
        k * d if scatter_type == SCATTER_DIAGONAL else n_matrices * padded_d * padded_d
    )
    student_sums = second_moments + n_second_moments
    n_sums = student_sums + is_student * STUDENT_SUM_COUNT * k
    if scatter_type == SCATTER_NONE:
        n_sums = SCALAR_SUM_COUNT

    return EMScratchLayout(
        padded_d,
        panel_stride,
        component_stride,
        centered,
        whitened,
        residuals,
        block_values,
        gathered_values,
        gathered_responsibilities,
        responsibilities,
        student_bases,
        posterior_means,
        imputed_values,
        corrections,
        weighted_residuals,
        deviations,
        is_used,
        matrices,
        log_deviations,
        n_reals,
        component_indices,
        gathered_indices,
        observed_masks,
        incomplete_columns,
        missing_counts,
        missing_columns,
        missing_offsets,
        panel_sizes,
        is_uniform,
        n_ints,
        counts,
        first_moments,
        second_moments,
        student_sums,
        n_sums,
    )


def get_em_scratch(job: EMJob, task: Task, layout: EMScratchLayout) -> EMScratch:
    """Return pointers into the scratch of `task` at the offsets of `layout`."""
    reals = task.scratch_reals
    ints = task.scratch_ints
    return EMScratch(
        reals,
        reals + layout.centered,
        reals + layout.whitened,
        reals + layout.residuals,
        Panels(
            reals + layout.block_values,
            job.block_row_count // VECTOR_WIDTH,
            layout.panel_stride,
            reals + layout.responsibilities,
            layout.component_stride,
        ),
        reals + layout.gathered_values,
        reals + layout.gathered_responsibilities,
        ints,
        ints + layout.component_indices,
        ints + layout.gathered_indices,
        reals + layout.student_bases,
    )


def get_imputation_scratch(job: EMJob, task: Task, layout: EMScratchLayout) -> ImputationScratch:
    reals = task.scratch_reals
    ints = task.scratch_ints
    return ImputationScratch(
        job.missing_model.max_missing_count,
        job.block_row_count // VECTOR_WIDTH,
        ints + layout.panel_sizes,
        ints + layout.is_uniform,
        ints + layout.missing_offsets,
        reals + layout.deviations,
        ints + layout.missing_columns,
        reals + layout.is_used,
        ints + layout.missing_counts,
        ints + layout.observed_masks,
        ints + layout.incomplete_columns,
        reals + layout.matrices,
        reals + layout.imputed_values,
        reals + layout.corrections,
        reals + layout.centered,
        reals + layout.weighted_residuals,
        reals + layout.log_deviations,
        reals + layout.posterior_means,
    )
