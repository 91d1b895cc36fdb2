"""The figures of `plot()`. This is the only package that imports matplotlib."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

try:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError("Plots require matplotlib: pip install 'fastmix[plot]'.") from error

from fastmix._data.base import Source
from fastmix._reporting.plot_options import resolve_column_indices, resolve_plot_kind
from fastmix._reporting.plots.heatmap import draw_heatmap
from fastmix._reporting.plots.rows import draw_pairs, draw_scatter, sample_labeled_rows
from fastmix._reporting.plots.tree import draw_tree
from fastmix._reporting.report import FitReport
from fastmix._utils.types import Array


def plot_fit(
    report: FitReport,
    source: Source | None,
    predict: Callable[[Source], Array],
    *,
    allow_missing: bool,
    kind: str | None = None,
    columns: str | int | Sequence[str | int] | None = None,
    figure: Any = None,
) -> Any:
    """Draw the plot of this `kind`, and return the figure.

    `predict` labels a sample of `source`; unless `allow_missing`, missing values are imputed first.
    `figure` is a matplotlib figure or subfigure; the default is a new one, unmanaged by pyplot.
    """
    column_indices = []
    if columns is not None:
        column_keys = list(np.array(columns, object, ndmin=1))
        column_indices = resolve_column_indices(
            column_keys, report.feature_names, report.column_count
        )
    kind = resolve_plot_kind(kind, len(column_indices), has_rows=source is not None)
    target = Figure(layout="constrained") if figure is None else figure
    # Column and class names are literal text, even between dollar signs.
    with rc_context({"text.parse_math": False}):
        if kind == "tree":
            size = draw_tree(target, report)
        elif kind == "heatmap" or source is None:
            size = draw_heatmap(target, report, column_indices)
        else:
            is_univariate = (len(column_indices) or report.column_count) == 1
            sample = sample_labeled_rows(report, source, predict, allow_missing, is_univariate)
            draw_rows = draw_pairs if kind == "pairs" else draw_scatter
            size = draw_rows(target, report, sample, column_indices)
    if figure is None:
        target.set_size_inches(size)
    return target
