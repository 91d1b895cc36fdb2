"""Samples of bounded size. They are drawn from the whole source, because it may be sorted."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastmix._data.base import Block, Source
from fastmix._data.distinct_rows import (
    WeightedRows,
    argsort_rows,
    collect_distinct_rows,
    drop_uninformative_rows,
    merge_equal_rows,
)
from fastmix._data.inputs import split_into_blocks
from fastmix._data.unit_weight import estimate_unit_weight
from fastmix._data.validation import DataSummary
from fastmix._utils.types import Array

MAX_SAMPLE_VALUES = 1 << 23  # 64 MB of float64
MIN_ROWS_PER_COMPONENT = 10  # Takes precedence over MAX_SAMPLE_VALUES
MAX_COMPLETE_SAMPLE_RATIO = 1.5  # A sample this much larger than requested saves a later stage.
# With more distinct rows, equal rows are not merged: that would take longer than a pass of EM.
MAX_DISTINCT_ROWS = 1 << 15
MAX_POPULATION_SIZE = 1 << 40  # Rounding errors in the total weight stay far below one row.


class WeightedSample(NamedTuple):
    """Distinct rows in random order, which represent a source."""

    X: Array  # float64
    weights: Array | None  # They sum to the effective size of the sample. None if all are 1.
    row_count: float  # The effective size of the source
    is_complete: bool  # Whether the sample is the whole distribution of the source
    unit_weight: float  # The weight of one observation in the source


def compute_sample_size(
    min_rows: int, rows_per_component: int, component_count: int, column_count: int
) -> int:
    """Return the larger of `min_rows` and the per-component target, within the limits above."""
    target_size = max(min_rows, rows_per_component * component_count)
    max_size = MAX_SAMPLE_VALUES // column_count
    return max(min(target_size, max_size), MIN_ROWS_PER_COMPONENT * component_count)


def count_weighted_rows(summary: DataSummary) -> int:
    """Return the number of rows if each were repeated in proportion to its weight."""
    return round(min(summary.total_weight / summary.min_weight, MAX_POPULATION_SIZE))


def compute_unit_weight(source: Source) -> float:
    """Return the weight of one observation. The effective size is the total weight over it."""
    return _estimate_source_unit_weight(
        source, collect_distinct_rows(source, _get_max_distinct_rows(source))
    )


def draw_search_sample(summary: DataSummary, size: int, rng: np.random.Generator) -> WeightedSample:
    """Draw about `size` distinct rows, or take all if they are not many more.

    The order of a complete sample depends on `rng`, and not on the order or units of the data.
    """
    source, max_complete_size = summary.source, int(MAX_COMPLETE_SAMPLE_RATIO * size)
    rows = collect_distinct_rows(source, max(max_complete_size, _get_max_distinct_rows(source)))
    unit_weight = _estimate_source_unit_weight(source, rows)
    is_complete = rows is not None and len(rows.X) <= max_complete_size
    if rows is None:
        draws = draw_sample(summary, size, rng)[1]
        X, weights = merge_equal_rows(*drop_uninformative_rows(draws, None))
        row_count = summary.total_weight / unit_weight * (weights.sum() / len(draws))
        indices, weights = np.arange(len(X)), weights * min(1, row_count / weights.sum())
    else:
        X, weights = rows.X, rows.weights / unit_weight
        row_count = weights.sum()
        if is_complete:
            indices = argsort_rows(X)
        else:
            indices, threshold = draw_priority_sample(weights, size, rng)
            weights = np.maximum(weights, threshold) / max(threshold, 1)
    indices = indices[weights[indices] > 0]  # The division may underflow.
    indices = indices[rng.permutation(len(indices))]
    X, weights = X.take(indices, axis=0).astype(np.float64, copy=False), weights[indices]
    is_unweighted = (abs(weights - 1) < 1e-12).all()
    return WeightedSample(
        X, None if is_unweighted else weights, float(row_count), is_complete, unit_weight
    )


def _get_max_distinct_rows(source: Source) -> int:
    return min(MAX_DISTINCT_ROWS, MAX_SAMPLE_VALUES // source.n_columns)


def _estimate_source_unit_weight(source: Source, rows: WeightedRows | None) -> float:
    """Return the unit weight from the distinct `rows`, or from each block if they are too many."""
    if rows is not None and 0 < len(rows.X) <= _get_max_distinct_rows(source):
        return estimate_unit_weight(rows.weights, rows.X)
    if not source.weighted:
        return 1.0
    totals, units = np.transpose(
        list(split_into_blocks(source).map_blocks(_estimate_block_unit_weight))
    )
    return float(totals / totals.sum() @ units) if totals.any() else 1.0


def _estimate_block_unit_weight(block: Block) -> tuple[float, float]:
    """Return the total weight and the unit weight of `block`."""
    assert block.weights is not None
    weights = block.weights[block.weights > 0]
    return (weights.sum(), estimate_unit_weight(weights)) if len(weights) else (0.0, 0.0)


def draw_priority_sample(
    weights: Array, size: int, rng: np.random.Generator
) -> tuple[Array, float]:
    """Call `select_by_priority` with random numbers from a stream that is derived from `rng`.

    If the data was generated with the same seed, number i of `rng` itself may have chosen the
    cluster of row i, and the sample would then omit whole clusters.
    """
    uniforms = 1 - np.random.default_rng(rng.integers(1 << 62)).random(len(weights))
    return select_by_priority(weights, size, uniforms)


def select_by_priority(weights: Array, size: int, uniforms: Array) -> tuple[Array, float]:
    """Return the indices of a priority sample (Duffield, Lund and Thorup 2007), and its threshold.

    `uniforms` holds a random number in (0, 1] for each row. Raising the sampled weights to the
    threshold makes every weighted sum unbiased.
    """
    priorities = weights / uniforms
    threshold = np.partition(priorities, -size - 1)[-size - 1]
    return np.flatnonzero(priorities > threshold), float(threshold)


def draw_sample(summary: DataSummary, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Draw up to `size` rows, as if each were repeated in proportion to its weight.

    Return their indices and the rows.
    """
    source = summary.source
    population_size = count_weighted_rows(summary)
    if population_size > size:
        indices = np.sort(rng.choice(population_size, size, replace=False))
    else:
        indices = np.arange(population_size)
    if source.weighted:
        block_ends = np.cumsum(list(summary.block_weights.values()))
        positions = (indices + 0.5) * (block_ends[-1] / population_size)
        intervals = zip([0.0, *block_ends[:-1]], block_ends, strict=True)
        block_intervals = dict(zip(summary.block_weights, intervals, strict=True))
        find_rows = partial(_find_rows_by_cumulative_weight, positions, block_intervals)
        indices = np.concatenate(list(source.map_blocks(find_rows)))
    return indices, source.take_rows(indices)


def _find_rows_by_cumulative_weight(
    positions: Array, block_intervals: dict[int, tuple[float, float]], block: Block
) -> Array:
    """Return the index of the row at each of the `positions` that lie in `block`."""
    assert block.weights is not None
    interval = block_intervals[block.start]
    start, stop = np.searchsorted(positions, interval)
    cumulative_weights = np.cumsum(block.weights)
    max_offset = np.nextafter(cumulative_weights[-1], 0)
    offsets = np.minimum(positions[start:stop] - interval[0], max_offset)
    return block.start + np.searchsorted(cumulative_weights, offsets, side="right")
