"""The MAP estimate of one component's covariance, and the choice of its model and prior strength.

The prior adds `strength` pseudo-rows whose covariance is `prior.scale`. docs/fitting.md derives
the objective.
"""

from typing import NamedTuple

from fastmix._kernels.dialect import (
    Doubles,
    compute_scalar_log,
    compute_scalar_sqrt,
    count_set_bits,
    count_trailing_zeros,
    float64_kernel,
)
from fastmix._kernels.linear_algebra import (
    add_scaled_doubles,
    compute_dot_product,
    compute_precision,
    copy_scaled,
    factorize_cholesky,
    fill_doubles,
    find_next_axis,
    invert_cholesky,
    multiply_transposed,
)
from fastmix._kernels.tasks import Task

MODEL_SPHERICAL = 0
MODEL_DIAGONAL = 1
MODEL_FULL = 2
MODEL_SPIKED = 3
MODEL_UNSELECTED = 4
CHOICE_SIZE = 4  # The fields of CovarianceChoice, stored as doubles
MAX_SPIKES = 6  # A covariance with more is left to the full model.
MIN_SPIKED_COLUMNS = 12  # With fewer, the full model has hardly more parameters.
BULK_MARGIN = 1.25  # A spike lies this far outside the Marchenko-Pastur edge.
OPTIMISM_FACTOR = 1.5  # Times AIC's penalty, since the search selects among many fits
MIN_POINT_MASS_ROWS = 20.0  # A zero variance in fewer rows is chance or a sentinel value.
MIN_STRENGTH_RATIO = 0.15  # Pseudo-rows per row; a weaker prior does not reduce the optimism.
STRENGTH_GROWTH = 3.3
STRENGTH_COUNT = 4
RELATIVE_FLOOR = 1e-11  # Of a variance; a smaller Cholesky pivot is rounding error.
MEAN_RESOLUTION = 1e-30  # Of a squared mean; a smaller variance is rounding error.


class PackedPrior(NamedTuple):
    d: int
    is_dense: int  # Whether scatters are matrices (d, d) and not diagonals (d,)
    models: int  # Bit i is set if model i may be selected.
    scale: Doubles  # With the shape of a scatter
    scale_variances: Doubles  # (d,)
    scale_log_determinants: Doubles  # Of `scale`, projected on each model
    unit_variances: Doubles  # (d,) the shape of a sphere
    variance_floor: Doubles  # (d,)
    row_count: float  # From which `scale` was estimated


class CovarianceChoice(NamedTuple):
    model: int
    strength: float
    low_variance_rank: int
    high_variance_rank: int


class ComponentSums(NamedTuple):
    weight: float
    mean: Doubles
    scatter: Doubles  # About the mean


class CovarianceScratch(NamedTuple):
    variances: Doubles  # (d,) the estimate's diagonal
    min_pivots: Doubles  # (d,)
    vector: Doubles  # (d,)
    axes: Doubles  # (MAX_SPIKES, d)
    spikes: Doubles  # (MAX_SPIKES + 1,) the variances along `axes`, then in the bulk
    matrix: Doubles  # (d, d) the estimate of a full or spiked model
    upper: Doubles  # (d, d) its Cholesky factor
    lower: Doubles  # (d, d)
    precision: Doubles  # (d, d)


class CovarianceEstimate(NamedTuple):
    choice: CovarianceChoice
    log_determinant: float
    floored_count: int
    complexity: float  # The penalty, in nats
    cost: float  # The negative objective, apart from terms that are equal for all choices


def count_covariance_scratch(d: int, is_dense: int) -> int:
    return (3 + MAX_SPIKES) * (d + 1) + 4 * d * d * is_dense


def get_covariance_scratch(buffer: Doubles, prior: PackedPrior) -> CovarianceScratch:
    d = prior.d
    size = d * d * prior.is_dense
    matrices = buffer + count_covariance_scratch(d, 0)
    return CovarianceScratch(
        buffer,
        buffer + d,
        buffer + 2 * d,
        buffer + 3 * d,
        buffer + (3 + MAX_SPIKES) * d,
        matrices,
        matrices + size,
        matrices + 2 * size,
        matrices + 3 * size,
    )


def load_choice(source: Doubles) -> CovarianceChoice:
    return CovarianceChoice(int(source[0]), source[1], int(source[2]), int(source[3]))


def store_choice(target: Doubles, choice: CovarianceChoice) -> None:
    target[0] = choice.model
    target[1] = choice.strength
    target[2] = choice.low_variance_rank
    target[3] = choice.high_variance_rank


def get_scatter_size(prior: PackedPrior) -> int:
    return prior.d * prior.d if prior.is_dense else prior.d


