"""The parameters of `read` that apply to delimited text."""

import re
import sys
from dataclasses import dataclass
from numbers import Integral

from fastmix._utils.errors import InputError, Parameter

# The missing-value markers of R, pandas, spreadsheets and databases, in lower case.
DEFAULT_MISSING_MARKERS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n")

SEPARATOR_ALIASES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class CsvOptions:
    """Validated options, as documented in `read`. None means that the caller gave no value."""

    separator: str | None
    decimal: str | None
    thousands: str | None
    header: bool | None
    skip_rows: int | None
    skip_footer: int | None
    encoding: str | None
    missing_markers: frozenset[str]  # Stripped and in lower case

    def __post_init__(self) -> None:
        for name, character in (("separator", self.separator), ("thousands", self.thousands)):
            is_character = isinstance(character, str) and len(character) == 1
            if character is not None and (not is_character or character in '"\r\n0123456789'):
                expected = "one character other than a digit, a double quote or a line break"
                raise _make_option_error(name, expected, character)
        if self.separator and not self.separator.isascii():
            raise _make_option_error("separator", "an ASCII character", self.separator)
        if self.decimal not in (None, ".", ","):
            raise _make_option_error("decimal", "'.' or ','", self.decimal)
        if self.decimal and self.decimal == self.thousands:
            raise _make_option_error("thousands", "other than the decimal mark", self.thousands)
        if self.header is not None and not isinstance(self.header, bool):
            raise _make_option_error("header", "True, False or None", self.header)
        for name, n_lines in (("skip_rows", self.skip_rows), ("skip_footer", self.skip_footer)):
            is_integer = isinstance(n_lines, Integral) and not isinstance(n_lines, bool)
            if n_lines is not None and not (is_integer and 0 <= n_lines < sys.maxsize):
                raise _make_option_error(name, "a non-negative integer", n_lines)
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError, TypeError:
            raise _make_option_error("encoding", "a Python text codec", self.encoding) from None

    @property
    def has_numeric_marker(self) -> bool:
        """Whether pyarrow could parse a missing-value marker, such as "-999", as a number."""
        return bool(re.search(r"\d|inf", " ".join(self.missing_markers)))


def _make_option_error(name: str, expected: str, value: object) -> InputError:
    return InputError(t"{Parameter(name)} must be {expected}, not {value!r}.")
