"""The E-step for partly labelled rows, under a mixture whose components each belong to a class."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from fastmix._compute.scorer import Scorer
from fastmix._compute.sufficient_statistics import SufficientStatistics
from fastmix._data.base import Block, Source
from fastmix._data.distinct_rows import WeightedRows
from fastmix._distributions.mixture import Mixture
from fastmix._utils.types import Array


class LabelledSource(NamedTuple):
    """The labelled rows of a source."""

    source: Source
    class_indices: Array  # (n,) negative for the rows to omit
    unit_weights: Array  # For each class, the weight of one observation


class ClassEStep(NamedTuple):
    """Scores a labelled row under the components of its class, and an unlabelled row under all."""

    component_classes: Array  # (k,) ascending
    labelled: Sequence[WeightedRows] | LabelledSource  # A sequence has the rows of each class.
    unlabelled: WeightedRows | None = None

    def compute_statistics(self, mixture: Mixture, scatter_type: int) -> SufficientStatistics:
        """Return the statistics under `mixture`. `scatter_type` must not be pooled."""
        scorers = [
            mixture.select_components(np.flatnonzero(self.component_classes == index)).scorer
            for index in range(self.component_classes[-1] + 1)
        ]
        if isinstance(self.labelled, LabelledSource):
            source, class_indices, unit_weights = self.labelled
            process_block = partial(
                _compute_block_statistics, scorers, scatter_type, class_indices, unit_weights
            )
            statistics = reduce(add, source.map_blocks(process_block))
        else:
            statistics = _compute_class_statistics(scorers, scatter_type, self.labelled)
        if self.unlabelled is None:
            return statistics
        return statistics + mixture.scorer.run_pass(*self.unlabelled, scatter_type)


def group_by_class(class_indices: Array, class_count: int) -> list[Array]:
    """Return the ascending row indices of each class."""
    keys = class_indices.astype(np.min_scalar_type(-class_count - 1))  # Allows a radix sort.
    order = keys.argsort(kind="stable")
    return np.split(order, keys[order].searchsorted(np.arange(class_count)))[1:]


def _compute_block_statistics(
    scorers: list[Scorer],
    scatter_type: int,
    class_indices: Array,
    unit_weights: Array,
    block: Block,
) -> SufficientStatistics:
    weights = np.ones(len(block.X)) if block.weights is None else block.weights
    groups = group_by_class(class_indices[block.span], len(scorers))
    class_rows = [
        WeightedRows(block.X.take(rows, axis=0), weights[rows] / unit_weight)
        if len(rows)
        else WeightedRows(block.X[:1], np.zeros(1))  # A pass needs at least one row.
        for rows, unit_weight in zip(groups, unit_weights, strict=True)
    ]
    return _compute_class_statistics(scorers, scatter_type, class_rows)


def _compute_class_statistics(
    scorers: list[Scorer], scatter_type: int, class_rows: Sequence[WeightedRows]
) -> SufficientStatistics:
    parts = [
        scorer.run_pass(*rows, scatter_type)
        for scorer, rows in zip(scorers, class_rows, strict=True)
    ]
    log_likelihood = sum(part.log_likelihood for part in parts)
    return replace(SufficientStatistics.concatenate(*parts), log_likelihood=log_likelihood)
