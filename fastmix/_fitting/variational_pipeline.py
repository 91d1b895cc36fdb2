"""The stages of a variational fit: the search on a sample, and then variational EM on all rows.

Variational EM needs hundreds of iterations to empty a redundant component. So the search selects
how many components start with rows, and the others start at the prior.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fastmix._compute.em_pass import DEFAULT_LOG_CUTOFF, ROUNDING_LOG_CUTOFF
from fastmix._compute.sufficient_statistics import (
    SCATTER_POOLED,
    SufficientStatistics,
    get_diagonals,
)
from fastmix._data.base import Block
from fastmix._data.sampling import MAX_POPULATION_SIZE
from fastmix._data.validation import DataSummary
from fastmix._distributions.mixture import Mixture
from fastmix._em.e_step import EStep
from fastmix._em.iteration import EMState, iterate_plain_em, run_until_converged
from fastmix._em.squarem import iterate_squarem
from fastmix._em.variational import (
    VariationalEM,
    VariationalPosterior,
    VariationalPrior,
    VariationalState,
    pad_statistics,
)
from fastmix._fitting.calibration import calibrate_tails
from fastmix._fitting.context import FitContext
from fastmix._fitting.pipeline import FinalEM, FitResult, start_from_sample_fit
from fastmix._fitting.settings import FitSettings
from fastmix._search.search import search_mixture
from fastmix._search.starts import create_starts

# The components that the search overlooks in such a sample are worth about 0.003 nats per row.
SAMPLE_ROWS_PER_PARAMETER, MIN_SAMPLE_ROWS = 100, 2048
# In rows * (resolution / scale)³. Below about 10, the default prior makes a component on one value
# wider than the spacing of the values. The margin is for unevenly spaced values.
MIN_POINT_MASS_COARSENESS = 0.1
AUTO_RIDGE = 1e-6  # scikit-learn's default `reg_covar`
MIN_CORRELATION_EIGENVALUE = 1e-6  # Below it, the rounding of float32 decides the rank.
MIN_RELATIVE_DEVIATION = 1e-14  # A smaller standard deviation over the mean is rounding error.


class VariationalResult(NamedTuple):
    fit: FitResult  # Its `log_likelihoods` are the lower bounds.
    prior: VariationalPrior
    posterior: VariationalPosterior


def fit_variational_mixture(
    given_prior: dict[str, Any],
    warm_start: Mixture | None,
    data_summary: DataSummary,
    settings: FitSettings,
    rng: np.random.Generator,
    on_iteration: Callable[[VariationalResult], None],
) -> VariationalResult:
    """Act as `fit_mixture`. The E-step under `warm_start` replaces the search.

    `given_prior` holds fields of `VariationalPrior`; the data supply any "mean" and "covariance"
    that it lacks.
    """
    (k,) = settings.component_counts
    context = FitContext(
        data_summary, replace(settings, component_counts=tuple(range(1, k + 1))), rng
    )
    d = context.column_count
    sample_size = max(SAMPLE_ROWS_PER_PARAMETER * k * (d + 1) * (d + 2) // 2, MIN_SAMPLE_ROWS)
    context.sample_size = min(context.sample_size, sample_size)
    e_step = _create_e_step(context, data_summary)
    if warm_start is None:
        starts = _create_starts(context, e_step.weight_scale, k)
    else:
        starts = [e_step.compute_statistics(warm_start, context.scatter_type)]
    prior = _complete_prior(given_prior, starts[0], settings)
    em = VariationalEM(e_step, prior, k, not settings.is_plain_em)
    if settings.max_iter:
        states = (
            em.run_m_step(warm_start, start) if warm_start else em.run_iteration(start)
            for start in starts
        )
        results = (_iterate_from_state(context, em, state, on_iteration) for state in states)
        fit, _, posterior = max(results, key=lambda result: result.fit.log_likelihoods[-1])
    else:
        posterior = prior.estimate_posterior(starts[0])
        fit = FitResult(posterior.mixture, [], False, {}, [])
    fit.mixture.covariance_model.whitening  # noqa: B018  # Raises now if a covariance is singular.
    if warm_start is None or not settings.is_plain_em:
        calibration = calibrate_tails(fit.mixture, context.data_summary, context.sample, rng)
        fit = fit._replace(calibration=calibration)
    return VariationalResult(fit._replace(notes=context.list_notes(fit.mixture)), prior, posterior)


def _iterate_from_state(
    context: FitContext,
    em: VariationalEM,
    first_state: EMState,
    on_iteration: Callable[[VariationalResult], None],
) -> VariationalResult:
    """Run variational EM until it converges. `first_state` counts as the first iteration."""
    settings, lower_bounds = context.settings, list[float]()

    def build_result(state: EMState, converged: bool) -> VariationalResult:
        assert isinstance(state, VariationalState)
        fit = FitResult(state.mixture, lower_bounds, bool(converged), {}, [])
        return VariationalResult(fit, em.prior, state.posterior)

    def record_iteration(state: EMState) -> None:
        assert isinstance(state, VariationalState)
        lower_bounds.append(state.lower_bound)
        on_iteration(build_result(state, False))

    def get_tolerance(state: EMState) -> float:
        if settings.tol is None:
            return FinalEM(context, context.create_m_step(None)).get_tolerance(state)
        return settings.tol / state.row_count

    iterate = iterate_plain_em if settings.is_plain_em else iterate_squarem
    iterates = chain([(first_state, math.inf)], iterate(em.run_iteration, first_state))
    state, _, converged = run_until_converged(
        iterates, get_tolerance, settings.max_iter, record_iteration
    )
    if not converged and settings.max_iter <= 2:  # Too few to estimate the remaining gain
        previous, last = [settings.previous_log_likelihood, *lower_bounds][-2:]
        converged = abs(last - previous) < get_tolerance(state) * state.row_count
    return build_result(state, converged)


def _create_e_step(context: FitContext, data_summary: DataSummary) -> EStep:
    """Return the E-step that counts rows as scikit-learn does, and integer weights as repeats.

    Other weights have no unit, so they are scaled to the effective sample size.
    """
    source = data_summary.source
    if not source.weighted or all(source.map_blocks(_has_integer_weights)):
        weight_scale = data_summary.total_weight / context.data_summary.total_weight
    else:
        weight_scale = 1 / context.sample.unit_weight
    cutoff = ROUNDING_LOG_CUTOFF if context.settings.is_plain_em else DEFAULT_LOG_CUTOFF
    return EStep(context.data_summary.source, weight_scale, cutoff)


def _has_integer_weights(block: Block) -> bool:
    assert block.weights is not None
    return bool(((block.weights % 1 == 0) & (block.weights <= MAX_POPULATION_SIZE)).all())


def _create_starts(context: FitContext, weight_scale: float, k: int) -> list[SufficientStatistics]:
    """Return the initial statistics of `k` components. The first are those of all rows.

    The search keeps each variance above the resolution of its column, but the lower bound may be
    higher with components on single values. Coarsely rounded rows therefore get a k-means start.
    """
    settings, sample, counts = context.settings, context.search_sample, context.component_counts
    fit = search_mixture(sample, counts, settings.init_method, settings.n_init).fit
    statistics = next(start_from_sample_fit(context, fit)[1])[0].statistics
    starts = [statistics.scale_weights(weight_scale / context.e_step.weight_scale)]
    row_count, columns = starts[0].counts.sum(), context.column_statistics
    coarseness = row_count * (columns.resolutions / columns.scales).max() ** 3
    if k > 1 and coarseness > MIN_POINT_MASS_COARSENESS:
        fit = create_starts(sample, "kmeans", min(counts[-1], sample.row_count), 1)[0]
        clusters = sample.get_statistics(fit)
        starts.append(clusters.scale_weights(row_count / clusters.counts.sum()))
    return [pad_statistics(_sort_by_count(start), k) for start in starts]


def _sort_by_count(statistics: SufficientStatistics) -> SufficientStatistics:
    """Return the components by falling count, the order that the stick-breaking prior favors."""
    order = np.argsort(-statistics.counts, kind="stable")
    if statistics.scatter_type == SCATTER_POOLED:
        return replace(statistics, counts=statistics.counts[order], means=statistics.means[order])
    return statistics[order]


def _complete_prior(
    given_prior: dict[str, Any], statistics: SufficientStatistics, settings: FitSettings
) -> VariationalPrior:
    """Return the prior, whose default mean and covariance are those of the rows of `statistics`."""
    counts, row_count = statistics.counts, statistics.counts.sum()
    reference = statistics.means[counts.argmax()]
    mean = reference + counts @ (statistics.means - reference) / row_count
    offsets = statistics.means - mean
    between = offsets.T * counts @ offsets if statistics.is_dense else counts @ offsets**2
    covariance = (statistics.scatter.sum(axis=0) + between) / max(row_count - 1, 1)
    variances = get_diagonals(covariance[None])[0]
    is_constant = variances <= (MIN_RELATIVE_DEVIATION * mean) ** 2
    units = np.where(
        is_constant, np.maximum((MIN_RELATIVE_DEVIATION * mean / AUTO_RIDGE) ** 2, 1), variances
    )
    is_singular = is_constant.any()
    if statistics.is_dense and not is_singular:
        correlation = covariance / np.sqrt(units) / np.sqrt(units)[:, None]
        is_singular = np.linalg.eigvalsh(correlation)[0] < MIN_CORRELATION_EIGENVALUE
    ridge: Any = settings.reg_covar
    if ridge is None:
        ridge = AUTO_RIDGE * (units if is_singular else np.minimum(units, 1))
    if is_singular:  # A component without rows has the covariance of the prior.
        variances += ridge
    if settings.covariance_type == "spherical":
        covariance = float(covariance.mean())
    defaults = {"mean": mean, "covariance": covariance, "ridge": ridge}
    return VariationalPrior(covariance_type=settings.covariance_type, **defaults | given_prior)