def get_diagonal_step(prior: PackedPrior) -> int:
    return prior.d + 1 if prior.is_dense else 1


def estimate_variances(
    prior: PackedPrior, sums: ComponentSums, strength: float, scratch: CovarianceScratch
) -> int:
    """Set the MAP variances and the floor. Return how many sample variances the floor raises."""
    floored_count = 0
    for a in range(prior.d):
        variance = sums.scatter[a * get_diagonal_step(prior)] / sums.weight
        rounding = RELATIVE_FLOOR * variance + MEAN_RESOLUTION * sums.mean[a] * sums.mean[a]
        floor = max(prior.variance_floor[a], rounding)
        floored_count += int(variance < floor)
        scatter = sums.weight * max(variance, floor) + strength * prior.scale_variances[a]
        scratch.variances[a] = scatter / (sums.weight + strength)
        scratch.min_pivots[a] = floor
    return floored_count


def estimate_axis_aligned(prior: PackedPrior, model: int, scratch: CovarianceScratch) -> float:
    """Apply the model to the variances, and return the log-determinant."""
    mean_ratio = log_determinant = 0.0
    for a in range(prior.d):
        mean_ratio += scratch.variances[a] / prior.unit_variances[a] / prior.d
    if model == MODEL_SPHERICAL:
        copy_scaled(scratch.variances, prior.unit_variances, mean_ratio, prior.d)
    for a in range(prior.d):
        log_determinant += compute_scalar_log(scratch.variances[a])
    return log_determinant


def find_spikes(
    prior: PackedPrior, weight: float, choice: CovarianceChoice, scratch: CovarianceScratch
) -> CovarianceChoice:
    """Find the long and then the thin axes of `scratch.matrix`, in units of the sphere.

    A negative rank stands for as many axes as lie outside the sampling noise.
    """
    d = prior.d
    invert_cholesky(scratch.lower, scratch.upper, d)
    compute_precision(scratch.precision, scratch.lower, d)
    bulk_trace = 0.0
    for a in range(d):
        scratch.vector[a] = compute_scalar_sqrt(prior.unit_variances[a])
    for a in range(d):
        for b in range(d):
            scratch.matrix[a * d + b] /= scratch.vector[a] * scratch.vector[b]
            scratch.precision[a * d + b] *= scratch.vector[a] * scratch.vector[b]
        bulk_trace += scratch.matrix[a * d + a]
    aspect = compute_scalar_sqrt(d / weight)
    rank = high_variance_rank = 0
    for is_thin in range(2):
        requested = choice.low_variance_rank if is_thin else choice.high_variance_rank
        high_variance_rank = rank
        while rank < MAX_SPIKES and rank - high_variance_rank != requested:
            matrix = scratch.precision if is_thin else scratch.matrix
            find_next_axis(scratch.axes, rank, matrix, d, scratch.vector)
            multiply_transposed(scratch.vector, scratch.matrix, scratch.axes + rank * d, d)
            variance = compute_dot_product(scratch.vector, scratch.axes + rank * d, d)
            ratio = variance * (d - rank - 1) / (bulk_trace - variance)
            edge = 1.0 - aspect if is_thin else 1.0 + aspect
            excess = edge * edge / ratio if is_thin else ratio / (edge * edge)
            if requested < 0 and excess < BULK_MARGIN:
                break
            scratch.spikes[rank] = variance
            bulk_trace -= variance
            rank += 1
    scratch.spikes[MAX_SPIKES] = bulk_trace / (d - rank)
    return CovarianceChoice(
        MODEL_SPIKED, choice.strength, rank - high_variance_rank, high_variance_rank
    )


def expand_spikes(prior: PackedPrior, rank: int, scratch: CovarianceScratch) -> float:
    """Set `scratch.matrix` and its factor from the spikes, and return the log-determinant."""
    d = prior.d
    bulk = scratch.spikes[MAX_SPIKES]
    for a in range(d):
        scratch.vector[a] = compute_scalar_sqrt(prior.unit_variances[a])
    for a in range(d):
        row = scratch.matrix + a * d
        fill_doubles(row, 0.0, d)
        row[a] = bulk
        for i in range(rank):
            axis = scratch.axes + i * d
            add_scaled_doubles(row, axis, (scratch.spikes[i] - bulk) * axis[a], d)
        for b in range(d):
            row[b] *= scratch.vector[a] * scratch.vector[b]
    return factorize_cholesky(scratch.upper, scratch.matrix, scratch.min_pivots, d)


