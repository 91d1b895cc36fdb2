"""Recognition of numeric columns that are identifiers or dates, by name and values together."""

import re

import numpy as np

from fastmix._io.table import Table
from fastmix._utils.types import Array

MAX_INSPECTED_ROWS = 100_000
MAX_INSPECTED_VALUES = 1 << 22  # Limits the memory that is mapped for a wide file.

_ENTITY_PATTERN = (
    "(row|record|rec|sample|obs|observation|case|subject|patient|participant|respondent|customer|"
    "user|student|passenger|event|item|entry|line|serial|specimen|object|cell|seq|sl|sr|s|u)"
)
# The patterns match a name's lowercase words, joined by spaces.
_is_identifier_name = re.compile(rf".+ id|id .+|{_ENTITY_PATTERN}id|sample code number").fullmatch
_is_generic_identifier_name = re.compile(r"id|identifier|idx|rownames?|row names?").fullmatch
_is_counter_name = re.compile(
    rf"({_ENTITY_PATTERN} ?)?(n[or°º]|num|number|index|idx|key|code|#)|(?![su]$){_ENTITY_PATTERN}"
).fullmatch
_find_date_word = re.compile(
    r"date$|\b(date|datum|fecha|day|month|dob|time|datetime|timestamp|ts|epoch|created|updated)\b"
).search

# The range of each numeric encoding of a date. Smaller times are durations.
_CALENDAR_DIGIT_COUNTS = (6, 8, 10, 12, 14)  # From YYYYMM to YYYYMMDDhhmmss
_UNIX_TIME_RANGES = [(6e8 * unit, 2.6e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]  # 1989 to 2052
_SPREADSHEET_DAY_RANGE = (20_000, 60_000)  # 1954 to 2064


def find_identifier_reason(table: Table, index: int, total_rows: int) -> str | None:
    """Return why the column at `index` is not a measurement, or None if it may be one."""
    if table.columns[index].matrix_index is None:
        return None
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+°?|\d+|#", str(table.get_key(index)))
    name = " ".join(words).lower()
    if _find_date_word(name) and _are_dates(_read_values(table, index), "date" in name):
        return "it is a date"
    if not (
        _is_identifier_name(name) or _is_generic_identifier_name(name) or _is_counter_name(name)
    ):
        return None
    values = _read_values(table, index)
    if len(values) < 2 or (values % 1).any():
        return None
    n_distinct = len(np.unique(values))
    if _is_generic_identifier_name(name):  # An identifier repeats in sorted, repeated measurements.
        is_identifier = 2 * n_distinct > len(values) or bool((np.diff(values) >= 0).all())
    elif _is_counter_name(name):  # A "cell number" or an "index" can also be a measurement.
        is_identifier = n_distinct == len(values) and np.ptp(values) < 2 * total_rows
    else:
        is_identifier = True
    return "it is an identifier" if is_identifier else None


def _read_values(table: Table, index: int) -> Array:
    """Return the finite values in the first rows of the column at `index`."""
    max_rows = min(MAX_INSPECTED_ROWS, MAX_INSPECTED_VALUES // table.n_stored_columns)
    rows = table.read_rows(slice(0, min(table.n_rows, max_rows)))
    values = rows[:, table.columns[index].matrix_index].astype(np.float64)
    return values[np.isfinite(values)]


def _are_dates(values: Array, may_be_spreadsheet_days: bool) -> bool:
    if not len(values):
        return False
    ranges = _UNIX_TIME_RANGES + [_SPREADSHEET_DAY_RANGE] * may_be_spreadsheet_days
    if any(low <= values.min() and values.max() <= high for low, high in ranges):
        return True
    for n_digits in _CALENDAR_DIGIT_COUNTS:
        years, months = np.divmod(values // 10 ** (n_digits - 6), 100)
        if ((years >= 1800) & (years <= 2100) & (months >= 1) & (months <= 12)).all():
            return True
    return False
