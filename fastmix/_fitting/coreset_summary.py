"""The stored form of a coreset: the moments of small groups of rows, and none of the rows.

The fitted mixture alone cannot stand in for the rows. If a later batch moves a boundary between
components, the result depends on how the earlier rows lie within each component.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from fastmix._data.distinct_rows import merge_equal_rows
from fastmix._data.sampling import MAX_SAMPLE_VALUES, MIN_ROWS_PER_COMPONENT
from fastmix._distributions.mixture import Mixture
from fastmix._fitting.coreset import Coreset
from fastmix._utils.types import Array

MIN_GROUP_ROWS = 10  # Distinct rows; only the group of a smaller component has fewer.
MIN_MOMENT_ROWS = 3  # The moments of two rows would determine both.
MAX_GROUP_COUNT = 256  # A target, which bounds the time of a save
SMALL_COMPONENT_SCALE = 0.25
POWER_ITERATION_COUNT = 3  # An approximate principal axis suffices for a split.


class CoresetSummary(NamedTuple):
    """The weight, mean and covariance of each of m groups of neighboring rows."""

    row_counts: Array  # (m,)
    weights: Array  # (m,)
    means: Array  # (m, d)
    # The stacked matrices R, each with min(row count, d) rows, such that Rᵀ R is the covariance
    factors: Array
    is_missing: Array  # (m, d) the columns that all rows of a group lack
    variance_floor: Array  # (d,)
    weight_at_last_search: float

    @classmethod
    def from_coreset(cls, coreset: Coreset, mixture: Mixture) -> Self:
        """Partition the rows of each component of `mixture` into groups, and take their moments."""
        rows, weights = merge_equal_rows(coreset.rows, coreset.weights)
        mixture, rng = mixture._flatten_background(), np.random.default_rng(0)
        labels, scales = mixture.predict(rows), np.sqrt(mixture.covariance_model.get_variances())
        min_size, groups = max(MIN_GROUP_ROWS, len(rows) // MAX_GROUP_COUNT), []
        for label in np.unique(labels):
            members = np.flatnonzero(labels == label)
            component = mixture.select_components(np.array([label]))
            for pattern, indices in _partition_by_pattern(rows, members, min_size):
                values = _complete_rows(np.where(pattern, 0, rows[indices]), component, rng)
                standardized = (values - component.means) / scales[label]
                for group in _split_rows(standardized, np.arange(len(indices)), min_size):
                    groups.append(
                        (pattern, *_compute_moments(values[group], weights[indices[group]]))
                    )
        patterns, row_counts, totals, means, factors = zip(*groups, strict=True)
        return cls(
            np.array(row_counts, np.int64),
            np.array(totals),
            np.array(means),
            np.concatenate(factors),
            np.array(patterns),
            coreset.compute_rounding_floor(),
            float(coreset.weight_at_last_search),
        )

    def draw_coreset(self, rng: np.random.Generator) -> Coreset:
        """Return random rows that have exactly the moments of each group."""
        ranks = np.minimum(self.row_counts, self.means.shape[1])
        row_counts, groups = np.maximum(self.row_counts, ranks + 1), []
        factors = np.split(self.factors, ranks.cumsum()[:-1])
        for count, mean, factor in zip(row_counts, self.means, factors, strict=True):
            normals = rng.standard_normal((count, len(factor)))
            basis, triangle = np.linalg.qr(normals - normals.mean(axis=0))
            groups.append(mean + np.sqrt(count) * (basis * np.sign(triangle.diagonal())) @ factor)
        weights = np.repeat(self.weights / row_counts, row_counts)
        rows = np.where(self.is_missing.repeat(row_counts, axis=0), np.nan, np.concatenate(groups))
        return Coreset(rows, weights, self.variance_floor, self.weight_at_last_search)

    def is_valid(self, k: int, d: int) -> bool:
        """Return whether fields that were read from a file suit k components in d columns."""
        counts = self.row_counts
        if not (_has_layout(counts, np.int64, np.size(counts)) and counts.size):
            return False
        max_row_count = 4 * max(MAX_SAMPLE_VALUES // d, MIN_ROWS_PER_COMPONENT * k)
        return (
            counts.min() > 0
            and counts.sum(dtype=float) <= max_row_count
            and _has_layout(self.weights, np.float64, len(counts))
            and _has_layout(self.means, np.float64, len(counts), d)
            and _has_layout(self.factors, np.float64, np.minimum(counts, d).sum(), d)
            and _has_layout(self.is_missing, np.bool_, len(counts), d)
            and _has_layout(self.variance_floor, np.float64, d)
            and isinstance(self.weight_at_last_search, float)
            and self.weight_at_last_search > 0 < self.weights.min()
        )


def _has_layout(value: Any, dtype: type, *shape: int) -> bool:
    is_array = isinstance(value, np.ndarray) and value.dtype == dtype and value.shape == shape
    return is_array and bool(np.isfinite(value).all())


def _partition_by_pattern(
    rows: Array, indices: Array, min_size: int
) -> Iterator[tuple[Array, Array]]:
    """Yield each frequent pattern of missing values with its indices, then the other indices."""
    is_missing = np.isnan(rows[indices])
    is_remaining = np.ones(len(indices), bool)
    if is_missing.any():
        patterns, inverse, counts = np.unique(
            is_missing, axis=0, return_inverse=True, return_counts=True
        )
        for pattern_index in np.flatnonzero((counts >= min_size) & patterns.any(axis=1)):
            is_remaining &= inverse != pattern_index
            yield patterns[pattern_index], indices[inverse == pattern_index]
    if is_remaining.any():
        yield np.zeros(rows.shape[1], bool), indices[is_remaining]


def _complete_rows(rows: Array, component: Mixture, rng: np.random.Generator) -> Array:
    """Replace missing values by conditional draws, and very small sets."""
    if len(rows) < MIN_MOMENT_ROWS:
        # The prior inflates so small a component, and wide draws would remain as outliers.
        offsets = component.sample(len(rows), rng)[0] - component.means
        return component.means + SMALL_COMPONENT_SCALE * offsets
    if not (is_missing := np.isnan(rows)).any():
        return rows
    draws = component.sample(len(rows), rng)[0]
    residuals = draws - component.impute(np.where(is_missing, np.nan, draws))
    return component.impute(rows) + residuals


def _split_rows(rows: Array, indices: Array, min_size: int) -> Iterator[Array]:
    """Halve `indices` along the principal axis of their rows, down to groups of `min_size`."""
    if len(indices) < 2 * min_size:
        yield indices
        return
    centered = rows[indices] - rows[indices].mean(axis=0)
    projections = centered @ centered[np.einsum("na,na->n", centered, centered).argmax()]
    for _ in range(POWER_ITERATION_COUNT):
        projections = centered @ (projections / (abs(projections).max() or 1) @ centered)
    order = indices[projections.argsort(kind="stable")]
    yield from _split_rows(rows, order[: len(order) // 2], min_size)
    yield from _split_rows(rows, order[len(order) // 2 :], min_size)


def _compute_moments(rows: Array, weights: Array) -> tuple[int, float, Array, Array]:
    """Return the row count, total weight, mean and triangular covariance factor of a group."""
    fractions, offsets = weights / weights.sum(), rows - rows[0]  # A constant column stays exact.
    mean_offset = fractions @ offsets
    factor = np.linalg.qr((offsets - mean_offset) * np.sqrt(fractions)[:, None], mode="r")
    return len(rows), weights.sum(), rows[0] + mean_offset, factor
