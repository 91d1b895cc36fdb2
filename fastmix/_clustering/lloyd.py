"""Lloyd's algorithm for k-means, on any source."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from fastmix._clustering.partition import (
    Partition,
    add_cluster_sums,
    assign_block,
    convert_to_points,
)
from fastmix._compute.centers import CenterUpdate, create_center_updater
from fastmix._compute.nearest import SCAN_ALL, SCAN_BY_BOUNDS, CenterState
from fastmix._data.base import Block, Source
from fastmix._utils.progress import ProgressEvent, report_progress
from fastmix._utils.types import Array


class KMeansResult(NamedTuple):
    centers: Array
    inertia: float  # The weighted sum of squared distances to the nearest center
    cluster_weights: Array
    iteration_count: int
    labels: Array | None  # None unless the source is in memory


class LloydStep(NamedTuple):
    squared_shift: float  # Summed over the centers; 0 if it is only rounding error
    inertia: float  # About the clusters' means. Its error is relative to the total sum of squares.


class LloydSolver:
    """Runs Lloyd's algorithm with k centers. Buffers and packed kernel jobs serve every run.

    For a source in memory, it keeps each row's distance bounds and adds only the label changes.
    """

    def __init__(self, source: Source, k: int) -> None:
        d = source.n_columns
        self.source, self.centers, self._sums = source, np.empty((k, d)), np.empty((k, d + 2))
        self._state = CenterState(self.centers, np.zeros(k), self._sums)
        self._residuals, self._weights = self._sums[:, :d], self._sums[:, d]
        self._row_counts = self._sums[:, d + 1]
        self._data_mean = np.zeros(d)
        self._has_stale_labels = False  # Whether a relocation has changed the sums
        self._is_assigned = False  # Whether the sums are those of the current centers
        self.total_squares = math.nan  # About the data's mean; set by the first assignment

    @cached_property
    def partition(self) -> Partition | None:
        return Partition(self.source, self._state) if self.source.in_memory else None

    @cached_property
    def _update_centers(self) -> Callable[[float], CenterUpdate]:
        return create_center_updater(self._state, self._data_mean)

    def set_centers(self, centers: Array) -> None:
        """Assign all rows to `centers`, unless that is the current state."""
        if not (self._is_assigned and np.array_equal(centers, self.centers)):
            self.centers[:] = centers
            inertia = self._assign_rows(SCAN_ALL, reset=True)
            if math.isnan(self.total_squares):
                self._measure_data(inertia)

    def iterate(self, centers: Array, relaxation: float = 1.0) -> Iterator[LloydStep]:
        """Start from `centers`, and update `self.centers` once for each yielded step.

        After the first step, a center moves `relaxation` times the way to its mean. Below 2, the
        inertia never rises.
        """
        self.set_centers(centers)
        for step_index in itertools.count():
            self._is_assigned = False
            has_empty = int(np.count_nonzero(self._row_counts)) < len(self.centers)
            has_relocated = has_empty and self._relocate_empty_clusters()
            update = self._update_centers(1.0 if has_relocated or step_index == 0 else relaxation)
            has_moved = update.squared_shift > 1e-30 * update.squared_norm
            yield LloydStep(
                update.squared_shift * has_moved, self.total_squares - update.between_squares
            )
            self._assign_rows(SCAN_ALL if has_relocated else SCAN_BY_BOUNDS, reset=has_relocated)

    def run(self, centers: Array, max_iter: int, tol: float) -> KMeansResult:
        """Iterate until the squared shifts sum to at most `tol` times the mean column variance."""
        shift_threshold = 0.0
        for iteration_count, step in enumerate(self.iterate(centers), 1):
            if iteration_count == 1:
                shift_threshold = tol * self.total_squares / self._weights.sum() / centers.shape[1]
            report_progress(ProgressEvent("lloyd", iteration_count, centers=self.centers))
            if step.squared_shift <= shift_threshold or iteration_count == max_iter:
                break
        inertia = self.assign_exactly()
        labels = self.partition.assignment.labels.copy() if self.partition else None
        cluster_weights = self._weights * (self._row_counts > 0)
        return KMeansResult(self.centers.copy(), inertia, cluster_weights, iteration_count, labels)

    def move_to_means(self) -> None:
        """Complete a relaxed step, after which the centers lie beyond their clusters' means."""
        self._update_centers(1.0)

    def assign_exactly(self) -> float:
        """Replace the bounds by exact distances to `self.centers`, and return the inertia."""
        return self._assign_rows(SCAN_ALL, reset=self._has_stale_labels)

    def _assign_rows(self, scan_mode: int, *, reset: bool) -> float:
        """Update the cluster sums, or with `reset` compute them anew."""
        self._has_stale_labels, self._is_assigned = False, True
        if self.partition is None:
            self._sums[:] = 0
            return add_cluster_sums(self.source, self._state)
        if reset:
            self._sums[:], self.partition.assignment.labels[:] = 0, -1
        return self.partition.assign_rows(scan_mode)

    def _measure_data(self, inertia: float) -> None:
        """Compute the data's mean and total sum of squares, from the cluster sums alone."""
        offsets = self.centers - self.centers[0]
        mean_offset = (self._weights @ offsets + self._residuals.sum(axis=0)) / self._weights.sum()
        self._data_mean[:] = self.centers[0] + mean_offset
        offsets -= mean_offset
        self.total_squares = float(
            inertia
            + 2 * np.einsum("ij,ij", self._residuals, offsets)
            + self._weights @ np.einsum("ij,ij->i", offsets, offsets)
        )

    def _relocate_empty_clusters(self) -> bool:
        """Move the rows farthest from their centers into the sums of the empty clusters.

        Return whether any moved.
        """
        empty_clusters = np.flatnonzero(self._row_counts == 0)
        find_rows = partial(_find_farthest_rows, self.centers, len(empty_clusters))
        block_results = zip(*self.source.map_blocks(find_rows), strict=True)
        distances, rows, labels, weights = map(np.concatenate, block_results)
        farthest = np.argsort(-distances, kind="stable")[: len(empty_clusters)]
        rounding_errors = 1e-7 * np.linalg.norm(rows[farthest] - self.centers[0], axis=1)
        farthest = farthest[distances[farthest] > rounding_errors]
        for cluster, i in zip(empty_clusters, farthest, strict=False):
            self._sums[cluster] = 0
            for label, sign in (labels[i], -1), (cluster, 1):
                self._residuals[label] += sign * weights[i] * (rows[i] - self.centers[label])
                self._weights[label] += sign * weights[i]
                self._row_counts[label] += sign
        self._has_stale_labels = len(farthest) > 0
        return self._has_stale_labels


def _find_farthest_rows(centers: Array, count: int, block: Block) -> tuple[Any, ...]:
    """Return the distances, values, labels and weights of the block's `count` farthest rows."""
    labels, distances, _ = assign_block(centers, block)[0]
    weights = np.ones(len(distances)) if block.weights is None else block.weights
    distances[weights == 0] = 0
    row_indices = np.argpartition(-distances, min(count, len(distances)) - 1)[:count]
    rows = convert_to_points(block.X[row_indices])
    return distances[row_indices], rows, labels[row_indices], weights[row_indices]
