"""Robust statistics of columns: location, scale and resolution."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastmix._data.base import Block
from fastmix._data.inputs import split_into_blocks
from fastmix._data.sampling import WeightedSample, select_by_priority
from fastmix._data.validation import DataSummary
from fastmix._utils.types import Array

CONSTANT_COLUMN_VARIANCE = 1e-6  # Relative to the squared geometric mean of the other scales
MAX_SCALE_RATIO = 2.0  # If column scales differ by more, standardized columns are tried too.
MAX_REDUNDANCY_CHECK_COLUMNS = 512  # The check takes cubic time.
MAX_REDUNDANCY_CHECK_ROWS = 2000
MAX_RESIDUAL_FRACTION = 1e-5  # Of a redundant column; above the rounding error of float32
NORMAL_QUANTILE_RANGE = 3.29  # From the 5% to the 95% quantile, in standard deviations
QUANTILE_LEVELS = np.array([[0], [0.05], [0.5], [0.95], [1]])
MAX_MEASURED_ROWS = 2048  # They determine the scales to about 2%.
# A sample with fewer values away from the center of a column does not determine its scale.
MIN_OFF_CENTER_COUNT = 10
MAX_COLLECTED_VALUES = 256  # For each such column and block


class ColumnStatistics(NamedTuple):
    """Arrays of shape (d,)."""

    centers: Array  # Medians
    scales: Array  # Standard deviations, estimated from quantiles to resist outliers
    max_deviations: Array  # The largest distance of a value from the center
    resolutions: Array  # The spacing of adjacent values; 0 for a constant column
    variance_floor: Array  # The smallest variance that the resolution can represent
    is_discrete: Array  # Whether there are fewer than half as many distinct values as rows

    def list_scalings(self) -> list[Array]:
        """Return the column scales under which to search for spherical components."""
        varying_scales = self.scales[self.resolutions > 0]
        scalings = [np.ones(len(self.scales))]
        if len(varying_scales) and varying_scales.max() > MAX_SCALE_RATIO * varying_scales.min():
            scalings.append(self.scales)
        return scalings


class _ColumnMeasurements(NamedTuple):
    """Arrays of shape (..., d), which depend on one column each."""

    quantiles: Array  # At QUANTILE_LEVELS; NaN for a column with no observed value
    resolutions: Array
    variances: Array
    is_discrete: Array
    off_center_counts: Array  # The number of observed values that differ from the median


def compute_column_statistics(X: Array, weights: Array | None = None) -> ColumnStatistics:
    """Compute the statistics of each column of `X`, given positive row weights. NaN is ignored."""
    return _derive_statistics(_measure_columns(X.T, weights))


def compute_source_statistics(summary: DataSummary, sample: WeightedSample) -> ColumnStatistics:
    """Compute the statistics of the columns of a source.

    They come from `sample`, except where it is nearly constant or unobserved: those take a pass.
    """
    X, weights = sample.X[:MAX_MEASURED_ROWS], sample.weights
    if weights is not None and len(weights) > MAX_MEASURED_ROWS:
        # The rows are in random order, so their ranks serve as random numbers.
        uniforms = np.linspace(0, 1, len(weights) + 1)[1:]
        indices, threshold = select_by_priority(weights, MAX_MEASURED_ROWS, uniforms)
        X, weights = sample.X[indices], np.maximum(weights[indices], threshold)
        weights /= max(threshold, 1)
    measurements = _measure_columns(X.T, weights)
    columns = np.flatnonzero(measurements.off_center_counts < MIN_OFF_CENTER_COUNT)
    if len(columns) and not (sample.is_complete and len(X) == len(sample.X)):
        values, weights = _collect_columns(summary, columns, measurements.quantiles[2, columns])
        exact_measurements = _measure_columns(values, weights / sample.unit_weight)
        for estimates, exact_values in zip(measurements, exact_measurements, strict=True):
            estimates[..., columns] = exact_values
    return _derive_statistics(measurements)


def _measure_columns(values: Array, weights: Array | None) -> _ColumnMeasurements:
    """Measure each row of `values`, of shape (d, n). `weights` has shape (n,) or (d, n)."""
    values, columns = np.array(values, np.float64, order="C"), np.arange(len(values))
    if weights is None:
        values.sort()  # NaN sorts last.
    else:
        order = values.argsort()
        weights = weights[order] if weights.ndim == 1 else weights[columns[:, None], order]
        values.sort()
    is_missing = np.isnan(values)
    last_indices = np.maximum(values.shape[1] - np.count_nonzero(is_missing, axis=1), 1) - 1
    if weights is None:
        totals = last_indices + 1.0
        indices = np.maximum(np.ceil(QUANTILE_LEVELS * totals - 1e-9) - 1, 0).astype(np.intp)
    else:
        weights[is_missing] = 0
        cumulative_weights = weights.cumsum(axis=1)
        totals = np.maximum(cumulative_weights[:, -1], 1e-300)
        thresholds = QUANTILE_LEVELS * totals * (1 - 1e-12)
        indices = np.array(
            [cumulative_weights[j].searchsorted(thresholds[:, j]) for j in columns]
        ).T
        indices = np.minimum(indices, last_indices)
        indices[-1] = last_indices
    quantiles = values[columns, indices]

    # A low quantile of the spacings is the rounding step, or else reflects the densest cluster.
    spacings = np.full_like(values, np.inf)
    np.subtract(values[:, 1:], values[:, :-1], out=spacings[:, 1:])
    spacings[~(spacings > 0)] = np.inf
    spacing_counts = np.count_nonzero(spacings < np.inf, axis=1)
    spacings.sort()
    resolutions = np.where(spacing_counts > 0, spacings[columns, spacing_counts // 10], 0)

    values -= quantiles[2, :, None]
    values[is_missing] = 0
    weighted_values = values if weights is None else values * weights
    means = weighted_values.sum(axis=1) / totals
    variances = np.einsum("ij,ij->i", weighted_values, values) / totals - means**2
    is_discrete = 2 * (spacing_counts + 1) < totals
    off_center_counts = np.count_nonzero(values != 0, axis=1)
    return _ColumnMeasurements(quantiles, resolutions, variances, is_discrete, off_center_counts)


def _derive_statistics(measurements: _ColumnMeasurements) -> ColumnStatistics:
    quantiles, resolutions, variances, is_discrete, _ = measurements
    minima, lower_quantiles, centers, upper_quantiles, maxima = np.where(
        np.isnan(quantiles), 0, quantiles
    )
    scales = np.where(
        upper_quantiles > lower_quantiles,
        (upper_quantiles - lower_quantiles) / NORMAL_QUANTILE_RANGE,
        (maxima - minima) / 8,
    )
    # Without the limit, the rare value of a binary column would have an ordinary density.
    variance_floor = np.minimum(resolutions**2 / 12, variances)
    if (is_constant := resolutions == 0).any():
        scale = 1.0 if is_constant.all() else np.exp(np.log(scales[~is_constant]).mean())
        scales[is_constant] = scale
        variance_floor[is_constant] = CONSTANT_COLUMN_VARIANCE * scale**2
    max_deviations = np.maximum(maxima - centers, centers - minima)
    variance_floor = np.maximum(variance_floor, 1e-300)
    return ColumnStatistics(
        centers, scales, max_deviations, resolutions, variance_floor, is_discrete
    )


def _collect_columns(summary: DataSummary, columns: Array, centers: Array) -> tuple[Array, Array]:
    """Return values and weights that represent `columns`, most of which is missing or `centers`.

    Both have shape (len(columns), n), and the values are padded with NaN.
    """
    collect_block = partial(_collect_block_columns, columns, centers)
    parts = zip(*split_into_blocks(summary.source).map_blocks(collect_block), strict=True)
    values, weights = (np.concatenate(part, axis=1) for part in parts)
    return np.where(weights > 0, values, np.nan), weights


def _collect_block_columns(columns: Array, centers: Array, block: Block) -> tuple[Array, Array]:
    X = block.X.take(columns, axis=1).T
    row_weights = np.ones(X.shape[1]) if block.weights is None else block.weights
    is_center = centers[:, None].astype(X.dtype) == X
    is_off_center = ~is_center & (X == X) & (row_weights > 0)
    counts = np.count_nonzero(is_off_center, axis=1)
    values, weights = np.zeros((2, len(columns), 1 + min(counts.max(), MAX_COLLECTED_VALUES)))
    values[:, 0], weights[:, 0] = centers, np.einsum("ij,j->i", is_center, row_weights)
    for index in np.flatnonzero(counts):
        stride = -(-counts[index] // MAX_COLLECTED_VALUES)
        rows = np.flatnonzero(is_off_center[index])[::stride]
        values[index, 1 : len(rows) + 1] = X[index, rows]
        weights[index, 1 : len(rows) + 1] = row_weights[rows] * (counts[index] / len(rows))
    return values, weights


def list_column_notes(
    X: Array, statistics: ColumnStatistics, column_descriptions: list[str], min_variances: Array
) -> list[str]:
    """Return a note for each column that is constant, rounded, or redundant in the sample `X`.

    Rounding is reported only if its variance exceeds 1% of the fitted `min_variances`.
    """
    resolutions = statistics.resolutions
    is_varying = resolutions > 0
    is_rounded = statistics.is_discrete & (resolutions**2 / 12 > 0.01 * min_variances)
    notes = [f"{column_descriptions[j]} is constant" for j in np.flatnonzero(~is_varying)]
    for j in np.flatnonzero(is_varying & is_rounded):
        notes.append(f"{column_descriptions[j]} is rounded to steps of {resolutions[j]:.3g}")
    varying = np.flatnonzero(is_varying)
    # Columns that are independent on a few rows are independent, so most data need only those.
    is_checked = 1 < len(varying) <= MAX_REDUNDANCY_CHECK_COLUMNS
    if is_checked and _may_have_redundant_column(X[: 4 * len(varying) + 32, varying]):
        standardized = (X[:MAX_REDUNDANCY_CHECK_ROWS] - statistics.centers) / statistics.scales
        for j in varying[_find_redundant_columns(standardized[:, varying])]:
            notes.append(
                f"{column_descriptions[j]} is redundant: the columns before it determine it"
            )
    return notes


def _may_have_redundant_column(X: Array) -> bool:
    centered = X[1:] - X[0]
    if np.isnan(centered).any() or len(centered) < X.shape[1]:
        return True
    return bool((_compute_residual_fractions(centered) < MAX_RESIDUAL_FRACTION).any())


def _find_redundant_columns(X: Array) -> Array:
    """Return the indices of the standardized columns that are linear in those before them."""
    complete_rows = X[~np.isnan(X).any(axis=1)]
    if len(complete_rows) <= 2 * X.shape[1]:
        return np.empty(0, np.intp)
    # Scaling a row keeps linear relations, and keeps an outlier from dominating every column.
    extents = abs(complete_rows).max(axis=1)
    centered = (complete_rows - complete_rows[extents.argmin()]) / np.maximum(extents, 1)[:, None]
    varying = np.flatnonzero(centered.any(axis=0))
    return varying[_compute_residual_fractions(centered[:, varying]) < MAX_RESIDUAL_FRACTION]


def _compute_residual_fractions(X: Array) -> Array:
    """Return the fraction of each column's norm that the columns before it do not explain."""
    norms = np.sqrt(np.einsum("ij,ij->j", X, X))
    return abs(np.linalg.qr(X, mode="r").diagonal()) / np.maximum(norms, 1e-300)
