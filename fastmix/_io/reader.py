"""`read`: opening files of any supported format as a source of rows."""

from collections.abc import Iterable, Sequence
from numbers import Real

import numpy as np

from fastmix._utils.errors import InputError, Parameter
lazy from fastmix._io.column_selection import select_default_columns
lazy from fastmix._io.csv.options import DEFAULT_MISSING_MARKERS, SEPARATOR_ALIASES, CsvOptions
lazy from fastmix._io.file_source import FileSource
lazy from fastmix._io.formats import read_table
lazy from fastmix._io.messages import format_count
lazy from fastmix._io.paths import InputPaths, open_inputs
lazy from fastmix._io.request import ReadRequest
lazy from fastmix._io.spool import MatrixSpool
lazy from fastmix._io.table import ColumnKey, Table


def read(
    paths: InputPaths,
    *,
    columns: ColumnKey | Sequence[ColumnKey] | None = None,
    exclude: ColumnKey | Sequence[ColumnKey] = (),
    weights: ColumnKey | None = None,
    asinh: float | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    skip_footer: int | None = None,
    encoding: str | None = None,
    missing: str | Iterable[str] = (),
) -> FileSource:
    r"""Open files as rows that `fit` and `predict` stream.

    The formats are delimited text, Parquet, Feather/Arrow, .npy, .npz, ARFF, Excel and FCS,
    optionally compressed with gzip, bzip2, xz or Zstandard. They are recognized by content.
    The parameters from `separator` onward apply to text files and worksheets.

    Parameters
    ----------
    paths : path-like or iterable of path-like
        Files, pipes, Parquet directories or glob patterns; "-" is standard input. They are
        concatenated in order. The matches of a pattern are sorted by name, with 2 before 10.
    columns : str, int or sequence of these, optional
        The columns to fit, as names or 1-based positions. By default, every numeric column
        except identifiers and dates.
    exclude : str, int or sequence of these, optional
        Columns to omit from the default selection. Cannot be combined with `columns`.
    weights : str or int, optional
        The column of sample weights. It is not fitted.
    asinh : float, optional
        A positive cofactor. Each fitted value x is replaced by ``arcsinh(x / asinh)``, the usual
        transformation of cytometry data.
    sheet : str or int, optional
        The name or 1-based position of an Excel worksheet. By default, the first one with numbers.
    separator : str, optional
        One ASCII character; " " matches any run of spaces and tabs. Detected by default.
    decimal : {".", ","}, optional
        The decimal mark. Detected by default.
    thousands : str, optional
        The character between groups of three digits. It is never detected.
    header : bool, optional
        Whether the table starts with a line of column names. Detected by default.
    skip_rows : int, optional
        The number of lines above the table. Detected by default.
    skip_footer : int, optional
        The number of lines below the table. By default none is skipped, and a last row that
        appears to contain totals is an error.
    encoding : str, optional
        The name of a Python codec. By default, UTF-8, UTF-16, UTF-32 or Windows-1250, 1251
        or 1252 is detected.
    missing : str or iterable of str, optional
        Markers of missing values, in addition to the empty field, NA, N/A, #N/A, <NA>, NaN,
        null, None and \N. Letter case is ignored.

    Returns
    -------
    FileSource
        The rows, of shape (n_rows, n_columns), with NaN for missing values. Its `notes` list the
        selected columns, and the omitted columns and lines with reasons.

    Raises
    ------
    FileNotFoundError
        If a path or pattern matches no file.
    ImportError
        If an Excel or FCS file needs the extra ``fastmix[excel]`` or ``fastmix[fcs]``.
    ValueError
        If a file is malformed or its format is ambiguous. For a text file, the message names the
        line and the parameter that resolves the error.

    Examples
    --------
    >>> import pathlib, tempfile, fastmix
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "data.csv")
    ...     _ = path.write_text("id,x,y\na,1.5,2\nb,2.5,4\n")
    ...     source = fastmix.read(path)
    >>> print(*source.notes, sep="\n")
    Using 2 columns: 'x', 'y'.
    Omitted column 'id': it is text.
    """
    extra_markers = [missing] if isinstance(missing, str) else missing
    options = CsvOptions(
        separator=SEPARATOR_ALIASES.get(separator or "", separator),
        decimal=decimal,
        thousands=thousands,
        header=header,
        skip_rows=skip_rows,
        skip_footer=skip_footer,
        encoding=encoding,
        missing_markers=frozenset(
            [*DEFAULT_MISSING_MARKERS, *(str(marker).strip().lower() for marker in extra_markers)]
        ),
    )
    keys = None if columns is None else _make_key_list(columns)
    excluded_keys = _make_key_list(exclude)
    if keys and excluded_keys:
        raise InputError(t"Pass either {Parameter('columns')} or {Parameter('exclude')}, not both.")
    if keys == []:
        raise InputError(t"{Parameter('columns')} is empty; name at least one column.")
    if asinh is not None and not (isinstance(asinh, Real) and 0 < float(asinh) < np.inf):
        raise InputError(t"{Parameter('asinh')} must be a positive cofactor, not {asinh!r}.")
    requested_keys = keys if keys is None or weights is None else [*keys, weights]

    request = ReadRequest(requested_keys, options, sheet, MatrixSpool())
    tables = [read_table(file, request) for file in open_inputs(paths)]
    request.spool.shrink_buffer()
    _check_tables_compatible(tables)
    notes: list[str] = []
    if keys is None:
        keys, notes = select_default_columns(tables, excluded_keys, weights)
    else:
        keys = tables[0].expand_list_keys(keys)
    if asinh is not None:
        asinh = float(asinh)
        notes.append(f"Transformed the values to asinh(x / {asinh:g}).")
    if weights is not None:
        notes.append(f"Weighting the rows by column {weights!r}.")
    notes += [note for table in tables for note in table.notes]
    return FileSource(tables, keys, weights, notes, asinh)


def _make_key_list(keys: ColumnKey | Sequence[ColumnKey]) -> list[ColumnKey]:
    return [keys] if isinstance(keys, str | int) else [*keys]


def _check_tables_compatible(tables: Sequence[Table]) -> None:
    """Raise unless the tables have rows, and their columns can be matched by name or position."""
    first_table = tables[0]
    if not any(table.n_rows for table in tables):
        raise ValueError(f"{first_table.path} has no rows.")
    for table in tables[1:]:
        if bool(table.names) != bool(first_table.names):
            named, unnamed = (table, first_table) if table.names else (first_table, table)
            raise ValueError(f"{named.path} has column names, but {unnamed.path} does not.")
        if not table.names and table.n_columns != first_table.n_columns:
            raise ValueError(
                f"{table.path} has {format_count(table.n_columns, 'column')}, "
                f"but {first_table.path} has {first_table.n_columns}."
            )
