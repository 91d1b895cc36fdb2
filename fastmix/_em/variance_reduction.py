"""Variance-reduced EM (Chen, Zhu, Teh and Zhang, 2018), which saves passes over all rows.

Near the parameters of the last pass, the statistics of all rows change as those of the
low-confidence rows do. EM therefore iterates on a subsample of these rows, with the last pass as
a control variate. The next pass over all rows verifies the prediction.
"""

import math
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from fastmix._compute.sufficient_statistics import SufficientStatistics
from fastmix._data.base import Source
from fastmix._distributions.covariance import SingularCovarianceError
from fastmix._em.e_step import EStep
from fastmix._em.iteration import EMState, EMUpdate, run_em_iteration, run_until_converged
from fastmix._em.m_step import MStep
from fastmix._em.squarem import iterate_squarem, revert_overshoot
from fastmix._em.tuning import VARIANCE_REDUCTION_TUNING


def compute_subsample_fraction(source: Source, search_row_count: int) -> float:
    """Return the maximum fraction of `source` rows that variance-reduced EM samples.

    Return 0 below `min_value_count` values or `min_row_ratio` * `search_row_count` rows.
    """
    tuning, value_count = VARIANCE_REDUCTION_TUNING, source.n_rows * source.n_columns
    min_row_count = tuning.min_row_ratio * search_row_count
    if value_count < tuning.min_value_count or source.n_rows < min_row_count:
        return 0.0
    return min(tuning.max_subsample_fraction, tuning.max_subsample_values / value_count)


class Prediction(NamedTuple):
    """The outcome of EM on all rows, as predicted from the subsample. Values are per row."""

    statistics: SufficientStatistics  # At convergence
    first: EMState  # After one iteration
    estimated_gain: float  # Of the iterations after the first
    remaining_gain: float  # A conservative estimate, for the stopping rule


class VarianceReducedEM(NamedTuple):
    """Alternates EM on the subsample with single passes over all rows."""

    e_step: EStep
    subsample_e_step: EStep  # Its weights make the subsample represent all low-confidence rows.
    m_step: MStep
    tol: float

    def iterate_passes(self, state: EMState) -> Generator[tuple[EMState, float], None, EMState]:
        """Yield an iterate per pass over all rows. Return the best state if a prediction fails."""
        min_fraction = VARIANCE_REDUCTION_TUNING.min_realized_gain_fraction
        with suppress(SingularCovarianceError):
            prediction = self._predict_optimum(state)
            while True:
                next_state = run_em_iteration(
                    self.e_step, self.m_step, prediction.statistics, state.choices
                )
                gain = next_state.compute_gain_per_row(state)
                if not (gain >= 0 and next_state.is_valid_successor(state)):
                    break
                state, realized_gain = next_state, next_state.compute_gain_per_row(prediction.first)
                if realized_gain < min_fraction * max(prediction.estimated_gain, 0) - self.tol:
                    yield state, math.inf
                    break
                prediction = self._predict_optimum(state)
                yield state, prediction.remaining_gain
        return state

    def _predict_optimum(self, anchor: EMState) -> Prediction:
        """Run EM on the subsample, starting from the pass over all rows in `anchor`."""
        tuning = VARIANCE_REDUCTION_TUNING
        update = self._create_update(anchor)
        first = update(anchor.statistics)

        def estimate_gain(state: EMState) -> float:
            return state.compute_gain_per_row(first)

        result = run_until_converged(
            iterate_squarem(update, first, anchor.statistics),
            lambda state: max(self.tol / 10, tuning.relative_tolerance * estimate_gain(state)),
            tuning.max_subsample_iterations,
        )
        gain = estimate_gain(result.state)
        # The first iteration needs no pass, but the error of the subsample grows with its gain.
        first_gain = first.mean_log_likelihood - anchor.mean_log_likelihood
        sampling_error = tuning.relative_tolerance * abs(first_gain)
        remaining_gain = 2 * abs(gain) + result.remaining_gain + sampling_error
        return Prediction(result.state.statistics, first, gain, remaining_gain)

    def _create_update(self, anchor: EMState) -> EMUpdate:
        """Return an EM update that freezes the unsampled rows' responsibilities at `anchor`."""
        full_statistics, scatter_type = anchor.statistics, anchor.statistics.scatter_type
        subsample_statistics = self.subsample_e_step.compute_statistics(
            anchor.mixture, scatter_type
        )

        def compute_unsampled_q(state: EMState) -> float:
            """Return Q, the expected complete-data log-likelihood, of the unsampled rows."""
            compute_q = state.mixture.scorer.compute_expected_log_likelihood
            return compute_q(full_statistics) - compute_q(subsample_statistics)

        anchor_q = compute_unsampled_q(anchor)

        def update_state(statistics: SufficientStatistics) -> EMState:
            state = run_em_iteration(
                self.subsample_e_step, self.m_step, statistics, anchor.choices, scatter_type
            )
            corrected = full_statistics + state.statistics + subsample_statistics.scale_weights(-1)
            log_likelihood = corrected.log_likelihood + compute_unsampled_q(state) - anchor_q
            corrected = revert_overshoot(corrected, full_statistics)
            return state._replace(statistics=replace(corrected, log_likelihood=log_likelihood))

        return update_state
