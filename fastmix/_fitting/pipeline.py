"""The order of the stages of a mixture fit.

1. Search on a sample, unless initial parameters are given.
2. If the sample is not all rows, add the components that are too rare for it.
3. If there are many rows, run variance-reduced EM while its predictions hold.
4. Run EM on all rows. If a component becomes empty, the search replaces it and EM restarts.
"""

import itertools
import math
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmix._compute.sufficient_statistics import SufficientStatistics
from fastmix._data.array import ArraySource
from fastmix._data.validation import DataSummary
from fastmix._distributions.mixture import Mixture
from fastmix._distributions.tail_calibration import TailCalibration
from fastmix._em.iteration import (
    EMIterates,
    EMState,
    iterate_plain_em,
    run_em_iteration,
    run_until_converged,
)
from fastmix._em.m_step import MStep
from fastmix._em.squarem import iterate_squarem
from fastmix._em.variance_reduction import VarianceReducedEM, compute_subsample_fraction
from fastmix._fitting.calibration import calibrate_tails
from fastmix._fitting.context import FitContext
from fastmix._fitting.initial_state import initialize_from_parameters, pad_components
from fastmix._fitting.rare_components import add_rare_components
from fastmix._fitting.row_collection import RowSubset
from fastmix._fitting.settings import FitSettings
from fastmix._fitting.tuning import PIPELINE_TUNING
from fastmix._search.moves import MoveSearch
from fastmix._search.sample import SampleFit
from fastmix._search.search import search_mixture
from fastmix._search.tuning import TUNING
from fastmix._utils.types import Array


class FitResult(NamedTuple):
    mixture: Mixture
    log_likelihoods: list[float]  # The mean log-likelihood after each pass over all rows
    converged: bool
    criterion_by_count: dict[int, float]  # For each component count tried; lower is better.
    notes: list[str]
    calibration: TailCalibration | None = None


def fit_mixture(
    data_summary: DataSummary,
    settings: FitSettings,
    rng: np.random.Generator,
    on_iteration: Callable[[FitResult], None],
) -> FitResult:
    """Fit a mixture, and call `on_iteration` with the interim result of each EM iteration."""
    context = FitContext(data_summary, settings, rng)
    criterion_by_count: dict[int, float] = {}
    if settings.initial_parameters:
        m_step, state = initialize_from_parameters(context)
        final_em = FinalEM(context, m_step)
        iterates = final_em.iterate_from_state(state)
    else:
        sample, candidate = context.search_sample, settings.candidate_mixture
        extra_starts = [] if candidate is None else [sample.create_start(candidate)]
        sample_fit, criterion_by_count = search_mixture(
            sample,
            context.component_counts,
            settings.init_method,
            settings.n_init,
            extra_starts,
            context.sampled_fraction,
        )
        final_em, iterates = start_from_sample_fit(context, sample_fit)
    if not settings.is_plain_em and not settings.fixed_names:
        iterates = final_em.iterate_with_reseeding(iterates)

    log_likelihoods: list[float] = []

    def record_iteration(state: EMState) -> None:
        log_likelihoods.append(state.mean_log_likelihood)
        on_iteration(FitResult(state.mixture, log_likelihoods, False, criterion_by_count, []))

    if settings.max_iter == 0:
        state, converged = next(iterates)[0], False
        mixture = state.mixture
    else:
        state, remaining_gain, converged = run_until_converged(
            iterates, final_em.get_tolerance, settings.max_iter, record_iteration
        )
        if math.isinf(remaining_gain) and settings.max_iter <= 2:
            # So few steps give no estimate of the remaining gain, so the last gain decides.
            history = [settings.previous_log_likelihood, *log_likelihoods]
            converged = abs(history[-1] - history[-2]) < final_em.get_tolerance(state)
        # One more M-step needs no pass. With a prior it may lower the reported log-likelihood.
        mixture = (
            state.mixture if converged and state.prior_term > 0 else final_em.run_last_m_step(state)
        )
    choices, calibration = state.choices, None
    if not settings.initial_parameters:
        order = np.argsort(-mixture.weights, kind="stable")
        mixture = mixture.select_components(order)
        choices = (
            choices if choices is None or settings.covariance_type == "tied" else choices[order]
        )
    mixture.covariance_model.whitening  # noqa: B018  # Raises now if a covariance is singular.
    if not settings.initial_parameters or settings.calibrates_tails:
        calibration = calibrate_tails(mixture, context.data_summary, context.sample, rng, choices)
    notes = context.list_notes(mixture)
    return FitResult(
        mixture, log_likelihoods, bool(converged), criterion_by_count, notes, calibration
    )


