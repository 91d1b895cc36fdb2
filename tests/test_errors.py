"""Structured messages, as Python and the command word them."""

import pickle
import shlex

import pytest

from fastmix._cli.messages import format_message
from fastmix._utils.errors import DATA, InputError, Message, Parameter, Row, get_message


@pytest.mark.parametrize(
    ("term", "python_text", "command_text"),
    [
        (Parameter("max_iter"), "max_iter", "--max-iter"),
        (Parameter("columns", ...), "columns=...", "--columns"),
        (Parameter("header", False), "header=False", "--no-header"),
        (Parameter("skip_footer", 0), "skip_footer=0", "--skip-footer 0"),
        (Parameter("n_components", 1), "n_components=1", "-k 1"),
        (Parameter("missing", ["-9"]), "missing=['-9']", "--missing='-9'"),
        (Row(0), "row 0", "row 1"),
        (DATA, "X", "the data"),
    ],
)
def test_nested_terms_survive_pickling(term, python_text, command_text):
    path, hint = "X has columns=.csv", Message(t"see {term}")
    error = pickle.loads(pickle.dumps(InputError(t"{path}: {1234:,} {hint}.")))
    assert str(error) == f"{path}: 1,234 see {python_text}."
    assert format_message(get_message(error)) == f"{path}: 1,234 see {command_text}."


@pytest.mark.parametrize("value", ["n/a", "it's", "$HOME", "a b", ";"])
def test_suggested_option_is_quoted_for_the_shell(value):
    text = format_message(Message(t"{Parameter('missing', [value])}"))
    assert shlex.split(text) == ["--missing", value]
