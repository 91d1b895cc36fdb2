"""Variational Bayes for a Gaussian mixture (Bishop 2006, section 10.2; Blei and Jordan 2006).

The E-step is the Gaussian pass with other log-weights. The conventions are scikit-learn's: the
lower bound omits constants, and a tied covariance is the mean of the components' Wishart scales.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import special

from fastmix._compute.sufficient_statistics import (
    SCATTER_POOLED,
    SufficientStatistics,
    get_diagonals,
)
from fastmix._distributions.covariance import get_sklearn_model_type
from fastmix._distributions.mixture import Mixture
from fastmix._em.e_step import EStep
from fastmix._em.iteration import EMState
from fastmix._utils.types import Array

COUNT_OFFSET = 10 * np.finfo(float).eps  # scikit-learn adds it to every count.
# A component below both limits gets no rows in the next E-step either.
MAX_UNUSED_COUNT, MAX_UNUSED_LOG_WEIGHT = 1e-6, -18.0


class DirichletWeights(NamedTuple):
    """The posterior of the weights under a symmetric Dirichlet prior."""

    concentration: Array  # (k,)

    @classmethod
    def from_counts(cls, counts: Array, prior_concentration: float) -> DirichletWeights:
        return cls(prior_concentration + counts)

    def compute_means(self) -> Array:
        return self.concentration / self.concentration.sum()

    def compute_expected_logs(self) -> Array:
        return special.digamma(self.concentration) - special.digamma(self.concentration.sum())

    def compute_log_partition(self) -> float:
        log_gammas = special.gammaln(self.concentration)
        return float(log_gammas.sum()) - math.lgamma(self.concentration.sum())


class StickBreakingWeights(NamedTuple):
    """The posterior under a truncated Dirichlet process: Beta(a, b) for each stick fraction."""

    concentration: tuple[Array, Array]

    @classmethod
    def from_counts(cls, counts: Array, prior_concentration: float) -> StickBreakingWeights:
        later_counts = np.zeros(len(counts))
        later_counts[:-1] = counts[:0:-1].cumsum()[::-1]
        return cls((1 + counts, prior_concentration + later_counts))

    def compute_means(self) -> Array:
        a, b = self.concentration
        weights = a / (a + b)
        weights[1:] *= (b / (a + b))[:-1].cumprod()
        return np.maximum(weights / weights.sum(), np.finfo(float).tiny)

    def compute_expected_logs(self) -> Array:
        a, b = self.concentration
        digamma_total = special.digamma(a + b)
        log_weights = special.digamma(a) - digamma_total
        log_weights[1:] += (special.digamma(b) - digamma_total)[:-1].cumsum()
        return log_weights

    def compute_log_partition(self) -> float:
        return special.betaln(*self.concentration).sum()


type WeightPosterior = DirichletWeights | StickBreakingWeights

WEIGHT_POSTERIOR_TYPES: dict[str, type[WeightPosterior]] = {
    "dirichlet_process": StickBreakingWeights,
    "dirichlet_distribution": DirichletWeights,
}


@dataclass(frozen=True, eq=False)
class VariationalPosterior:
    """The distribution of the weights, and a normal-Wishart distribution for each component."""

    mixture: Mixture  # The expected weights and means, and the inverse expected precisions
    weights: WeightPosterior
    mean_precision: Array  # (k,)
    degrees_of_freedom: Any  # (k,), or a float for a tied covariance

    @cached_property
    def expected_log_weights(self) -> Array:
        return self.weights.compute_expected_logs()

    @cached_property
    def scoring_mixture(self) -> Mixture:
        return self.create_scoring_mixture(len(self.mean_precision))

    def create_scoring_mixture(self, component_count: int) -> Mixture:
        """Return the first components, with a scorer that evaluates E[log(weight * density)]."""
        d = self.mixture.means.shape[1]
        digammas = special.digamma(self._half_degrees).sum(axis=0)
        log_normalizers = (
            self.expected_log_weights
            + self._log_determinants
            + (digammas - d / self.mean_precision - d * math.log(math.pi)) / 2
        )
        if component_count < len(log_normalizers):
            mixture = self.mixture.select_components(np.arange(component_count))
        else:
            mixture = self.mixture.replace_fields()  # Shares the factorized covariances.
        # These may be far below the logarithm of any float, so they cannot be given as weights.
        mixture.scorer.weighted_log_normalizers = log_normalizers[:component_count]
        return mixture

    def compute_log_partition(self) -> float:
        """Return the lower bound, less the entropy of the responsibilities that gave `self`."""
        d = self.mixture.means.shape[1]
        component_terms = (
            self.degrees_of_freedom * (self._log_determinants + d / 2 * math.log(2))
            + special.gammaln(self._half_degrees).sum(axis=0)
            - d / 2 * np.log(self.mean_precision)
        )
        return float(component_terms.sum() + self.weights.compute_log_partition())

    @cached_property
    def _half_degrees(self) -> Array:
        """The arguments of the multivariate gamma function, shape (d, k) or (d, 1)."""
        return (self.degrees_of_freedom - np.arange(self.mixture.means.shape[1])[:, None]) / 2

    @cached_property
    def _log_determinants(self) -> Array:
        """Half the log-determinant of each Wishart scale matrix."""
        scales = self.mixture.covariance_model.whitening.scales
        return np.log(scales).sum(axis=1) - scales.shape[1] / 2 * np.log(self.degrees_of_freedom)


class VariationalPrior(NamedTuple):
    """The conjugate prior, whose update is the M-step."""

    weight_type: type[WeightPosterior]
    weight_concentration: float
    mean_precision: float
    mean: Array  # (d,)
    degrees_of_freedom: float
    covariance: Any  # (d, d), (d,) or a float
    covariance_type: str
    ridge: Any  # (d,) or a float, added to the variances of each component's rows

    def estimate_posterior(self, statistics: SufficientStatistics) -> VariationalPosterior:
        """Return the posterior given the responsibilities that `statistics` summarize."""
        k, d = statistics.means.shape
        counts = statistics.counts + COUNT_OFFSET
        mean_precision = self.mean_precision + counts
        offsets = statistics.means - self.mean
        shifts = offsets * (statistics.counts / mean_precision)[:, None]
        if statistics.is_dense:
            scatter = (self.mean_precision * shifts)[:, :, None] * offsets[:, None, :]
        else:
            scatter = self.mean_precision * shifts * offsets
        get_diagonals(scatter)[...] += self.ridge * counts[:, None]
        if self.covariance_type == "tied":
            scatter = (scatter.sum(axis=0) + statistics.scatter.sum(axis=0)) / k
            degrees: Any = self.degrees_of_freedom + counts.mean()
        else:
            scatter += statistics.scatter
            degrees = self.degrees_of_freedom + counts
        if self.covariance_type == "spherical":
            scatter = scatter.mean(axis=1)
        covariances = ((self.covariance + scatter).T / degrees).T
        model = get_sklearn_model_type(self.covariance_type).from_sklearn_array(covariances, k, d)
        weights = self.weight_type.from_counts(counts, self.weight_concentration)
        mixture = Mixture.from_trusted_parameters(
            weights.compute_means(), self.mean + shifts, model
        )
        return VariationalPosterior(mixture, weights, mean_precision, degrees)


class VariationalState(EMState):
    """The result of an E-step and the M-step on it. Its log-posterior is the lower bound."""

    posterior: VariationalPosterior
    lower_bound: float

    @property
    def has_empty_component(self) -> bool:
        """False, because the prior defines the parameters of a component without rows."""
        return False


class VariationalEM:
    """The iteration of variational Bayes on the rows of `e_step`.

    With `skips_unused`, the E-step omits the unused components that follow the last used one.
    """

    def __init__(
        self, e_step: EStep, prior: VariationalPrior, component_count: int, skips_unused: bool
    ) -> None:
        self.e_step, self.prior = e_step, prior
        self.component_count, self.skips_unused = component_count, skips_unused
        self._last_state: VariationalState | None = None

    def run_iteration(self, statistics: SufficientStatistics) -> VariationalState:
        """Run an E-step under the posterior of `statistics`, and then an M-step."""
        last = self._last_state
        is_last = last is not None and last.statistics is statistics
        posterior = (
            last.posterior if last and is_last else self.prior.estimate_posterior(statistics)
        )
        count = self.component_count
        if self.skips_unused:
            is_used = statistics.counts > MAX_UNUSED_COUNT
            is_used |= posterior.expected_log_weights > MAX_UNUSED_LOG_WEIGHT
            count -= int(is_used[::-1].argmax())
        mixture = posterior.create_scoring_mixture(count)
        scatter_type = mixture.covariance_model.scatter_type
        return self.run_m_step(mixture, self.e_step.compute_statistics(mixture, scatter_type))

    def run_m_step(self, mixture: Mixture, statistics: SufficientStatistics) -> VariationalState:
        """Return the state after an E-step under `mixture` has given `statistics`."""
        # Unlike `statistics.entropy`, this includes the entropy of the missing values.
        expected_log_likelihood = mixture.scorer.compute_expected_log_likelihood(statistics)
        statistics = pad_statistics(statistics, self.component_count)
        posterior = self.prior.estimate_posterior(statistics)
        prior_term = expected_log_likelihood - posterior.compute_log_partition()
        self._last_state = state = VariationalState(posterior.mixture, statistics, None, prior_term)
        state.posterior, state.lower_bound = posterior, statistics.log_likelihood - prior_term
        return state


def pad_statistics(statistics: SufficientStatistics, component_count: int) -> SufficientStatistics:
    """Append components without rows until there are `component_count`."""

    def pad_array(values: Array) -> Array:
        padded = np.zeros((component_count, *values.shape[1:]))
        padded[: len(values)] = values
        return padded

    counts, means, scatter = statistics.counts, statistics.means, statistics.scatter
    if statistics.scatter_type != SCATTER_POOLED:
        scatter = pad_array(scatter)
    return replace(statistics, counts=pad_array(counts), means=pad_array(means), scatter=scatter)
