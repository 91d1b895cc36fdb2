"""The splits of successive fits. A component that has hardly changed is not tested again."""

import numpy as np

from fastmix._compute.distances import compute_squared_distances
from fastmix._compute.sufficient_statistics import get_diagonals
from fastmix._search.candidates import group_rows
from fastmix._search.sample import SampleFit, SearchSample
from fastmix._search.splits import Split, find_splits
from fastmix._search.tuning import TUNING
from fastmix._utils.types import Array


class SplitCache:
    """Stores each split under a signature: its component's mean, deviations and weight."""

    def __init__(self, sample: SearchSample) -> None:
        self._sample = sample
        self._uniforms = sample.rng.random(sample.row_count)
        self._signatures = np.empty((0, 2 * sample.column_count + 1))
        self._splits: list[Split] = []

    def get_splits(self, fit: SampleFit, is_forced: bool = False) -> list[Split]:
        """Return the best split of each component. See `find_splits` for `is_forced`."""
        assert fit.ranking is not None
        sample, k, (first, second, odds) = self._sample, fit.component_count, fit.ranking
        counts, means = fit.statistics.counts[:k, None], fit.statistics.means[:k]
        variances = get_diagonals(fit.statistics.scatter)[:k] / counts
        deviations = np.sqrt(np.maximum(variances, sample.prior.variance_floor))
        signatures = np.hstack([means, deviations, counts])
        splits = self._look_up_splits(signatures, np.hstack([deviations, deviations, counts]))
        stale = [j for j in range(k) if j not in splits or is_forced > splits[j].is_tested]
        if stale:
            # Labels drawn from the posterior keep a Gaussian's rows Gaussian despite overlap.
            labels = np.where(self._uniforms * (1 + odds) < 1, first, second)
            if sample.has_missing_values:
                sample.fill_missing_values(means, deviations, labels)
            rows = group_rows(labels, k)
            new_splits = find_splits(sample, rows._replace(spans=rows.spans[stale]), is_forced)
            splits.update(zip(stale, new_splits, strict=True))
            capacity = 4 * k + 16  # Holds the components of the last few fits.
            self._splits = (new_splits + self._splits)[:capacity]
            self._signatures = np.concatenate([signatures[stale], self._signatures])[:capacity]
        return [splits[j] for j in range(k)]

    def _look_up_splits(self, signatures: Array, units: Array) -> dict[int, Split]:
        """Return the stored split of each component whose signature, in `units`, is near one."""
        if not self._splits:
            return {}
        factors = np.r_[np.tile(self._sample.prior.scale_variances**-0.5, 2), 0]
        distances = compute_squared_distances(signatures * factors, self._signatures * factors)
        nearest = distances.argmin(axis=1)
        changes = abs(self._signatures[nearest] - signatures) / units
        sizes = np.sqrt(2 * np.square(changes[:, :-1].clip(max=1e9)).mean(axis=1)) + changes[:, -1]
        near_indices = np.flatnonzero(sizes < TUNING.max_cached_change).tolist()
        return {j: self._splits[nearest[j]] for j in near_indices}
