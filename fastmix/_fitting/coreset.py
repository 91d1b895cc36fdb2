"""The coreset: a bounded weighted sample that represents all rows passed to `partial_fit`."""

from typing import NamedTuple, Self

import numpy as np

from fastmix._data.column_statistics import ColumnStatistics, compute_column_statistics
from fastmix._data.sampling import compute_sample_size
from fastmix._distributions.mixture import Mixture
from fastmix._fitting.tuning import CORESET_TUNING
from fastmix._utils.types import Array

MIN_VARIANCE_TO_FLOOR_RATIO = 12.0  # The standard deviation exceeds one rounding step.


class Coreset(NamedTuple):
    """Weighted rows with the per-component moments of the rows that they replace."""

    rows: Array  # (n, d)
    weights: Array  # (n,), positive
    # (d,) of the original rows, because moment matching moves rows off their rounding grid.
    # It is zero while the rows are the original ones.
    variance_floor: Array
    weight_at_last_search: float

    @classmethod
    def from_rows(cls, rows: Array, weights: Array | None) -> Self:
        weights = np.ones(len(rows)) if weights is None else weights
        rows, weights = rows[weights > 0].astype(np.float64, copy=False), weights[weights > 0]
        return cls(rows, weights, np.zeros(rows.shape[1]), float(weights.sum()))

    @classmethod
    def from_mixture(
        cls, mixture: Mixture, row_count: int, total_weight: float, rng: np.random.Generator
    ) -> Self:
        """Sample a coreset from `mixture`, for a fit that stored none of its rows."""
        k, d = mixture.means.shape
        capacity = _compute_capacity(k, d)
        rows, _ = mixture.sample(2 * capacity, rng)
        oversampled = cls.from_rows(rows, np.full(2 * capacity, total_weight / capacity / 2))
        # A fit counts each row at least once, so extra rows would overstate the original data.
        min_size = 2 * CORESET_TUNING.min_matching_rows_per_column * k * d
        target_size = max(row_count, round(total_weight), min_size)
        return oversampled._reduce_to_size(mixture, min(capacity, target_size), rng)

    def add_batch(self, batch: Self, will_search: bool) -> Self:
        """Return the union with `batch`. `will_search` says whether its fit runs the search."""
        rows = np.concatenate([self.rows, batch.rows])
        weights = np.concatenate([self.weights, batch.weights])
        floor = self.variance_floor
        if floor.any():  # The batch may have a finer resolution than the earlier rows.
            columns = batch._compute_column_statistics()
            is_varying = columns.resolutions > 0
            floor = np.where(is_varying, np.minimum(floor, columns.variance_floor), floor)
        weight_at_last_search = weights.sum() if will_search else self.weight_at_last_search
        return type(self)(rows, weights, floor, weight_at_last_search)

    def needs_search(self, mixture: Mixture, batch: Self) -> bool:
        """Return whether EM from `mixture` might miss a new cluster in `batch`."""
        tuning, total_weight = CORESET_TUNING, self.weights.sum() + batch.weights.sum()
        if total_weight >= tuning.search_growth_factor * self.weight_at_last_search:
            return True
        old_log_densities, new_log_densities = mixture.logpdf(self.rows), mixture.logpdf(batch.rows)
        threshold = np.quantile(
            old_log_densities, tuning.outlier_quantile, weights=self.weights, method="inverted_cdf"
        )
        outlier_count = np.count_nonzero(new_log_densities < threshold)
        expected_count = tuning.outlier_quantile * len(new_log_densities)
        if outlier_count > expected_count + 5 * np.sqrt(expected_count) + 2:
            return True
        extreme_threshold = 2 * old_log_densities.min() - np.median(old_log_densities)
        return bool((new_log_densities < extreme_threshold).any())

    def reduce_to_capacity(self, mixture: Mixture, rng: np.random.Generator) -> Self:
        """Return the coreset reduced to its capacity, if it has more than twice as many rows."""
        capacity = _compute_capacity(*mixture.means.shape)
        if len(self.rows) <= 2 * capacity:
            return self
        floor = self.variance_floor
        if not floor.any():
            floor = self._compute_column_statistics().variance_floor
        return self._replace(variance_floor=floor)._reduce_to_size(mixture, capacity, rng)

    def compute_rounding_floor(self) -> Array:
        """Return the variance floor that synthetic rows need: that of the rounded columns."""
        if self.variance_floor.any():
            return self.variance_floor
        # The spacing of a few unrounded values would be a far too large floor for later rows.
        has_ties = (np.diff(np.sort(self.rows, axis=0), axis=0) == 0).any(axis=0)
        return np.where(has_ties, self._compute_column_statistics().variance_floor, 0)

    def _compute_column_statistics(self) -> ColumnStatistics:
        stride = len(self.rows) // CORESET_TUNING.min_rows + 1
        return compute_column_statistics(self.rows[::stride])

    def _reduce_to_size(self, mixture: Mixture, size: int, rng: np.random.Generator) -> Self:
        """Return about `size` rows with the same weight, mean and covariance for each label."""
        rows, weights = self.rows, self.weights
        labels, _, log_densities = mixture.evaluate(rows)
        strata = 2 * labels + np.isnan(rows).any(axis=1)
        order = log_densities.argsort(kind="stable")
        outliers, inliers = np.split(order, [int(CORESET_TUNING.outlier_fraction * size)])
        subsets, used_strata = [(rows[outliers], weights[outliers])], np.unique(strata[inliers])
        for stratum in used_strata:
            members = inliers[strata[inliers] == stratum]
            weight_fraction = weights[members].sum() / weights.sum()
            # The average of proportional and equal allocation
            count = int(size * (weight_fraction + 1 / len(used_strata)) / 2) + 1
            subsets.append(
                _resample_stratum(rows[members], weights[members], count, self.variance_floor, rng)
            )
        rows, weights = map(np.concatenate, zip(*subsets, strict=True))
        return self._replace(rows=rows, weights=weights)


