"""Operations on a SciPy-format linkage matrix whose leaves are mixture components."""

from typing import Any

import numpy as np

from fastmix._utils.types import Array


def link_by_average_affinity(affinities: Array, weights: Array) -> Array:
    """Return the average linkage of leaves with these `weights` and positive `affinities`.

    The height of a merge is log(1 + 1 / affinity).
    """
    k = len(weights)
    affinities, weights = affinities.copy(), weights.copy()
    np.fill_diagonal(affinities, -np.inf)
    nodes, leaf_counts, linkage = list(range(k)), [1] * k, np.empty((k - 1, 4))
    for index in range(k - 1):
        i, j = divmod(int(affinities.argmax()), k)
        leaf_counts[i] += leaf_counts[j]
        linkage[index] = *sorted((nodes[i], nodes[j])), affinities[i, j], leaf_counts[i]
        totals = weights[i] * affinities[i] + weights[j] * affinities[j]
        weights[i] += weights[j]
        affinities[i] = affinities[:, i] = totals / weights[i]
        affinities[j] = affinities[:, j] = -np.inf
        nodes[i] = k + index
    # Only rounding errors can make a height fall.
    linkage[:, 2] = np.maximum.accumulate(np.log1p(1 / linkage[:, 2]))
    return linkage


def renumber_leaves(linkage: Array, order: Array) -> Array:
    """Return the same tree, where the new leaf j is the old leaf `order[j]`."""
    new_nodes = np.r_[np.argsort(order), len(order) + np.arange(len(linkage))]
    return np.c_[np.sort(new_nodes[linkage[:, :2].astype(int)], axis=1), linkage[:, 2:]]


def cut_linkage(linkage: Array, weights: Array, cluster_count: int) -> Array:
    """Return the cluster of each component, numbered by decreasing total of `weights`."""
    k = len(weights)
    nodes = np.arange(k)
    for index, (left, right) in enumerate(linkage[: k - cluster_count, :2]):
        nodes[(nodes == left) | (nodes == right)] = k + index
    clusters = np.unique(nodes, return_inverse=True)[1]
    order = np.argsort(-np.bincount(clusters, weights), kind="stable")
    return np.argsort(order)[clusters]


def is_valid_linkage(linkage: Any, leaf_count: int) -> bool:
    """Return whether each row of `linkage` merges two earlier nodes, and none is merged twice."""
    if not isinstance(linkage, np.ndarray) or linkage.shape != (leaf_count - 1, 4):
        return False
    children = linkage[:, :2]
    return (
        linkage.dtype == np.float64
        and np.array_equal(np.sort(children, axis=None), np.arange(children.size))
        and bool((leaf_count + np.arange(len(linkage)) > children.T).all())
    )
