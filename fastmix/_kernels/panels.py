"""Packing rows into panels, and writing per-row results back.

A panel (a micro-panel, in BLIS terms) is VECTOR_WIDTH rows, transposed so that each row
occupies one lane and each column is one Vector. Lanes beyond the last row are padding.
"""

from typing import NamedTuple

from fastmix._kernels.dialect import (
    REGISTER_WIDTH,
    VECTOR_WIDTH,
    Doubles,
    Ints,
    Reals,
    Vector,
    broadcast,
    is_not_null,
    load_vector,
    store_vector,
    transpose_block,
)


class RowSelection(NamedTuple):
    """The rows of `X` at `indices`, with `origin` subtracted."""

    X: Reals  # (n_matrix_rows, d)
    n_matrix_rows: int
    d: int
    indices: Ints  # (n,), or None for all rows
    n: int
    origin: Reals  # (d,)


class Panels(NamedTuple):
    """`n` panels, and each component's responsibilities for their rows."""

    values: Reals
    n: int
    stride: int  # Between the panels in `values`
    responsibilities: Reals
    component_stride: int  # Between the components in `responsibilities`


def slice_panels(panels: Panels, start: int, max_count: int) -> Panels:
    """Return a view of at most `max_count` panels, from index `start`."""
    values = panels.values + start * panels.stride
    responsibilities = panels.responsibilities + start * VECTOR_WIDTH
    count = min(max_count, panels.n - start)
    return Panels(values, count, panels.stride, responsibilities, panels.component_stride)


def get_row_index(rows: RowSelection, i: int) -> int:
    """Return the index in `rows.X` of selected row `i`."""
    return rows.indices[i] if is_not_null(rows.indices) else i


def pack_panel(rows: RowSelection, begin: int, count: int, offsets: Ints, panel: Reals) -> Vector:
    """Pack `count` rows from `begin` into `panel`, padding it with copies of one of them.

    `offsets` is scratch. Return each row's sum, which is non-finite if any of its values is.
    """
    d = rows.d
    max_offset = 0
    for lane in range(VECTOR_WIDTH):
        offset = get_row_index(rows, begin + min(lane, count - 1)) * d
        offsets[lane] = offset
        max_offset = max(max_offset, offset)
    if max_offset + d + REGISTER_WIDTH <= rows.n_matrix_rows * d:
        for lane in range(0, VECTOR_WIDTH, REGISTER_WIDTH):
            for column in range(0, d, REGISTER_WIDTH):
                transpose_block(
                    panel + (column * VECTOR_WIDTH + lane),
                    rows.X + column,
                    offsets + lane,
                    min(REGISTER_WIDTH, d - column),
                )
    else:  # Full-register loads would read past the end of the matrix.
        for column in range(d):
            store_vector(panel + column * VECTOR_WIDTH, broadcast(rows.X[offsets[0] + column]))
            for lane in range(1, count):
                panel[column * VECTOR_WIDTH + lane] = rows.X[offsets[lane] + column]
    row_sums = broadcast(0.0)
    for column in range(d):
        values = load_vector(panel + column * VECTOR_WIDTH) - broadcast(rows.origin[column])
        store_vector(panel + column * VECTOR_WIDTH, values)
        row_sums += values
    return row_sums


def select_rows(rows: RowSelection, indices: Ints) -> RowSelection:
    """Return a selection of `indices` from the same matrix. The caller tracks their count."""
    return RowSelection(rows.X, rows.n_matrix_rows, rows.d, indices, 0, rows.origin)


def load_weights(
    weights: Doubles, rows: RowSelection, begin: int, count: int, scratch: Reals
) -> Vector:
    """Return the weights of `count` rows (ones if `weights` is None), padded with zeros."""
    if count == VECTOR_WIDTH and not is_not_null(weights):
        return broadcast(1.0)
    store_vector(scratch, broadcast(0.0))
    for lane in range(count):
        scratch[lane] = weights[get_row_index(rows, begin + lane)] if is_not_null(weights) else 1.0
    return load_vector(scratch)


def store_partial(target: Reals, vector: Vector, count: int, scratch: Reals) -> None:
    """Write the first `count` lanes of `vector`."""
    if count >= VECTOR_WIDTH:
        store_vector(target, vector)
    else:
        store_vector(scratch, vector)
        for lane in range(count):
            target[lane] = scratch[lane]


def store_by_row(
    target: Reals,
    stride: int,
    vector: Vector,
    rows: RowSelection,
    begin: int,
    count: int,
    scratch: Reals,
) -> None:
    """Write each of the first `count` lanes to `target[row_index * stride]`."""
    if stride == 1 and not is_not_null(rows.indices):
        store_partial(target + begin, vector, count, scratch)
    else:
        store_vector(scratch, vector)
        for lane in range(count):
            target[get_row_index(rows, begin + lane) * stride] = scratch[lane]
