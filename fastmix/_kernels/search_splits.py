"""Proposals to split a component's rows in two, each with the evidence of a screening test.

The evidence is the log-likelihood that a histogram of one projection gains over a normal density.
"""

from typing import NamedTuple

from fastmix._kernels.covariance import (
    MODEL_DIAGONAL,
    MODEL_FULL,
    ComponentSums,
    CovarianceChoice,
    CovarianceScratch,
    PackedPrior,
    count_covariance_scratch,
    estimate_covariance,
    find_spikes,
    get_covariance_scratch,
    get_scatter_size,
)
from fastmix._kernels.density import whiten_panel
from fastmix._kernels.dialect import (
    VECTOR_WIDTH,
    Doubles,
    Ints,
    Reals,
    Vector,
    broadcast,
    compute_scalar_log,
    compute_scalar_sqrt,
    fma,
    kernel,
    load_vector,
    maximum,
    minimum,
    reduce_sum,
    store_vector,
)
from fastmix._kernels.elementary import compute_log, compute_truncated_exp
from fastmix._kernels.linear_algebra import (
    add_scaled_doubles,
    compute_dot_product,
    copy_scaled,
    fill_doubles,
    find_next_axis,
    multiply_transposed,
    orthonormalize_row,
)
from fastmix._kernels.panels import RowSelection
from fastmix._kernels.search_panels import (
    BALL_ROWS,
    PanelMatrix,
    PanelScratch,
    count_panel_reals,
    find_balls,
    get_panel_scratch,
    grow_ball,
    pack_matrix,
    pad_row_count,
    scale_columns,
    sum_weighted_rows,
    write_projections,
)
from fastmix._kernels.tasks import Task

SPLIT_MAIN_AXIS = 0  # Components side by side
SPLIT_RADIUS = 1  # Concentric components
SPLIT_PURSUIT = 2  # Parallel slabs, across the least Gaussian direction
SPLIT_PURSUIT_PEAK = 3  # Components with one center and different minor axes
SPLIT_COLUMN_PEAK = 4  # A point mass in one column
SPLIT_BALL = 5  # A small component nested in a large one, by the paper's step 1
SPLIT_COUNT = 6

BIN_COUNT = 32  # Over ±4 standard deviations
MIN_WHITENING_RATIO = 4  # Rows per column; with fewer, a whitening matrix is mostly noise.
MAIN_AXIS_STEPS = 6
PURSUIT_STEPS = 10
BALL_CENTERS = 128
MAX_BALL_SEARCH_ROWS = 1024
BALL_MARGIN = 2.0


class SplitJob(NamedTuple):
    rows: RowSelection
    weights: Doubles
    row_spans: Ints  # (k, 2) into `rows.indices`
    max_rows: int
    prior: PackedPrior
    component_weights: Doubles  # The statistics of those rows
    means: Doubles
    scatters: Doubles
    normal_masses: Doubles  # (BIN_COUNT,)
    directions: Doubles  # (n_directions, d) random starts of projection pursuit
    n_directions: int  # A multiple of four
    labels: Ints  # (SPLIT_COUNT, rows.n_matrix_rows) 0 or 1
    evidence: Doubles  # (k, SPLIT_COUNT)


class SplitLayout(NamedTuple):
    factor: int  # Offsets into the scratch reals
    panel: int
    n_reals: int
    n_ints: int
    directions: int  # Offsets into the scratch doubles
    histogram: int
    panel_doubles: int
    n_doubles: int


def compute_split_layout(n: int, d: int, is_dense: int) -> SplitLayout:
    panel = count_panel_reals(n, d)
    factor = panel + 64 * d
    directions = count_covariance_scratch(d, is_dense)
    histogram = directions + 8 * d
    panel_doubles = histogram + BIN_COUNT
    return SplitLayout(
        factor,
        panel,
        factor + d * (d * is_dense + 1),
        pad_row_count(n) + BALL_CENTERS * BALL_ROWS,
        directions,
        histogram,
        panel_doubles,
        panel_doubles + 3 * d + BALL_ROWS + BALL_CENTERS,
    )


