"""Wording the library's structured messages with options, and with 1-based row numbers."""

from functools import partial
from typing import Any

from fastmix._utils.errors import EstimatorName, Message, Parameter, PythonOnly, Row, Term

# Any other parameter has the option of the same name.
OPTION_BY_PARAMETER = {
    "n_components": "-k",
    "n_clusters": "-k",
    "covariance_type": "--covariance",
    "random_state": "--seed",
    "n_threads": "--threads",
    "sample_weight": "--weights",
    "kind": "--plot-kind",
}


def format_message(message: str, has_cluster_count: bool = False) -> str:
    """Word `message` for the command. `has_cluster_count` is whether --clusters was given."""
    options = OPTION_BY_PARAMETER | ({"n_clusters": "--clusters"} if has_cluster_count else {})
    return Message(message).render(partial(_format_term, options))


def format_option_name(name: str) -> str:
    """Return the option that argparse stores under `name`."""
    return f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"


def _format_term(option_by_parameter: dict[str, str], term: Term) -> str:
    match term:
        case Parameter(name, value):
            return _format_option(option_by_parameter.get(name, format_option_name(name)), value)
        case Row(index):
            return f"row {index + 1}"
        case EstimatorName(name):
            return {"GaussianMixture": "--method em", "KMeans": "--method kmeans"}.get(name, name)
        case PythonOnly(_, command_text):
            return command_text


def _format_option(option: str, value: Any) -> str:
    """Return `option` with `value` as it would be typed in a shell."""
    if value is None or value is ... or value is True:
        return option
    if value is False:
        return f"--no-{option.removeprefix('--')}"
    if isinstance(value, list):
        return " ".join(_format_option(option, item) for item in value)
    text = str(value)
    # After a space, argparse would parse '-x' as an option.
    separator = "=" if text.startswith("-") else " "
    if not text.isprintable():
        text = repr(text)
    elif not text.isalnum():
        text = "'" + text.replace("'", r"'\''") + "'"
    return option + separator + text
