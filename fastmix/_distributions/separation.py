"""Measures of the separation between the components of a mixture."""

from typing import Any, NamedTuple

import numpy as np

from fastmix._compute.scorer import Scorer
from fastmix._compute.sufficient_statistics import SCATTER_DIAGONAL
from fastmix._data.array import ArraySource
from fastmix._distributions.covariance import CovarianceModel
from fastmix._distributions.sampling import draw_rows
from fastmix._distributions.scoring import score_source
from fastmix._utils.types import Array

MIN_MEDIAN_TO_MEAN_RATIO = 0.4  # A lower bound for the squared norm of a centered Gaussian
MAX_NEWTON_ITERATIONS = 30
# The total draw count, its limit in values, and the minimum per component
STUDENT_DRAW_COUNT, MAX_STUDENT_DRAW_VALUES, MIN_STUDENT_DRAWS = 1 << 16, 1 << 22, 256


class Separation(NamedTuple):
    """The result of `Mixture.separation`. It describes the data only if the model is true.

    Attributes
    ----------
    median_radii : ndarray of shape (k,)
        The radius of the ball around each mean that contains half of its component.
    sigma_max : ndarray of shape (k,)
        Each component's largest standard deviation in any direction, or its largest scale.
    t : float
        The largest t for which the paper's Definition 3 holds. Its lemmas need t >= 1.
    overlap : ndarray of shape (k, k)
        Bhattacharyya coefficients: 0 for disjoint and 1 for identical components.
    error_bound : float
        An upper bound on the expected fraction of wrong labels.

    Examples
    --------
    >>> fastmix.Mixture([0.5, 0.5], [[0], [4]], [1, 4]).separation().sigma_max
    array([1., 2.])
    """

    median_radii: Array
    sigma_max: Array
    t: float
    overlap: Array
    error_bound: float


def compute_separation(
    weights: Array, means: Array, covariance_model: CovarianceModel
) -> Separation:
    """Compute the separation measures over all pairs of Gaussians."""
    is_axis_aligned = covariance_model.scatter_type == SCATTER_DIAGONAL
    eigenvalues = _compute_spectra(covariance_model)
    covariances = eigenvalues if is_axis_aligned else covariance_model.to_dense()
    radii = np.array([compute_median_radius(spectrum) for spectrum in eigenvalues])
    sigmas = np.sqrt(eigenvalues.max(axis=1))
    log_determinants = -2 * np.log(covariance_model.whitening.scales).sum(axis=1)
    overlap = np.eye(len(means))
    for i in range(1, len(means)):
        differences = means[:i] - means[i]
        pooled = (covariances[:i] + covariances[i]) / 2
        if is_axis_aligned:
            weighted_differences = differences / pooled
            pooled_log_determinants = np.log(pooled).sum(axis=1)
        else:
            weighted_differences = np.linalg.solve(pooled, differences[:, :, None])[:, :, 0]
            pooled_log_determinants = np.linalg.slogdet(pooled)[1]
        bhattacharyya_distances = (
            (differences * weighted_differences).sum(1) / 8
            + pooled_log_determinants / 2
            - (log_determinants[:i] + log_determinants[i]) / 4
        )
        overlap[i, :i] = overlap[:i, i] = np.exp(-bhattacharyya_distances.clip(0))
    return _summarize_separation(weights, means, radii, sigmas, overlap)


