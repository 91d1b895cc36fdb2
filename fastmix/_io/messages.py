"""Formatting of counts, lists and file errors for notes and error messages."""

from collections.abc import Sequence


def format_list(items: Sequence[str | int], max_items: int = 20) -> str:
    """Join the reprs of the first `max_items` items, and count the remaining ones."""
    text = ", ".join(map(repr, items[:max_items]))
    return text if len(items) <= max_items else f"{text} and {len(items) - max_items} more"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_infinity_error(location: str, column_key: str | int) -> str:
    return (
        f"{location}, column {column_key!r}: the value is infinite. "
        "Correct it, or replace it with a missing value."
    )


def format_modified_file_error(path: str) -> str:
    return f"{path} changed while it was being read."
