"""The merge tree of a mixture's components, and the number of clusters in it."""

from typing import NamedTuple

import numpy as np

from fastmix._clustering.boundaries import measure_boundaries
from fastmix._clustering.dendrogram import link_by_average_affinity
from fastmix._clustering.embedding import MIN_COMPONENT_ROWS, embed_sample
from fastmix._clustering.neighbor_graph import build_neighbor_graph
from fastmix._data.sampling import WeightedSample
from fastmix._distributions.mixture import Mixture
from fastmix._utils.types import Array

# A valley between two components needs about so many rows of each.
SAMPLE_SIZE_RANGE, SAMPLE_ROWS_PER_COMPONENT = (3000, 12_000), 80
# The neighbor search takes quadratic time, which would exceed that of a fit with few components.
MIN_GRAPH_ROWS, GRAPH_ROWS_PER_COMPONENT = 1000, 200
# A component of outliers has at most so many rows, and this fraction of the mean row count.
MAX_OUTLIER_ROWS, MAX_OUTLIER_FRACTION = 5, 0.1
# The relative affinity of components without an edge, at distance 0. It orders their merges.
DISCONNECTED_AFFINITY = 1e-12


class MergeTree(NamedTuple):
    linkage: Array  # (k - 1, 4) in SciPy's format
    cluster_count: int  # The number of clusters that the data support


def choose_sample_size(component_count: int) -> int:
    low, high = SAMPLE_SIZE_RANGE
    return min(max(SAMPLE_ROWS_PER_COMPONENT * component_count, low), high)


def build_merge_tree(
    mixture: Mixture, sample: WeightedSample, rng: np.random.Generator
) -> MergeTree:
    """Link the components through the neighbor graph of `sample`, and select a level."""
    k = len(mixture.weights)
    if k == 1:
        return MergeTree(np.empty((0, 4)), 1)
    embedding = embed_sample(mixture, sample, rng)
    is_outlier = find_outlier_components(np.bincount(embedding.labels, embedding.weights))
    rows = _select_graph_rows(embedding.labels, k)
    labels, weights = embedding.labels[rows], embedding.weights[rows]
    graph = build_neighbor_graph(embedding.X[rows], weights, is_outlier[labels])
    edge_weights, row_counts = graph.sum_edge_weights(labels, k), np.bincount(labels, weights)
    # The geometric mean of volume and row count. By volume alone, sparse fringes merge too late.
    volumes = edge_weights.sum(1)
    sizes = np.sqrt(volumes * row_counts * (volumes.sum() / row_counts.sum()))
    distances = np.array([np.linalg.norm(embedding.means - m, axis=1) for m in embedding.means])
    affinities = edge_weights * sizes.sum() / np.outer(sizes, sizes)
    linkage = link_by_average_affinity(affinities + DISCONNECTED_AFFINITY / (1 + distances), sizes)
    log_radii = (np.bincount(labels, graph.log_radii) / np.bincount(labels))[embedding.labels]
    log_radii[rows] = graph.log_radii
    statistics = measure_boundaries(linkage, embedding, mixture.weights, log_radii)
    return MergeTree(linkage, select_cluster_count(statistics.compute_evidence()))


def _select_graph_rows(labels: Array, k: int) -> Array:
    """Return the indices of the same fraction of each component's rows, or more of a rare one's."""
    fraction = max(MIN_GRAPH_ROWS, GRAPH_ROWS_PER_COMPONENT * k) / len(labels)
    component_rows = (np.flatnonzero(labels == label) for label in range(k))
    return np.concatenate(
        [rows[: max(MIN_COMPONENT_ROWS, round(fraction * len(rows)))] for rows in component_rows]
    )


def find_outlier_components(row_counts: Array) -> Array:
    """Return the mask of the components that have too few rows to be a cluster."""
    return row_counts <= min(MAX_OUTLIER_ROWS, MAX_OUTLIER_FRACTION * row_counts.mean())


def select_cluster_count(evidence: Array) -> int:
    """Return the count for which the merges that are undone have the most total evidence."""
    return 1 + int(np.r_[0, evidence[::-1].cumsum()].argmax())
