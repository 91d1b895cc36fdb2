"""The M-step, which estimates a mixture from sufficient statistics."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fastmix._compute import covariance_prior
from fastmix._compute.covariance_prior import (
    MEAN_RESOLUTION,
    NAMED_MODELS,
    CovariancePrior,
    estimate_covariances,
)
from fastmix._compute.sufficient_statistics import (
    SCATTER_DIAGONAL,
    SCATTER_FULL,
    SCATTER_POOLED,
    SufficientStatistics,
    get_diagonals,
)
from fastmix._distributions.covariance import (
    CovarianceModel,
    DiagonalCovariance,
    FullCovariance,
    MixedCovariance,
    SphericalCovariance,
    SpikedCovariance,
    TiedCovariance,
)
from fastmix._distributions.mixture import Mixture
from fastmix._em.background import BackgroundModel
from fastmix._em.tuning import EM_TUNING, MIN_COUNT
from fastmix._utils.types import Array

_MODEL_TYPES: dict[int, Any] = {
    covariance_prior.MODEL_SPHERICAL: SphericalCovariance,
    covariance_prior.MODEL_DIAGONAL: DiagonalCovariance,
    covariance_prior.MODEL_FULL: FullCovariance,
    covariance_prior.MODEL_SPIKED: SpikedCovariance,
}


class MixtureEstimate(NamedTuple):
    mixture: Mixture
    prior_term: float = 0.0  # The negative log-prior
    penalty: float = 0.0  # All that the objective subtracts from the log-likelihood


def choose_scatter_type(covariance_type: str, column_count: int, rows_per_component: float) -> int:
    """Return the scatter from which the covariance models can be selected."""
    if covariance_type == "auto":
        low, high = EM_TUNING.dense_column_range
        has_rows = rows_per_component >= EM_TUNING.dense_rows_per_column * column_count
        is_dense = column_count <= (high if has_rows else low)
    else:
        is_dense = covariance_type in ("full", "tied")
    return SCATTER_FULL if is_dense else SCATTER_DIAGONAL


@dataclass(frozen=True, eq=False)
class MStep:
    """Estimates weights, means, covariances and background. Its inputs include the layers."""

    covariance_type: str
    prior: CovariancePrior | None  # None gives the maximum-likelihood estimate of a named type.
    ridge: float = 0.0
    background: BackgroundModel = field(default_factory=BackgroundModel)
    # Any of "weights", "means" and "covariances"
    fixed_parameters: Mapping[str, Any] = field(default_factory=dict)

    def get_scatter_type(self, mixture: Mixture) -> int:
        """Return the cheapest scatter type from which the models of `mixture` can be estimated."""
        scatter_type = mixture.covariance_model.scatter_type
        needs_unpooled = self.background.layer_count or self.fixed_parameters
        return SCATTER_FULL if scatter_type == SCATTER_POOLED and needs_unpooled else scatter_type

    def select_covariances(self, statistics: SufficientStatistics) -> Array | None:
        """Return each covariance's model and prior strength, which a run of EM holds fixed."""
        if self.prior is None:
            return None
        return estimate_covariances(self.prior, self._collect_scatter(statistics)).choices

    def estimate_mixture(
        self, statistics: SufficientStatistics, choices: Array | None
    ) -> MixtureEstimate:
        """Return the best mixture with the covariance `choices`, or with the best if None."""
        fixed = self.fixed_parameters
        means = fixed.get("means", self.background.drop_layers(statistics).means)
        if "covariances" in fixed:
            covariance_model, prior_term, penalty = fixed["covariances"], 0.0, 0.0
        else:
            covariance_model, prior_term, penalty = self._estimate_covariances(
                self._collect_scatter(statistics), choices, len(means)
            )
        counts = np.maximum(statistics.counts, MIN_COUNT)
        all_weights = counts / counts.sum()
        background = self.background.estimate_layers(statistics, all_weights)
        weights = all_weights[: len(means)]
        if "weights" in fixed:
            weights = fixed["weights"] * weights.sum()
        mixture = Mixture.from_trusted_parameters(weights, means, covariance_model, background)
        return MixtureEstimate(mixture, prior_term, penalty)

    def _collect_scatter(self, statistics: SufficientStatistics) -> SufficientStatistics:
        """Return the statistics of each distinct covariance, with the ridge added."""
        components = self.background.drop_layers(statistics)
        if "means" in self.fixed_parameters:
            components = components.recenter_scatter(self.fixed_parameters["means"])
        counts, scatter = np.maximum(components.counts, MIN_COUNT), components.scatter
        if self.covariance_type == "tied":
            counts, scatter = counts.sum(keepdims=True), scatter.sum(axis=0, keepdims=True)
            components = replace(components, means=0 * components.means[:1])
        if self.ridge:
            scatter = scatter.copy()
            get_diagonals(scatter)[...] += self.ridge * counts[:, None]
        return replace(components, counts=counts, scatter=scatter)

    def _estimate_covariances(
        self, sums: SufficientStatistics, choices: Array | None, component_count: int
    ) -> tuple[CovarianceModel, float, float]:
        if self.prior is None:
            covariances, prior_term, penalty = (sums.scatter.T / sums.counts).T, 0.0, 0.0
            choices = np.full((len(covariances), 1), NAMED_MODELS[self.covariance_type])
            column_scales = np.ones(sums.means.shape[1])
            if not sums.is_dense:  # As in scikit-learn, rounding error remains of a zero variance.
                covariances = np.maximum(covariances, MEAN_RESOLUTION * sums.means**2)
        else:
            choices, covariances, _, prior_term, penalty = estimate_covariances(
                self.prior, sums, choices
            )
            column_scales = np.sqrt(self.prior.unit_variances)
        if self.covariance_type == "tied":
            return TiedCovariance(covariances[0], component_count), prior_term, penalty
        codes, ranks = choices[:, 0].astype(int), choices[:, 2:].astype(int)
        submodels = tuple(
            _MODEL_TYPES[code].estimate_model(
                covariances[codes == code], ranks[codes == code], column_scales
            )
            for code in sorted(set(codes.tolist()))
        )
        if len(submodels) == 1:
            return submodels[0], prior_term, penalty
        return (
            MixedCovariance(submodels, codes.argsort(kind="stable").argsort()),
            prior_term,
            penalty,
        )
