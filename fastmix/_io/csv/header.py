"""Locating the header: the line of words above the columns of numbers."""

import re
from itertools import pairwise
from statistics import median_low

from fastmix._io.csv.number_format import is_number_like
from fastmix._io.csv.options import CsvOptions
from fastmix._io.csv.records import Record
from fastmix._io.csv.sample import TextSample
from fastmix._io.messages import format_count
from fastmix._utils.errors import InputError, Parameter

# Fewer rows than this can be consecutive integers, or all non-integers, by chance.
MIN_PATTERN_ROWS = 10

_is_unit_symbol = re.compile(
    r"\[.*\]|\(\D*\)|[-%]?|°[CF]?|([kcmµμun]?(m|g|s|[lL]|Hz|Pa|V|W|mol)[23²³]?|h|min|ppm)(/\w+)?"
).fullmatch


def is_row_index(fields: list[str]) -> bool:
    """Return whether `fields` are at least three consecutive integers that start at 0 or 1."""
    counters = ([str(start + i) for i in range(len(fields))] for start in (0, 1))
    return len(fields) > 2 and fields in counters


class HeaderFinder:
    """A *word* is a field that is neither number-like nor a missing-value marker."""

    def __init__(self, path: str, sample: TextSample, options: CsvOptions) -> None:
        self._path, self._sample, self._options = path, sample, options
        self._rows, self._width, self._separator = sample.rows, sample.width, sample.separator
        self._complete_rows = [row for row in sample.rows if len(row.fields) == sample.width]
        self._columns = list(zip(*(row.fields for row in self._complete_rows), strict=True))
        # The second half contains neither the header nor titles padded with separators.
        self._middle = len(self._complete_rows) // 2
        self.numeric_indices = [
            i for i, column in enumerate(self._columns) if self._is_numeric(column[self._middle :])
        ] or [i for i, column in enumerate(self._columns) if any(map(is_number_like, column))]

    def locate_table(self) -> tuple[Record | None, int]:
        """Return the header, if any, and the number of the table's first line."""
        header = self._find_header()
        first_row = header or next(filter(self._may_be_data, self._rows))
        if self._options.header is False:
            return None, first_row.line_number
        header = header or self._align_header(first_row)
        if not header and (self._options.header or self._is_numeric_header(first_row)):
            header = first_row
        if header and len(header.fields) != self._width:
            raise InputError(
                t"{self._path}, line {header.line_number}: "
                t"{format_count(len(header.fields), 'name')} above rows of {self._width} fields. "
                t"Pass {Parameter('skip_rows', header.line_number)} if the line is a title, or "
                t"{Parameter('separator', ...)} if {self._separator!r} is not the field separator."
            )
        return header, (header or first_row).line_number

    def _find_header(self) -> Record | None:
        """Return the header that has `width` fields and is above all data, if any."""
        first_row = self._rows[0]
        if not self.numeric_indices:
            return first_row
        if self._options.skip_rows is not None and len(first_row.fields) == self._width:
            return first_row if self._is_header(first_row.fields) else None
        # Unlike "Version,2" in a preamble, a row of data has no words or the usual numbers.
        second_half = self._complete_rows[self._middle :]
        median_count = median_low(self._count_numbers(row.fields) for row in second_half)
        data_row = next(
            row
            for row in self._rows
            if (count := self._count_numbers(row.fields))
            and (count >= median_count or not any(map(self._is_word, row.fields)))
        )
        header = None
        for lower, row in pairwise(self._rows[self._rows.index(data_row) :: -1]):
            if header and (row.line_number + 1 < lower.line_number or self._is_title(row, header)):
                break
            if self._is_header(row.fields) and (header is None or all(row.fields[1:])):
                header = row  # A previous candidate was units, or data with words in it.
        return header

    def _may_be_data(self, row: Record) -> bool:
        has_words = any(map(self._is_word, self._get_numeric_fields(row.fields)))
        return any(map(is_number_like, row.fields)) or (
            row in self._complete_rows and not has_words
        )

    def _align_header(self, first_row: Record) -> Record | None:
        """Parse the line above `first_row` as a header, allowing for common misalignments."""
        records, separator = self._sample.records, self._separator
        above = [record for record in records[: records.index(first_row)] if not record.is_blank]
        if not above:
            return None
        line_number, fields = record = above[-1]
        candidates = []
        if fields[0].startswith("#"):  # numpy.savetxt
            first_name = fields[0].lstrip("# ")
            candidates.append([first_name] * bool(first_name or separator != " ") + fields[1:])
        elif not any(self._columns[-1]):  # Only the data has trailing separators.
            candidates.append([*fields, ""])
        elif not fields[-1]:  # Only the header has a trailing separator.
            candidates.append(fields[:-1])
        elif 0 not in self.numeric_indices or is_row_index(list(self._columns[0])):
            candidates.append(["", *fields])  # R's write.table, or a printed data frame
        if separator == " " and not fields[0].startswith("#"):  # Names with single spaces
            candidates.append(re.split(r"\s{2,}|\t", self._sample.lines[line_number - 1].strip()))
        if self._width > 1 and (names := next(filter(self._is_header, candidates), None)):
            return Record(line_number, names)
        # A single name above "1,5" may be the header of one column with decimal commas.
        may_be_header = all(fields) and (len(fields) > 1 or (separator, self._width) == (",", 2))
        is_adjacent = line_number + 1 == first_row.line_number
        return record if may_be_header and is_adjacent and record in self._rows else None

    def _is_numeric_header(self, record: Record) -> bool:
        """Return whether `record` is pandas' 0, 1, 2; raise if it may be years or wavelengths."""
        names, pandas_names = (
            self._get_numeric_fields(record.fields),
            list(map(str, range(self._width))),
        )
        rows = [row.fields for row in self._complete_rows if row.line_number > record.line_number]
        if names and record.fields == ["", *pandas_names[:-1]] and all(row[0] for row in rows):
            return True
        if len(names) < 2 or len(rows) < MIN_PATTERN_ROWS or not all(map(str.isdecimal, names)):
            return False
        has_integers = any(
            field.lstrip("-").isdecimal() for row in rows for field in self._get_numeric_fields(row)
        )
        if record.fields == pandas_names and not has_integers:
            return True
        steps = {second - first for first, second in pairwise(map(float, names))}
        are_years = steps == {1} and 1900 <= float(names[0]) <= 2100
        if are_years or (min(steps) > 0 and not has_integers):
            raise InputError(
                t"{self._path}, line {record.line_number}: these numbers could be column names or "
                t"data. Pass {Parameter('header', True)} or {Parameter('header', False)}."
            )
        return False

    def is_unit_row(self, record: Record) -> bool:
        fields = self._get_numeric_fields(record.fields)
        # A record of only dashes is as likely to mark missing values.
        return bool(set(fields) - {"", "-"}) and all(map(_is_unit_symbol, fields))

    def _is_title(self, row: Record, header: Record) -> bool:
        """Return whether `row`, which is above `header`, cannot be a line of the table."""
        fields = row.fields
        if self._count_numbers(fields):  # A key and its value
            return 0 in self.numeric_indices and self._is_word(fields[0]) and not any(fields[2:])
        # With these dialects, any title can split into the expected number of fields.
        may_be_title = (self._separator == " " or self._width == 1) and self._is_header(fields)
        has_names = any(map(str.isalpha, "".join(self._get_numeric_fields(header.fields))))
        return len(fields) != self._width or (
            may_be_title and has_names and not self.is_unit_row(header)
        )

    def _is_header(self, fields: list[str]) -> bool:
        is_mostly_named = 2 * sum(map(bool, fields)) >= self._width
        has_words = any(map(self._is_word, self._get_numeric_fields(fields)))
        return is_mostly_named and has_words and not self._count_numbers(fields)

    def _is_numeric(self, column: tuple[str, ...]) -> bool:
        others = [field for field in column if not is_number_like(field)]
        return len(column) - len(others) >= max(1, sum(map(self._is_word, others)))

    def _is_word(self, field: str) -> bool:
        return field.lower() not in self._options.missing_markers and not is_number_like(field)

    def _count_numbers(self, fields: list[str]) -> int:
        return len(list(filter(is_number_like, self._get_numeric_fields(fields))))

    def _get_numeric_fields(self, fields: list[str]) -> list[str]:
        return [fields[i] for i in self.numeric_indices] if len(fields) == self._width else []