class SplitContext(NamedTuple):
    """What the proposals for one component share."""

    matrix: PanelMatrix
    scratch: PanelScratch
    total_weight: float
    row_indices: Ints
    directions: Doubles  # (8, d): four directions, and four weighted sums of rows
    histogram: Doubles
    evidence: Doubles  # (SPLIT_COUNT,)


def get_bin(value: float) -> int:
    return int(min(max((value + 4.0) * (BIN_COUNT / 8.0), 0.0), BIN_COUNT - 1.0))


def measure_divergence(job: SplitJob, context: SplitContext, values: Reals) -> float:
    """Fill the histogram of standardized `values`, and return its gain over a normal density."""
    histogram = context.histogram
    fill_doubles(histogram, 0.0, BIN_COUNT)
    for i in range(context.matrix.n):
        histogram[get_bin(values[i])] += context.matrix.weights[i]
    divergence = 0.0
    for i in range(BIN_COUNT):
        if histogram[i] > 0.0:  # By chance, each bin gains half a nat.
            expected = context.total_weight * job.normal_masses[i]
            divergence += histogram[i] * compute_scalar_log(histogram[i] / expected) - 0.5
    return divergence


class BinRange(NamedTuple):
    first: int
    last: int


def find_two_means_range(context: SplitContext) -> BinRange:
    """Return the lower part of the histogram's best partition by k-means."""
    total = 0.0
    for i in range(BIN_COUNT):
        total += i * context.histogram[i]
    best = 0
    best_scatter = weight = moment = 0.0
    for i in range(BIN_COUNT - 1):
        weight += context.histogram[i]
        moment += (i - total / context.total_weight) * context.histogram[i]
        scatter = moment * moment / (weight * (context.total_weight - weight) + 1e-9)
        if scatter > best_scatter:
            best = i
            best_scatter = scatter
    return BinRange(0, best)


def find_peak_range(job: SplitJob, context: SplitContext) -> BinRange:
    """Return the bins with the largest excess weight over a normal density."""
    best = BinRange(0, 0)
    first = 0
    best_excess = excess = 0.0
    for i in range(BIN_COUNT):
        if excess <= 0.0:
            first = i
            excess = 0.0
        excess += context.histogram[i] - context.total_weight * job.normal_masses[i]
        if excess > best_excess:
            best = BinRange(first, i)
            best_excess = excess
    return best


def propose_projection(job: SplitJob, context: SplitContext, values: Reals, split: int) -> None:
    """Partition by `values`, if they are less Gaussian than the proposal's earlier projections."""
    divergence = measure_divergence(job, context, values)
    if divergence > context.evidence[split]:
        for variant in range(split, split + (2 if split == SPLIT_PURSUIT else 1)):
            context.evidence[variant] = divergence
            is_peak = variant >= SPLIT_PURSUIT_PEAK
            bins = find_peak_range(job, context) if is_peak else find_two_means_range(context)
            labels = job.labels + variant * job.rows.n_matrix_rows
            for i in range(context.matrix.n):
                index = get_bin(values[i])
                labels[context.row_indices[i]] = int(index >= bins.first) * int(index <= bins.last)


def standardize_values(context: SplitContext, values: Reals) -> bool:
    """Scale centered `values` to unit variance. Return whether they vary."""
    matrix = context.matrix
    squares = broadcast(0.0)
    for i in range(0, matrix.n, VECTOR_WIDTH):
        value = load_vector(values + i)
        squares = fma(value * value, load_vector(matrix.weights + i), squares)
    variance = reduce_sum(squares) / context.total_weight
    factor = broadcast(1.0 / compute_scalar_sqrt(variance + 1e-12))
    for i in range(0, matrix.n, VECTOR_WIDTH):
        store_vector(values + i, load_vector(values + i) * factor)
    return variance > 1e-9


def project_rows(context: SplitContext) -> None:
    for i in range(4 * context.matrix.d):
        context.scratch.points[i] = context.directions[i]
    write_projections(context.matrix, context.scratch.points, context.scratch.outputs)


