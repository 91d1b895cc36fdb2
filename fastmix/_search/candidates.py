"""Candidate lists, with which the cost of a pass grows with the square root of k."""

import math

import numpy as np

from fastmix._compute.distances import compute_squared_distances
from fastmix._compute.nearest import find_nearest_centers
from fastmix._compute.search_blocks import RowGroups
from fastmix._compute.sufficient_statistics import SufficientStatistics, get_diagonals
from fastmix._search.tuning import TUNING
from fastmix._utils.types import Array


def count_candidates(component_count: int) -> int:
    """Return the number of components against which a row is scored."""
    if component_count <= TUNING.max_exact_count:
        return component_count
    return 4 * round(math.sqrt(component_count) / 2)  # The kernels score four at a time.


def list_candidates(
    X: Array, statistics: SufficientStatistics, k: int, unit_variances: Array
) -> RowGroups:
    """Group the rows by their nearest mean, and list the components that overlap that one most.

    Every list also holds the background layers, which follow the `k` components.
    """
    factors, counts = 1 / np.sqrt(unit_variances), statistics.counts[:k] + 1
    means = statistics.means[:k] * factors
    labels = find_nearest_centers(X * factors.astype(X.dtype), means).labels
    # The overlap is the product integral of two spherical Gaussians.
    variances = ((get_diagonals(statistics.scatter)[:k] / unit_variances).mean(axis=1) + 1) / counts
    pair_variances = variances[:, None] + variances
    distances = compute_squared_distances(means, means) / pair_variances
    distances += len(factors) * np.log(pair_variances) - 2 * np.log(counts)
    np.fill_diagonal(distances, -np.inf)
    length = count_candidates(k)
    nearest = np.sort(distances.argpartition(length - 1)[:, :length])
    layers = np.tile(np.arange(k, len(statistics.counts)), (k, 1))
    return group_rows(labels, k)._replace(candidates=np.c_[nearest, layers])


def group_rows(labels: Array, group_count: int) -> RowGroups:
    """Return the rows with each label below `group_count`, in their original order."""
    sizes = np.bincount(labels, minlength=group_count)[:group_count]
    ends = sizes.cumsum()
    keys = labels.astype(np.min_scalar_type(labels.max()))  # Short keys allow a radix sort.
    return RowGroups(keys.argsort(kind="stable"), np.column_stack([ends - sizes, ends]))
