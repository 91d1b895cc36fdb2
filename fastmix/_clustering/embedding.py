"""A sample of a mixture's rows, in coordinates that do not depend on the units of the columns."""

from typing import NamedTuple

import numpy as np

from fastmix._data.sampling import WeightedSample
from fastmix._distributions.mixture import Mixture
from fastmix._utils.types import Array

MAX_DIMENSIONS = 256  # Bounds the cost of the dense covariances
# The squared scale of a direction in which the means do not differ, against 1 + this value for
# one that separates them (epsilon of Hastie and Tibshirani, 1996)
MIN_DIRECTION_WEIGHT = 0.08
# A component's variance counts in the pooled covariance up to this multiple of the 90% quantile.
MAX_VARIANCE_RATIO = 100
# A rare component is represented by this many rows, if the data have them: more than the
# neighbors of a row, so that an isolated component is isolated in the graph too.
MIN_COMPONENT_ROWS = 20


class Embedding(NamedTuple):
    """Rows and components, with the most discriminative coordinate first."""

    X: Array  # (n, p)
    weights: Array  # (n,) the number of observations that each row represents
    labels: Array  # (n,) the component of each row; each component has at least one row.
    means: Array  # (k, p)
    covariances: Array  # (k, p, p)
    pooled_variances: Array  # (p,) the diagonal of the pooled covariance, which is diagonal


def embed_sample(mixture: Mixture, sample: WeightedSample, rng: np.random.Generator) -> Embedding:
    """Whiten by the pooled covariance, and shrink the directions in which the means agree."""
    X, weights, labels = _complete_sample(mixture, sample, rng)
    variances = mixture.covariance_model.get_variances()
    reference_variances = np.quantile(
        variances, 0.9, 0, weights=mixture.weights, method="inverted_cdf"
    )
    ratios = (variances / reference_variances).max(1)
    pooling_weights = mixture.weights / np.maximum(ratios / MAX_VARIANCE_RATIO, 1)
    origin = mixture.means[mixture.weights.argmax()]
    means = mixture.means - origin
    basis = _choose_basis(means, np.sqrt(pooling_weights @ variances), rng)
    covariances = _project_covariances(mixture, basis)

    eigenvalues, axes = np.linalg.eigh(np.tensordot(pooling_weights, covariances, 1))
    whitening = axes / np.sqrt(np.maximum(eigenvalues, 1e-12 * eigenvalues[-1]))
    offsets = (means - mixture.weights @ means / mixture.weights.sum()) @ basis @ whitening
    _, deviations, directions = np.linalg.svd(offsets * np.sqrt(mixture.weights)[:, None])
    direction_weights = np.full(len(directions), MIN_DIRECTION_WEIGHT)
    direction_weights[: len(deviations)] += 1 - 1 / (1 + deviations**2)
    transform = whitening @ directions.T * np.sqrt(direction_weights)
    projection, covariances = basis @ transform, transform.T @ covariances @ transform
    return Embedding(
        (X - origin) @ projection,
        weights,
        labels,
        means @ projection,
        covariances,
        direction_weights,
    )


def _complete_sample(
    mixture: Mixture, sample: WeightedSample, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Return rows, weights and labels, with draws for missing values and for rare components."""
    labels = mixture.predict(sample.X)
    weights: Array = np.ones(len(labels)) if sample.weights is None else sample.weights
    is_assigned = labels >= 0
    X, weights, labels = sample.X[is_assigned], weights[is_assigned], labels[is_assigned]
    is_incomplete = np.isnan(X).any(1)
    for label in np.unique(labels[is_incomplete]):
        # Conditional means would form point masses. Conditioning a draw gives a conditional draw.
        component = _extract_component(mixture, label)
        rows = is_incomplete & (labels == label)
        residuals = component.sample(rows.sum(), rng)[0] - component.means
        X[rows] = component.impute(X[rows] - residuals) + residuals

    k = len(mixture.weights)
    draw_counts = (np.bincount(labels, minlength=k) == 0).astype(int)
    if not sample.is_complete:
        target_counts = np.minimum(mixture.weights * sample.row_count, MIN_COMPONENT_ROWS)
        shortfalls = np.round(target_counts - np.bincount(labels, weights, k))
        draw_counts = np.maximum(draw_counts, shortfalls.astype(int))
    draws = [
        _extract_component(mixture, label).sample(count, rng)[0]
        for label, count in enumerate(draw_counts.tolist())
        if count
    ]
    labels = np.r_[labels, np.repeat(np.arange(k), draw_counts)]
    return np.vstack([X, *draws]), np.r_[weights, np.ones(draw_counts.sum())], labels


def _extract_component(mixture: Mixture, label: int) -> Mixture:
    indices = np.array([label])
    covariance_model = mixture.covariance_model.select_components(indices)
    return Mixture.from_trusted_parameters(np.ones(1), mixture.means[indices], covariance_model)


def _choose_basis(means: Array, scales: Array, rng: np.random.Generator) -> Array:
    """Return a (d, p) map to standardized coordinates that keep the span of the means."""
    if len(scales) <= MAX_DIMENSIONS:
        return np.diag(1 / scales)
    directions = np.r_[means / scales, rng.standard_normal((MAX_DIMENSIONS, len(scales)))]
    return np.linalg.qr(directions[:MAX_DIMENSIONS].T)[0] / scales[:, None]


def _project_covariances(mixture: Mixture, basis: Array) -> Array:
    """Return `basis.T @ covariance @ basis` for each component, without a dense covariance."""
    scorer = mixture.scorer
    factor_indices, _, scales = scorer.whitening
    roots = (
        basis / scales[label, :, None] if index < 0 else scorer.cholesky_factors[index].T @ basis
        for label, index in enumerate(factor_indices[: len(mixture.weights)])
    )
    return np.array([root.T @ root for root in roots])
