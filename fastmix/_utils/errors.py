"""Structured error messages, which the library and the command each word in their own terms.

A message is built from a template string. Interpolated `Term`s stay objects, and all other values,
such as paths and column names, become literal text that is never rewritten::

    raise InputError(t"{path} has no header. Pass {Parameter('header', False)}.")
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from string.templatelib import Template, convert
from typing import Any, Self


@dataclass(frozen=True)
class Parameter:
    """A parameter: `name`, `name=value`, or `name=...` if the caller is to choose the value."""

    name: str
    value: Any = None

    def __str__(self) -> str:
        if self.value is None:
            return self.name
        return f"{self.name}={'...' if self.value is ... else repr(self.value)}"


@dataclass(frozen=True)
class Row:
    """A row of the data, by 0-based index."""

    index: int

    def __str__(self) -> str:
        return f"row {self.index}"


@dataclass(frozen=True)
class EstimatorName:
    """The name of an estimator class."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class PythonOnly:
    """Text that applies only to the Python API. The command prints `command_text` instead."""

    text: str
    command_text: str = ""

    def __str__(self) -> str:
        return self.text


type Term = Parameter | Row | EstimatorName | PythonOnly

DATA = PythonOnly("X", "the data")


class Message(str):
    """A string, worded for the Python API, that keeps the terms of its template in `parts`.

    Pass it to any exception or warning, or interpolate it into another template.
    """

    parts: tuple[str | Term, ...]

    def __new__(cls, template: Template | str) -> Self:
        parts = tuple(_flatten_template(t"{template}"))
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message

    def render(self, format_term: Callable[[Term], str]) -> str:
        """Return the text with each term replaced by `format_term(term)`."""
        return "".join(part if isinstance(part, str) else format_term(part) for part in self.parts)


class InputError(ValueError):
    """Invalid data or parameters. The only argument is a `Message`."""

    def __init__(self, template: Template | str) -> None:
        super().__init__(Message(template))


def get_message(error: BaseException) -> Message:
    """Return the structured message of an exception or warning, or else its text."""
    has_message = len(error.args) == 1 and isinstance(error.args[0], Message)
    return error.args[0] if has_message else Message(str(error))


def _flatten_template(template: Template) -> Iterator[str | Term]:
    for item in template:
        if isinstance(item, str):
            yield item
            continue
        match value := convert(item.value, item.conversion):
            case Parameter() | Row() | EstimatorName() | PythonOnly():
                yield value
            case Template():
                yield from _flatten_template(value)
            case Message():
                yield from value.parts
            case _:
                yield format(value, item.format_spec)