def start_from_sample_fit(context: FitContext, fit: SampleFit) -> tuple[FinalEM, EMIterates]:
    """Add rare components to the result of the search, and start EM on all rows."""
    sample, e_step, allowed_counts = context.search_sample, context.e_step, context.component_counts
    m_step, statistics = context.create_m_step(sample.prior), sample.get_statistics(fit)
    choices = None if m_step.prior is None else fit.choices[: fit.component_count].copy()
    gains_matrices = context.scatter_type != context.search_scatter_type
    count = allowed_counts[bisect_left(allowed_counts, fit.component_count)]
    if count > fit.component_count:
        statistics, choices = pad_components(statistics, count, context.background), None
    elif not context.sample.is_complete:
        max_count = next(k for k in itertools.count(count) if k + 1 not in allowed_counts)
        subsample_fraction = 0.0
        if not (context.settings.is_plain_em or gains_matrices):
            subsample_fraction = compute_subsample_fraction(e_step.source, sample.row_count)
        state, rows = add_rare_components(context, m_step, fit, max_count, subsample_fraction)
        if subsample_fraction:
            final_em = FinalEM(context, m_step)
            return final_em, final_em.iterate_with_variance_reduction(state, rows.low_confidence)
        statistics, choices = state.statistics, None
    if gains_matrices:
        state = run_em_iteration(e_step, m_step, statistics, choices, context.scatter_type)
        statistics, choices = state.statistics, None
        m_step = context.create_m_step(context.estimate_prior(statistics))
    final_em = FinalEM(context, m_step)
    return final_em, final_em.iterate_from_statistics(statistics, choices)


class FinalEM(NamedTuple):
    """The ways to start or restart EM on all rows."""

    context: FitContext
    m_step: MStep

    def get_tolerance(self, state: EMState) -> float:
        """Return `tol`. "auto" is a small fraction of the amount by which the fit overfits."""
        if self.context.settings.tol is not None:
            return self.context.settings.tol
        parameter_count = (
            state.mixture.means.size + state.mixture.covariance_model.count_parameters()
        )
        tolerance = PIPELINE_TUNING.tolerance_per_parameter * parameter_count / state.row_count
        tolerance *= parameter_count / (parameter_count + PIPELINE_TUNING.tolerance_parameter_count)
        if not self.context.has_searched_most_rows:
            tolerance = min(tolerance, PIPELINE_TUNING.max_auto_tolerance)
        return max(tolerance, PIPELINE_TUNING.min_auto_tolerance)

    def run_last_m_step(self, state: EMState) -> Mixture:
        """Return the next mixture, unless it needs a covariance choice that no pass has tested."""
        if state.choices is None:
            return self.m_step.estimate_mixture(state.statistics, None).mixture
        choices = state.choices.copy()
        mixture = self.m_step.estimate_mixture(state.statistics, choices).mixture
        return mixture if np.array_equal(choices, state.choices) else state.mixture

    def iterate_from_statistics(
        self, statistics: SufficientStatistics, choices: Array | None = None
    ) -> EMIterates:
        """Yield the iterates of EM on all rows, starting with an M-step on `statistics`."""
        if choices is None:
            choices = self.m_step.select_covariances(statistics)
        state = run_em_iteration(self.context.e_step, self.m_step, statistics, choices)
        yield from self.iterate_from_state(state, statistics)

    def iterate_from_state(
        self, state: EMState, previous_statistics: SufficientStatistics | None = None
    ) -> EMIterates:
        """Yield `state`, and then the iterates of EM on all rows."""
        yield state, math.inf
        context, settings = self.context, self.context.settings

        def update(statistics: SufficientStatistics) -> EMState:
            # `state` is the last one yielded, so a rejected step changes no covariance choice.
            return run_em_iteration(context.e_step, self.m_step, statistics, state.choices)

        if settings.is_plain_em:
            iterates = iterate_plain_em(update, state)
        else:
            # With initial parameters there may be no sample to check for missing values.
            is_complete = not (
                settings.initial_parameters or context.search_sample.has_missing_values
            )
            iterates = iterate_squarem(update, state, previous_statistics, is_complete)
        for state, remaining_gain in iterates:
            yield state, remaining_gain

    def iterate_with_reseeding(self, iterates: EMIterates) -> EMIterates:
        """Yield from `iterates`, but restart EM when a component is empty."""
        reseed_count = 0
        while True:
            state, remaining_gain = next(iterates)
            if state.has_empty_component and reseed_count < PIPELINE_TUNING.max_reseed_count:
                yield state, math.inf
                iterates = self.iterate_from_statistics(self._reseed_components(state))
                reseed_count += 1
            else:
                yield state, remaining_gain

    def iterate_with_variance_reduction(self, state: EMState, subsample: RowSubset) -> EMIterates:
        """Yield the iterates of variance-reduced EM, and of ordinary EM once a prediction fails."""
        e_step, m_step = self.context.e_step, self.m_step
        subsample_e_step = e_step._replace(source=ArraySource(subsample.X, subsample.weights))
        tolerance = self.get_tolerance(state)
        # The covariance choices change here, so the objectives before and after differ.
        state = state._replace(
            choices=m_step.select_covariances(state.statistics), penalty=math.inf
        )
        reduced_em = VarianceReducedEM(e_step, subsample_e_step, m_step, tolerance)
        state = yield from reduced_em.iterate_passes(state)
        yield from self.iterate_from_statistics(state.statistics, state.choices)

    def _reseed_components(self, state: EMState) -> SufficientStatistics:
        """Remove the empty components, and restore the count by splitting others on the sample."""
        sample, k = self.context.search_sample, state.component_count
        fit = sample.run_em(sample.create_start(state.mixture), TUNING.screening)
        fit = MoveSearch(sample).resize_mixture(fit, k)
        return pad_components(sample.get_statistics(fit), k, self.context.background)
