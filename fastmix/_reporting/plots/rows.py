"""Plots of a sample of the rows, colored by label: scatter plots, histograms and pairs."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from fastmix._data.array import ArraySource
from fastmix._data.base import Source
from fastmix._data.sampling import count_weighted_rows, draw_sample
from fastmix._data.validation import validate_source
from fastmix._io.messages import format_count
from fastmix._reporting.groups import compute_group_statistics
from fastmix._reporting.plots.panels import draw_histogram_panel, draw_scatter_panel
from fastmix._reporting.plots.style import FigureSize, draw_legend, format_title, get_colors
from fastmix._reporting.projection import compute_discriminative_projection
from fastmix._reporting.report import FitReport
from fastmix._reporting.titles import format_column_titles
from fastmix._utils.types import Array

# More scatter points only overplot each other, whereas a histogram keeps gaining accuracy.
MAX_SCATTER_POINTS = 6000
MAX_HISTOGRAM_ROWS = 100_000
MAX_SAMPLE_VALUES = 1 << 23
MAX_DEFAULT_PAIRS_COLUMNS = 7
MAX_AXIS_TITLE_COLUMNS = 3
PAIRS_PANEL_INCHES = 1.7


class LabeledSample(NamedTuple):
    """Rows to plot, in random order so that no group is drawn entirely over another."""

    rows: Array  # (m, d), with missing values imputed
    labels: Array  # (m,)
    is_observed: Array  # (m, d)
    source_row_count: int

    def describe_size(self) -> str:
        if len(self.rows) == self.source_row_count:
            return format_count(len(self.rows), "row")
        return f"{len(self.rows):,} of {self.source_row_count:,} rows"

    def select_observed_rows(self, column_indices: list[int]) -> tuple[Array, Array]:
        """Return the values and labels of the rows that have all of these columns."""
        is_complete = self.is_observed[:, column_indices].all(axis=1)
        return self.rows[:, column_indices][is_complete], self.labels[is_complete]


def sample_labeled_rows(
    report: FitReport,
    source: Source,
    predict: Callable[[Source], Array],
    allow_missing: bool,
    is_univariate: bool,
) -> LabeledSample:
    """Draw a sample from the whole `source`, and label it."""
    rng = np.random.default_rng(0)
    summary = validate_source(source, allow_missing=True, allow_empty_columns=True)
    max_rows = MAX_HISTOGRAM_ROWS if is_univariate else MAX_SCATTER_POINTS
    X = draw_sample(summary, min(max_rows, MAX_SAMPLE_VALUES // source.n_columns), rng)[1]
    X = rng.permutation(X[~np.isnan(X).all(axis=1)].astype(np.float64))
    if len(X) == 0:
        raise ValueError("There is nothing to plot: every value is missing.")
    is_observed = ~np.isnan(X)
    rows = X if is_observed.all() else report.mixture.impute(X)
    labels = predict(ArraySource(X if allow_missing else rows))
    return LabeledSample(rows, labels, is_observed, count_weighted_rows(summary))


def draw_scatter(
    figure: Any, report: FitReport, sample: LabeledSample, column_indices: list[int]
) -> FigureSize:
    """Draw one or two columns, or else the discriminative projection of all columns."""
    has_bic_panel = (
        len(report.bic_scores) > 1 and report.component_clusters is None and not column_indices
    )
    panel_widths = [8.0, 3.0] if has_bic_panel else [8.0]
    panels = figure.subplots(1, len(panel_widths), width_ratios=panel_widths, squeeze=False)[0]
    axes, titles = panels[0], format_column_titles(report)
    if column_indices or report.column_count <= 2:
        column_indices = column_indices or list(range(report.column_count))
        clipped_count = _draw_columns(axes, report, sample, column_indices, is_small=False)
        axis_titles = [*(titles[index] for index in column_indices), "density"]
    else:
        projection = compute_discriminative_projection(report)
        points, centers = map(projection.project_rows, (sample.rows, report.mixture.means))
        clipped_count = draw_scatter_panel(
            axes, report, points, sample.labels, centers, projection.covariances, is_small=False
        )
        titles = [titles[index] for index in projection.column_indices]
        axis_titles = [_format_axis_title(loadings, titles) for loadings in projection.loadings.T]
    axes.set(xlabel=axis_titles[0], ylabel=axis_titles[1])
    clipped_note = f"{clipped_count:,} out of range" if clipped_count else ""
    axes.set_title(format_title(report, sample.describe_size(), clipped_note), fontsize="medium")
    draw_legend(axes, report, sample.labels, loc="upper left", bbox_to_anchor=(1, 1))
    if has_bic_panel:
        _draw_bic_scores(panels[1], report.bic_scores, report.component_count)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return sum(panel_widths), 5.2


def draw_pairs(
    figure: Any, report: FitReport, sample: LabeledSample, column_indices: list[int]
) -> FigureSize:
    """Draw each pair of columns below the diagonal, and each column's histogram on it."""
    indices = column_indices or sorted(
        compute_group_statistics(report).rank_columns()[:MAX_DEFAULT_PAIRS_COLUMNS]
    )
    size, titles = len(indices), format_column_titles(report)
    grid = figure.add_gridspec(size, size)
    for column, x_index in enumerate(indices):
        axes = None
        for row, y_index in enumerate(indices[column:], column):
            axes = figure.add_subplot(grid[row, column], sharex=axes)
            panel_indices = [x_index] if row == column else [x_index, y_index]
            _draw_columns(axes, report, sample, panel_indices, is_small=True)
            axes.spines[["top", "right"]].set_visible(False)
            axes.locator_params(nbins=3)
            axes.tick_params(labelsize="small")
            axes.set(xlabel=titles[x_index], ylabel=titles[y_index])
            if row == column:
                axes.set(yticks=[], ylabel="")
            axes.label_outer()
    figure.suptitle(format_title(report, sample.describe_size()), fontsize="medium")
    draw_legend(figure, report, sample.labels, loc="upper right", borderaxespad=2.5)
    side = max(size * PAIRS_PANEL_INCHES, 7)
    return side, side


