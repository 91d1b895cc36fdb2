"""The colors, titles and legend that the plots share."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.lines import Line2D

from fastmix._reporting.formatting import format_percentage
from fastmix._reporting.report import FitReport
from fastmix._reporting.titles import format_label_count, format_label_titles, format_transform
from fastmix._utils.types import Array

type FigureSize = tuple[float, float]  # The width and height that suit a drawing, in inches

DARKENING_FACTOR = 0.7  # Distinguishes a group's lines and text from its points
UNASSIGNED_COLOR = (0.6, 0.6, 0.6)

# Entry 7 of tab10 is gray, which is reserved for label -1.
_TAB10_COLORS = np.delete(matplotlib.color_sequences["tab10"], 7, axis=0)
_TAB20B_COLORS = np.array(matplotlib.color_sequences["tab20b"])
LABEL_COLORS = np.concatenate([_TAB10_COLORS, _TAB20B_COLORS[::4], _TAB20B_COLORS[2::4]])


def get_colors(labels: int | Array) -> Array:
    """Return the RGB color of each label, shape (..., 3)."""
    is_unassigned = np.asarray(labels)[..., None] < 0
    return np.where(is_unassigned, UNASSIGNED_COLOR, LABEL_COLORS[labels % len(LABEL_COLORS)])


def format_title(report: FitReport, *details: str) -> str:
    """Return the estimator, its number of groups, the non-empty `details` and the transform."""
    heading = f"{report.estimator_name}: {format_label_count(report)}"
    return ", ".join(filter(None, [heading, *details, format_transform(report)]))


def draw_legend(container: Any, report: FitReport, labels: Array, **placement: Any) -> None:
    """List `labels` with their shares in an axes or a figure, unless colors would repeat."""
    if report.label_count > len(LABEL_COLORS):
        return
    titles = [*format_label_titles(report), "-1"]
    distinct_labels, counts = np.unique_counts(labels)
    entries = sorted(zip(distinct_labels, counts / len(labels), strict=True))
    container.legend(
        [
            Line2D([], [], color=tuple(get_colors(label)), marker="o", linestyle="")
            for label, _ in entries
        ],
        [f"{titles[label]} ({format_percentage(share)})" for label, share in entries],
        title=f"{report.label_noun} (share of points)",
        title_fontsize="small",
        frameon=False,
        fontsize="small",
        handletextpad=0.1,
        **placement,
    )
