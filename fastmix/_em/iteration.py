"""The state of EM, one iteration, and the stopping loop."""

import math
import sys
from collections.abc import Callable, Iterator
from copy import copy
from itertools import islice
from typing import NamedTuple

from fastmix._compute.sufficient_statistics import SufficientStatistics
from fastmix._distributions.mixture import Mixture
from fastmix._em.e_step import EStep
from fastmix._em.m_step import MStep
from fastmix._em.tuning import EM_TUNING
from fastmix._utils.types import Array


class EMState(NamedTuple):
    """A mixture and the result of its E-step."""

    mixture: Mixture
    statistics: SufficientStatistics  # Of the components, followed by any background layers
    choices: Array | None  # The covariance model, prior strength and ranks of each component
    prior_term: float = 0.0  # As in `MixtureEstimate`
    penalty: float = 0.0

    @property
    def component_count(self) -> int:
        return len(self.mixture.weights)

    @property
    def row_count(self) -> float:
        """The weighted number of rows."""
        return float(self.statistics.counts.sum())

    @property
    def mean_log_likelihood(self) -> float:
        return self.statistics.log_likelihood / self.row_count

    @property
    def objective(self) -> float:
        return self.statistics.log_likelihood - self.penalty

    @property
    def has_empty_component(self) -> bool:
        k = self.component_count
        return k > 1 and bool(self.statistics.counts[:k].min() < EM_TUNING.min_nonempty_count)

    def compute_gain_per_row(self, previous: EMState) -> float:
        """Return the increase in log-posterior per row since `previous`."""
        gain = self.statistics.log_likelihood - previous.statistics.log_likelihood
        return (gain - self.prior_term + previous.prior_term) / previous.row_count

    def is_valid_successor(self, previous: EMState) -> bool:
        """Return whether no component is empty and none has collapsed since `previous`."""
        max_penalty = previous.penalty * EM_TUNING.max_penalty_growth + 1
        return not self.has_empty_component and self.penalty <= max_penalty


# One EM iteration: an M-step on the given statistics, followed by an E-step.
type EMUpdate = Callable[[SufficientStatistics], EMState]

# After each E-step, the best state so far and an estimate of the remaining gain in mean
# log-likelihood. The estimate is infinite where it is unknown.
type EMIterates = Iterator[tuple[EMState, float]]


class EMResult(NamedTuple):
    state: EMState
    remaining_gain: float
    converged: bool


def run_em_iteration(
    e_step: EStep,
    m_step: MStep,
    statistics: SufficientStatistics,
    choices: Array | None,
    scatter_type: int | None = None,
) -> EMState:
    """Run an M-step on `statistics`, and then an E-step.

    By default, `scatter_type` is the cheapest one that the next M-step can use.
    """
    choices = copy(choices)  # The M-step replaces those under which a component collapses.
    mixture, prior_term, penalty = m_step.estimate_mixture(statistics, choices)
    if scatter_type is None:
        scatter_type = m_step.get_scatter_type(mixture)
    new_statistics = e_step.compute_statistics(mixture, scatter_type)
    return EMState(mixture, new_statistics, choices, prior_term, penalty)


def iterate_plain_em(update: EMUpdate, state: EMState) -> EMIterates:
    """Yield the iterates of unaccelerated EM, without estimating the remaining gain."""
    while True:
        state = update(state.statistics)
        yield state, math.inf


def run_until_converged(
    iterates: EMIterates,
    get_tolerance: Callable[[EMState], float],
    max_iterations: int,
    on_iteration: Callable[[EMState], None] | None = None,
) -> EMResult:
    """Consume `iterates` until the remaining gain is below `get_tolerance(state)`.

    Stop after at most `max_iterations`, which must be positive.
    """
    for state, remaining_gain in islice(iterates, min(max_iterations, sys.maxsize)):
        if on_iteration is not None:
            on_iteration(state)
        if remaining_gain < get_tolerance(state):
            return EMResult(state, remaining_gain, converged=True)
    return EMResult(state, remaining_gain, converged=False)
