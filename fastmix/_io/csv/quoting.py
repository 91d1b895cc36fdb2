"""Formatting rows with string columns: minimal quoting, and escaping against formula injection."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmix._io.arrow_arrays import is_int_or_float, make_string_array

# A spreadsheet evaluates these fields as formulas. Signed numbers match too, but are not escaped.
FORMULA_PATTERN = r"(?s)^(\s*[-+=@＝＋－＠].|[\t\r])"
SIGNED_NUMBER_PATTERN = r"^ *[-+][\d.,]*\d[.,]?([eE][-+]?\d+)? *$"

# A spreadsheet may split on any of these separators, regardless of the one that the file uses.
NEEDS_QUOTES_PATTERN = r'[",;\t\r\n]'


def format_quoted_rows(columns: list[Any], separator: str) -> Any:
    """Return the rows of `columns` as a buffer of UTF-8 lines."""
    records = _join_elementwise(*map(_format_fields, columns), separator=separator)
    lines = _join_elementwise(records, "\n")
    _, offsets, text = lines.buffers()
    return text[: np.frombuffer(offsets, np.int32)[len(lines)]]


def _join_elementwise(*operands: Any, separator: str = "") -> Any:
    """Concatenate string arrays and Python strings, treating null as the empty string."""
    arguments = [
        make_string_array([operand])[0] if isinstance(operand, str) else operand
        for operand in (*operands, separator)
    ]
    return pc.binary_join_element_wise(*arguments, null_handling="replace")


def _format_fields(column: Any) -> Any:
    try:
        fields = column.cast(pa.string())
    except pa.ArrowException:
        raise ValueError(f"Cannot write {column.type} as text; use .parquet.") from None
    if is_int_or_float(column.type):
        return fields
    is_formula = pc.match_substring_regex(fields, FORMULA_PATTERN)
    if is_formula.true_count:
        is_formula = pc.and_not(is_formula, pc.match_substring_regex(fields, SIGNED_NUMBER_PATTERN))
        fields = pc.if_else(is_formula, _join_elementwise("'", fields), fields)
    needs_quotes = pc.match_substring_regex(fields, NEEDS_QUOTES_PATTERN)
    if needs_quotes.true_count:
        quoted_fields = _join_elementwise('"', pc.replace_substring(fields, '"', '""'), '"')
        fields = pc.if_else(needs_quotes, quoted_fields, fields)
    return fields