def estimate_student_separation(scorer: Scorer, covariance_model: CovarianceModel) -> Separation:
    """Estimate the measures of Student components, which have no closed form, from fixed draws."""
    (k, d), rng = scorer.means.shape, np.random.default_rng(0)
    draw_count = max(MIN_STUDENT_DRAWS, min(STUDENT_DRAW_COUNT, MAX_STUDENT_DRAW_VALUES // d) // k)
    uniform = Scorer(np.full(k, 1 / k), scorer.means, scorer.whitening, scorer.degrees_of_freedom)
    radii, products = np.empty(k), np.zeros((k, k))
    for j in range(k):
        X = draw_rows(uniform, np.full(draw_count, j), rng, np.empty((draw_count, d)))
        radii[j] = np.median(np.linalg.norm(X - scorer.means[j], axis=1))
        # Over draws from all components, the mean of √(posterior i · posterior j) is overlap / k.
        roots = np.sqrt(score_source(uniform, k, ArraySource(X), ("posterior",))[0])
        products += roots.T @ roots
    norms = np.sqrt(products.diagonal())
    overlap = np.minimum(products / norms / norms[:, None], 1)
    sigmas = np.sqrt(_compute_spectra(covariance_model).max(axis=1))
    return _summarize_separation(scorer.weights, scorer.means, radii, sigmas, overlap)


def _compute_spectra(covariance_model: CovarianceModel) -> Array:
    if covariance_model.scatter_type == SCATTER_DIAGONAL:
        return covariance_model.get_variances()
    return np.linalg.eigvalsh(covariance_model.to_dense()).clip(0)


def _summarize_separation(
    weights: Array, means: Array, radii: Array, sigmas: Array, overlap: Array
) -> Separation:
    t = np.inf
    for i in range(1, len(means)):
        differences = means[:i] - means[i]
        # Definition 3 is a t² + b t <= c.
        a = 100 * (sigmas[:i] ** 2 + sigmas[i] ** 2)
        b = 500 * (radii[:i] + radii[i]) * (sigmas[:i] + sigmas[i])
        c = (differences**2).sum(axis=1) + abs(radii[:i] ** 2 - radii[i] ** 2)
        t = min(t, (2 * c / b / (1 + np.sqrt(1 + 4 * (a / b) * (c / b)))).min())
    priors = weights / weights.sum()
    error_bound = (np.sqrt(np.outer(priors, priors)) * np.tril(overlap, -1)).sum()
    return Separation(radii, sigmas, float(t), overlap, float(min(error_bound, 1 - priors.max())))


def compute_median_radius(eigenvalues: Array) -> float:
    """Return the median norm of a centered Gaussian whose covariance has these eigenvalues."""
    coefficients = eigenvalues / eigenvalues.sum()
    skewness_estimate = 1 - 2 / 3 * (coefficients**3).sum() / (coefficients**2).sum()
    median = max(skewness_estimate, MIN_MEDIAN_TO_MEAN_RATIO)
    for _ in range(MAX_NEWTON_ITERATIONS):
        cdf, density = _compute_quadratic_form_cdf(median, coefficients)
        median += (step := (0.5 - cdf) / density)
        if abs(step) < 1e-6:  # Convergence is quadratic, so the remaining error is about step².
            break
    return float(np.sqrt(median * eigenvalues.sum()))


def _compute_quadratic_form_cdf(x: float, coefficients: Array) -> tuple[float, float]:
    """Return P(Σ coefficients · z² <= x) and its density, for standard normal z.

    The Laplace transform is inverted along a hyperbola that crosses the real axis at the saddle
    point. There the integrand is smooth and unimodal, so the trapezoid rule converges
    geometrically.
    """
    saddle = 0.5 / x
    for _ in range(MAX_NEWTON_ITERATIONS):  # The derivative is concave, so the iterates increase.
        terms = coefficients / (1 + 2 * saddle * coefficients)
        curvature: Any = 2 * terms @ terms + saddle**-2
        saddle += (step := (terms.sum() + 1 / saddle - x) / curvature)
        if step < 1e-2 * saddle:
            break
    spacing, angle, width = 0.1, 0.4, curvature**-0.5
    nodes = spacing * np.arange(70) + 1j * angle
    contour = saddle + width * (np.sin(angle) + 1j * np.sinh(nodes))
    log_transform = -0.5 * np.log1p(2 * contour[:, None] * coefficients).sum(axis=1)
    integrand = np.exp(contour * x + log_transform) * np.cosh(nodes) * (width * spacing / np.pi)
    integrand[0] /= 2
    return (integrand / contour).sum().real, integrand.sum().real
