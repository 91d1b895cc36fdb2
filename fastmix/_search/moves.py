"""Local search by split and merge moves (Ueda, Nakano, Ghahramani and Hinton, 2000)."""

import math
from collections.abc import Sequence

from fastmix._search.removals import Removal, list_removals, replace_components, select_disjoint
from fastmix._search.sample import SampleFit, SearchSample
from fastmix._search.split_cache import SplitCache
from fastmix._search.splits import Split
from fastmix._search.tuning import TUNING, Effort
from fastmix._utils.progress import ProgressEvent, report_progress


class MoveSearch:
    """If `protects_clusters`, a move may not give up a cluster to fit the shape of another."""

    def __init__(self, sample: SearchSample, protects_clusters: bool = False) -> None:
        self.sample, self._cache = sample, SplitCache(sample)
        self.information_weight = TUNING.information_weight * protects_clusters

    def rank_splits(self, fit: SampleFit, is_forced: bool = False) -> list[tuple[int, Split]]:
        """Return the components that can be split, with their splits, by falling gain."""
        splits = enumerate(self._cache.get_splits(fit, is_forced))
        return sorted((pair for pair in splits if pair[1].halves), key=lambda pair: -pair[1].gain)

    def apply_splits(
        self, fit: SampleFit, splits: Sequence[tuple[int, Split]], effort: Effort
    ) -> SampleFit:
        """Run EM after `splits`. The halves of split i are components 2i and 2i + 1."""
        halves = []
        for j, split in splits:
            assert split.halves is not None
            halves.append(
                split.halves.scale_weights(fit.statistics.counts[j] / split.halves.counts.sum())
            )
        start = replace_components(self.sample, fit, [j for j, _ in splits], halves)
        return self.sample.run_em(start, effort)

    def apply_removals(
        self, fit: SampleFit, removals: Sequence[Removal], effort: Effort
    ) -> SampleFit:
        return self.sample.run_em(replace_components(self.sample, fit, [], [], removals), effort)

    def resize_mixture(self, fit: SampleFit, component_count: int) -> SampleFit:
        """Make the cheapest removals or the best splits. Too few distinct rows limit the count."""
        for _ in range(abs(fit.component_count - component_count) + 3):  # A half may become empty.
            excess = fit.component_count - component_count
            if excess > 0:
                removals = select_disjoint(list_removals(self.sample, fit), (excess + 1) // 2)
                fit = self.apply_removals(fit, removals, TUNING.screening)
            elif excess < 0 and (splits := self.rank_splits(fit, is_forced=True)[:-excess]):
                # A second split of the best component may gain more than a weak split.
                min_gain = min(splits[0][1].gain, splits[0][1].gain * TUNING.min_cost_fraction)
                splits = [pair for pair in splits if pair[1].gain >= min_gain]
                fit = self.apply_splits(fit, splits, TUNING.screening)
            else:
                break
        return fit

    def improve_fit(self, fit: SampleFit, spent_work: float = 0.0) -> SampleFit:
        """Move components from where they are least needed to where they gain most.

        It stops when no split outweighs a removal, after repeated failures, or at the budget.
        """
        sample, k = self.sample, fit.component_count
        budget = max(TUNING.min_work, TUNING.max_passes * sample.estimate_pass_work(k))
        budget = sample.work + max(budget - spent_work, 1)  # Allows at least one round.
        max_count, failure_count = (k + 3) // 4, 0
        while k > 1 and sample.work < budget and failure_count < TUNING.max_failed_rounds:
            report_progress(ProgressEvent("search", value=fit.objective / sample.total_weight))
            splits = self._select_splits(fit, max_count)
            if not splits:
                break
            trial = self._exchange_components(fit, splits)
            gain = self._measure_gain(trial, fit)
            if gain > 0:
                fit = trial
            # Any trial gains a little, by its additional steps of EM.
            if gain > 1 + 4 * TUNING.comparison.tolerance * sample.count_parameters(k):
                failure_count = 0
            elif len(splits) > 1:
                max_count = len(splits) // 2
            else:
                splits[0][1].is_tried, failure_count = True, failure_count + 1
        return fit

    def _measure_gain(self, trial: SampleFit, fit: SampleFit) -> float:
        """Return the gain of `trial` over `fit`, or 0 if non-Gaussian clusters may explain it."""
        gain = (
            trial.objective - fit.objective if trial.component_count == fit.component_count else 0
        )
        if gain <= 0 or not self.information_weight:
            return gain
        assert trial.log_densities is not None and fit.log_densities is not None
        differences, weights = trial.log_densities - fit.log_densities, self.sample.weights
        differences = differences - weights @ differences / self.sample.total_weight
        surplus = gain - TUNING.standard_error_count * math.sqrt(weights @ differences**2)  # Vuong
        information_loss = max(fit.information - trial.information, 0)
        weight = self.information_weight
        if 0 < surplus < weight * information_loss:
            # What further splits could gain is zero if the clusters are Gaussian.
            misfit = sum(max(split.gain, 0) for _, split in self.rank_splits(trial))
            weight = TUNING.information_weight_per_misfit * misfit / self.sample.total_weight
        return gain if surplus > weight * information_loss else 0

    def _select_splits(self, fit: SampleFit, max_count: int) -> list[tuple[int, Split]]:
        """Return the untried splits that each gain more than another removal costs."""
        splits = [
            pair for pair in self.rank_splits(fit) if pair[1].gain > 0 and not pair[1].is_tried
        ]
        removals = select_disjoint(list_removals(self.sample, fit), max_count) if splits else []
        selected: list[tuple[int, Split]] = []
        for j, split in splits:
            removal = removals[len(selected)]
            cost = removal.cost * (1 if selected else TUNING.min_cost_fraction)
            if split.gain > cost and self._may_exchange(split, removal):
                selected.append((j, split))
                if len(selected) == len(removals):
                    break
        return selected

    def _may_exchange(self, split: Split, removal: Removal) -> bool:
        """Return False if the exchange would give up a cluster to fit the tail of another."""
        is_separated = removal.entropy < TUNING.max_separated_overlap * removal.cost
        is_cluster = is_separated and removal.cost > TUNING.min_cost_fraction * split.gain
        return not (self.information_weight and is_cluster and split.is_concentric)

    def _exchange_components(self, fit: SampleFit, splits: list[tuple[int, Split]]) -> SampleFit:
        grown = self.apply_splits(fit, splits, TUNING.screening)
        # Neither merging the halves of a split nor deleting one leads anywhere new.
        removals = [
            removal
            for removal in list_removals(self.sample, grown)
            if not removal.components[0] // 2 == removal.components[-1] // 2 < len(splits)
        ]
        removals = select_disjoint(removals, grown.component_count - fit.component_count)
        return self.apply_removals(grown, removals, TUNING.comparison)
