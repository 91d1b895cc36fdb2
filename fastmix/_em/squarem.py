"""SQUAREM acceleration of EM (Varadhan and Roland, 2008), safeguarded to be monotone."""

import math

import numpy as np

from fastmix._compute.linalg import apply_in_batches
from fastmix._compute.sufficient_statistics import (
    SCATTER_POOLED,
    SufficientStatistics,
    get_diagonals,
)
from fastmix._distributions.covariance import SingularCovarianceError
from fastmix._em.iteration import EMIterates, EMState, EMUpdate
from fastmix._em.tuning import EM_TUNING, MIN_COUNT
from fastmix._utils.types import Array

# The statistics of three consecutive EM iterations
type Trajectory = tuple[SufficientStatistics, SufficientStatistics, SufficientStatistics]


def iterate_squarem(
    update: EMUpdate,
    state: EMState,
    previous_statistics: SufficientStatistics | None = None,
    is_complete_data: bool = False,
) -> EMIterates:
    """Yield the iterates of EM, extrapolating along each two consecutive steps.

    `previous_statistics` are those from which `state` was estimated; they make the remaining gain
    available one pass earlier. `is_complete_data` means that no value is missing. Only the label
    entropy can then slow convergence, which allows a tighter estimate of the remaining gain.
    """
    min_length, growth = EM_TUNING.min_step_length, EM_TUNING.step_length_growth
    max_length, extrapolation_gain = growth, 0.0
    previous = previous_statistics
    if previous is not None and previous.scatter.shape != state.statistics.scatter.shape:
        previous = None
    while True:
        next_state = update(state.statistics)
        gain = next_state.compute_gain_per_row(state)
        trajectory, step_length, gain_ratio = None, 1.0, 1.0
        if previous is not None:
            trajectory = previous, state.statistics, next_state.statistics
            step_length, gain_ratio = _estimate_convergence(trajectory)
        if is_complete_data:
            entropy = next_state.statistics.entropy
            rate_margin = EM_TUNING.entropy_rate_margin * entropy / state.row_count
            # Gains decay geometrically. The next one is excluded, since its M-step needs no pass.
            gain_multiple = min(1.0, gain_ratio + rate_margin) ** 2 * step_length
        else:
            # A fast mode can mask the slow one that earlier extrapolations have revealed.
            gain_multiple = max(step_length, max_length / growth)
        remaining_gain = max(gain * gain_multiple, extrapolation_gain / 10)
        # A larger loss is due to a new covariance choice, from which EM must continue.
        is_estimated = gain > -EM_TUNING.max_rounding_loss and (trajectory or gain <= 0)
        yield next_state, remaining_gain if is_estimated else math.inf

        previous, state, extrapolation_gain = state.statistics, next_state, 0.0
        step_length = min(step_length, max_length)
        if trajectory is None or step_length < min_length:
            continue
        try:
            extrapolated = update(_extrapolate_statistics(trajectory, step_length))
            yield state, math.inf
            stabilized = update(extrapolated.statistics)
        except SingularCovarianceError:
            max_length = max(step_length / 2, min_length)
            continue
        extrapolation_gain = stabilized.compute_gain_per_row(state)
        if extrapolation_gain >= 0 and stabilized.is_valid_successor(state):
            previous, state = extrapolated.statistics, stabilized
            if step_length == max_length:
                max_length *= growth
        else:
            max_length, extrapolation_gain = max(step_length / 2, min_length), 0.0
        yield state, math.inf


def revert_overshoot(
    statistics: SufficientStatistics, fallback: SufficientStatistics
) -> SufficientStatistics:
    """Copy from `fallback`, in place, each component whose variance or count has collapsed."""
    overshoots = statistics.counts < fallback.counts / 8
    if statistics.scatter_type != SCATTER_POOLED:
        overshoots |= (get_diagonals(statistics.scatter) < 0).any(axis=1)
        if statistics.is_dense:
            deviations = np.sqrt(abs(get_diagonals(fallback.scatter)) + 1e-150)
            excess = (
                (statistics.scatter - fallback.scatter / 8)
                / deviations[:, None]
                / deviations[:, :, None]
            )
            overshoots |= apply_in_batches(np.linalg.eigvalsh, excess.clip(-1e9, 1e9))[:, 0] < -1e-6
        statistics.scatter[overshoots] = fallback.scatter[overshoots]
    statistics.counts[overshoots] = fallback.counts[overshoots]
    statistics.means[overshoots] = fallback.means[overshoots]
    return statistics


def _estimate_convergence(trajectory: Trajectory) -> tuple[float, float]:
    """Return the SQUAREM step length, and the ratio of the second step's gain to the first's.

    A gain is proportional to the squared norm of its step, in each component's standard deviations.
    """
    if len({statistics.scatter.shape for statistics in trajectory}) > 1:
        return 1.0, 1.0
    counts = np.array([statistics.counts[:, None] for statistics in trajectory])
    means = np.array([statistics.means for statistics in trajectory])
    squares = np.array([get_diagonals(statistics.scatter) for statistics in trajectory])
    sqrt_counts = np.sqrt(np.maximum(counts[-1], MIN_COUNT))
    is_pooled = trajectory[-1].scatter_type == SCATTER_POOLED
    sqrt_scatter_counts = math.sqrt(counts[-1].sum() + 1) if is_pooled else sqrt_counts
    # A variance that is near zero, or that is collapsing, must not dominate the norms.
    square_scales = np.maximum(
        abs(squares).max(axis=0), 1e-12 * abs(squares[-1]).mean(axis=0) + 1e-300
    )
    deviations = np.maximum(
        np.sqrt(square_scales) / sqrt_scatter_counts, 1e-12 * abs(means).max(axis=0)
    )
    standardized = (
        counts / sqrt_counts,
        (means - means[-1]) / deviations * sqrt_counts,
        squares / square_scales * sqrt_scatter_counts,
    )
    x0, x1, x2 = np.concatenate([values.reshape(3, -1) for values in standardized], axis=1)
    first_step, second_step, curvature = (
        max(float(difference @ difference), 1e-100)
        for difference in (x1 - x0, x2 - x1, x2 - 2 * x1 + x0)
    )
    return max(1.0, math.sqrt(first_step / curvature)), second_step / first_step


def _extrapolate_statistics(trajectory: Trajectory, step_length: float) -> SufficientStatistics:
    def extrapolate_array(x0: Array, x1: Array, x2: Array) -> Array:
        return x0 + 2 * step_length * (x1 - x0) + step_length**2 * (x2 - x1 - (x1 - x0))

    first, second, third = trajectory
    extrapolated = SufficientStatistics(
        extrapolate_array(first.counts, second.counts, third.counts),
        extrapolate_array(first.means, second.means, third.means),
        extrapolate_array(first.scatter, second.scatter, third.scatter),
        third.scatter_type,
    )
    return revert_overshoot(extrapolated, third)
