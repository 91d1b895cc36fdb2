"""The stages of a Student mixture fit: the search on a sample, and then EM on all rows."""

from collections.abc import Callable

import numpy as np

from fastmix._data.validation import DataSummary
from fastmix._distributions.mixture import Mixture
from fastmix._em.iteration import EMState, run_until_converged
from fastmix._em.student import StudentEM, StudentStatistics
from fastmix._fitting.calibration import calibrate_tails
from fastmix._fitting.context import FitContext
from fastmix._fitting.pipeline import FinalEM, FitResult
from fastmix._fitting.settings import FitSettings
from fastmix._fitting.student_search import StudentSearch, StudentStart


def fit_student_mixture(
    fixed_degrees: float | None,
    warm_start: Mixture | None,
    data_summary: DataSummary,
    settings: FitSettings,
    rng: np.random.Generator,
    on_iteration: Callable[[FitResult], None],
) -> FitResult:
    """Act as `fit_mixture`, with Student components. `warm_start` replaces the search."""
    context = FitContext(data_summary, settings, rng)
    if warm_start is None:
        mixture, criteria = StudentSearch(context, fixed_degrees).find_start()
    else:
        mixture, criteria = StudentStart(_adapt_warm_start(warm_start, context, fixed_degrees), {})
    log_likelihoods: list[float] = []

    def record_iteration(state: EMState) -> None:
        log_likelihoods.append(state.mean_log_likelihood)
        on_iteration(FitResult(state.mixture, log_likelihoods, False, criteria, []))

    converged = False
    if settings.max_iter:
        em = StudentEM(context.e_step, context.create_m_step(None), fixed_degrees)
        statistics = em.compute_statistics(mixture, context.scatter_type)
        if settings.is_penalized:
            em = em._replace(m_step=context.create_m_step(context.estimate_prior(statistics)))
        state, _, converged = run_until_converged(
            em.iterate_from_statistics(statistics, not settings.is_plain_em),
            FinalEM(context, em.m_step).get_tolerance,
            settings.max_iter,
            record_iteration,
        )
        assert isinstance(state.statistics, StudentStatistics)
        mixture = em.estimate_mixture(state.statistics, state.choices)
    calibration = None
    if warm_start is None:
        mixture = mixture.select_components(np.argsort(-mixture.weights, kind="stable"))
    if warm_start is None or not settings.is_plain_em:
        calibration = calibrate_tails(mixture, context.data_summary, context.sample, rng)
    mixture.covariance_model.whitening  # noqa: B018  # Raises now if a scale matrix is singular.
    return FitResult(
        mixture,
        log_likelihoods,
        bool(converged),
        criteria,
        context.list_notes(mixture),
        calibration,
    )


def _adapt_warm_start(
    mixture: Mixture, context: FitContext, fixed_degrees: float | None
) -> Mixture:
    """Apply the parameters `noise` and `degrees_of_freedom`, which may have changed."""
    background = (
        (mixture.background or context.background.initial) if context.settings.noise else None
    )
    total_weight = 1 - (background.weights.sum() if background else 0)
    degrees = (
        np.full(len(mixture.weights), fixed_degrees)
        if fixed_degrees
        else mixture.degrees_of_freedom
    )
    return mixture.replace_fields(
        weights=mixture.weights / mixture.weights.sum() * total_weight,
        background=background,
        degrees_of_freedom=degrees,
    )