def propose_columns(job: SplitJob, context: SplitContext) -> None:
    matrix = context.matrix
    values = context.scratch.outputs
    for a in range(matrix.d):
        for i in range(0, matrix.n, VECTOR_WIDTH):
            store_vector(values + i, load_vector(matrix.values + (i * matrix.d + a * VECTOR_WIDTH)))
        if standardize_values(context, values):
            propose_projection(job, context, values, SPLIT_COLUMN_PEAK)


def propose_main_axis(job: SplitJob, context: SplitContext) -> None:
    """Find the leading principal axes by subspace iteration, and keep the first."""
    matrix = context.matrix
    d = matrix.d
    outputs = context.scratch.outputs
    copy_scaled(context.directions, job.directions, 1.0, 4 * d)
    for _ in range(MAIN_AXIS_STEPS):
        project_rows(context)
        for i in range(0, 4 * matrix.padded_n, VECTOR_WIDTH):
            weights = load_vector(matrix.weights + i % matrix.padded_n)
            store_vector(outputs + i, load_vector(outputs + i) * weights)
        sum_weighted_rows(matrix, outputs, context.directions)
        for i in range(4):
            orthonormalize_row(context.directions, i, d)
    project_rows(context)
    if standardize_values(context, outputs):
        propose_projection(job, context, outputs, SPLIT_MAIN_AXIS)


def compute_row_norms(matrix: PanelMatrix, first: int) -> Vector:
    """Return the squared norms of the panel that starts at row `first`."""
    squares = broadcast(0.0)
    for a in range(matrix.d):
        x = load_vector(matrix.values + (first * matrix.d + a * VECTOR_WIDTH))
        squares = fma(x, x, squares)
    return squares


def propose_radius(job: SplitJob, context: SplitContext) -> None:
    """The cube root of a chi-square variable is nearly normal (Wilson and Hilferty)."""
    matrix = context.matrix
    values = context.scratch.outputs
    mean_square = broadcast(0.0)
    for i in range(0, matrix.n, VECTOR_WIDTH):
        squares = compute_row_norms(matrix, i) + broadcast(1e-12)
        store_vector(values + i, squares)
        mean_square = fma(squares, load_vector(matrix.weights + i), mean_square)
    rank = max(reduce_sum(mean_square) / context.total_weight, 1.0)  # Constant columns add none.
    variance = 2.0 / (9.0 * rank)
    for i in range(0, matrix.n, VECTOR_WIDTH):
        logarithm = compute_log(load_vector(values + i) * broadcast(1.0 / (8.0 * 8.0 * 8.0 * rank)))
        exponent = minimum(logarithm * broadcast(1.0 / 3.0), broadcast(0.0))
        root = compute_truncated_exp(exponent, broadcast(-80.0)) * broadcast(8.0)
        deviation = broadcast(compute_scalar_sqrt(variance))
        store_vector(values + i, (root - broadcast(1.0 - variance)) / deviation)
    propose_projection(job, context, values, SPLIT_RADIUS)


def propose_pursuit(job: SplitJob, context: SplitContext) -> None:
    """Turn four directions toward the least Gaussian ones nearby, by FastICA's fixed point."""
    matrix = context.matrix
    d = matrix.d
    sums = context.directions + 4 * d
    slopes = context.histogram
    for step in range(PURSUIT_STEPS + 1):
        for i in range(4):
            orthonormalize_row(context.directions + i * d, 0, d)
        project_rows(context)
        if step == PURSUIT_STEPS or d == 1:
            break
        for i in range(4):
            values = context.scratch.outputs + i * matrix.padded_n
            slope = broadcast(0.0)
            for first in range(0, matrix.n, VECTOR_WIDTH):
                value = load_vector(values + first)
                exponent = maximum(value * value * broadcast(-0.5), broadcast(-30.0))
                bell = compute_truncated_exp(exponent, broadcast(-30.0))
                bell = bell * load_vector(matrix.weights + first)
                slope = fma(bell, broadcast(1.0) - value * value, slope)
                store_vector(values + first, value * bell)
            slopes[i] = reduce_sum(slope)
        sum_weighted_rows(matrix, context.scratch.outputs, sums)
        for i in range(4):
            add_scaled_doubles(sums + i * d, context.directions + i * d, -slopes[i], d)
        copy_scaled(context.directions, sums, 1.0, 4 * d)
    for i in range(4):
        values = context.scratch.outputs + i * matrix.padded_n
        if standardize_values(context, values):
            propose_projection(job, context, values, SPLIT_PURSUIT)


