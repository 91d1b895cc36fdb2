"""Merges and deletions of components, and their estimated costs."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from fastmix._compute.covariance_prior import create_unselected_choices, estimate_covariances
from fastmix._compute.distances import compute_squared_distances
from fastmix._compute.sufficient_statistics import SufficientStatistics
from fastmix._search.sample import SampleFit, SearchSample
from fastmix._utils.types import Array


class Removal(NamedTuple):
    cost: float  # In the objective, before the other components adapt
    components: tuple[int, ...]  # Two to merge, or one to delete
    entropy: float = 0.0  # Of the rows that they share with each other, or with the rest


def list_removals(sample: SearchSample, fit: SampleFit) -> list[Removal]:
    """Return merges of neighbors and deletions, the cheapest first.

    The statistics may be those of more rows than the sample's. Deletions are then left out.
    """
    assert fit.ranking is not None and fit.costs is not None
    k, size, statistics = fit.component_count, len(fit.choices), fit.statistics
    if k == 1:
        return []
    (first, second, odds), total_weight = fit.ranking, statistics.counts.sum()
    odds, scale = odds.astype(np.float32).clip(1e-30), total_weight / sample.total_weight
    log_odds, log_mass = np.log(odds), np.log(1 + odds)  # `log1p` is not vectorized.
    # A merge keeps the log-likelihood that two components get from sharing rows.
    entropies = (log_mass - odds / (1 + odds) * log_odds) * sample.weights
    shared = np.bincount(first * size + second, entropies, size * size).reshape(size, size)[:k, :k]
    shared = (shared + shared.T) * scale
    left, right = _list_neighbors(
        statistics.means[:k] / np.sqrt(sample.prior.scale_variances), shared
    )
    merged, counts = statistics[left] + statistics[right], statistics.counts[:k]
    costs = fit.costs[:k]
    if sample.prior.covariance_type == "tied":  # The fit holds only the cost of the pooled scatter.
        costs = estimate_covariances(sample.prior, statistics[:k]).costs
    costs = costs - _compute_weight_terms(counts)
    merged_costs = estimate_covariances(sample.prior, merged).costs
    merged_costs = merged_costs - _compute_weight_terms(merged.counts)
    merge_costs = merged_costs - costs[left] - costs[right] + shared[left, right]
    pairs = zip(left.tolist(), right.tolist(), strict=True)
    removals = list(
        map(Removal, merge_costs.tolist(), pairs, shared[left, right].tolist(), strict=True)
    )
    if scale < 1.001:
        losses = np.bincount(first, (log_mass - log_odds) * sample.weights, size)[:k]
        losses += np.bincount(second, log_mass * sample.weights, size)[:k]
        losses += total_weight * np.log1p(-counts / (total_weight + 1))
        if sample.background.layer_count:  # A component may have taken the background's rows.
            losses = np.minimum(losses, sample.background.compute_costs(statistics[:k]) - costs)
        removals += map(
            Removal, losses.tolist(), zip(range(k)), shared.sum(axis=1).tolist(), strict=True
        )
    return sorted(removals)


def _compute_weight_terms(counts: Array) -> Array:
    """Return N log N. A component of the sample may have no rows in a pass over all of them."""
    return counts * np.log(np.maximum(counts, 1e-300))


def _list_neighbors(means: Array, shared: Array) -> tuple[Array, Array]:
    """Pair each component with the nearest one, and with the one that shares most of its rows."""
    k = len(means)
    distances = compute_squared_distances(means, means)
    np.fill_diagonal(distances, np.inf)
    is_pair = np.zeros((k, k), bool)
    is_pair[np.arange(k), distances.argmin(axis=1)] = is_pair[
        np.arange(k), shared.argmax(axis=1)
    ] = True
    left, right = np.nonzero(is_pair | is_pair.T)
    return left[left < right], right[left < right]


def select_disjoint(removals: Sequence[Removal], count: int) -> list[Removal]:
    """Return the first `count` removals that share no component, with at most one deletion."""
    selected: list[Removal] = []
    used: set[int] = set()
    for removal in removals:
        # The cost of a deletion assumes that all other components stay.
        is_independent = len(removal.components) == 2 or not selected
        if len(selected) < count and is_independent and used.isdisjoint(removal.components):
            selected.append(removal)
            used.update(removal.components)
    return selected


def replace_components(
    sample: SearchSample,
    fit: SampleFit,
    replaced: Collection[int],
    added: Sequence[SufficientStatistics],
    removals: Sequence[Removal] = (),
) -> SampleFit:
    """Return a start for EM: `added` first, then the merged components, then those that stay."""
    statistics, is_kept = fit.statistics, np.ones(len(fit.choices), bool)
    is_kept[[*replaced, *(j for removal in removals for j in removal.components)]] = False
    parts = list(added)
    if pairs := [removal.components for removal in removals if len(removal.components) == 2]:
        left, right = np.array(pairs).T
        parts.append(statistics[left] + statistics[right])
    deleted = [removal.components[0] for removal in removals if len(removal.components) == 1]
    kept = sample.background.absorb_components(statistics, deleted)[is_kept]
    statistics = SufficientStatistics.concatenate(*parts, kept)
    new_choices = create_unselected_choices(len(statistics.counts) - len(kept.counts))
    choices = np.concatenate([new_choices, fit.choices[is_kept]])
    return SampleFit(statistics, choices, len(choices) - sample.background.layer_count)
