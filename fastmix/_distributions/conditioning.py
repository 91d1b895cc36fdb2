"""Conditional distributions of some columns given the values of the others."""

from typing import NamedTuple

import numpy as np

from fastmix._compute.sufficient_statistics import SCATTER_DIAGONAL
from fastmix._distributions.covariance import CovarianceModel, DiagonalCovariance, FullCovariance
from fastmix._utils.types import Array


class ComponentRegressions(NamedTuple):
    """For each component, the linear regression of the remaining columns on the given ones."""

    given_means: Array  # (k, n_given)
    remaining_means: Array  # (k, n_remaining)
    slopes: Array | None  # (k, n_given, n_remaining), or None if all are zero
    residual_covariances: CovarianceModel

    def predict_means(self, values: Array) -> Array:
        """Return the conditional means (k, n, n_remaining) at the rows of `values`."""
        means = self.remaining_means[:, None]
        if self.slopes is None:
            return means.repeat(len(values), axis=1)
        return means + (values - self.given_means[:, None]) @ self.slopes


def compute_regressions(
    means: Array, covariance_model: CovarianceModel, given: Array, remaining: Array
) -> ComponentRegressions:
    """Regress the columns at the indices `remaining` on those at the indices `given`."""
    slopes, residuals = None, covariance_model.select_columns(remaining)
    if len(given) and covariance_model.scatter_type != SCATTER_DIAGONAL:
        matrices = covariance_model.to_dense()
        cross_covariances = matrices[:, given[:, None], remaining]
        slopes = np.linalg.solve(matrices[:, given[:, None], given], cross_covariances)
        schur_complements = residuals.to_dense() - cross_covariances.mT @ slopes
        residuals = FullCovariance((schur_complements + schur_complements.mT) / 2)
    return ComponentRegressions(means[:, given], means[:, remaining], slopes, residuals)


def scale_covariances(model: CovarianceModel, factors: Array) -> CovarianceModel:
    """Return each component's covariance multiplied by its entry of `factors`."""
    if model.scatter_type == SCATTER_DIAGONAL:
        return DiagonalCovariance(model.get_variances() * factors[:, None])
    return FullCovariance(model.to_dense() * factors[:, None, None])


def combine_moments(posterior: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    """Return the mean and variance (n, c) of mixtures, by the law of total variance.

    `posterior` has shape (n, k), and `means` and `variances` broadcast to (k, n, c).
    """
    mean = np.einsum("nk,knc->nc", posterior, means)
    # Unlike 0, the smallest posterior times an infinite variance is not NaN.
    posterior = np.maximum(posterior, np.finfo(float).tiny)
    return mean, np.einsum("nk,knc->nc", posterior, np.square(means - mean) + variances)
