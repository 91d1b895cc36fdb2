"""The default selection of columns, used when `read` is called without `columns`."""

from collections import defaultdict
from collections.abc import Sequence

from fastmix._io.identifiers import find_identifier_reason
from fastmix._io.messages import format_list
from fastmix._io.table import ROW_INDEX_REASON, ColumnKey, Table


def select_default_columns(
    tables: Sequence[Table], excluded_keys: Sequence[ColumnKey], weight_key: ColumnKey | None
) -> tuple[list[ColumnKey], list[str]]:
    """Return the first file's columns that are numeric in any file, and notes on the others."""
    first_table = tables[0]
    omission_reasons = {
        first_table.get_key(i): column.omission_reason for i, column in first_table.columns.items()
    }
    for table in tables:
        for index, column in table.columns.items():
            key = table.get_key(index)
            matching_indices = first_table.find_matching_indices(key)
            if not matching_indices:
                omission_reasons.setdefault(key, f"it is not in {first_table.path}")
                continue
            matching_key = first_table.get_key(matching_indices[0])
            if not column.omission_reason and omission_reasons[matching_key] != ROW_INDEX_REASON:
                omission_reasons[matching_key] = None
    for key in first_table.expand_list_keys(excluded_keys):
        omission_reasons[first_table.get_key(first_table.resolve_index(key))] = "it is excluded"
    if weight_key is not None:
        del omission_reasons[first_table.get_key(first_table.resolve_index(weight_key))]
    candidate_keys = [key for key, reason in omission_reasons.items() if reason is None]
    identifier_reasons = _find_identifiers(tables, candidate_keys)
    if len(identifier_reasons) < len(candidate_keys):  # Otherwise no column would remain.
        omission_reasons |= identifier_reasons

    keys_by_reason = defaultdict(list)
    for key, reason in omission_reasons.items():
        keys_by_reason[reason].append(key)
    selected_keys = keys_by_reason.pop(None, [])
    notes = [
        f"Omitted {_format_columns(keys)}: {reason}." for reason, keys in keys_by_reason.items()
    ]
    if not selected_keys:
        raise ValueError(" ".join([f"{first_table.path} has no column to fit.", *notes]))
    return selected_keys, notes


def _find_identifiers(tables: Sequence[Table], keys: Sequence[ColumnKey]) -> dict[ColumnKey, str]:
    """Return the reason to omit each of `keys` that is an identifier or a date."""
    table = next(table for table in tables if table.n_rows)
    total_rows = sum(table.n_rows for table in tables)
    return {
        key: reason
        for key in (keys if table.names else ())
        if (reason := find_identifier_reason(table, table.resolve_index(key), total_rows))
    }


def _format_columns(keys: Sequence[ColumnKey]) -> str:
    return f"column {keys[0]!r}" if len(keys) == 1 else f"each of the columns {format_list(keys)}"
