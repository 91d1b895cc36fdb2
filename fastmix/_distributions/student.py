"""Student-t components as Gaussians with a random scale. Infinite degrees mean a Gaussian."""

import numpy as np
lazy from scipy import special

from fastmix._compute.scorer import Scorer
from fastmix._utils.types import Array

MAX_SQUARED_RADIUS = 1e100  # Keeps the draws of very heavy tails finite.


def draw_scale_factors(inverse_degrees: Array, rng: np.random.Generator) -> Array:
    """Return the factors that convert standard normal rows to standard Student rows."""
    factors, is_student = np.ones(len(inverse_degrees)), inverse_degrees > 0
    shapes = 0.5 / inverse_degrees[is_student]
    factors[is_student] = np.maximum(rng.standard_gamma(shapes) / shapes, 1 / MAX_SQUARED_RADIUS)
    return factors**-0.5


def compute_student_squared_radii(log_tails: Array, degrees: Array, d: int) -> Array:
    """Return the squared Mahalanobis radii outside which the log-probabilities are `log_tails`."""
    inverse_bases = special.betaincinv(degrees / 2, d / 2, np.exp(log_tails))
    return degrees * (1 / np.fmax(inverse_bases, 1 / MAX_SQUARED_RADIUS) - 1)


def compute_conditional_inflation(marginal: Scorer, values: Array) -> Array:
    """Return the factors (k, n) by which observing `values` multiplies the scale matrices.

    `marginal` is the mixture of the observed columns.
    """
    factor_indices, factors, scales = marginal.whitening
    squared_distances = np.empty((len(scales), len(values)))
    for j, factor_index in enumerate(factor_indices):
        centered = values - marginal.means[j]
        whitened = centered * scales[j] if factor_index < 0 else centered @ factors[factor_index].T
        squared_distances[j] = np.vecdot(whitened, whitened)
    inverse_degrees = marginal.inverse_degrees[:, None]
    return (1 + squared_distances * inverse_degrees) / (1 + values.shape[1] * inverse_degrees)


def compute_variance_ratios(degrees: Array) -> Array:
    """Return the variance over the squared scale, which is infinite up to 2 degrees of freedom."""
    with np.errstate(divide="ignore"):
        return 1 / np.maximum(1 - 2 / degrees, 0)
