"""The conjugate prior of the covariances, and the wrapper of the kernel that estimates them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastmix._compute.em_pass import FLOAT64
from fastmix._compute.sufficient_statistics import SufficientStatistics
from fastmix._kernels import covariance
from fastmix._kernels.covariance import (
    CHOICE_SIZE,
    MEAN_RESOLUTION,
    MODEL_DIAGONAL,
    MODEL_FULL,
    MODEL_SPHERICAL,
    MODEL_SPIKED,
    MODEL_UNSELECTED,
    OPTIMISM_FACTOR,
    CovarianceJob,
    PackedPrior,
)
from fastmix._runtime.launch import Workload, run_kernel
from fastmix._utils.types import Array

__all__ = [
    "MEAN_RESOLUTION",
    "MODEL_DIAGONAL",
    "MODEL_FULL",
    "MODEL_SPHERICAL",
    "MODEL_SPIKED",
    "OPTIMISM_FACTOR",
]

NAMED_MODELS = {
    "spherical": MODEL_SPHERICAL,
    "diag": MODEL_DIAGONAL,
    "full": MODEL_FULL,
    "tied": MODEL_FULL,
}


@dataclass(frozen=True, eq=False)
class CovariancePrior:
    """With the covariance type, this defines the objective that every stage of a fit maximizes."""

    covariance_type: str
    scale: Array  # (d, d), or (d,) if only axis-aligned models are considered
    variance_floor: Array  # (d,)
    row_count: float  # From which `scale` was estimated
    # If given, "auto" considers only spheres of this shape, with or without spikes.
    isotropic_variances: Array | None = None

    @property
    def is_dense(self) -> bool:
        return self.scale.ndim == 2

    @cached_property
    def scale_variances(self) -> Array:
        return self.scale.diagonal().copy() if self.is_dense else self.scale

    @cached_property
    def unit_variances(self) -> Array:
        """The shape of a sphere: "auto" measures each column in its within-component deviation."""
        if self.isotropic_variances is not None:
            return self.isotropic_variances
        is_named = self.covariance_type == "spherical"
        return np.ones(len(self.scale)) if is_named else self.scale_variances

    @cached_property
    def packed(self) -> PackedPrior:
        variances, units = self.scale_variances, self.unit_variances
        log_determinants = np.full(MODEL_SPIKED + 1, np.log(variances).sum())
        log_determinants[MODEL_SPHERICAL] = np.log(units * (variances / units).mean()).sum()
        if self.is_dense:
            deviations = np.sqrt(variances)
            correlations = self.scale / deviations / deviations[:, None]
            log_determinants[MODEL_FULL] += np.linalg.slogdet(correlations)[1]
        return PackedPrior(
            d=len(variances),
            is_dense=int(self.is_dense),
            models=sum(1 << model for model in self._list_models()),
            scale=self.scale,
            scale_variances=variances,
            scale_log_determinants=log_determinants,
            unit_variances=units,
            variance_floor=self.variance_floor,
            row_count=self.row_count,
        )

    @cached_property
    def diagonal(self) -> CovariancePrior:
        """The same prior, for statistics that hold only the diagonals of their scatter."""
        return replace(self, scale=self.scale_variances)

    def _list_models(self) -> list[int]:
        if self.covariance_type != "auto":
            return [NAMED_MODELS[self.covariance_type]]
        models = [MODEL_SPHERICAL, MODEL_SPIKED]
        if self.isotropic_variances is None:
            models += [MODEL_DIAGONAL, MODEL_FULL]
        return [model for model in models if self.is_dense or model < MODEL_FULL]


class CovarianceEstimates(NamedTuple):
    choices: Array  # (k, CHOICE_SIZE) each component's model, prior strength and spike ranks
    covariances: Array  # With the shape of the scatter
    costs: Array  # (k,) the negative objective, less the terms in the weights and the constants
    prior_term: float  # The negative log-prior
    penalty: float  # All that the objective subtracts from the log-likelihood


def create_unselected_choices(component_count: int) -> Array:
    choices = np.zeros((component_count, CHOICE_SIZE))
    choices[:, 0] = MODEL_UNSELECTED
    return choices


def estimate_update_cost(prior: CovariancePrior) -> float:
    """Return the cost of one covariance estimate, in multiply-adds of the vectorized kernels."""
    d = len(prior.scale)
    return 2000 + 600 * d + (4 * d**3 + 100 * d * d) * prior.is_dense


def estimate_covariances(
    prior: CovariancePrior, statistics: SufficientStatistics, choices: Array | None = None
) -> CovarianceEstimates:
    """Return the MAP covariances for `choices`, or for the best choices if that is None.

    A choice under which its component collapses is replaced in place.
    """
    prior = prior if statistics.is_dense else prior.diagonal
    k, d = statistics.means.shape
    cost = estimate_update_cost(prior) * (6 if choices is None else 1)
    choices = create_unselected_choices(k) if choices is None else choices
    if not prior.is_dense:  # A dense model that collapsed has left only diagonal statistics.
        choices[choices[:, 0] >= MODEL_FULL, 0] = MODEL_UNSELECTED
    results, covariances = np.empty((k, 3)), np.zeros(statistics.scatter.shape)
    job = CovarianceJob(
        prior.packed,
        np.maximum(statistics.counts, 1e-12),
        np.ascontiguousarray(statistics.means),
        np.ascontiguousarray(statistics.scatter),
        choices,
        results,
        covariances,
    )
    n_doubles = covariance.count_covariance_scratch(d, prior.is_dense)
    run_kernel(
        covariance.estimate_covariances, job, FLOAT64, Workload(k, cost, n_doubles=n_doubles)
    )
    _, prior_term, penalty = results.sum(axis=0).tolist()
    return CovarianceEstimates(choices, covariances, results[:, 0], prior_term, penalty)
