"""Validation of the arguments of `plot()`, which needs no matplotlib."""

from collections.abc import Sequence
from numbers import Integral

from fastmix._io.messages import format_list
from fastmix._utils.errors import DATA, InputError, Parameter, PythonOnly
from fastmix._utils.validation import validate_choice

# The columns that each kind accepts; more pairs or heat map columns would be unreadable.
MAX_COLUMNS_BY_KIND = {"scatter": 2, "pairs": 12, "heatmap": 200, "tree": 0}
PLOT_KINDS = tuple(MAX_COLUMNS_BY_KIND)
ROW_PLOT_KINDS = ("scatter", "pairs")  # The other kinds need only the model.

_COLUMNS_PARAMETER = PythonOnly("columns", "--plot-columns")


def resolve_plot_kind(kind: str | None, column_count: int, has_rows: bool) -> str:
    """Return `kind`, or the default kind for `column_count` chosen columns (0 for none)."""
    if kind is None:
        kind = "heatmap" if not has_rows else "pairs" if column_count > 2 else "scatter"
    validate_choice("kind", kind, PLOT_KINDS)
    if kind in ROW_PLOT_KINDS and not has_rows:
        raise InputError(t"{Parameter('kind', kind)} plots rows, so it requires {DATA}.")
    if column_count > (max_count := MAX_COLUMNS_BY_KIND[kind]):
        limit = f"at most {max_count}" if max_count else "no"
        raise InputError(
            t"{Parameter('kind', kind)} takes {limit} columns, "
            t"but {_COLUMNS_PARAMETER} has {column_count}."
        )
    return kind


def resolve_column_indices(
    columns: Sequence[str | int], feature_names: Sequence[str] | None, column_count: int
) -> list[int]:
    """Return the index of each of `columns`, which are names or indices."""
    names, indices = list(feature_names or ()), []
    for column in columns:
        if isinstance(column, str) and column in names:
            indices.append(names.index(column))
        elif isinstance(column, Integral) and -column_count <= int(column) < column_count:
            indices.append(int(column) % column_count)
        else:
            expected = f"one of {format_list(names)}, or " if names else ""
            raise ValueError(
                f"columns has {column!r}; expected {expected}an index from 0 to {column_count - 1}."
            )
    if not indices or len(set(indices)) < len(indices):
        raise InputError(t"{_COLUMNS_PARAMETER} must name at least one column, and none twice.")
    return indices
