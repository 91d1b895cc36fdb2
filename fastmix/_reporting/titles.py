"""Short, single-line titles of columns and labels."""

from fastmix._reporting.report import FitReport

MAX_TITLE_LENGTH = 24


def format_column_titles(report: FitReport) -> list[str]:
    """Return the title of each column.

    Unnamed columns get ordinals, which are unambiguous between 0-based and 1-based indexing.
    """
    if report.feature_names is None:
        return [f"{_format_ordinal(index + 1)} column" for index in range(report.column_count)]
    return [
        f"column {name}" if name.isdecimal() else _abbreviate_name(name)
        for name in report.feature_names
    ]


def format_label_titles(report: FitReport) -> list[str]:
    """Return the title of each label: its name, or else its number."""
    return [_abbreviate_name(str(name)) for name in report.label_names or range(report.label_count)]


def format_label_count(report: FitReport) -> str:
    """Return the number of labels with their noun, as in "3 clusters"."""
    count, noun = report.label_count, report.label_noun
    suffix = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{suffix}"


def format_transform(report: FitReport) -> str:
    """Return the transform that was applied to every column, or "" if there is none."""
    return "" if report.asinh_cofactor is None else f"asinh(x / {report.asinh_cofactor:g})"


def replace_unprintable(text: str) -> str:
    """Replace line breaks and other control characters with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def _abbreviate_name(name: str) -> str:
    name = replace_unprintable(name)
    if len(name) <= MAX_TITLE_LENGTH:
        return name
    # Keep both ends, because long names often differ only in their suffix.
    affix_length = MAX_TITLE_LENGTH // 2 - 1
    return f"{name[:affix_length]}..{name[-affix_length:]}"


def _format_ordinal(number: int) -> str:
    last_digit = 0 if 11 <= number % 100 <= 13 else number % 10
    return str(number) + {1: "st", 2: "nd", 3: "rd"}.get(last_digit, "th")
