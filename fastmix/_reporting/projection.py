"""The two-dimensional linear projection that best discriminates the groups of a fit."""

from typing import NamedTuple

import numpy as np

from fastmix._reporting.groups import compute_group_statistics, compute_weight_fractions
from fastmix._reporting.report import FitReport
from fastmix._utils.types import Array

# Only the most discriminative columns are projected, which bounds the cost of dense covariances.
MAX_PROJECTED_COLUMNS = 512
MAX_COVARIANCE_VALUES = 1 << 23

# Among equally discriminative directions, as for k = 1, prefer those of highest variance.
VARIANCE_TIE_BREAK_WEIGHT = 1e-8


class Projection(NamedTuple):
    """An affine map from m of the d columns to two dimensions."""

    column_indices: Array  # (m,)
    origin: Array  # (m,)
    axes: Array  # (m, 2)
    loadings: Array  # (m, 2) `axes` for columns scaled to unit within-group variance
    covariances: Array  # (k, 2, 2) of the projected components

    def project_rows(self, X: Array) -> Array:
        """Map rows of shape (n, d) to points of shape (n, 2)."""
        return (X[:, self.column_indices] - self.origin) @ self.axes


def compute_discriminative_projection(report: FitReport) -> Projection:
    """Return Fisher's discriminants, with a term for unequal covariances as in Cook's SAVE."""
    groups, labels = compute_group_statistics(report), report.component_labels
    max_columns = np.clip(np.sqrt(MAX_COVARIANCE_VALUES / len(labels)), 2, MAX_PROJECTED_COLUMNS)
    column_indices = np.sort(groups.rank_columns()[: int(max_columns)])
    marginal = report.mixture.marginal(column_indices)
    weights, means = groups.weights / groups.weights.sum(), groups.means[:, column_indices]
    origin, offsets = weights @ means, marginal.means - means[labels]
    second_moments = marginal.covariances + offsets[:, :, None] * offsets[:, None, :]
    fractions = compute_weight_fractions(report.mixture.weights, labels)
    covariances = np.zeros((len(weights), *second_moments.shape[1:]))
    np.add.at(covariances, labels, fractions[:, None, None] * second_moments)

    pooled_covariance = np.tensordot(weights, covariances, 1)
    deviations = np.sqrt(pooled_covariance.diagonal())
    eigenvalues, eigenvectors = np.linalg.eigh(pooled_covariance / np.outer(deviations, deviations))
    whitening = eigenvectors / np.sqrt(eigenvalues.clip(1e-12)) / deviations[:, None]

    # To second order, the two terms sum each group's divergence from the pooled Gaussian.
    mean_differences = (means - origin) @ whitening
    covariance_differences = whitening.T @ covariances @ whitening - np.eye(len(column_indices))
    contrast = (
        mean_differences.T * weights @ mean_differences
        + np.tensordot(weights, covariance_differences @ covariance_differences, 1) / 2
    )
    contrast += np.diag(VARIANCE_TIE_BREAK_WEIGHT * eigenvalues)
    axes = whitening @ np.linalg.eigh(contrast)[1][:, :-3:-1]
    loadings = axes * deviations[:, None]
    signs = np.sign(loadings[abs(loadings).argmax(axis=0), [0, 1]])
    axes, loadings = axes * signs, loadings * signs
    return Projection(column_indices, origin, axes, loadings, axes.T @ marginal.covariances @ axes)
