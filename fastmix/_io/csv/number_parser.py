"""Parsing a column of strings as floats, with the dialect's decimal and thousands marks."""

from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fastmix._io.arrow_arrays import NULL_STRING, convert_to_float64, make_string_array
from fastmix._io.csv.dialect import CsvDialect
from fastmix._io.csv.number_format import FLOAT_PATTERN, NUMBER_LIKE_PATTERN
from fastmix._utils.types import Array

# A failing cast is slow and still visits every field, so a short prefix is cast first.
TRIAL_CAST_FIELDS = 16


class UnparsableFields(NamedTuple):
    """The fields of one column of a chunk that are neither floats nor missing-value markers."""

    first_line_number: int
    first_text: str
    are_distinct: bool  # Whether any two differ
    n_number_like: int  # Numbers in another notation, such as "$5"
    n_words: int  # The others


def parse_numbers(
    fields: Any, line_numbers: Array, dialect: CsvDialect
) -> tuple[Array, UnparsableFields | None]:
    """Return the values, with NaN for missing or unparsable fields, and a summary of the latter."""
    can_cast_directly = dialect.decimal != "," and not dialect.options.has_numeric_marker
    if can_cast_directly and (values := _try_cast_to_float(fields)) is not None:
        return values, None
    fields = pc.utf8_trim_whitespace(fields)
    is_missing = pc.is_in(pc.utf8_lower(fields), make_string_array(dialect.options.missing_markers))
    fields = pc.if_else(is_missing, NULL_STRING, fields)
    normalized_fields = _normalize_notation(fields, dialect)
    if (values := _try_cast_to_float(normalized_fields)) is not None:
        return values, None
    is_float = pc.match_substring_regex(normalized_fields, FLOAT_PATTERN)
    values = convert_to_float64(pc.if_else(is_float, normalized_fields, NULL_STRING))
    indices = pc.indices_nonzero(pc.invert(is_float))
    unparsable = fields.take(indices)
    n_number_like = pc.match_substring_regex(unparsable, NUMBER_LIKE_PATTERN).true_count
    return values, UnparsableFields(
        first_line_number=int(line_numbers[indices[0].as_py()]),
        first_text=unparsable[0].as_py(),
        are_distinct=pc.not_equal(unparsable, unparsable[0]).true_count > 0,
        n_number_like=n_number_like,
        n_words=len(unparsable) - n_number_like,
    )


def _try_cast_to_float(fields: Any) -> Array | None:
    with suppress(pa.ArrowInvalid):
        convert_to_float64(fields[:TRIAL_CAST_FIELDS])
        return convert_to_float64(fields)
    return None


def _normalize_notation(fields: Any, dialect: CsvDialect) -> Any:
    """Remove thousands separators, and convert to decimal points and ASCII minus signs."""
    if thousands := dialect.options.thousands:
        pattern = "[ \u00a0\u202f]" if thousands.isspace() else f"\\x{{{ord(thousands):x}}}"
        is_grouped = pc.match_substring_regex(fields, rf"^\D?\d{{1,3}}({pattern}\d{{3}})+(\D|$)")
        fields = pc.if_else(is_grouped, pc.replace_substring_regex(fields, pattern, ""), fields)
    if dialect.decimal == ",":
        # With decimal commas, a field that contains a point must be unparsable.
        fields = pc.replace_substring(pc.replace_substring(fields, ".", "?"), ",", ".")
    if not pc.all(pc.string_is_ascii(fields), min_count=0).as_py():
        fields = pc.replace_substring(fields, "−", "-")
    return fields
