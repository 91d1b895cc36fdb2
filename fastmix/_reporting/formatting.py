"""Plain-text formatting of tables, paragraphs and numbers for a terminal."""

import math
import textwrap
from collections.abc import Container, Mapping, Sequence

MAX_LINE_LENGTH = 100
COLUMN_SEPARATOR = "  "


def format_table(
    columns: Mapping[str, Sequence[str]] | Sequence[tuple[str, Sequence[str]]],
    left_aligned_titles: Container[str] = (),
) -> str:
    """Align each column under its title: on the right, unless it is in `left_aligned_titles`.

    Columns beyond MAX_LINE_LENGTH continue in another section, which repeats the first column.
    """
    titled_columns = columns.items() if isinstance(columns, Mapping) else columns
    key_column, *value_columns = (
        _align_entries([title, *entries], "<" if title in left_aligned_titles else ">")
        for title, entries in titled_columns
    )
    sections = [key_column]
    for column in value_columns:
        if len(sections[-1][0]) + len(COLUMN_SEPARATOR) + len(column[0]) > MAX_LINE_LENGTH:
            sections.append(key_column)
        sections[-1] = [
            line + COLUMN_SEPARATOR + entry
            for line, entry in zip(sections[-1], column, strict=True)
        ]
    return "\n\n".join("\n".join(map(str.rstrip, lines)) for lines in sections)


def format_paragraph(*sentences: str) -> str:
    """Join the non-empty `sentences` and wrap them at MAX_LINE_LENGTH."""
    text = " ".join(filter(None, sentences))
    return textwrap.fill(text, MAX_LINE_LENGTH, break_on_hyphens=False)


def format_percentage(fraction: float) -> str:
    """Format `fraction` with one decimal, or with one significant digit below 0.1%."""
    if 0 < fraction < 1e-6:
        return "<0.0001%"
    return f"{fraction:.1%}" if fraction >= 0.001 or fraction == 0 else f"{100 * fraction:.1g}%"


def format_number(value: float, scale: float | None = None) -> str:
    """Format `value` to the precision of three significant digits of `scale` (default: itself)."""
    scale = abs(value) if scale is None else scale
    if not 1e-4 <= scale < 1e7:
        extra_digits = math.log10(max(abs(value) / scale, 1)) if 0 < scale < math.inf else 0
        return f"{value:.{min(3 + int(extra_digits), 17)}g}"
    exponent = int(f"{scale:.2e}".partition("e")[2])  # After rounding, so that 0.9999 gives 1.00
    return f"{value:z.{max(0, 2 - exponent)}f}"


def _align_entries(entries: list[str], alignment: str) -> list[str]:
    width = max(map(len, entries))
    return [f"{entry:{alignment}{width}}" for entry in entries]
