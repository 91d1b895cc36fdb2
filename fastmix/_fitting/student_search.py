"""The search for a Student mixture on the sample: Gaussian fits, refined and then pruned.

Gaussians spend extra components on heavy tails. Those are redundant among Student components, so
removing the cheapest ones recovers the groups.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastmix._compute.sufficient_statistics import SCATTER_NONE
from fastmix._data.array import ArraySource
from fastmix._distributions.mixture import Mixture
from fastmix._em.e_step import EStep
from fastmix._em.iteration import EMState, run_until_converged
from fastmix._em.m_step import MStep
from fastmix._em.prior import estimate_prior
from fastmix._em.student import StudentEM, get_max_degrees
from fastmix._fitting.context import FitContext
from fastmix._fitting.initial_state import pad_components
from fastmix._fitting.pipeline import start_from_sample_fit
from fastmix._search.moves import MoveSearch
from fastmix._search.sample import SampleFit
from fastmix._search.search import search_mixture
from fastmix._search.selection import compute_component_penalty
from fastmix._utils.progress import ProgressEvent, report_progress
from fastmix._utils.types import Array


@dataclass(frozen=True)
class StudentSearchTuning:
    # Of a start, and of a component that takes over the rows of a removed one
    initial_degrees: float = 4.0
    # Steps that reselect the covariance models, while outliers still inflate the scales
    adaptation_steps: int = 3
    max_steps: int = 20
    tolerance: float = 1e-3  # The remaining gain per row at which two fits are compared
    max_failed_removals: int = 3
    max_posterior_values: int = 1 << 21  # For ranking the removals


STUDENT_TUNING = StudentSearchTuning()


class StudentStart(NamedTuple):
    mixture: Mixture
    criterion_by_count: dict[int, float]  # Lower is better; empty if the count is given.


class StudentSearch:
    """Fits on the sample of `context`, under one prior, so that their scores are comparable."""

    def __init__(self, context: FitContext, fixed_degrees: float | None) -> None:
        self.context, self.allowed_counts = context, context.component_counts
        self.e_step = EStep(ArraySource(context.sample.X, context.sample.weights))
        self.m_step: MStep | None = None
        self.fixed_degrees, self.best_scores = fixed_degrees, dict[int, float]()
        row_count = max(context.search_sample.total_weight, 1)
        self.degrees_penalty = math.log(row_count) / 2  # BIC's, for one parameter
        self.component_penalty = compute_component_penalty(context.column_count, row_count)

    def find_start(self) -> StudentStart:
        """Return the mixture from which EM on all rows starts."""
        context, counts = self.context, self.allowed_counts
        gaussian_fit = self._search_gaussians(counts)
        k = counts[bisect_left(counts, gaussian_fit.component_count)]
        gaussian = self._estimate_gaussians(gaussian_fit, k)
        gaussian_sums = self.e_step.compute_statistics(gaussian, SCATTER_NONE)
        best = self._prune_components(self._refine_gaussians(gaussian_fit, k))
        moves, grown = MoveSearch(context.search_sample), gaussian_fit
        for count in counts[bisect_right(counts, k) :]:
            if best.component_count < max(self.best_scores):
                break  # A larger count has been tried, and was worse.
            grown = moves.resize_mixture(grown, count)
            best = max(best, self._refine_gaussians(grown, count), key=self._compute_score)
        gain = best.statistics.log_likelihood - gaussian_sums.log_likelihood
        has_gaussian_tails = best.component_count == k and gain < k * self.degrees_penalty
        mixture = best.mixture
        if has_gaussian_tails and self.fixed_degrees is None:
            # The Gaussian pipeline also finds the components that are too rare for the sample.
            gaussian = next(start_from_sample_fit(context, gaussian_fit)[1])[0].mixture
            degrees = np.full(len(gaussian.weights), get_max_degrees(context.column_count))
            mixture = gaussian.replace_fields(degrees_of_freedom=degrees)
        elif 1 < k == counts[-1] and (larger_count := 2 * k + 2) < len(context.sample.X):
            # The tails may have taken components that the groups need.
            larger = self._refine_gaussians(self._search_gaussians([larger_count]), larger_count)
            fit = self._prune_components(larger)
            mixture = max(best, fit, key=self._compute_score).mixture
        criteria = {k: -2 * self.best_scores[k] for k in sorted(self.best_scores) if k in counts}
        return StudentStart(mixture, criteria if len(counts) > 1 else {})

    def _create_m_step(self) -> MStep:
        context = self.context
        covariance_type, prior = context.settings.covariance_type, context.search_sample.prior
        return MStep(covariance_type, prior, background=context.background)

    def _search_gaussians(self, counts: Sequence[int]) -> SampleFit:
        sample, settings = self.context.search_sample, self.context.settings
        return search_mixture(sample, counts, settings.init_method, settings.n_init).fit

    def _estimate_gaussians(self, fit: SampleFit, component_count: int) -> Mixture:
        statistics = self.context.search_sample.get_statistics(fit)
        statistics = pad_components(statistics, component_count, self.context.background)
        return self._create_m_step().estimate_mixture(statistics, None).mixture

    def _refine_gaussians(self, fit: SampleFit, component_count: int) -> EMState:
        degrees = np.full(component_count, self.fixed_degrees or STUDENT_TUNING.initial_degrees)
        gaussian = self._estimate_gaussians(fit, component_count)
        return self._refine_mixture(gaussian.replace_fields(degrees_of_freedom=degrees))

    def _compute_score(self, fit: EMState) -> float:
        return fit.objective - (self.component_penalty + self.degrees_penalty) * fit.component_count

    def _refine_mixture(self, mixture: Mixture) -> EMState:
        """Run a short EM from `mixture`. The first run also estimates the prior."""
        context, tuning = self.context, STUDENT_TUNING
        em = StudentEM(self.e_step, self.m_step or self._create_m_step(), self.fixed_degrees)
        statistics = em.compute_statistics(mixture, context.search_scatter_type)
        for _ in range(tuning.adaptation_steps):
            mixture = em.estimate_mixture(statistics, None)
            statistics = em.compute_statistics(mixture, context.search_scatter_type)
        if self.m_step is None:
            prior = estimate_prior(
                context.create_initial_prior(context.search_scatter_type),
                context.background.drop_layers(statistics),
            )
            self.m_step = replace(em.m_step, prior=prior)
        iterates = em._replace(m_step=self.m_step).iterate_from_statistics(statistics, True)
        fit = run_until_converged(iterates, lambda _: tuning.tolerance, tuning.max_steps).state
        k, score = fit.component_count, self._compute_score(fit)
        self.best_scores[k] = max(score, self.best_scores.get(k, -math.inf))
        report_progress(ProgressEvent("search", value=fit.mean_log_likelihood))
        return fit

    def _prune_components(self, fit: EMState) -> EMState:
        """Remove components until their count is allowed, and then while the score rises."""
        counts, best = self.allowed_counts, None
        batch_size, failure_count = fit.component_count // 3, 0
        while True:
            k = fit.component_count
            if excess := k - max(count for count in counts if count <= k):
                fit = self._remove_components(fit.mixture, 0, math.ceil(excess / 2))
                continue
            if best is not None and self._compute_score(fit) <= self._compute_score(best):
                failure_count += batch_size <= 1
                batch_size //= 2
            else:
                best, failure_count = fit, 0
            k = best.component_count
            if k == counts[0] or failure_count == min(k, STUDENT_TUNING.max_failed_removals):
                return best
            batch_size = max(1, min(batch_size, k // 3, k - counts[0]))
            fit = self._remove_components(best.mixture, failure_count, batch_size)

    def _remove_components(self, mixture: Mixture, skip_count: int, max_count: int) -> EMState:
        """Remove the cheapest components after the first `skip_count`, and refine the others."""
        assert mixture.degrees_of_freedom is not None
        degrees = mixture.degrees_of_freedom
        heavy_degrees = (
            degrees if self.fixed_degrees else degrees.clip(max=STUDENT_TUNING.initial_degrees)
        )
        costs, neighbors = self._estimate_removal_costs(
            mixture.replace_fields(degrees_of_freedom=heavy_degrees)
        )
        is_kept, is_absorbing = np.ones(len(degrees), bool), np.zeros(len(degrees), bool)
        weights = mixture.weights.copy()
        for j in costs.argsort(kind="stable")[skip_count:]:
            if not is_absorbing[j] and is_kept[neighbors[j]] and (~is_kept).sum() < max_count:
                is_kept[j], is_absorbing[neighbors[j]] = False, True
                weights[neighbors[j]] += weights[j]
        degrees = np.where(is_absorbing, heavy_degrees, degrees)
        mixture = mixture.replace_fields(weights=weights, degrees_of_freedom=degrees)
        return self._refine_mixture(mixture.select_components(np.flatnonzero(is_kept)))

    def _estimate_removal_costs(self, mixture: Mixture) -> tuple[Array, Array]:
        """Return the log-likelihood that each removal loses, and its most overlapping neighbor."""
        sample = self.context.search_sample
        row_count = STUDENT_TUNING.max_posterior_values // len(mixture.weights)
        weights, posterior = (
            sample.weights[:row_count],
            mixture.posterior(self.context.sample.X[:row_count]),
        )
        posterior = posterior.astype(float, copy=False)
        log_remainders = weights @ np.log(np.maximum(1 - posterior, np.finfo(float).eps))
        costs = (
            weights.sum() * np.log(np.maximum(1 - mixture.weights, np.finfo(float).eps))
            - log_remainders
        )
        overlaps = posterior.T * weights @ posterior
        np.fill_diagonal(overlaps, -1)
        return costs, overlaps.argmax(axis=1)
