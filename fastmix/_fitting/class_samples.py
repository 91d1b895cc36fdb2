"""A sample of each class and of the unlabelled rows, read in one pass."""

from typing import NamedTuple

import numpy as np

from fastmix._data.base import Source
from fastmix._data.distinct_rows import (
    WeightedRows,
    argsort_rows,
    drop_uninformative_rows,
    merge_equal_rows,
)
from fastmix._data.sampling import draw_priority_sample
from fastmix._data.unit_weight import estimate_unit_weight
from fastmix._utils.types import Array


class GroupSample(NamedTuple):
    """A sample of one class, or of the unlabelled rows."""

    rows: WeightedRows  # Distinct and in random order. The weights count observations.
    total_weight: float  # Of the whole group in the source
    sampled_fraction: float

    @property
    def row_count(self) -> float:
        """The effective size of the whole group."""
        return float(self.rows.weights.sum()) / self.sampled_fraction


def draw_group_samples(
    source: Source, weights: Array, groups: list[Array], sizes: list[int], rng: np.random.Generator
) -> list[GroupSample]:
    """Sample each of `groups`, which hold the indices of rows with positive `weights`."""
    draws = []
    for rows, size in zip(groups, sizes, strict=True):
        indices, threshold = np.arange(len(rows)), 0.0
        if len(rows) > size:
            indices, threshold = draw_priority_sample(weights[rows], size, rng)
        draws.append((rows[indices], threshold))
    all_indices = np.sort(np.concatenate([indices for indices, _ in draws]))
    X = source.take_rows(all_indices).astype(np.float64, copy=False)
    return [
        GroupSample(
            _normalize_rows(
                X[all_indices.searchsorted(indices)], np.maximum(weights[indices], threshold), rng
            ),
            float(weights[rows].sum()),
            len(indices) / len(rows) if len(rows) else 1.0,
        )
        for rows, (indices, threshold) in zip(groups, draws, strict=True)
    ]


def select_rows(rows: WeightedRows, indices: Array | slice) -> WeightedRows:
    return WeightedRows(rows.X[indices], rows.weights[indices])


def concatenate_rows(parts: list[WeightedRows]) -> WeightedRows:
    return WeightedRows(*map(np.concatenate, zip(*parts, strict=True)))


def _normalize_rows(X: Array, weights: Array, rng: np.random.Generator) -> WeightedRows:
    """Return rows that do not depend on the order, the repetition or the scale of the input."""
    rows = drop_uninformative_rows(X, weights)
    if len(rows.X) == 0:
        return rows
    rows = merge_equal_rows(*rows)
    X, weights = select_rows(rows, argsort_rows(rows.X)[rng.permutation(len(rows.X))])
    return WeightedRows(X, weights / estimate_unit_weight(weights, X))