def propose_ball(job: SplitJob, context: SplitContext) -> None:
    """Grow the smallest ball. The evidence is the gain of a spherical component on its rows."""
    matrix = context.matrix
    scratch = context.scratch
    d = matrix.d
    n = min(matrix.n, MAX_BALL_SEARCH_ROWS)
    n_centers = min(n, BALL_CENTERS)
    radii = scratch.radii + BALL_ROWS
    members = scratch.indices + matrix.padded_n
    searched = PanelMatrix(matrix.values, matrix.weights, n, matrix.padded_n, d)
    find_balls(searched, n_centers, BALL_ROWS, radii, members, scratch)
    smallest = 0
    for center in range(n_centers):
        smallest = center if radii[center] < radii[smallest] else smallest
    for i in range(matrix.n):
        scratch.mask[i] = 1.0
    for member in range(BALL_ROWS):
        scratch.indices[member] = members[smallest * BALL_ROWS + member]
        scratch.mask[scratch.indices[member]] = 0.0
    grow_ball(matrix, BALL_ROWS, BALL_MARGIN, scratch)
    labels = job.labels + SPLIT_BALL * job.rows.n_matrix_rows
    weight = scatter = squared_norm = 0.0
    for i in range(matrix.n):
        labels[context.row_indices[i]] = int(scratch.mask[i])
        weight += (1.0 - scratch.mask[i]) * matrix.weights[i]
        scatter += (1.0 - scratch.mask[i]) * matrix.weights[i] * scratch.outputs[i]
    for a in range(d):
        squared_norm += scratch.points[a] * scratch.points[a]
    variance = scatter / weight / d + 1e-12
    gain = (squared_norm + d * (variance - 1.0 - compute_scalar_log(variance))) / 2
    if weight < context.total_weight / 2:
        gain += compute_scalar_log(weight / context.total_weight) - 1.0
        context.evidence[SPLIT_BALL] = weight * gain - 2 * d  # Less the optimism of its mean


def whiten_matrix(
    matrix: PanelMatrix, estimate: CovarianceScratch, factor: Reals, panel: Reals
) -> None:
    """Whiten rows that `scale_columns` has standardized."""
    d = matrix.d
    mean = factor + d * d
    for b in range(d):
        mean[b] = 0.0
        deviation = compute_scalar_sqrt(estimate.variances[b])
        for a in range(d):
            factor[a * d + b] = estimate.lower[a * d + b] * deviation
    for i in range(0, matrix.n, VECTOR_WIDTH):
        rows = matrix.values + i * d
        whiten_panel(rows, mean, factor, d, panel, rows, True)


def initialize_from_minor_axes(
    job: SplitJob, context: SplitContext, estimate: CovarianceScratch
) -> None:
    """Set the directions to the two thinnest axes, their sum and their difference, whitened.

    Components that are thin in different directions make those the thinnest of their union.
    """
    d = job.prior.d
    directions = context.directions
    find_spikes(
        job.prior, context.total_weight, CovarianceChoice(0, 0.0, min(2, d - 1), 0), estimate
    )
    for i in range(2):
        for a in range(d):
            axis = estimate.axes[min(i, max(d - 2, 0)) * d + a] if d > 1 else 1.0
            estimate.vector[a] = axis / compute_scalar_sqrt(job.prior.unit_variances[a])
        for a in range(d):
            directions[i * d + a] = compute_dot_product(estimate.upper + a * d, estimate.vector, d)
        orthonormalize_row(directions + i * d, 0, d)
    for a in range(d):
        directions[2 * d + a] = directions[a] + directions[d + a]
        directions[3 * d + a] = directions[a] - directions[d + a] + 1e-3 * job.directions[a]


