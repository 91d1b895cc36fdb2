"""The parameters of a fit as a data frame and as HTML."""

from typing import Any
lazy import html

import numpy as np
lazy import pandas as pd

from fastmix._reporting.report import FitReport
from fastmix._utils.types import Array

# The HTML table is a preview, which must stay small enough to store in a notebook.
MAX_HTML_ROWS = 30
MAX_HTML_FEATURES = 12


def build_parameter_frame(report: FitReport) -> Any:
    """Return one row per component, with columns by parameter and then by feature."""
    features = list_feature_labels(report.feature_names, report.column_count)
    frames = {
        title: pd.DataFrame({"": values}) for title, values in _collect_scalars(report).items()
    }
    frames["mean"] = pd.DataFrame(report.mixture.means, columns=features)
    frames[_get_deviation_title(report)] = pd.DataFrame(
        _compute_deviations(report), columns=features
    )
    return pd.concat(frames, axis=1, names=["parameter", "feature"]).rename_axis("component")


def format_html(report: FitReport, title: str) -> str:
    """Return `title`, a table of means and standard deviations, and the notes. All is escaped."""
    k, d = report.component_count, report.column_count
    features = list_feature_labels(report.feature_names, d)[:MAX_HTML_FEATURES]
    scalars, deviations = _collect_scalars(report), _compute_deviations(report)
    rows = [_format_row("th", ["component", *scalars, *features])]
    for j in range(min(k, MAX_HTML_ROWS)):
        pairs = zip(report.mixture.means[j, : len(features)], deviations[j], strict=False)
        cells = [j, *(_format_scalar(values[j]) for values in scalars.values())]
        rows.append(_format_row("td", cells + [f"{mean:.4g} ± {std:.3g}" for mean, std in pairs]))
    caption = (
        f"Mean ± {_get_deviation_title(report)}; k = {k:,}, d = {d:,}, n = {report.row_count:,}."
    )
    if k > MAX_HTML_ROWS or d > MAX_HTML_FEATURES:
        caption += " The table is truncated; to_frame() has all of it."
    sentences = [*report.description, caption, *(f"Note: {note}." for note in report.notes[:10])]
    return (
        # The classes keep Jupyter from typesetting text between dollar signs.
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><code>{html.escape(title)}</code></p><table>{''.join(rows)}</table>"
        f"<p>{html.escape(' '.join(sentences))}</p></div>"
    )


def list_feature_labels(feature_names: Any, d: int) -> list[str]:
    """Return the column names, or scikit-learn's default names "x0", "x1" and so on."""
    return [f"x{index}" for index in range(d)] if feature_names is None else list(feature_names)


def _collect_scalars(report: FitReport) -> dict[str, Any]:
    """Return the values of which each component has one, by title."""
    scalars: dict[str, Any] = {}
    if (labels := report.component_clusters) is not None:
        names = report.label_names
        scalars[report.label_noun] = labels if names is None else [names[j] for j in labels]
    scalars["weight"] = report.mixture.weights
    if (degrees := report.mixture.degrees_of_freedom) is not None:
        scalars["degrees_of_freedom"] = degrees
    for table in report.component_tables:
        scalars |= table.columns
    return scalars


def _get_deviation_title(report: FitReport) -> str:
    """A Student component has a scale, which is smaller than its standard deviation."""
    return "std" if report.mixture.degrees_of_freedom is None else "scale"


def _compute_deviations(report: FitReport) -> Array:
    return np.sqrt(report.mixture.covariance_model.get_variances())


def _format_scalar(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _format_row(tag: str, cells: list[Any]) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(str(cell))}</{tag}>' for cell in cells)}</tr>"