def compute_complexity(prior: PackedPrior, weight: float, choice: CovarianceChoice) -> float:
    """Return the log-likelihood by which the estimate overfits, as in corrected AIC."""
    d = prior.d
    rank = choice.low_variance_rank + choice.high_variance_rank
    parameter_count = 1 + rank * (2 * d - rank + 1)  # An axis counts twice: the data selected it.
    min_rows = 2 + 2 * rank
    if choice.model == MODEL_DIAGONAL:
        parameter_count = d
        min_rows = 3
    elif choice.model == MODEL_FULL:
        parameter_count = d * (d + 1) // 2
        min_rows = d + 2
    total = weight + choice.strength
    penalty = OPTIMISM_FACTOR
    if choice.strength > 0.0 and count_set_bits(prior.models) > 1:
        # The Occam factor of the prior, and the component's own fraction of the prior's scale
        own_fraction = choice.strength / total * weight / prior.row_count
        penalty = min(
            penalty, compute_scalar_log(total / choice.strength) / 2 + penalty * own_fraction
        )
    return (OPTIMISM_FACTOR * d + penalty * parameter_count) * total / max(total - min_rows, 0.1)


def estimate_covariance(
    prior: PackedPrior, sums: ComponentSums, requested: CovarianceChoice, scratch: CovarianceScratch
) -> CovarianceEstimate:
    """Leave the estimate in `scratch`."""
    d = prior.d
    choice = requested
    total = sums.weight + choice.strength
    floored_count = estimate_variances(prior, sums, choice.strength, scratch)
    if choice.model < MODEL_FULL:
        log_determinant = estimate_axis_aligned(prior, choice.model, scratch)
    else:
        copy_scaled(scratch.matrix, sums.scatter, 1.0 / total, d * d)
        add_scaled_doubles(scratch.matrix, prior.scale, choice.strength / total, d * d)
        for a in range(d):
            scratch.matrix[a * d + a] = scratch.variances[a]
        log_determinant = factorize_cholesky(scratch.upper, scratch.matrix, scratch.min_pivots, d)
        for a in range(d):
            floored_count += int(
                scratch.upper[a * d + a] * scratch.upper[a * d + a] < 1.001 * scratch.min_pivots[a]
            )
        if choice.model == MODEL_SPIKED:
            choice = find_spikes(prior, sums.weight, choice, scratch)
            log_determinant = expand_spikes(
                prior, choice.low_variance_rank + choice.high_variance_rank, scratch
            )
        for a in range(d):
            scratch.variances[a] = scratch.matrix[a * d + a]
    complexity = compute_complexity(prior, sums.weight, choice)
    prior_term = choice.strength * prior.scale_log_determinants[choice.model]
    cost = (total * log_determinant - prior_term) / 2 + complexity
    return CovarianceEstimate(choice, log_determinant, floored_count, complexity, cost)


def is_collapsed(estimate: CovarianceEstimate, weight: float) -> bool:
    """Return whether the estimate needs the prior, but has none."""
    has_prior = estimate.choice.strength > 0.0
    return estimate.floored_count > 0 and weight < MIN_POINT_MASS_ROWS and not has_prior


def select_strength(
    prior: PackedPrior, sums: ComponentSums, model: int, scratch: CovarianceScratch
) -> CovarianceEstimate:
    """Return the estimate of least cost for `model`, which is unimodal in a positive strength."""
    rank = -1 if model == MODEL_SPIKED else 0
    best = estimate_covariance(prior, sums, CovarianceChoice(model, 0.0, rank, rank), scratch)
    if model == MODEL_SPIKED:
        return best
    needs_prior = is_collapsed(best, sums.weight) or sums.weight < 2.0
    strength = MIN_STRENGTH_RATIO * max(sums.weight, 4.0)
    previous_cost = 1e300
    for _ in range(STRENGTH_COUNT):
        trial = estimate_covariance(prior, sums, CovarianceChoice(model, strength, 0, 0), scratch)
        if trial.cost > previous_cost:
            break
        if trial.cost < best.cost or needs_prior:
            best = trial
            needs_prior = False
        previous_cost = trial.cost
        strength *= STRENGTH_GROWTH
    return best


def select_covariance(
    prior: PackedPrior, sums: ComponentSums, scratch: CovarianceScratch
) -> CovarianceEstimate:
    """Return the estimate of least cost among the prior's models. `scratch` does not hold it."""
    first_model = count_trailing_zeros(prior.models)
    best = select_strength(prior, sums, first_model, scratch)
    supports_spikes = prior.d >= MIN_SPIKED_COLUMNS and sums.weight > 2 * prior.d
    for model in range(first_model + 1, MODEL_SPIKED + 1):
        if prior.models & (1 << model) and (model < MODEL_SPIKED or supports_spikes):
            trial = select_strength(prior, sums, model, scratch)
            has_axes = trial.choice.low_variance_rank + trial.choice.high_variance_rank > 0
            if trial.cost < best.cost and (model < MODEL_SPIKED or has_axes):
                best = trial
    return best


