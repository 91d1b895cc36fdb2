"""Empirical Bayes: the scale of the covariance prior is the pooled covariance of a first fit."""

from dataclasses import replace

import numpy as np

from fastmix._compute.covariance_prior import CovariancePrior
from fastmix._compute.sufficient_statistics import (
    SCATTER_POOLED,
    SufficientStatistics,
    get_diagonals,
)
from fastmix._data.column_statistics import ColumnStatistics
from fastmix._em.tuning import EM_TUNING
from fastmix._utils.types import Array


def create_initial_prior(
    covariance_type: str, is_dense: bool, columns: ColumnStatistics, row_count: float
) -> CovariancePrior:
    """Return a prior whose scale is that of the columns, for use before any fit exists."""
    variances = np.maximum(columns.scales**2, columns.variance_floor)
    scale = np.diag(variances) if is_dense else variances
    return CovariancePrior(covariance_type, scale, columns.variance_floor, row_count)


def adapt_to_sparse_columns(
    prior: CovariancePrior, X: Array, columns: ColumnStatistics
) -> CovariancePrior:
    """Return `prior`, with isotropic models if one value fills most of many columns of `X`.

    With a variance for each column, components would then form around chance patterns of zeros,
    as in pixels or word counts, and not around clusters.
    """
    min_count = max(EM_TUNING.min_sparse_columns, EM_TUNING.min_sparse_fraction * X.shape[1])
    if prior.covariance_type != "auto" or X.shape[1] < min_count:
        return prior
    is_sparse = (X[:256] == columns.centers).mean(axis=0) > 0.5
    if np.count_nonzero(is_sparse & (columns.resolutions > 0)) < min_count:
        return prior
    extents = columns.max_deviations
    extents = np.where(extents > 0, extents, np.median(extents[extents > 0]))
    return replace(prior, isotropic_variances=extents**2)


def estimate_prior(initial: CovariancePrior, components: SufficientStatistics) -> CovariancePrior:
    """Return `initial` with the mean shape and the median size of `components` as its scale.

    Pooling shapes and sizes separately keeps one broad component from dominating the scale.
    """
    counts, scatter, units = components.counts, components.scatter, initial.scale_variances
    # A single component gets its own sample covariance, so that the prior leaves it alone.
    degrees_of_freedom = np.maximum(counts - 1 + 1 / len(counts), 0)
    if components.scatter_type == SCATTER_POOLED:
        degrees_of_freedom = degrees_of_freedom.sum(keepdims=True)
    relative_floor = initial.variance_floor / units
    sizes = (get_diagonals(scatter) / units).mean(axis=1) / np.maximum(degrees_of_freedom, 0.5)
    # A point mass has no shape.
    indices = np.flatnonzero((sizes > relative_floor.min()) & (degrees_of_freedom > 0.75))
    if len(indices) == 0:
        return initial
    indices = indices[sizes[indices].argsort()]
    cumulative = degrees_of_freedom[indices].cumsum()
    median_size, row_count = (
        sizes[indices[cumulative.searchsorted(cumulative[-1] / 2)]],
        cumulative[-1],
    )
    scale = (scatter[indices].T @ (median_size / sizes[indices] / (row_count + 1))).T
    variances = get_diagonals(scale[None])[0] + median_size * units / (row_count + 1)
    variances = np.maximum(variances, initial.variance_floor)
    if initial.is_dense and components.is_dense:
        scale *= row_count / (row_count + len(units))  # Shrinks the correlations, as d rows would.
        np.fill_diagonal(scale, variances)
    else:
        scale = np.diag(variances) if initial.is_dense else variances
    return replace(initial, scale=np.ascontiguousarray(scale), row_count=counts.sum())
