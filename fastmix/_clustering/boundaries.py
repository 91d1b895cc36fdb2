"""The evidence that the two sides of each merge in a tree are different clusters."""

from typing import NamedTuple

import numpy as np

from fastmix._clustering.embedding import Embedding
from fastmix._distributions.mixture import Mixture
from fastmix._utils.types import Array

# Each covariance gets this fraction of the pooled shape. A component that is degenerate in a
# column, such as the values at an instrument's limit, then overlaps the components around it.
SHAPE_SHRINKAGE = 0.1
# Each variance also gets this multiple of (neighbor distance / dimensions)**2, so that the random
# gaps between the rows of a thin curve do not separate its components.
BLUR_FACTOR = 0.7
MAX_LOG_ODDS = 60  # Larger log-odds describe the far side of a cluster, not its boundary.
VALLEY_BIN_COUNT, VALLEY_WINDOW_BINS = 24, 8  # Between the median log-odds of the two sides
MIN_SIDE_ROWS = 8  # With fewer, a side's neighbor distances are those to the other side.
OVERLAP_PSEUDOCOUNT = 0.03  # In rows; a few outliers are no evidence of a cluster.
# The density contrast of a smaller side is scaled down, because it may be the tip of a heavy tail.
MIN_CONTRAST_FRACTION = 0.05
REFERENCE_FRACTION = 0.1  # Smaller clusters are not penalized further, since there may be many.


class BoundaryStatistics(NamedTuple):
    """Measures of the boundary between two clusters. Each is an array over the merges."""

    valley_z_score: Array  # Of the deepest dip in the histogram of the rows' log-odds
    overlap: Array  # The expected misassigned rows, over the smaller side's rows per component
    density_contrast: Array  # The absolute log-ratio of median neighbor distances, at most 1
    fraction: Array  # The smaller side's fraction of all rows

    def compute_evidence(self) -> Array:
        """Return a score for each merge that is positive if its sides are different clusters.

        The score is a linear discriminant in units of the z-score. Its coefficients were estimated
        on labeled benchmark sets and simulated unimodal groups, and rounded. Each term is bounded,
        so that no single merge decides the level of the tree. The last term corrects for multiple
        testing: the data have room for only 1 / fraction clusters of that size.
        """
        overlap_odds = (self.overlap + 0.003) / np.maximum(1 - self.overlap, 0.1)
        return (
            np.minimum(self.valley_z_score, 7)
            - 1.4 * np.log(overlap_odds)
            + 3 * self.density_contrast
            + 1.4 * np.log(np.maximum(self.fraction / REFERENCE_FRACTION, 1))
            - 7.3
        )


class _Cluster(NamedTuple):
    rows: Array  # Indices into the sample
    posterior: Array  # (n,) for all rows of the sample
    weight: float
    log_radius: float
    component_count: int


def measure_boundaries(
    linkage: Array, embedding: Embedding, component_weights: Array, log_radii: Array
) -> BoundaryStatistics:
    """Return the statistics of each merge in `linkage`."""
    weights, total_weight = embedding.weights, embedding.weights.sum()
    relative_weights = weights / weights.mean()  # Repeats of a row do not resolve a valley.

    def create_cluster(rows: Array, posterior: Array, component_count: int) -> _Cluster:
        log_radius = _compute_median(log_radii[rows])
        return _Cluster(rows, posterior, weights[rows].sum(), log_radius, component_count)

    posteriors = _compute_smoothed_posteriors(embedding, component_weights, log_radii)
    clusters = {
        label: create_cluster(np.flatnonzero(embedding.labels == label), posterior, 1)
        for label, posterior in enumerate(posteriors)
    }
    statistics = np.zeros((len(linkage), len(BoundaryStatistics._fields)))
    for index, children in enumerate(linkage[:, :2].astype(int)):
        a, b = (clusters.pop(child) for child in children)
        rows = np.concatenate([a.rows, b.rows])
        shared_weight = (
            weights[a.rows] @ b.posterior[a.rows] + weights[b.rows] @ a.posterior[b.rows]
        ) / 2
        min_weight = min(a.weight, b.weight)
        # A long cluster touches another with few of its components, which would dilute the ratio.
        component_weight = min_weight / min(a.component_count, b.component_count)
        overlap = (shared_weight + OVERLAP_PSEUDOCOUNT) / component_weight
        z_score = contrast = 0.0
        if min(len(a.rows), len(b.rows)) >= MIN_SIDE_ROWS:
            log_odds = np.log(a.posterior[rows]) - np.log(b.posterior[rows])
            z_score = compute_valley_z_score(log_odds, relative_weights[rows], len(a.rows))
            reliability = min(min_weight / (a.weight + b.weight) / MIN_CONTRAST_FRACTION, 1)
            contrast = min(abs(a.log_radius - b.log_radius), 1) * reliability
        statistics[index] = z_score, overlap, contrast, min_weight / total_weight
        clusters[len(posteriors) + index] = create_cluster(
            rows, a.posterior + b.posterior, a.component_count + b.component_count
        )
    return BoundaryStatistics(*statistics.T)


def compute_valley_z_score(log_odds: Array, weights: Array, first_side_count: int) -> float:
    """Test for a window of `log_odds` with fewer rows than a window on each side of it.

    The windows lie between the medians of the first `first_side_count` values and of the others.
    Return the largest z-score of the difference between the two Poisson counts.
    """
    upper = min(_compute_median(log_odds[:first_side_count]), MAX_LOG_ODDS)
    lower = max(_compute_median(log_odds[first_side_count:]), -MAX_LOG_ODDS)
    if upper <= lower:
        return 0.0
    bin_count = VALLEY_BIN_COUNT + VALLEY_WINDOW_BINS
    positions = (log_odds - lower) * (VALLEY_BIN_COUNT / (upper - lower)) + VALLEY_WINDOW_BINS / 2
    bins = (positions + 1).clip(0, bin_count + 1).astype(int)  # The two end bins are unbounded.
    cumulative_counts = np.bincount(bins, weights, bin_count + 2)[:-1].cumsum()
    counts = cumulative_counts[VALLEY_WINDOW_BINS:] - cumulative_counts[:-VALLEY_WINDOW_BINS]
    peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    return float(((peaks - counts) / np.sqrt(peaks + counts + 1)).max())


def _compute_median(values: Array) -> float:
    """Return the upper median, which is several times faster than `np.median` on short arrays."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _compute_smoothed_posteriors(
    embedding: Embedding, component_weights: Array, log_radii: Array
) -> Array:
    """Return the (k, n) positive posteriors under shrunken and blurred covariances."""
    covariances, pooled_variances = embedding.covariances, embedding.pooled_variances
    p = len(pooled_variances)
    scales = (np.einsum("kaa->ka", covariances) / pooled_variances).mean(1)
    row_counts = np.bincount(embedding.labels)
    radii = np.exp(np.bincount(embedding.labels, log_radii) / row_counts)
    blur_variances = BLUR_FACTOR * (radii / p) ** 2 * (row_counts >= MIN_SIDE_ROWS)
    added_variances = SHAPE_SHRINKAGE * np.outer(scales, pooled_variances) + blur_variances[:, None]
    smoothed = Mixture(
        component_weights / component_weights.sum(),
        embedding.means,
        (1 - SHAPE_SHRINKAGE) * covariances + added_variances[:, :, None] * np.eye(p),
    )
    return np.maximum(smoothed.posterior(embedding.X).T, 1e-300, order="C")