def update_covariance(
    prior: PackedPrior, sums: ComponentSums, stored_choice: Doubles, scratch: CovarianceScratch
) -> CovarianceEstimate:
    """Leave the estimate in `scratch`. Select first, if the stored choice is absent or invalid."""
    choice = load_choice(stored_choice)
    if choice.model != MODEL_UNSELECTED:
        estimate = estimate_covariance(prior, sums, choice, scratch)
        if not is_collapsed(estimate, sums.weight):
            return estimate
    choice = select_covariance(prior, sums, scratch).choice
    store_choice(stored_choice, choice)
    return estimate_covariance(prior, sums, choice, scratch)


class CovariancePenalty(NamedTuple):
    prior_term: float  # The strength times the divergence of the estimate from the prior's scale
    total: float  # With the complexity, and the log-likelihood that the floor adds


def compute_penalty(
    prior: PackedPrior, sums: ComponentSums, estimate: CovarianceEstimate, precision: Doubles
) -> CovariancePenalty:
    """Return what the objective subtracts from the log-likelihood of this component.

    `precision` has the shape of a scatter.
    """
    size = get_scatter_size(prior)
    choice = estimate.choice
    prior_term = floor_term = 0.0
    if choice.strength > 0.0 or estimate.floored_count:
        scale_trace = compute_dot_product(precision, prior.scale, size)
        log_ratio = estimate.log_determinant - prior.scale_log_determinants[choice.model]
        prior_term = choice.strength * (scale_trace - prior.d + log_ratio) / 2
        trace = compute_dot_product(precision, sums.scatter, size) + choice.strength * scale_trace
        floor_term = max((sums.weight + choice.strength) * prior.d - trace, 0.0) / 2
    return CovariancePenalty(prior_term, prior_term + floor_term + estimate.complexity)


def whiten_estimate(
    prior: PackedPrior,
    estimate: CovarianceEstimate,
    needs_precision: int,
    scratch: CovarianceScratch,
) -> Doubles:
    """Set `scratch.lower` for a dense model. Return the precision, which is set where needed."""
    precision = scratch.precision if prior.is_dense else scratch.vector
    is_needed = needs_precision > 0 or estimate.choice.strength > 0.0 or estimate.floored_count > 0
    if estimate.choice.model >= MODEL_FULL:
        invert_cholesky(scratch.lower, scratch.upper, prior.d)
        if is_needed:
            compute_precision(precision, scratch.lower, prior.d)
    elif is_needed:
        write_diagonal_precision(prior, scratch.variances, precision)
    return precision


def write_diagonal_precision(prior: PackedPrior, variances: Doubles, precision: Doubles) -> None:
    fill_doubles(precision, 0.0, get_scatter_size(prior))
    for a in range(prior.d):
        precision[a * get_diagonal_step(prior)] = 1.0 / variances[a]


class CovarianceJob(NamedTuple):
    prior: PackedPrior
    weights: Doubles  # (k,)
    means: Doubles  # (k, d)
    scatters: Doubles
    choices: Doubles  # (k, CHOICE_SIZE), updated in place
    results: Doubles  # (k, 3) each component's cost, prior term and total penalty
    covariances: Doubles  # With the shape of `scatters`; only diagonals for axis-aligned models


@float64_kernel
def estimate_covariances(job: CovarianceJob, task: Task) -> None:
    """Estimate each component's covariance."""
    prior = job.prior
    d = prior.d
    size = get_scatter_size(prior)
    scratch = get_covariance_scratch(task.scratch_doubles, prior)
    for j in range(task.begin, task.end):
        sums = ComponentSums(job.weights[j], job.means + j * d, job.scatters + j * size)
        estimate = update_covariance(prior, sums, job.choices + j * CHOICE_SIZE, scratch)
        covariance = job.covariances + j * size
        if estimate.choice.model >= MODEL_FULL:
            copy_scaled(covariance, scratch.matrix, 1.0, size)
        for a in range(d):
            covariance[a * get_diagonal_step(prior)] = scratch.variances[a]
        penalty = compute_penalty(
            prior, sums, estimate, whiten_estimate(prior, estimate, 0, scratch)
        )
        job.results[3 * j] = estimate.cost
        job.results[3 * j + 1] = penalty.prior_term
        job.results[3 * j + 2] = penalty.total
