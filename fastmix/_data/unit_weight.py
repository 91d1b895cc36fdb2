"""The weight of one observation. The total weight divided by it is the effective sample size.

Integer weights must equal repeated rows, and a common factor must change nothing. So the unit is
estimated from the distinct rows and their relative weights. If each row's weight is a sum of
random observation weights w, its variance is E[w²] / E[w] times its mean; that ratio is the unit.
"""

import math

import numpy as np

from fastmix._data.distinct_rows import hash_rows
from fastmix._utils.types import Array

COUNT_TOLERANCE = 1e-6  # Relative; it admits counts that were normalized in float32.
MAX_EXACT_COUNT = 1e7  # Beyond this, rounding errors invalidate the divisibility test.
MAX_TIE_DISPERSION = 1.5  # Repeated rows that raise Kish's unit by less are ties.
MAX_GRID_SPACING_RATIO = 1.3  # Of consecutive spacings; it admits 9 logarithmic bins per decade.
# Fractions of the weight in runs of occupied grid bins. Above the first, ties arise by rounding.
# Above the second, empty bins hold little of the sampling noise.
MIN_ROUNDED_FRACTION, MIN_FILLED_FRACTION = 0.5, 0.9
MIN_RUN_COUNT = 16  # Fewer runs reflect the shape of the density rather than its noise.
MAX_COUNT_DISPERSION = 8.0  # Counts have a dispersion of 1, but its estimate is noisy.
MAX_MEAN_BIN_COUNT = 1000  # Limits the effective size of a density that has no sampling noise.
CHI_SQUARED_MEDIAN = 0.455  # With one degree of freedom
THIRD_DIFFERENCE = np.array([-1.0, 3.0, -3.0, 1.0])


def estimate_unit_weight(weights: Array, X: Array | None = None) -> float:
    """Return the weight of one observation, given the positive weights of the distinct rows `X`."""
    smallest, largest = float(weights.min()), float(weights.max())
    if smallest == largest:
        return smallest
    weights = np.maximum(weights / largest, 1e-100)  # Their squares do not underflow.
    sorted_weights = np.sort(weights)
    multiples = sorted_weights / sorted_weights[0]
    errors = abs(multiples - np.rint(multiples)) / multiples
    are_multiples = errors.max() <= COUNT_TOLERANCE and multiples[-1] < MAX_EXACT_COUNT * len(
        weights
    )
    # The heaviest rows may be point masses, which are uninformative about the unit.
    clip_index = max(0, len(weights) - 2 - math.isqrt(len(weights)))
    if are_multiples and _are_tie_counts(multiples[: clip_index + 1]):
        return smallest
    if X is not None:
        order, is_adjacent = _find_grid_neighbors(X)
        clipped = np.minimum(weights[order], sorted_weights[clip_index])
        pair_fraction = _compute_run_fraction(clipped, _find_runs(is_adjacent, 2))
        if are_multiples and pair_fraction >= MIN_ROUNDED_FRACTION:
            return smallest
        if pair_fraction >= MIN_FILLED_FRACTION:
            runs = _find_runs(is_adjacent, len(THIRD_DIFFERENCE))
            if _compute_run_fraction(clipped, runs) >= MIN_FILLED_FRACTION or len(runs) == 0:
                return largest * _estimate_histogram_unit(weights[order], runs)
    return largest * _compute_kish_unit(sorted_weights, clip_index)


def _are_tie_counts(counts: Array) -> bool:
    """Return whether repeats are few, or else most rows occur once and the next most twice."""
    if np.square(counts).sum() < MAX_TIE_DISPERSION * counts.sum():
        return True
    values, frequencies = np.unique(np.rint(counts), return_counts=True)
    return bool(2 * frequencies[0] > len(counts) and values[1 + frequencies[1:].argmax()] == 2)


