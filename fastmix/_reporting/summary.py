"""The text summary of a fit, as `summary()` returns it: the groups first, then the model."""

from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np

from fastmix._compute.sufficient_statistics import SCATTER_DIAGONAL
from fastmix._distributions.mixture import Mixture
from fastmix._distributions.separation import Separation
from fastmix._io.messages import format_count
from fastmix._reporting.formatting import (
    format_number,
    format_paragraph,
    format_percentage,
    format_table,
)
from fastmix._reporting.group_tables import format_group_means, format_group_overview
from fastmix._reporting.groups import compute_group_statistics, select_listed_labels
from fastmix._reporting.report import ComponentTable, FitReport
from fastmix._reporting.titles import format_label_count, format_transform
from fastmix._utils.types import Array

MAX_LISTED_GROUPS = 25
MAX_LISTED_NOTES = 10
MAX_LISTED_BIC_SCORES = 4
MIN_LISTED_OVERLAP = 5e-4  # A smaller overlap would print as 0.000.
ERROR_BOUND_RESOLUTION = 0.001

# `Mixture.separation` computes a median radius per component and a factorization per pair.
# These cost limits keep each of the two to about a second.
MAX_RADIUS_COST = 200_000
MAX_PAIRWISE_COST = 5e9


def format_summary(report: FitReport) -> str:
    """Return the summary. Groups beyond MAX_LISTED_GROUPS are omitted by lowest weight."""
    groups = compute_group_statistics(report)
    labels = select_listed_labels(report, MAX_LISTED_GROUPS)
    sections = [
        _format_heading(report),
        format_group_overview(report, groups, labels),
        format_group_means(report, groups, labels),
        format_paragraph(
            *report.description, _describe_bic_selection(report.bic_scores, report.component_count)
        ),
    ]
    if report.component_clusters is None:
        sections += _describe_components(report, labels)
    sections.append(_format_notes(report.notes))
    return "\n\n".join(filter(None, sections))


def _describe_components(report: FitReport, labels: Array) -> list[str]:
    """Return the sections that apply where each label is one component."""
    mixture = report.mixture
    separation = mixture.separation() if _is_separation_within_cost_limits(mixture) else None
    return [
        _format_component_overview(report, labels, separation),
        *(_format_component_table(table, labels) for table in report.component_tables),
        _describe_separation(report, separation) if report.component_count > 1 else "",
    ]


def _is_separation_within_cost_limits(mixture: Mixture) -> bool:
    k, d = mixture.means.shape
    is_diagonal = mixture.covariance_model.scatter_type == SCATTER_DIAGONAL
    cost_per_pair = 400 * d + (0 if is_diagonal else d**3 + 200 * d**2)
    return k * (d + 40) <= MAX_RADIUS_COST and k * k / 2 * cost_per_pair <= MAX_PAIRWISE_COST


def _format_heading(report: FitReport) -> str:
    result = format_label_count(report)
    if report.component_clusters is not None:
        result += f" of {format_count(report.component_count, 'component')},"
    transform = format_transform(report)
    return (
        f"{report.estimator_name}: {result} fitted to {format_count(report.row_count, 'row')} of "
        f"{format_count(report.column_count, 'column')}{transform and f', as {transform}'}"
    )


def _describe_bic_selection(bic_scores: Mapping[int, float], selected_count: int) -> str:
    if selected_count not in bic_scores or len(bic_scores) < 2:
        return ""
    ranked_counts = sorted(bic_scores.keys() - {selected_count}, key=bic_scores.__getitem__)
    differences = ", ".join(
        f"{bic_scores[k] - bic_scores[selected_count]:+,.1f} for k={k}"
        for k in sorted(ranked_counts[:MAX_LISTED_BIC_SCORES])
    )
    boundary_note = " No larger k was evaluated." if selected_count == max(bic_scores) else ""
    return (
        f"BIC selected k={selected_count}; the next best scores are {differences} "
        f"(lower is better).{boundary_note}"
    )


def _format_component_overview(
    report: FitReport, labels: Array, separation: Separation | None
) -> str:
    mixture = report.mixture
    k, type_names = len(mixture.weights), mixture.covariance_model.list_type_names()
    columns = {
        "label": [str(j) for j in labels],
        "weight": [format_percentage(weight) for weight in mixture.weights[labels]],
        "covariance": [type_names[j] for j in labels],
    }
    if mixture.degrees_of_freedom is not None:
        columns["df"] = list(map(format_number, mixture.degrees_of_freedom[labels]))
    if separation is not None and report.includes_separation:
        columns["median radius"] = list(map(format_number, separation.median_radii[labels]))
        columns["sigma_max"] = list(map(format_number, separation.sigma_max[labels]))
    if separation is not None and k > 1:
        # A negative diagonal excludes each component's overlap with itself from the maximum.
        overlaps = (separation.overlap - 2 * np.eye(k))[labels]
        overlaps *= np.isin(np.arange(k), select_listed_labels(report, k))
        label_width = len(str(k - 1))
        columns["max overlap"] = [
            f"{row.max():.3f} with {row.argmax():>{label_width}}"
            if row.max() >= MIN_LISTED_OVERLAP
            else "-"
            for row in overlaps
        ]
    return format_table(columns)


def _format_component_table(table: ComponentTable, labels: Array) -> str:
    columns = {"label": [str(j) for j in labels]}
    for title, all_values in table.columns.items():
        values = [all_values[j] for j in labels]
        if not np.isnan(values).all():
            columns[title] = [
                f"{value:,}" if isinstance(value, Integral) else format_number(value)
                for value in values
            ]
    return f"{table.title}:\n{format_table(columns)}"


def _describe_separation(report: FitReport, separation: Separation | None) -> str:
    if separation is None:
        return "Overlaps are slow to compute at this size: call `mixture_.separation()`."
    # Rounded up, so that the printed value is still an upper bound.
    error_bound = (separation.error_bound // ERROR_BOUND_RESOLUTION + 1) * ERROR_BOUND_RESOLUTION
    sentences = [
        "Overlap ranges from 0, for disjoint components, to 1.",
        "If this model is true, its expected misclassification rate is at most",
        f"{format_percentage(error_bound)}; the rate of a misspecified model can be much higher.",
    ]
    if report.includes_separation:
        sentences.append(f"Arora and Kannan's Definition 3 holds up to t = {separation.t:.2g}.")
        if separation.t < 1:
            sentences.append(
                "Their guarantees require t >= 1, which even error-free fits rarely reach."
            )
    return format_paragraph(*sentences)


def _format_notes(notes: Sequence[str]) -> str:
    lines = [f"Note: {note}." for note in notes[:MAX_LISTED_NOTES]]
    if len(notes) > MAX_LISTED_NOTES:
        lines.append(f"`notes_` has {len(notes) - MAX_LISTED_NOTES:,} more.")
    return "\n".join(lines)
