"""The tables that lead the summary: each group's size, distinguishing columns and means."""

import numpy as np

from fastmix._compute.rows import compute_median
from fastmix._reporting.formatting import (
    COLUMN_SEPARATOR,
    MAX_LINE_LENGTH,
    format_number,
    format_percentage,
    format_table,
)
from fastmix._reporting.groups import GroupStatistics, find_contrasts
from fastmix._reporting.report import FitReport
from fastmix._reporting.titles import format_column_titles, format_label_titles
from fastmix._utils.types import Array

MAX_LISTED_COLUMNS = 10
MAX_LISTED_CONTRASTS = 3
MIN_LISTED_WEIGHT_DIFFERENCE = 0.005
CONTRASTS_TITLE = "distinguishing columns (mean)"


def format_group_overview(report: FitReport, groups: GroupStatistics, labels: Array) -> str:
    """Tabulate the rows, share and distinguishing columns of `labels`, and of the label -1."""
    # The label -1 is stored last, so that every label is its own index.
    background = report.mixture.background
    weights = np.append(groups.weights, 0 if background is None else background.weights.sum())
    if report.training_labels is None:
        row_counts, prefix = np.rint(weights * report.row_count).astype(int), "~"
        shares = weights
    else:
        row_counts = np.roll(np.bincount(report.training_labels + 1, minlength=len(weights)), -1)
        shares, prefix = row_counts / row_counts.sum(), ""
    listed_labels = [*labels, -1] if weights[-1] or row_counts[-1] else list(labels)
    titles = [*format_label_titles(report), "-1"]
    columns = {
        "label": [titles[j] for j in listed_labels],
        "rows": [f"{prefix}{row_counts[j]:,}" for j in listed_labels],
        "share": [format_percentage(shares[j]) for j in listed_labels],
    }
    # Sample weights and overlap make the weights differ from the shares.
    if abs(weights - shares).max() >= MIN_LISTED_WEIGHT_DIFFERENCE:
        columns["weight"] = [format_percentage(weights[j]) for j in listed_labels]
    if len(listed_labels) > 1:
        width = MAX_LINE_LENGTH - len(format_table(columns).partition("\n")[0] + COLUMN_SEPARATOR)
        columns[CONTRASTS_TITLE] = _describe_contrasts(report, groups, listed_labels, width)
    table = format_table(columns, left_aligned_titles=[CONTRASTS_TITLE])
    if omitted_count := report.label_count - len(labels):
        omitted_share = format_percentage(np.delete(shares[:-1], labels).sum())
        table += f"\nOmitted: {omitted_count:,} more of lower weight ({omitted_share})."
    return table


def format_group_means(report: FitReport, groups: GroupStatistics, labels: Array) -> str:
    """Tabulate the means and standard deviations of `labels`, and of the whole mixture."""
    column_titles, label_titles = format_column_titles(report), format_label_titles(report)
    row_titles = [label_titles[j] for j in labels]
    means, variances = groups.means[labels], groups.variances[labels]
    if report.label_count > 1:
        overall = groups.merge_all_groups()
        row_titles.append("all")
        means, variances = np.r_[means, overall.means], np.r_[variances, overall.variances]
    column_indices = np.sort(groups.rank_columns()[:MAX_LISTED_COLUMNS])
    columns = [("label", row_titles)]
    for index in column_indices:
        scale = _compute_column_scale(groups, index)
        entries = _format_mean_column(means[:, index], np.sqrt(variances[:, index]), scale)
        columns.append((column_titles[index], entries))
    is_gaussian = report.mixture.degrees_of_freedom is None
    heading = "Means (standard deviations)" if is_gaussian else "Locations (scales)"
    if len(column_indices) < len(column_titles):
        heading += f", in the {len(column_indices)} most discriminative columns"
    return f"{heading}:\n{format_table(columns)}"


def _describe_contrasts(
    report: FitReport, groups: GroupStatistics, labels: list[int], width: int
) -> list[str]:
    """Return a line of at most `width` characters for each label."""
    titles, lines = format_column_titles(report), []
    for label in labels:
        if label < 0:
            lines.append("(unassigned)" if report.mixture.background is None else "(background)")
            continue
        phrases = []
        for index, direction in find_contrasts(groups, label, MAX_LISTED_CONTRASTS):
            scale = _compute_column_scale(groups, index)
            if direction in ("high", "low"):
                value = format_number(groups.means[label, index], scale)
            else:
                value = f"sd {format_number(np.sqrt(groups.variances[label, index]))}"
            phrases.append(f"{titles[index]} {direction} ({value})")
        while len(", ".join(phrases)) > width:
            phrases.pop()
        lines.append(", ".join(phrases) or "-")
    return lines


def _compute_column_scale(groups: GroupStatistics, column_index: int) -> float:
    """Return the median standard deviation, which sets the precision of a column's numbers."""
    return compute_median(np.sqrt(groups.variances[:, column_index]))


def _format_mean_column(means: Array, deviations: Array, scale: float) -> list[str]:
    """Return "mean (deviation)" per group, to the precision of `scale`."""
    deviation_texts = [
        f"({format_number(deviation, min(scale, 100 * deviation))})" for deviation in deviations
    ]
    width = max(map(len, deviation_texts))
    return [
        f"{format_number(mean, scale)} {deviation_text:>{width}}"
        for mean, deviation_text in zip(means, deviation_texts, strict=True)
    ]
