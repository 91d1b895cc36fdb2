"""Selection of the component count, by growing and pruning one mixture."""

import math
from bisect import bisect_right
from collections.abc import Sequence

from fastmix._compute.covariance_prior import OPTIMISM_FACTOR
from fastmix._search.moves import MoveSearch
from fastmix._search.removals import Removal, list_removals, select_disjoint
from fastmix._search.sample import SampleFit
from fastmix._search.starts import create_starts
from fastmix._search.tuning import TUNING
from fastmix._utils.progress import ProgressEvent, report_progress


def compute_component_penalty(column_count: int, row_count: float, fraction: float = 1) -> float:
    """Return what selecting k subtracts from the objective for each component.

    It raises the objective's own penalty for the parameters of a diagonal component to BIC's.
    On a sample that is a `fraction` of the data, gains are smaller by that factor, and so is this.
    """
    parameter_penalty = max(math.log(row_count) / 2 - OPTIMISM_FACTOR, 0)
    parameter_penalty *= max(fraction, TUNING.min_penalty_fraction)
    return (2 * column_count + 1) * parameter_penalty + TUNING.selection_penalty


def find_nearest_count(allowed_counts: Sequence[int], count: int) -> int:
    """Return the largest of the ascending `allowed_counts` up to `count`, or else the first."""
    return allowed_counts[max(bisect_right(allowed_counts, count) - 1, 0)]


class ComponentCountSearch:
    """Keeps the best fit for each component count."""

    def __init__(
        self, moves: MoveSearch, allowed_counts: Sequence[int], sampled_fraction: float
    ) -> None:
        self.moves, self.allowed_counts, self.sample = moves, allowed_counts, moves.sample
        self.fits: dict[int, SampleFit] = {}
        self.component_penalty = compute_component_penalty(
            self.sample.column_count, self.sample.total_weight, sampled_fraction
        )

    def compute_score(self, fit: SampleFit) -> float:
        return fit.objective - self.component_penalty * fit.component_count

    def get_best_fit(self) -> SampleFit:
        return max(
            self.fits.values(),
            key=lambda fit: (fit.component_count in self.allowed_counts, self.compute_score(fit)),
        )

    def record_fit(self, fit: SampleFit) -> SampleFit:
        k = fit.component_count
        report_progress(ProgressEvent("search", value=fit.objective / self.sample.total_weight))
        if k not in self.fits or fit.objective > self.fits[k].objective:
            self.fits[k] = fit
        return fit

    def select_count(self, fit: SampleFit) -> SampleFit:
        """Return a fit that is better than those found at the allowed counts on both sides."""
        self._take_steps(self.record_fit(fit))
        if self.get_best_fit().component_count > 2 * TUNING.initial_component_count:
            self._restart_with_more_components()
        bracketed: set[int] = set()
        while (best := self.get_best_fit()).component_count not in bracketed:
            k = best.component_count
            bracketed.add(k)
            below = [count for count in self.allowed_counts if count < k][-1:]
            above = [count for count in self.allowed_counts if count > k][:1]
            for count in below + above:
                resized = self.moves.resize_mixture(best, count)
                self.record_fit(self.sample.run_em(resized, TUNING.comparison))
            if self.get_best_fit() is best:
                self.record_fit(self.moves.improve_fit(best))
            if self.get_best_fit() is not best:
                self._take_steps(self.get_best_fit())
        return self.get_best_fit()

    def _restart_with_more_components(self) -> None:
        """Splits alone can cut across close clusters; k-means with a larger k does not."""
        counts = [factor * self.get_best_fit().component_count for factor in (2, 4)]
        max_count = self.sample.row_count // TUNING.min_restart_rows
        for count in sorted(
            {find_nearest_count(self.allowed_counts, min(k, max_count)) for k in counts}
        ):
            if count > self.get_best_fit().component_count:
                start = create_starts(self.sample, "kmeans", count, max_start_count=1)[0]
                fit = self.record_fit(self.sample.run_em(start, TUNING.screening))
                # A start with too many components wins only once they are removed.
                gain = sum(self.component_penalty - r.cost for r in self._select_removals(fit))
                if self.compute_score(fit) + gain >= self.compute_score(self.get_best_fit()):
                    self._take_steps(fit)

    def _take_steps(self, fit: SampleFit) -> None:
        """Make all removals that gain at once, then all such splits, while the score rises."""
        is_improved = True
        while is_improved:
            is_improved = False
            for take_step in self._remove_components, self._split_components:
                trial = take_step(fit)
                if trial and self.compute_score(self.record_fit(trial)) > self.compute_score(fit):
                    fit, is_improved = trial, True

    def _select_removals(self, fit: SampleFit) -> list[Removal]:
        removals = list_removals(self.sample, fit)
        removals = [removal for removal in removals if removal.cost < self.component_penalty]
        return select_disjoint(removals, fit.component_count - self.allowed_counts[0])

    def _remove_components(self, fit: SampleFit) -> SampleFit | None:
        removals = self._select_removals(fit)
        return self.moves.apply_removals(fit, removals, TUNING.comparison) if removals else None

    def _split_components(self, fit: SampleFit) -> SampleFit | None:
        splits = self.moves.rank_splits(fit)[
            : max(self.allowed_counts[-1] - fit.component_count, 0)
        ]
        splits = [pair for pair in splits if pair[1].gain > self.component_penalty]
        return self.moves.apply_splits(fit, splits, TUNING.comparison) if splits else None