def _draw_columns(
    axes: Any, report: FitReport, sample: LabeledSample, column_indices: list[int], is_small: bool
) -> int:
    """Draw one or two columns. Return the number of rows outside the axis limits."""
    points, labels = sample.select_observed_rows(column_indices)
    if len(points) == 0:
        return 0
    marginal = report.mixture.marginal(column_indices)
    if len(column_indices) == 1:
        return draw_histogram_panel(axes, points[:, 0], labels, marginal)
    return draw_scatter_panel(
        axes, report, points, labels, marginal.means, marginal.covariances, is_small
    )


def _draw_bic_scores(axes: Any, bic_scores: Mapping[int, float], selected_count: int) -> None:
    component_counts, min_score = sorted(bic_scores), min(bic_scores.values())
    differences = [bic_scores[k] - min_score for k in component_counts]
    axes.plot(component_counts, differences, "o-", color="0.4", markersize=4)
    if selected_count in bic_scores:
        selected_difference = bic_scores[selected_count] - min_score
        axes.plot(selected_count, selected_difference, "o", color=get_colors(3), markersize=8)
    axes.set_yscale("symlog", linthresh=10)  # A BIC difference of 10 is decisive.
    axes.set(xlabel="components", ylabel="BIC above the minimum", ylim=(-1, None))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    axes.set_title("BIC by k (lower is better)", fontsize="medium")


def _format_axis_title(loadings: Array, column_titles: list[str]) -> str:
    """Name the columns with the largest `loadings`, as in "mostly x − y"."""
    magnitudes = abs(loadings) / np.linalg.norm(loadings)
    leading_indices = [
        index
        for index in np.argsort(-magnitudes)[:MAX_AXIS_TITLE_COLUMNS]
        if magnitudes[index] >= magnitudes.max() / 4
    ]
    terms = " ".join(
        f"{'−' if loadings[index] < 0 else '+'} {column_titles[index]}" for index in leading_indices
    )
    explained_fraction = magnitudes[leading_indices] @ magnitudes[leading_indices]
    return f"{'mostly' if explained_fraction > 0.5 else 'partly'} {terms[2:]}"
