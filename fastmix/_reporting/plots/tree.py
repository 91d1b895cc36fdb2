"""The merge tree: a dendrogram of the components."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
lazy from scipy.cluster import hierarchy
lazy from scipy.spatial import distance

from fastmix._reporting.formatting import format_percentage
from fastmix._reporting.plots.style import DARKENING_FACTOR, FigureSize, format_title, get_colors
from fastmix._reporting.report import FitReport
from fastmix._reporting.titles import format_label_titles
from fastmix._utils.types import Array

MAX_COMPONENTS = 200  # Each needs a line of text.
LEAF_HEIGHT_INCHES = 0.19


def draw_tree(figure: Any, report: FitReport) -> FigureSize:
    """Draw the components from top to bottom. A branch within one group has that group's color."""
    k, labels = report.component_count, report.component_labels
    if k > MAX_COMPONENTS:
        raise ValueError(f"A tree shows at most {MAX_COMPONENTS} components, not {k:,}.")
    linkage = _link_component_means(report) if report.linkage is None else report.linkage
    leaf_order = hierarchy.leaves_list(linkage) if k > 1 else np.zeros(1, int)

    # Nodes are numbered as in SciPy: the k leaves, then one node per merge.
    positions, heights = list(np.argsort(leaf_order)), [*np.zeros(k), *linkage[:, 2]]
    node_labels, branches, branch_labels = list(labels), [], []
    for parent, (left, right) in enumerate(linkage[:, :2].astype(int), k):
        positions.append((positions[left] + positions[right]) / 2)
        node_labels.append(node_labels[left] if node_labels[left] == node_labels[right] else -1)
        for child in left, right:
            corner = heights[parent], positions[child]
            ends = (heights[child], positions[child]), (heights[parent], positions[parent])
            branches.append([ends[0], corner, ends[1]])
            branch_labels.append(node_labels[parent])

    axes = figure.subplots()
    axes.add_collection(LineCollection(branches, colors=get_colors(np.array(branch_labels, int))))
    axes.scatter(np.zeros(k), positions[:k], c=get_colors(labels), s=18, zorder=3, clip_on=False)
    axes.set_yticks(range(k), _format_leaf_titles(report, leaf_order), fontsize="small")
    for tick_label, label in zip(axes.get_yticklabels(), labels[leaf_order], strict=True):
        tick_label.set_color(DARKENING_FACTOR * get_colors(label))
    axes.set(xlim=(0, None), ylim=(k - 0.5, -0.5))
    axes.set_xlabel(
        "distance between means, in standard deviations (average linkage)"
        if report.linkage is None
        else "merge height"
    )
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_title(format_title(report, "merge tree"), fontsize="medium")
    return 7.0, max(k * LEAF_HEIGHT_INCHES + 1, 3)


def _link_component_means(report: FitReport) -> Array:
    """Return a tree for an estimator that has none, from the standardized component means."""
    mixture = report.mixture
    if report.component_count == 1:
        return np.empty((0, 4))
    pooled_variances = np.average(mixture.covariance_model.get_variances(), 0, mixture.weights)
    distances = distance.pdist(mixture.means, "seuclidean", V=pooled_variances)
    return hierarchy.linkage(distances, "average")


def _format_leaf_titles(report: FitReport, component_indices: Array) -> list[str]:
    label_titles, titles = format_label_titles(report), []
    for j in component_indices:
        title = f"{report.label_noun} {label_titles[report.component_labels[j]]}"
        if report.component_clusters is not None:
            title += f", component {j}"
        titles.append(f"{title} ({format_percentage(report.mixture.weights[j])})")
    return titles
