"""Validation of the values of a source, and the summary that the same pass yields."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastmix._data.base import SAMPLE_WEIGHT, Block, Source, compute_block_spans, scale_weights
from fastmix._data.inputs import describe_columns, split_into_blocks
from fastmix._utils.errors import DATA, EstimatorName, InputError, Row
from fastmix._utils.types import Array

MAX_MAGNITUDE = 1e140  # Sums of squares of such values stay finite.
MIN_MAGNITUDE = 1e-140  # Squares of smaller values underflow, so some value must be larger.
FLOAT32_SQUARES_RANGE = 1e-24, 1e30  # Sums of squares outside this range need float64.


class DataSummary(NamedTuple):
    """The totals of one pass over a valid source."""

    source: Source  # Converted to float64 if its squares are out of range for float32
    total_weight: float
    nonzero_weight_count: int
    block_weights: dict[int, float]  # The total weight of each block, by its first row index
    sum_of_squares: float  # Over all values, unweighted
    min_weight: float = 1.0  # The smallest positive weight


class _BlockSummary(NamedTuple):
    start: int
    total_weight: float
    nonzero_weight_count: int
    sum_of_squares: float
    is_column_observed: Array
    min_weight: float


def validate_source(
    source: Source, *, allow_missing: bool, allow_empty_columns: bool = False
) -> DataSummary:
    """Summarize `source`. Raise ValueError for the first value or column that cannot be fitted."""
    descriptions = describe_columns(source)
    summaries = list(source.map_blocks(partial(_summarize_block, descriptions, allow_missing)))
    starts, weights, nonzero_counts, squares, observed_masks, minima = zip(*summaries, strict=True)
    total_weight, nonzero_count, sum_of_squares = sum(weights), sum(nonzero_counts), sum(squares)
    if nonzero_count == 0:
        raise InputError(t"{SAMPLE_WEIGHT} is zero for every row; at least one must be non-zero.")
    if total_weight == math.inf:
        raise InputError(t"{SAMPLE_WEIGHT} sums to more than the largest float64. Scale it down.")
    if not allow_empty_columns and not (is_observed := np.any(observed_masks, axis=0)).all():
        raise ValueError(
            f"Every value of {descriptions[is_observed.argmin()]} is missing. Exclude the column."
        )
    lower_bound, upper_bound = FLOAT32_SQUARES_RANGE
    mean_weight = total_weight / nonzero_count  # The kernels multiply the squares by the weights.
    sums = sum_of_squares, sum_of_squares * mean_weight, source.n_rows * mean_weight
    fits_float32 = lower_bound * source.n_rows < min(sums) <= max(sums) < upper_bound
    if source.dtype == np.float32 and not fits_float32:
        return validate_source(
            split_into_blocks(source, np.float64),
            allow_missing=allow_missing,
            allow_empty_columns=allow_empty_columns,
        )
    block_weights = dict(zip(starts, weights, strict=True))
    return DataSummary(
        source, total_weight, nonzero_count, block_weights, sum_of_squares, min(minima)
    )


def normalize_weights(summary: DataSummary) -> DataSummary:
    """Return `summary` with a mean weight near 1, so that weighted sums stay in range.

    The factor is a power of two, so the ratios of the weights are exact.
    """
    exponent = -round(math.log2(summary.total_weight) - math.log2(summary.nonzero_weight_count))
    if exponent == 0:
        return summary
    return summary._replace(
        source=scale_weights(summary.source, exponent),
        total_weight=math.ldexp(summary.total_weight, exponent),
        block_weights={
            start: math.ldexp(weight, exponent) for start, weight in summary.block_weights.items()
        },
        min_weight=max(math.ldexp(summary.min_weight, exponent), math.ulp(0)),
    )


def check_data_scale(summary: DataSummary) -> None:
    """Raise ValueError if the values are too small to fit. A table of zeros is accepted."""
    is_too_small = summary.sum_of_squares < MIN_MAGNITUDE**2
    if is_too_small and any(summary.source.map_blocks(_has_nonzero_value)):
        raise InputError(
            t"Every value of {DATA} is below {MIN_MAGNITUDE:g} in magnitude. Scale it up."
        )


def check_source_values(source: Source, *, allow_missing: bool) -> None:
    """Apply `check_block_values` to every block of `source`."""
    for _ in source.map_blocks(partial(_summarize_block, describe_columns(source), allow_missing)):
        pass


def check_block_values(
    describe_column: Callable[[int], str], block: Block, *, allow_missing: bool
) -> None:
    """Raise ValueError for the first value that is infinite, too large, or a disallowed NaN."""
    for span in compute_block_spans(*block.X.shape):
        magnitudes = abs(block.X[span])
        limit = min(MAX_MAGNITUDE, float(np.finfo(magnitudes.dtype).max))
        is_invalid = magnitudes > limit if allow_missing else ~(magnitudes <= limit)
        if not is_invalid.any():
            continue
        row, column = divmod(int(is_invalid.argmax()), is_invalid.shape[1])
        value = block.X[span][row, column]
        location = t"{Row(block.start + span.start + row)}, {describe_column(column)}"
        if np.isnan(value):
            raise InputError(
                t"{DATA} has NaN in {location}. This estimator does not accept missing values; "
                t"{EstimatorName('GaussianMixture')} does."
            )
        value_text = "infinity" if np.isinf(value) else f"{value:g}, beyond {MAX_MAGNITUDE:g},"
        raise InputError(
            t"{DATA} has {value_text} in {location}. Remove the row, or set the value to NaN."
        )


def _has_nonzero_value(block: Block) -> bool:
    return any((abs(block.X[span]) > 0).any() for span in compute_block_spans(*block.X.shape))


def _summarize_block(descriptions: list[str], allow_missing: bool, block: Block) -> _BlockSummary:
    X, weights = block.X, block.weights
    is_observed = np.ones(X.shape[1], bool)
    sum_of_squares = float(np.vdot(X, X))  # One pass detects NaN, infinity and overflow.
    if not sum_of_squares < MAX_MAGNITUDE**2:
        check_block_values(descriptions.__getitem__, block, allow_missing=allow_missing)
        is_observed[:], sum_of_squares = False, 0.0
        for span in compute_block_spans(*X.shape):
            is_present = ~np.isnan(X[span] if weights is None else X[span][weights[span] > 0])
            is_observed |= is_present.any(axis=0)
            zero_filled = np.nan_to_num(X[span])
            sum_of_squares += float(np.vdot(zero_filled, zero_filled))
    if weights is None:
        return _BlockSummary(block.start, len(X), len(X), sum_of_squares, is_observed, 1.0)
    with np.errstate(over="ignore"):
        total_weight, nonzero_count = float(weights.sum()), int(np.count_nonzero(weights))
    min_weight = float(weights.min(where=weights > 0, initial=np.inf))
    return _BlockSummary(
        block.start, total_weight, nonzero_count, sum_of_squares, is_observed, min_weight
    )
