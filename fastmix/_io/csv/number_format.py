"""Patterns of numeric fields, and detection of the decimal mark.

The two public patterns are valid in both Python's `re` and pyarrow's RE2.
"""

import re
from collections.abc import Iterable

from fastmix._io.csv.options import CsvOptions
from fastmix._io.csv.records import Record
from fastmix._utils.errors import InputError, Message, Parameter

# A floating-point literal, which pyarrow can parse.
FLOAT_PATTERN = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"

# A number in any notation, such as "$5", "15%" or "1.234,5". A column of such fields that cannot
# be parsed is an error; it is never omitted as text.
NUMBER_LIKE_PATTERN = (
    r"(?i)^['(<>≤≥~]? ?[-+−–]?[$€£¥]? ?-?"
    "((\\d+|\\d{1,3}([.,'’_ \u00a0\u202f]\\d{3})+)([.,]\\d*)?|[.,]\\d+|inf|infinity)"
    "([ed][-+−]?\\d+)?([ \u00a0\u202f]?([-%‰$€£¥)]|°[cf]?)| [a-zµ]{1,3})?$"
)

# Detection stops once one decimal mark occurs in this many more fields than the other.
DECISIVE_COUNT_MARGIN = 500

is_number_like = re.compile(NUMBER_LIKE_PATTERN).match
_match_decimal_number = re.compile(
    r"(?i)[-+−]?(\d{1,3}([.,]\d{3})+|\d*)(?P<mark>[.,])\d+(e[-+]?\d+)?"
).fullmatch
_match_grouped_integer = re.compile(r"[-+−]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*").fullmatch
_match_short_integer = re.compile(r"[-+−]?[1-9]\d{1,2}").fullmatch


def sniff_decimal_mark(
    path: str, records: Iterable[Record], separator: str, options: CsvOptions, notes: list[str]
) -> str | None:
    """Return the decimal mark that `options` imply, or else that of most unambiguous fields.

    "1,5" is unambiguous, whereas the mark of "1,234" or "1.234" may be a thousands separator.
    Return None if no field has a mark. A guess is appended to `notes`.
    """
    if options.decimal or options.thousands in (".", ","):
        return options.decimal or ("," if options.thousands == "." else ".")
    mark_counts = {".": 0, ",": 0}
    ambiguous_fields, integer_columns = [], set()
    for line_number, fields in records:
        if abs(mark_counts["."] - mark_counts[","]) > DECISIVE_COUNT_MARGIN:
            break
        for column, field in enumerate(map(str.strip, fields), 1):
            if not (match := _match_decimal_number(field)):
                if _match_short_integer(field):
                    integer_columns.add(column)
            elif _match_grouped_integer(field):
                ambiguous_fields.append((line_number, column, field, match["mark"]))
            else:
                mark_counts[match["mark"]] += 1
    if any(mark_counts.values()):
        return "," if mark_counts[","] > mark_counts["."] else "."
    for line_number, column, field, mark in ambiguous_fields:
        # A program that writes 219 without decimals would write 3.51, not 3.510. Locales that
        # group digits with points do not separate fields with commas.
        is_among_counts = column in integer_columns and (separator != "," or field.endswith("0"))
        if mark == "," or separator == ";" or is_among_counts:
            raise InputError(
                t"{path}, line {line_number}, column {column}: {field!r} could have a decimal "
                t"mark or a thousands separator. "
                t"Pass {Parameter('decimal', mark)} or {Parameter('thousands', mark)}."
            )
    if ambiguous_fields and separator != ",":
        note = (
            t"Read {ambiguous_fields[0][2]!r} in {path} as a decimal number; "
            t"pass {Parameter('thousands', '.')} if the point separates thousands."
        )
        notes.append(Message(note))
    return "." if ambiguous_fields else None