def start_at_kurtosis_axes(context: SplitContext, estimate: CovarianceScratch) -> None:
    """Set the directions to those whose fourth moments are the least Gaussian (Cardoso's FOBI)."""
    matrix = context.matrix
    d = matrix.d
    factors = context.scratch.outputs
    excess = context.scratch.mask
    for i in range(0, matrix.n, VECTOR_WIDTH):
        weights = load_vector(matrix.weights + i) * broadcast(1.0 / context.total_weight)
        store_vector(excess + i, (compute_row_norms(matrix, i) - broadcast(d + 2.0)) * weights)
    for first in range(0, d, 4):
        for a in range(4):
            column = matrix.values + min(first + a, d - 1) * VECTOR_WIDTH
            for i in range(0, matrix.n, VECTOR_WIDTH):
                factor = load_vector(column + i * d) * load_vector(excess + i)
                store_vector(factors + (a * matrix.padded_n + i), factor)
        sum_weighted_rows(matrix, factors, context.directions)
        copy_scaled(estimate.matrix + first * d, context.directions, 1.0, min(4, d - first) * d)
    for a in range(d):  # The square ranks eigenvalues of both signs.
        multiply_transposed(estimate.precision + a * d, estimate.matrix, estimate.matrix + a * d, d)
    for i in range(4):
        find_next_axis(context.directions, i, estimate.precision, d, estimate.vector)


@kernel
def propose_splits(job: SplitJob, task: Task) -> None:
    """Write the labels and evidence of each proposal. The caller has set the evidence to -inf."""
    prior = job.prior
    d = prior.d
    layout = compute_split_layout(job.max_rows, d, prior.is_dense)
    doubles = task.scratch_doubles
    estimate = get_covariance_scratch(doubles, prior)
    origin = task.scratch_reals + layout.factor
    for j in range(task.begin, task.end):
        row_indices = job.rows.indices + job.row_spans[2 * j]
        n = job.row_spans[2 * j + 1] - job.row_spans[2 * j]
        scatter = job.scatters + j * get_scatter_size(prior)
        sums = ComponentSums(job.component_weights[j], job.means + j * d, scatter)
        is_whitened = prior.is_dense > 0 and n > MIN_WHITENING_RATIO * (d + 3)
        choice = CovarianceChoice(MODEL_FULL if is_whitened else MODEL_DIAGONAL, 0.0, 0, 0)
        estimate_covariance(prior, sums, choice, estimate)
        for a in range(d):
            origin[a] = sums.mean[a]
            estimate.vector[a] = 1.0 / compute_scalar_sqrt(prior.unit_variances[a])
        rows = RowSelection(job.rows.X, job.rows.n_matrix_rows, d, row_indices, n, origin)
        matrix = pack_matrix(rows, job.weights, task.scratch_reals, task.scratch_ints)
        context = SplitContext(
            matrix,
            get_panel_scratch(matrix, task.scratch_ints, doubles + layout.panel_doubles),
            sums.weight,
            row_indices,
            doubles + layout.directions,
            doubles + layout.histogram,
            job.evidence + j * SPLIT_COUNT,
        )
        scale_columns(matrix, estimate.vector)
        propose_main_axis(job, context)
        for a in range(d):
            estimate.vector[a] = compute_scalar_sqrt(
                prior.unit_variances[a] / estimate.variances[a]
            )
        scale_columns(matrix, estimate.vector)
        propose_columns(job, context)
        if is_whitened:
            initialize_from_minor_axes(job, context, estimate)
            whiten_matrix(matrix, estimate, origin, task.scratch_reals + layout.panel)
            for first in range(0, job.n_directions, 4):
                if first == 4:
                    start_at_kurtosis_axes(context, estimate)
                elif first > 4:
                    copy_scaled(context.directions, job.directions + first * d, 1.0, 4 * d)
                propose_pursuit(job, context)
        if d > 1:
            propose_radius(job, context)
        if n > 6 * BALL_ROWS:
            propose_ball(job, context)
