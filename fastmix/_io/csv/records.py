"""Splitting text into records with the standard library's CSV parser."""

import importlib.util
import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_SPACE_SEPARATED_FIELD = re.compile(r'(?:"[^"]*"|\S)+')


def _load_private_csv_module() -> Any:
    """Return an instance of `_csv` without a field size limit, which is global to an instance."""
    spec: Any = importlib.util.find_spec("_csv")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)
    return module


_csv = _load_private_csv_module()


class UnclosedQuoteError(Exception):
    """The only argument is the line number of the record."""


class Record(NamedTuple):
    line_number: int  # Of its first line, 1-based
    fields: list[str]

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self.fields))

    @property
    def is_empty_row(self) -> bool:
        """Whether the line has bare separators or `""`, as opposed to only whitespace."""
        return self.is_blank and (len(self.fields) > 1 or self.fields == [""])


def collapse_whitespace(text: str) -> str:
    """Strip each line, and replace each run of whitespace outside quotes with one space."""
    return "\n".join(
        " ".join(_SPACE_SEPARATED_FIELD.findall(line) if '"' in line else line.split())
        for line in text.split("\n")
    )


def has_space_before_quote(text: str, separator: str) -> bool:
    return f'{separator} "' in text


def parse_records(
    text: str, separator: str, first_line_number: int, strict: bool = False
) -> Iterator[Record]:
    """Yield the records of `text`. If `strict`, a malformed one raises `UnclosedQuoteError`."""
    reader = _csv.reader(
        io.StringIO(text),
        delimiter=separator,
        skipinitialspace=has_space_before_quote(text, separator),
        strict=strict,
    )
    line_number = first_line_number
    try:
        for fields in reader:
            yield Record(line_number, fields)
            line_number = first_line_number + reader.line_num
    except _csv.Error:
        raise UnclosedQuoteError(line_number) from None
