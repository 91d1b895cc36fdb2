"""EM for Student-t components, on the M-step of Gaussians.

The means and scale matrices follow parameter-expanded EM (Liu, Rubin and Wu, 1998). EM's own
update of the degrees of freedom ν needs thousands of steps on nearly Gaussian rows, so each step
is instead a Newton step in 1 / ν, along the curve on which the optimal scale follows ν.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy import special

from fastmix._compute.sufficient_statistics import SufficientStatistics
from fastmix._distributions.mixture import Mixture
from fastmix._em.e_step import EStep
from fastmix._em.iteration import EMIterates, EMState, iterate_plain_em
from fastmix._em.m_step import MStep
from fastmix._em.squarem import iterate_squarem
from fastmix._em.tuning import MIN_COUNT
from fastmix._utils.types import Array

MIN_DEGREES = 0.5  # With fewer, a component can collapse onto a small fraction of its rows.
MAX_DEGREES_PER_COLUMN = 200.0  # On Gaussian rows, this limit costs at most 2e-5 nats per row.
MAX_DEGREES_RATIO = 3.0  # Between consecutive steps


@dataclass(frozen=True, slots=True)
class StudentStatistics(SufficientStatistics):
    """Statistics from which the Gaussian M-step estimates the locations and scale matrices."""

    next_degrees: Array | None = None


class StudentEM(NamedTuple):
    e_step: EStep
    m_step: MStep
    fixed_degrees: float | None  # None estimates them.

    def compute_statistics(self, mixture: Mixture, scatter_type: int) -> StudentStatistics:
        """Run the E-step, and update the degrees of freedom."""
        sums = self.e_step.compute_statistics(mixture, scatter_type)
        assert sums.student_sums is not None and mixture.degrees_of_freedom is not None
        degrees, counts = mixture.degrees_of_freedom, sums.student_sums[0].sum(axis=1)
        k, is_tied = len(degrees), self.m_step.covariance_type == "tied"
        component_counts = counts[:k] + MIN_COUNT
        mean_weights = (sums.counts[:k] + MIN_COUNT) / component_counts
        next_degrees, factors = degrees, np.ones(len(counts))
        if self.fixed_degrees is None:
            next_degrees, factors[:k] = update_degrees(degrees, sums.student_sums[:, :k], is_tied)
        if is_tied:  # This average is 1 at the maximum, also where the degrees differ.
            mean_weights = np.full(k, np.average(mean_weights, weights=degrees * component_counts))
        factors[:k] /= mean_weights
        return StudentStatistics(
            counts,
            sums.means,
            (sums.scatter.T * factors[: len(sums.scatter)]).T,
            sums.scatter_type,
            sums.log_likelihood,
            sums.entropy,
            next_degrees=next_degrees,
        )

    def estimate_mixture(self, statistics: StudentStatistics, choices: Array | None) -> Mixture:
        mixture = self.m_step.estimate_mixture(statistics, choices).mixture
        return mixture.replace_fields(degrees_of_freedom=statistics.next_degrees)

    def iterate_from_statistics(
        self, statistics: StudentStatistics, is_accelerated: bool
    ) -> EMIterates:
        """Select the covariance models from `statistics`, and yield the iterates of EM."""
        degrees, choices = None, self.m_step.select_covariances(statistics)

        def update(statistics: SufficientStatistics) -> EMState:
            nonlocal degrees  # Extrapolated statistics have none, and keep the previous ones.
            if isinstance(statistics, StudentStatistics):
                degrees = statistics.next_degrees
            mixture, prior_term, penalty = self.m_step.estimate_mixture(statistics, choices)
            mixture = mixture.replace_fields(degrees_of_freedom=degrees)
            statistics = self.compute_statistics(mixture, self.m_step.get_scatter_type(mixture))
            return EMState(mixture, statistics, choices, prior_term, penalty)

        state = update(statistics)
        yield state, math.inf
        yield from (iterate_squarem if is_accelerated else iterate_plain_em)(update, state)


def get_max_degrees(column_count: int) -> float:
    return MAX_DEGREES_PER_COLUMN * column_count


def update_degrees(degrees: Array, student_sums: Array, is_tied: bool) -> tuple[Array, Array]:
    """Return the next degrees of freedom, and the factors by which the scale matrices follow them.

    `student_sums` are those of `SufficientStatistics`. Below, s is the log of a scale factor.
    """
    max_degrees = get_max_degrees(student_sums.shape[2] - 1)
    c = np.flatnonzero(student_sums[0].any(axis=0))  # The numbers of observed values that occur
    n, log_sum, b_sum, bw_sum = student_sums[:, :, c]
    nu, total = degrees[:, None], degrees[:, None] + c
    mean_c = (n @ c + MIN_COUNT) / (n.sum(axis=1) + MIN_COUNT)
    slope = 0.0 if is_tied else 2 / (nu * (nu + mean_c[:, None]))  # ds / dν on the curve
    digammas = special.digamma(total / 2) - special.digamma(nu / 2)
    trigammas = special.zeta(2, nu / 2) - special.zeta(2, total / 2)

    gradient = (n * (digammas - c / nu) - log_sum + total / nu * b_sum) / 2
    gradient += slope * (total * b_sum - n * c) / 2

    def compute_information(b: Array, bw: Array) -> Array:
        """Return minus the second derivative along the curve, from sums of b and of b / y."""
        in_nu = n * trigammas / 4 - (n * c + (nu - c) * b - total * bw) / (2 * nu**2)
        mixed = (total * bw / nu - b) / 2
        return (in_nu + 2 * slope * mixed + slope**2 * total * bw / 2).sum(axis=1)

    # The expected information is positive, but too small where the tails hold gross outliers.
    expected = compute_information(n * c / total, n * c * nu / (total * (total + 2)))
    information = np.maximum(expected, compute_information(b_sum, bw_sum))
    ratios = 1 - gradient.sum(axis=1) / np.maximum(degrees * information, 1e-300)
    next_degrees = degrees / ratios.clip(1 / MAX_DEGREES_RATIO, MAX_DEGREES_RATIO)
    next_degrees = next_degrees.clip(MIN_DEGREES, max_degrees)
    log_factors = 2 / mean_c * (np.log1p(mean_c / degrees) - np.log1p(mean_c / next_degrees))
    return next_degrees, np.ones(len(degrees)) if is_tied else np.exp(log_factors)
