"""One axes of a plot: labeled points with ellipses, or a histogram with the fitted density."""

from typing import Any

import numpy as np

from fastmix._distributions.mixture import Mixture
from fastmix._reporting.plots.style import DARKENING_FACTOR, get_colors
from fastmix._reporting.report import FitReport
from fastmix._reporting.titles import format_label_titles
from fastmix._utils.types import Array

MAX_HISTOGRAM_BINS = 120
MAX_ANNOTATED_GROUPS = 40
ELLIPSE_TAIL_MASS = 0.05
MAX_CLIPPED_FRACTION = 0.005  # Of the rows, beyond each axis limit


def draw_scatter_panel(
    axes: Any,
    report: FitReport,
    points: Array,
    labels: Array,
    centers: Array,
    covariances: Array,
    is_small: bool,
) -> int:
    """Draw `points`, shape (m, 2). Return the number of points outside the axis limits.

    `centers` and `covariances` describe the components. Unless `is_small`, groups are annotated
    and, where each is one component, have ellipses.
    """
    marker_size = np.clip(12_000 / len(points), 4, 18) / (3 if is_small else 1)
    colors = get_colors(labels)
    axes.scatter(*points.T, s=marker_size, c=colors, alpha=0.6, linewidths=0, rasterized=True)
    limits = np.array([_compute_axis_limits(values, labels) for values in points.T])
    axes.set(xlim=limits[0], ylim=limits[1])
    if not is_small:
        present_labels = np.unique(labels[labels >= 0])
        if report.component_clusters is None:
            ellipses = _compute_ellipses(report.mixture, centers, covariances)[present_labels]
            for label, ellipse in zip(present_labels, ellipses, strict=True):
                axes.plot(*ellipse, color=DARKENING_FACTOR * get_colors(label), linewidth=1.2)
        if len(present_labels) <= MAX_ANNOTATED_GROUPS:
            _annotate_groups(axes, report, points, labels, present_labels)
    return int(((points < limits[:, 0]) | (points > limits[:, 1])).any(axis=1).sum())


def draw_histogram_panel(axes: Any, values: Array, labels: Array, marginal: Mixture) -> int:
    """Draw `values`, stacked by label, and the density. Return the number outside the limits."""
    lower, upper = _compute_axis_limits(values, labels)
    edges = _compute_bin_edges(values, lower, upper)
    densities = np.zeros(len(edges) - 1)
    for label in np.unique(labels):
        baseline = densities
        counts = np.histogram(values[labels == label], edges)[0]
        densities = baseline + counts / len(values) / np.diff(edges)
        axes.stairs(
            densities, edges, baseline=baseline, fill=True, color=get_colors(label), alpha=0.7
        )
    # A narrow component needs grid points of its own.
    deviations = np.sqrt(marginal.covariance_model.get_variances())
    component_grids = marginal.means + deviations * np.linspace(-4, 4, 41)
    grid = np.union1d(np.linspace(lower, upper, 500), component_grids.clip(lower, upper))
    model_densities = np.exp(marginal.logpdf(grid[:, None]))
    axes.plot(grid, model_densities, color="black", linewidth=1)
    # The density of a component on one repeated value would otherwise dominate the y range.
    top = np.clip(model_densities.max(), densities.max(), 1.5 * densities.max())
    axes.set(xlim=(lower, upper), ylim=(0, 1.05 * top))
    return int(((values < lower) | (values > upper)).sum())


def _compute_ellipses(mixture: Mixture, centers: Array, covariances: Array) -> Array:
    """Return the vertices of each component's 95% ellipse, shape (k, 2, 100)."""
    angles = np.linspace(0, 2 * np.pi, 100)
    eigenvalues, eigenvectors = np.linalg.eigh(covariances)
    covariance_factors = eigenvectors * np.sqrt(eigenvalues.clip(0))[:, None, :]
    squared_radii = np.full(len(centers), -2 * np.log(ELLIPSE_TAIL_MASS))
    if (degrees := mixture.degrees_of_freedom) is not None:
        squared_radii = degrees * np.expm1(squared_radii / degrees)
    circles = np.sqrt(squared_radii)[:, None, None] * [np.cos(angles), np.sin(angles)]
    return centers[:, :, None] + covariance_factors @ circles


def _compute_bin_edges(values: Array, lower: float, upper: float) -> Array:
    """Return bins whose width is a multiple of the resolution of `values`, to avoid aliasing."""
    width = (upper - lower) / np.clip(2 * np.sqrt(len(values)), 10, MAX_HISTOGRAM_BINS)
    distinct_values = np.unique(values[(lower <= values) & (values <= upper)])
    is_quantized = 1 < len(distinct_values) < len(values) / 2
    resolution = np.median(np.diff(distinct_values)) if is_quantized else width
    width = resolution * np.ceil(width / resolution)
    return np.arange(distinct_values[0] - resolution / 2, upper + width, width)


def _annotate_groups(
    axes: Any, report: FitReport, points: Array, labels: Array, present_labels: Array
) -> None:
    """Write each group's title at its point nearest to its median, which is on a ring too."""
    titles, scales = format_label_titles(report), np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1)
    box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "alpha": 0.85, "linewidth": 0}
    style = {"weight": "bold", "ha": "center", "va": "center", "bbox": box}
    for label in present_labels:
        members = points[labels == label]
        offsets = (members - np.median(members, axis=0)) / scales
        position = members[np.linalg.norm(offsets, axis=1).argmin()]
        color = DARKENING_FACTOR * get_colors(label)
        axes.annotate(titles[label], position, color=color, **style)


def _compute_axis_limits(values: Array, labels: Array) -> tuple[float, float]:
    """Return limits that include all `values` except extreme outliers, and every group's median."""
    quantiles = [MAX_CLIPPED_FRACTION, 1 - MAX_CLIPPED_FRACTION]
    extents = [
        *np.quantile(values, quantiles, method="nearest"),
        *(np.median(values[labels == label]) for label in np.unique(labels[labels >= 0])),
    ]
    lower, upper = min(extents), max(extents)
    inliers = values[abs(values - (lower + upper) / 2) < upper - lower]
    lower, upper = inliers.min(initial=lower), inliers.max(initial=upper)
    margin = max(0.05 * (upper - lower), 1e-12 * abs(upper)) or 1.0
    return lower - margin, upper + margin
