"""A partition of a source's rows by nearest center. It hides dense, sparse and blocked storage."""

from functools import partial
from typing import Any

import numpy as np

from fastmix._clustering.sparse_source import SparseSource
from fastmix._compute.centers import create_cost_function
from fastmix._compute.nearest import (
    SCAN_ALL,
    Assigner,
    Assignment,
    CenterState,
    create_dense_assigner,
)
from fastmix._compute.sparse import create_sparse_assigner
from fastmix._data.array import ArraySource
from fastmix._data.base import Block, Source
from fastmix._data.inputs import collect_weights, iterate_blocks
from fastmix._utils.types import Array


class Partition:
    """The assignment of the rows of an in-memory source to k centers, updated in place."""

    def __init__(self, source: Source, state: CenterState) -> None:
        self.source, self.state, self.weights = source, state, collect_weights(source)
        self.assignment = Assignment.create_unassigned(source.n_rows, source.dtype)
        self.compute_costs = create_cost_function(self.assignment, self.weights, len(state.centers))
        self._whole_source_assigner: Assigner | None = None  # Kept if the source is one block

    def assign_rows(self, scan_mode: int) -> float:
        """Update the assignment and the cluster sums. With SCAN_ALL, return the inertia."""
        if self._whole_source_assigner:
            return self._whole_source_assigner(scan_mode)
        inertia = 0.0
        for block in iterate_blocks(self.source):
            span = slice(block.start, block.start + block.X.shape[0])
            assigner = _create_assigner(block, self.state, self.assignment.slice_rows(span))
            inertia += assigner(scan_mode)
            if block.X.shape[0] == self.source.n_rows:
                self._whole_source_assigner = assigner
        return inertia

    def draw_member(self, cluster: int, rng: np.random.Generator) -> int:
        """Return a row index of `cluster`, drawn in proportion to weight times squared distance."""
        members = np.flatnonzero(self.assignment.labels == cluster)
        costs = np.square(self.assignment.nearest_distances[members], dtype=np.float64)
        costs = costs if self.weights is None else costs * self.weights[members]
        return int(members[draw_indices(costs, 1, rng)[0]])


def assign_block(centers: Array, block: Block) -> tuple[Assignment, float]:
    """Return the exact assignment of a block's rows, and their inertia."""
    assignment = Assignment.create_unassigned(block.X.shape[0], block.X.dtype)
    state = CenterState(np.ascontiguousarray(centers, np.float64), np.zeros(len(centers)))
    return assignment, _create_assigner(block, state, assignment)(SCAN_ALL)


def compute_inertia(source: Source, centers: Array) -> float:
    return sum(source.map_blocks(partial(_compute_block_inertia, centers)))


def add_cluster_sums(source: Source, state: CenterState) -> float:
    """Add all rows to the cluster sums without keeping per-row state, and return the inertia."""
    assert state.cluster_sums is not None
    inertia = 0.0
    for block_inertia, sums in source.map_blocks(partial(_sum_block_clusters, state.centers)):
        inertia += block_inertia
        state.cluster_sums[:] += sums
    return inertia


def convert_to_points(rows: Any) -> Array:
    """Return a few dense or sparse rows as a new float64 array."""
    return rows.astype(np.float64) if isinstance(rows, np.ndarray) else rows.toarray()


def take_unsorted_rows(source: Source, row_indices: Array) -> Any:
    order = row_indices.argsort()
    return source.take_rows(row_indices[order])[order.argsort()]


def draw_indices(scores: Array, count: int, rng: np.random.Generator) -> Array:
    """Return `count` independent draws in proportion to `scores`, or none if all scores are 0."""
    cumulative = scores.cumsum(dtype=np.float64)
    thresholds = rng.random(count if cumulative[-1] > 0 else 0) * cumulative[-1]
    return cumulative.searchsorted(thresholds, side="right")


def _create_assigner(block: Block, state: CenterState, assignment: Assignment) -> Assigner:
    create = create_dense_assigner if isinstance(block.X, np.ndarray) else create_sparse_assigner
    return create(block.X, block.weights, state, assignment)


def _compute_block_inertia(centers: Array, block: Block) -> float:
    return assign_block(centers, block)[1]


def _sum_block_clusters(centers: Array, block: Block) -> tuple[float, Array]:
    k, d = centers.shape
    cluster_sums = np.zeros((k, d + 2))
    assignment = Assignment.create_unassigned(len(block.X), block.X.dtype)
    assigner = _create_assigner(block, CenterState(centers, np.zeros(k), cluster_sums), assignment)
    return assigner(SCAN_ALL), cluster_sums


def create_source(rows: Any, weights: Array | None) -> Source:
    return (ArraySource if isinstance(rows, np.ndarray) else SparseSource)(rows, weights)
