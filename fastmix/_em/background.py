"""Estimation of the background layers, which model outliers when noise=True."""

from typing import NamedTuple, Self

import numpy as np

from fastmix._compute.sufficient_statistics import (
    SCATTER_DIAGONAL,
    SCATTER_FULL,
    SufficientStatistics,
    get_diagonals,
)
from fastmix._data.column_statistics import ColumnStatistics
from fastmix._distributions.mixture import Background
from fastmix._em.tuning import EM_TUNING, MIN_COUNT
from fastmix._utils.types import Array


class BackgroundModel(NamedTuple):
    """Broad diagonal Gaussians with a fixed center. Their statistics follow the components'."""

    initial: Background | None = None  # Also the prior; None for a mixture with no background

    @classmethod
    def from_column_statistics(cls, columns: ColumnStatistics) -> Self:
        outer_deviations = np.maximum(4 * columns.scales, columns.max_deviations)
        deviations = np.array([2 * columns.scales, outer_deviations])
        weights = np.array(EM_TUNING.initial_background_weights)
        return cls(Background(weights, columns.centers, deviations**2))

    @property
    def layer_count(self) -> int:
        return 0 if self.initial is None else len(self.initial.weights)

    def translate(self, offset: Array) -> Self:
        """Return the background of the rows plus `offset`."""
        return self._replace(
            initial=self.initial and self.initial._replace(center=self.initial.center + offset)
        )

    def drop_layers(self, statistics: SufficientStatistics) -> SufficientStatistics:
        """Return the statistics of the components alone."""
        return statistics if self.initial is None else statistics[: -self.layer_count]

    def append_layers(
        self, components: SufficientStatistics, previous: SufficientStatistics | None = None
    ) -> SufficientStatistics:
        """Return `components` followed by the layers of `previous`, or by the initial layers."""
        if self.initial is None:
            return components
        if previous is not None:
            return SufficientStatistics.concatenate(components, previous[-self.layer_count :])
        weights, center, variances = self.initial
        counts = weights * components.counts.sum()
        scatter, scatter_type = variances * counts[:, None], SCATTER_DIAGONAL
        if components.is_dense:
            scatter, scatter_type = scatter[:, :, None] * np.eye(len(center)), SCATTER_FULL
        means = np.tile(center, (self.layer_count, 1))
        layers = SufficientStatistics(counts, means, scatter, scatter_type)
        return SufficientStatistics.concatenate(components, layers)

    def compute_costs(self, components: SufficientStatistics) -> Array:
        """Return each component's cost as a layer, or infinity if its variance is too small.

        The costs are comparable with those of `estimate_covariances`, less count · log(count).
        """
        assert self.initial is not None
        inner_variances = self.initial.variances[0]
        counts = np.maximum(components.counts, MIN_COUNT)
        scatter = components.recenter_scatter(self.initial.center).scatter
        variances = get_diagonals(scatter) / counts[:, None]
        log_determinants = np.log(np.maximum(variances, inner_variances / 2)).sum(axis=1)
        is_broad = (get_diagonals(components.scatter) / inner_variances).mean(axis=1) > counts / 2
        return np.where(is_broad, counts * (log_determinants / 2 - np.log(counts)), np.inf)

    def absorb_components(
        self, statistics: SufficientStatistics, component_indices: list[int]
    ) -> SufficientStatistics:
        """Add each listed component that is broad enough to the layer with the smallest count."""
        if self.initial is None:
            return statistics
        for j in component_indices:
            if self.compute_costs(statistics[[j]]) < np.inf:
                counts = statistics.counts
                layer_index = len(counts) - 1 - counts[::-1][: self.layer_count].argmin()
                layer = statistics[[layer_index]] + statistics[[j]]
                statistics = SufficientStatistics.concatenate(
                    statistics[:layer_index], layer, statistics[layer_index + 1 :]
                )
        return statistics

    def estimate_layers(
        self, statistics: SufficientStatistics, weights: Array
    ) -> Background | None:
        """Return the background, given the statistics and weights of components and layers."""
        if self.initial is None:
            return None
        _, center, prior_variances = self.initial
        layers = statistics[-self.layer_count :]
        squares = get_diagonals(layers.recenter_scatter(center).scatter) + prior_variances
        # The lower bound prevents a layer from contracting onto a cluster.
        variances = np.maximum(squares / (layers.counts[:, None] + 1), prior_variances[0] / 2)
        return Background(np.maximum(weights[-self.layer_count :], MIN_COUNT), center, variances)
