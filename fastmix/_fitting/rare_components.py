"""Components too rare for the search sample: among the outliers, and within rare components."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from fastmix._compute.covariance_prior import estimate_covariances
from fastmix._compute.sufficient_statistics import SufficientStatistics, get_diagonals
from fastmix._em.background import BackgroundModel
from fastmix._em.iteration import EMState, run_em_iteration
from fastmix._em.m_step import MStep
from fastmix._fitting.context import FitContext
from fastmix._fitting.row_collection import CollectedRows, RowSubset, collect_rows
from fastmix._fitting.tuning import RARE_COMPONENT_TUNING
from fastmix._search.candidates import group_rows
from fastmix._search.removals import list_removals, replace_components
from fastmix._search.sample import SampleFit, SearchSample
from fastmix._search.selection import compute_component_penalty
from fastmix._search.splits import find_splits
from fastmix._search.starts import peel_rows
from fastmix._utils.types import Array


class Proposal(NamedTuple):
    estimated_gain: float  # In the objective
    new_components: SufficientStatistics  # In the centered coordinates of the search
    replaced_indices: tuple[int, ...] = ()


def add_rare_components(
    context: FitContext,
    m_step: MStep,
    sample_fit: SampleFit,
    max_component_count: int,
    subsample_fraction: float,
) -> tuple[EMState, CollectedRows]:
    """Refit `sample_fit` on all rows, and add rare components while the objective increases.

    At `max_component_count`, each addition also removes a component. The returned rows include
    up to `subsample_fraction` of all rows, for variance-reduced EM.
    """
    sample, e_step, tuning = context.search_sample, context.e_step, RARE_COMPONENT_TUNING
    rare_weight = tuning.rare_sample_rows / sample.row_count
    run_collecting_pass = partial(
        collect_rows, e_step, m_step, context.search_scatter_type, rare_weight, subsample_fraction
    )

    def run_two_passes(statistics: SufficientStatistics) -> tuple[EMState, CollectedRows]:
        state = run_em_iteration(e_step, m_step, statistics, None, context.search_scatter_type)
        return run_collecting_pass(state.statistics, None)

    choices = sample_fit.choices[: sample_fit.component_count].copy()
    state, rows = run_collecting_pass(sample.get_statistics(sample_fit), choices)
    ranking = sample_fit.ranking
    max_component_count = min(max_component_count, state.component_count + tuning.max_move_count)
    for attempt in range(tuning.max_move_count):
        fit = sample.create_fit(state.statistics, ranking)
        penalty = compute_component_penalty(sample.column_count, state.row_count)
        if (spare_count := max_component_count - state.component_count) > 0:
            start = _choose_additions(context, state, fit, rows, penalty, spare_count)
        elif state.component_count == sample_fit.component_count:
            start = _choose_exchange(context, state, fit, rows)
        else:
            break
        if start is None:
            break
        penalty *= start.component_count - state.component_count
        trial, trial_rows = run_two_passes(sample.get_statistics(start))
        if attempt == 0:  # Compare both fits after the same number of EM iterations.
            state, rows = run_two_passes(state.statistics)
        if trial.has_empty_component or trial.objective - penalty <= state.objective:
            break
        state, rows, ranking = trial, trial_rows, sample.rank_rows(trial.mixture)
    return state, rows


def _choose_additions(
    context: FitContext,
    state: EMState,
    fit: SampleFit,
    rows: CollectedRows,
    penalty: float,
    max_count: int,
) -> SampleFit | None:
    """Return `fit` after the best proposal, and after the disjoint ones that also gain."""
    groups = (
        sorted((p for p in group if p.estimated_gain > penalty), key=lambda p: -p.estimated_gain)
        for group in _propose_components(context, state, rows, penalty)
    )
    best = max(filter(None, groups), key=lambda group: group[0].estimated_gain, default=None)
    if best is None:
        return None
    _, added, replaced = zip(*best[:max_count], strict=True)
    return replace_components(context.search_sample, fit, [*chain(*replaced)], added)


def _choose_exchange(
    context: FitContext, state: EMState, fit: SampleFit, rows: CollectedRows
) -> SampleFit | None:
    """Return `fit` after the best proposal and the first compatible removal, if that gains."""
    removals = list_removals(context.search_sample, fit)
    groups = _propose_components(context, state, rows, removals[0].cost) if removals else []
    best = max(chain(*groups), key=lambda proposal: proposal.estimated_gain, default=None)
    if best is None:
        return None
    gain, new_components, replaced = best
    removal = next((r for r in removals if set(r.components).isdisjoint(replaced)), None)
    if removal is None or gain <= max(removal.cost, 0):
        return None
    return replace_components(context.search_sample, fit, replaced, [new_components], [removal])


def _propose_components(
    context: FitContext, state: EMState, rows: CollectedRows, min_gain: float
) -> Iterator[Iterator[Proposal]]:
    """Yield groups of disjoint proposals: clusters of outliers, and splits of rare components."""
    tuning, sample = RARE_COMPONENT_TUNING, context.search_sample
    # A larger cluster has enough rows in the sample for the search to find it.
    max_count = int(
        tuning.max_undetectable_sample_rows * context.sample.row_count / sample.total_weight
    )
    max_count = min(max_count, tuning.collected_row_count)
    # Among many outliers, the tails of other components can mask a small cluster.
    for count in max_count, max_count // 8:
        outliers = rows.outliers.select_outliers(max(count, 1))
        # No cluster is expected to be denser than the typical component.
        max_gain = outliers.weights @ (state.mean_log_likelihood - outliers.log_densities)
        if count > 1 and max_gain > min_gain:
            yield _propose_outlier_clusters(context, state, outliers)
    if len(rows.rare_members.X):
        yield _propose_splits(context, state, rows.rare_members)


def _propose_splits(context: FitContext, state: EMState, members: RowSubset) -> Iterator[Proposal]:
    members = members.shuffle_rows(context.rng)
    groups = group_rows(members.labels, state.component_count)
    for j, split in enumerate(find_splits(_create_sample(context, members.X), groups, False)):
        if split.halves:
            scale = state.statistics.counts[j] / split.halves.counts.sum()
            yield Proposal(split.gain * scale, split.halves.scale_weights(scale), (j,))


def _propose_outlier_clusters(
    context: FitContext, state: EMState, outliers: RowSubset
) -> Iterator[Proposal]:
    """Yield a proposal for each cluster that peeling finds in `outliers`."""
    outliers = outliers.shuffle_rows(context.rng)
    sample = _create_sample(context, state.mixture.impute(outliers.X))
    labels = peel_rows(sample, RARE_COMPONENT_TUNING.outlier_cluster_count)
    (fit,) = sample.fit_partitions(labels, sample.row_count)
    sizes = np.bincount(labels[0] + 1)[1:]
    clusters = fit.statistics.scale_weights(sizes.sum() / sample.total_weight)
    costs = estimate_covariances(sample.prior, clusters).costs
    mean_log_densities = -costs / sizes - sample.column_count / 2 * np.log(2 * np.pi * np.e)
    counts = np.bincount(labels[0] + 1, outliers.weights)[1:]
    current = np.bincount(labels[0] + 1, outliers.weights * outliers.log_densities)[1:]
    gains = counts * (mean_log_densities + np.log(counts / state.row_count) - 1) - current
    # The tails of other components also form clusters, but of high variance.
    variances = (get_diagonals(clusters.scatter) / sample.prior.scale_variances).mean(
        axis=1
    ) / sizes
    for i in np.flatnonzero(variances < RARE_COMPONENT_TUNING.max_relative_variance).tolist():
        yield Proposal(gains[i], clusters[[i]].scale_weights(counts[i] / sizes[i]))


def _create_sample(context: FitContext, X: Array) -> SearchSample:
    sample = context.search_sample
    return SearchSample(X, None, sample.columns, sample.prior, BackgroundModel(), context.rng)