def _compute_kish_unit(sorted_weights: Array, clip_index: int) -> float:
    """Return Σw² / Σw without the point masses, which lie beyond `clip_index`.

    A point mass is a row whose squared weight exceeds the sum over all lighter rows.
    """
    squares = sorted_weights**2
    sums = squares.cumsum()
    start = max(clip_index, len(squares) // 2) + 1
    is_point_mass = squares[start:] > sums[start - 1 : -1]
    stop = start + int(is_point_mass.argmax()) if is_point_mass.any() else len(squares)
    return float(sums[stop - 1] / sorted_weights[:stop].sum())


def _find_grid_neighbors(X: Array) -> tuple[Array, Array]:
    """Order the rows along the lines of the column that has the most distinct values.

    Return the order, and whether each row but the last is one grid step before the next.
    """
    sorted_columns = np.sort(X.T)
    column = (sorted_columns[:, 1:] > sorted_columns[:, :-1]).sum(axis=1).argmax()
    values = np.unique(sorted_columns[column])
    spacings = np.diff(values[~np.isnan(values)])
    is_regular = abs(np.diff(np.log(spacings))) < math.log(MAX_GRID_SPACING_RATIO)
    if 2 * is_regular.sum() < len(is_regular):
        return np.arange(len(X)), np.zeros(len(X) - 1, bool)
    # A step that is longer than an adjacent one skips an empty bin.
    padded = np.concatenate([[np.inf], spacings, [np.inf]])
    is_step = spacings < MAX_GRID_SPACING_RATIO * np.minimum(padded[:-2], padded[2:])
    lines, levels = hash_rows(np.delete(X, column, axis=1)), values.searchsorted(X[:, column])
    order = np.lexsort([levels, lines])
    lines, levels = lines[order], levels[order]
    is_adjacent = (lines[1:] == lines[:-1]) & (np.diff(levels) == 1)
    return order, is_adjacent & np.append(is_step, [False, False])[levels[:-1]]


def _find_runs(is_adjacent: Array, length: int) -> Array:
    """Return the indices, of shape (runs, `length`), of all runs of adjacent bins."""
    break_counts = np.append(0, np.cumsum(~is_adjacent))
    starts = np.flatnonzero(break_counts[length - 1 :] == break_counts[: 1 - length])
    return starts[:, None] + np.arange(length)


def _compute_run_fraction(bin_weights: Array, runs: Array) -> float:
    is_in_run = np.zeros(len(bin_weights), bool)
    is_in_run[runs] = True
    return float(bin_weights[is_in_run].sum() / bin_weights.sum())


def _estimate_histogram_unit(bin_weights: Array, runs: Array) -> float:
    """Return the common divisor of the weights, unless they are too noisy to be counts."""
    divisor = _find_common_divisor(bin_weights)
    if len(runs) < MIN_RUN_COUNT:
        unit = divisor or bin_weights.min()
    else:
        unit = _estimate_dispersion(bin_weights[runs])
    if unit <= MAX_COUNT_DISPERSION * divisor:
        return divisor
    kish_unit = np.square(bin_weights).sum() / bin_weights.sum()
    return float(np.clip(unit, bin_weights.mean() / MAX_MEAN_BIN_COUNT, kish_unit))


def _find_common_divisor(weights: Array) -> float:
    """Return the greatest common divisor of `weights` (at most 1) by Euclid's algorithm, or 0."""
    divisor = weights.min()
    while divisor * MAX_EXACT_COUNT > 1:
        remainders = abs(weights - divisor * np.rint(weights / divisor))
        remainders = remainders[remainders > 1e-4 * divisor]  # Each step amplifies rounding errors.
        if len(remainders) == 0:
            return 1 / round(1 / divisor)
        divisor = remainders.min()
    return 0.0


def _estimate_dispersion(run_weights: Array) -> float:
    """Return the ratio of variance to mean of the weights of the bins of a histogram.

    Third differences of the logarithm vanish for a Gaussian, so they measure the sampling noise.
    """
    differences = np.log(run_weights) @ THIRD_DIFFERENCE
    ratios = differences**2 / (1 / run_weights @ THIRD_DIFFERENCE**2)
    median = np.quantile(ratios, 0.5, weights=run_weights.min(axis=1), method="inverted_cdf")
    return float(median / CHI_SQUARED_MEDIAN)