def _compute_capacity(k: int, d: int) -> int:
    rows_per_component = max(CORESET_TUNING.rows_per_component, CORESET_TUNING.rows_per_column * d)
    return compute_sample_size(CORESET_TUNING.min_rows, rows_per_component, k, d)


def _resample_stratum(
    rows: Array, weights: Array, count: int, variance_floor: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw a row from each of `count` equal intervals of cumulative weight, and match moments."""
    if len(rows) <= count:
        return rows, weights
    cumulative_weights = np.cumsum(weights)
    interval = cumulative_weights[-1] / count
    positions = (np.arange(count) + rng.random(count)) * interval
    indices, multiplicities = np.unique(
        np.searchsorted(cumulative_weights[:-1], positions), return_counts=True
    )
    sample, sample_weights = rows[indices], multiplicities * interval
    # Only columns that vary and have no missing value can be matched. Matching a column of a few
    # discrete values would split each of them in two, because the outliers are not moved.
    is_continuous = sample.var(axis=0) > MIN_VARIANCE_TO_FLOOR_RATIO * variance_floor
    columns = np.flatnonzero(is_continuous & (np.ptp(sample, axis=0) > 0))
    columns = columns[~np.isnan(rows[:, columns]).any(axis=0)]
    sample[:, columns] = _match_moments(
        sample[:, columns], sample_weights, rows[:, columns], weights
    )
    return sample, sample_weights


def _match_moments(sample: Array, sample_weights: Array, rows: Array, weights: Array) -> Array:
    """Return an affine transform of `sample` with the weighted mean and covariance of `rows`."""
    weights, sample_weights = weights / weights.sum(), sample_weights / sample_weights.sum()
    mean = weights @ rows
    rows, sample = rows - mean, sample - sample_weights @ sample
    scales = np.sqrt(weights @ rows**2)
    rows, sample = rows / scales, sample / np.sqrt(sample_weights @ sample**2)
    if len(sample) >= CORESET_TUNING.min_matching_rows_per_column * sample.shape[1] > 0:
        whitened = sample @ _compute_matrix_power(sample.T * sample_weights @ sample, -0.5)
        sample = whitened @ _compute_matrix_power(rows.T * weights @ rows, 0.5)
    return sample * scales + mean


def _compute_matrix_power(correlations: Array, exponent: float) -> Array:
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    return eigenvectors * eigenvalues.clip(1e-12) ** exponent @ eigenvectors.T
