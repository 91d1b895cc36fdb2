"""The distinct rows of a table, each with the total weight of its copies."""

from collections.abc import Iterable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from fastmix._data.base import Block, Source
from fastmix._utils.types import Array

SCREENING_COLUMN_COUNT = 3  # Rows that differ in these leading columns need no further comparison.
MIN_CHUNK_ROWS = 1 << 12  # Smaller chunks spend their time on call overhead.


class WeightedRows(NamedTuple):
    X: Array
    weights: Array  # Positive float64


def collect_distinct_rows(source: Source, max_row_count: int) -> WeightedRows | None:
    """Return the distinct rows of `source`, or None once they exceed `max_row_count`.

    Rows of zero weight, and rows whose values are all missing, are left out. The result may
    share memory with the source.
    """
    return _merge_parts(source.map_blocks(partial(_collect_block, max_row_count)), max_row_count)


def drop_uninformative_rows(X: Array, weights: Array | None) -> WeightedRows:
    """Return the rows that have a positive weight and at least one observed value."""
    is_kept = ~np.isnan(X[:, 0])
    if not is_kept.all():
        is_kept = ~np.isnan(X).all(axis=1)
    if weights is None:
        weights = np.ones(len(X))
    else:
        is_kept &= weights > 0
    return WeightedRows(X, weights) if is_kept.all() else WeightedRows(X[is_kept], weights[is_kept])


def merge_equal_rows(X: Array, weights: Array) -> WeightedRows:
    """Return the first copy of each row, with the total weight of its copies."""
    totals = sum_equal_row_weights(X, weights)
    if totals is weights:
        return WeightedRows(X, weights)
    first_indices = np.flatnonzero(totals > 0)
    return WeightedRows(X.take(first_indices, axis=0), totals[first_indices])


def sum_equal_row_weights(X: Array, weights: Array) -> Array:
    """Return `weights` with that of each repeated row moved to its first copy. NaN equals NaN."""
    order, is_tie = _sort_by_hash(X[:, :SCREENING_COLUMN_COUNT])
    if not is_tie.any():
        return weights
    if X.shape[1] > SCREENING_COLUMN_COUNT:
        candidates = order[is_tie | np.roll(is_tie, -1)]
        candidate_order, is_tie = _sort_by_hash(X.take(candidates, axis=0))
        order = candidates[candidate_order]
    ties = np.flatnonzero(is_tie)
    rows, previous_rows = X.take(order[ties], axis=0), X.take(order[ties - 1], axis=0)
    is_different = (rows != previous_rows) & ((rows == rows) | (previous_rows == previous_rows))
    is_tie[ties[np.flatnonzero(is_different) // X.shape[1]]] = False  # Hash collisions
    starts, totals = np.flatnonzero(~is_tie), weights.copy()
    totals[order] = 0
    totals[order[starts]] = np.add.reduceat(weights[order], starts)
    return totals


def _sort_by_hash(X: Array) -> tuple[Array, Array]:
    """Return a stable order by hash, and whether each sorted row has the hash of the one before."""
    # Sorting with the index in the low bits is several times faster than `argsort`.
    index_mask = np.uint64((1 << len(X).bit_length()) - 1)
    keys = hash_rows(X)
    keys &= ~index_mask
    keys |= np.arange(len(X), dtype=np.uint64)
    keys.sort()
    is_tie = np.zeros(len(X), bool)
    is_tie[1:] = (keys[1:] ^ keys[:-1]) <= index_mask
    keys &= index_mask
    return keys.view(np.int64), is_tie


def hash_rows(X: Array) -> Array:
    """Return a uint64 for each row. Equal rows have equal hashes."""
    values = np.add(X.T, 0.0, dtype=np.float64, order="C")  # Converts -0.0 to 0.0.
    values[np.isnan(values)] = np.nan  # NaN has many bit patterns.
    bits = values.view(np.uint64)
    bits ^= bits >> np.uint64(32)  # Round numbers differ only in their high bits.
    bits *= _draw_hash_multipliers(X.shape[1])
    return bits.sum(axis=0)


def argsort_rows(X: Array) -> Array:
    """Return the lexicographic order of distinct rows, using as few columns as break the ties."""
    order, key_count = X[:, 0].argsort(), 1
    while key_count < X.shape[1]:
        keys = X[order, :key_count]
        if (keys[1:] > keys[:-1]).any(axis=1).all():
            break
        key_count *= 3
        order = np.lexsort(X.T[:key_count][::-1])
    return order


@lru_cache(maxsize=8)
def _draw_hash_multipliers(column_count: int) -> Array:
    return np.random.default_rng(0).integers(0, 1 << 64, (column_count, 1), np.uint64) | 1


def _collect_block(max_row_count: int, block: Block) -> WeightedRows | None:
    X, weights, _ = block
    # A chunk slightly above the limit shows at once that continuous data exceed it.
    step = max(MIN_CHUNK_ROWS, max_row_count + max_row_count // 8)
    spans = (slice(start, start + step) for start in range(0, len(X), step))
    chunks = (
        merge_equal_rows(
            *drop_uninformative_rows(X[span], None if weights is None else weights[span])
        )
        for span in spans
    )
    return _merge_parts(chunks, max_row_count)


def _merge_parts(parts: Iterable[WeightedRows | None], max_row_count: int) -> WeightedRows | None:
    merged = None
    for part in parts:
        if part is None:
            return None
        if merged is not None:
            part = merge_equal_rows(*map(np.concatenate, zip(merged, part, strict=True)))
        if len(part.X) > max_row_count:
            return None
        merged = part
    return merged
