"""The heat map of group means."""

from typing import Any

import numpy as np

from fastmix._reporting.formatting import format_number, format_percentage
from fastmix._reporting.groups import compute_group_statistics, select_listed_labels
from fastmix._reporting.plots.style import FigureSize, format_title
from fastmix._reporting.report import FitReport
from fastmix._reporting.titles import format_column_titles, format_label_titles

MAX_GROUPS = 50
MAX_DEFAULT_COLUMNS = 40
COLOR_LIMIT = 2.5  # In standard deviations; a rare, distant group would otherwise fade the rest.
MIN_DARK_SCORE = 1.5  # Cells beyond this score need white text.
CELL_HEIGHT_INCHES = 0.3
CHARACTER_WIDTH_INCHES = 0.075


def draw_heatmap(figure: Any, report: FitReport, column_indices: list[int]) -> FigureSize:
    """Color each group's mean by its standard score, and print it in the column's own unit."""
    groups = compute_group_statistics(report)
    labels = select_listed_labels(report, MAX_GROUPS)
    indices = column_indices or sorted(groups.rank_columns()[:MAX_DEFAULT_COLUMNS])
    overall = groups.merge_all_groups()
    means, deviations = groups.means[labels][:, indices], np.sqrt(overall.variances[0, indices])
    scores = (means - overall.means[0, indices]) / deviations

    axes = figure.subplots()
    image = axes.imshow(scores, cmap="RdBu_r", vmin=-COLOR_LIMIT, vmax=COLOR_LIMIT, aspect="auto")
    text_length = 0
    for (row, column), mean in np.ndenumerate(means):
        text = format_number(mean, 5 * float(deviations[column]))
        color = "white" if abs(scores[row, column]) > MIN_DARK_SCORE else "black"
        axes.text(
            column, row, text, color=color, fontsize=8, ha="center", va="center", in_layout=False
        )
        text_length = max(text_length, len(text))

    column_titles, label_titles = format_column_titles(report), format_label_titles(report)
    x_titles = [column_titles[index] for index in indices]
    y_titles = [f"{label_titles[j]} ({format_percentage(groups.weights[j])})" for j in labels]
    axes.set_xticks(range(len(indices)), x_titles, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(labels)), y_titles)
    axes.set_ylabel(f"{report.label_noun} (weight)")
    axes.spines[:].set_visible(False)
    figure.colorbar(image, label="standard score", extend="both", pad=0.02)
    details = [
        "means",
        f"the {len(labels)} of highest weight" * (len(labels) < report.label_count),
        f"{len(indices)} of {report.column_count:,} columns" * (len(indices) < report.column_count),
    ]
    axes.set_title(format_title(report, *details), fontsize="medium")
    cells_width = len(indices) * (text_length + 1) * CHARACTER_WIDTH_INCHES
    width = cells_width + 2 + max(map(len, y_titles)) * CHARACTER_WIDTH_INCHES
    height = len(labels) * CELL_HEIGHT_INCHES + max(map(len, x_titles)) * CHARACTER_WIDTH_INCHES
    return max(width, 7), max(height + 1, 3)
