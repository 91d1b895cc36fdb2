"""The argument parser and help text of the command."""

import argparse
import csv
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from fastmix._cli.methods import METHODS
from fastmix._cli.process import UsageError
from fastmix._distributions.covariance import COVARIANCE_TYPES
from fastmix._io import describe_formats
from fastmix._reporting.plot_options import PLOT_KINDS, ROW_PLOT_KINDS
from fastmix._version import VERSION

DEFAULT_FIELDS = ("label", "confidence", "log_density", "tail_probability")
EXTRA_FIELDS = ("component", "source")
TABLE_FORMATS = ".csv, .tsv, either with .gz, .parquet or .npy"


class _ArgumentParser(argparse.ArgumentParser):
    """Raises `UsageError` instead of printing the usage and exiting."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See '{self.prog} --help'.")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all subcommands. It stores the subcommand's name in `command`."""
    parser = _ArgumentParser(
        prog="fastmix",
        description="Find the groups in a table, with mixture models.",
        epilog="Start with 'fastmix demo', or 'fastmix fit data.csv --labels labels.csv'.",
    )
    parser.add_argument("--version", action="version", version=f"fastmix {VERSION}")
    parser.set_defaults(threads=None)
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    shared_adders = [_add_label_options, _add_text_options, _add_runtime_options, _add_json_option]
    for name, help_text, argument_adders in (
        ("fit", "fit a model to files", [_add_fit_arguments, *shared_adders]),
        ("predict", "label files with a saved model", [_add_predict_arguments, *shared_adders]),
        ("show", "summarize a saved model", [_add_show_arguments, _add_json_option]),
        ("sample", "sample rows from a saved model", [_add_sample_arguments, _add_runtime_options]),
        ("demo", "compare three methods on synthetic data", [_add_demo_options]),
        ("info", "show the backend, instruction set and threads", [_add_json_option]),
        ("warmup", "compile and cache every kernel ahead of time", []),
    ):
        description = f"{help_text[0].upper()}{help_text[1:]}."
        subparser = subparsers.add_parser(name, help=help_text, description=description)
        for add_arguments in argument_adders:
            add_arguments(subparser)
    return parser


def _add_fit_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA... [--clusters N] [-o MODEL] [--labels FILE] [options]"
    _add_data_argument(parser)
    _add_model_options(parser)

    group = parser.add_argument_group("outputs")
    group.add_argument("-o", "--output", metavar="MODEL", help="save the model, as in model.npz")
    group.add_argument("--labels", metavar="FILE", help=f"label each row: {TABLE_FORMATS}")
    _add_plot_options(parser, PLOT_KINDS)

    group = parser.add_argument_group("long-running jobs")
    group.add_argument(
        "--checkpoint", metavar="FILE", help="save the state of the fit here, and resume from it"
    )
    group.add_argument(
        "--checkpoint-every",
        type=_parse_nonnegative_float,
        default=30.0,
        metavar="SECONDS",
        help="the minimum interval between checkpoints (default: 30)",
    )
    group.add_argument(
        "--scheduler", metavar="ADDRESS", help="fit on the Dask cluster at this address"
    )


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    group.add_argument(
        "--clusters",
        type=_allow_auto(_parse_positive_int),
        metavar="N",
        help="the number of clusters, each a union of components (default: auto)",
    )
    group.add_argument(
        "-k",
        type=_parse_component_counts,
        metavar="N",
        help="label by component, and fit this many: an integer, a range such as 2-10, or auto",
    )
    methods = "; ".join(f"{name}: {method.description}" for name, method in METHODS.items())
    group.add_argument(
        "--method", choices=METHODS, help=f"label by component (default with -k: em). {methods}"
    )
    group.add_argument(
        "--classes",
        metavar="COLUMN",
        help="learn the classes in this column, with -k components each; empty means unlabeled",
    )
    group.add_argument(
        "--columns", **_NAME_LIST, help="names or 1-based positions (default: all numeric columns)"
    )
    group.add_argument(
        "--exclude", **_NAME_LIST, default=[], help="fit all numeric columns except these"
    )
    group.add_argument("--weights", metavar="COLUMN", help="the frequency weight of each row")
    group.add_argument(
        "--asinh",
        type=_parse_positive_float,
        metavar="COFACTOR",
        help="fit asinh(x / COFACTOR), as for cytometry; saved with the model",
    )
    group.add_argument(
        "--noise",
        action="store_true",
        default=None,
        help="fit a background for outliers, with label -1",
    )
    group.add_argument(
        "--covariance",
        choices=COVARIANCE_TYPES,
        help="the covariance type (default: auto, selected per component)",
    )
    group.add_argument(
        "--degrees-of-freedom",
        type=_allow_auto(_parse_positive_float),
        metavar="DF",
        help="for student, a fixed value (default: auto, estimated per component)",
    )
    group.add_argument(
        "--min-weight",
        type=_parse_fraction,
        metavar="W",
        help="for peel, the minimum component weight (default: 1/2k, or 0.05)",
    )
    group.add_argument(
        "--max-iter",
        type=_parse_positive_int,
        metavar="N",
        help="the maximum number of iterations over all rows",
    )
    group.add_argument(
        "--tol",
        type=_allow_auto(_parse_nonnegative_float),
        metavar="T",
        help="the convergence tolerance (default: auto)",
    )
    _add_seed_option(group, default=0)


def _add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL DATA... [-o FILE] [options]"
    _add_model_argument(parser)
    _add_data_argument(parser)
    _add_table_output_option(parser, "label each row")
    parser.add_argument(
        "--columns", **_NAME_LIST, help="the columns to use as the model's columns, in its order"
    )
    _add_plot_options(parser, PLOT_KINDS)


def _add_show_arguments(parser: argparse.ArgumentParser) -> None:
    _add_model_argument(parser)
    _add_plot_options(parser, [kind for kind in PLOT_KINDS if kind not in ROW_PLOT_KINDS])


def _add_sample_arguments(parser: argparse.ArgumentParser) -> None:
    _add_model_argument(parser)
    parser.add_argument("-n", type=_parse_positive_int, required=True, help="the number of rows")
    _add_table_output_option(parser, "write the rows", required=True)
    parser.add_argument("--label", action="store_true", help="add a column with each row's label")
    _add_seed_option(parser, default=None)


def _add_demo_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plot", metavar="FILE", help="plot the fits: .png, .svg or .pdf")
    _add_table_output_option(parser, "write the synthetic rows")
    _add_seed_option(parser, default=0)


def _add_plot_options(parser: argparse.ArgumentParser, kinds: Sequence[str]) -> None:
    group = parser.add_argument_group("plot")
    group.add_argument("--plot", metavar="FILE", help="plot the groups: .png, .svg or .pdf")
    group.add_argument("--plot-kind", choices=kinds, help=f"default: {kinds[0]}")
    group.add_argument(
        "--plot-columns",
        **_NAME_LIST,
        default=[],
        help="the columns to plot (default: those that best separate the groups)",
    )


def _add_label_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("columns of the label file")
    group.add_argument("--keep", **_NAME_LIST, default=[], help="copy these input columns")
    group.add_argument(
        "--unusual",
        type=_parse_fraction,
        metavar="P",
        help="add the column 'unusual': 1 where the tail probability is below P",
    )
    group.add_argument(
        "--fields",
        **_NAME_LIST,
        default=[],
        help=f"select from {', '.join(DEFAULT_FIELDS)}, or add {' or '.join(EXTRA_FIELDS)}",
    )


def _add_text_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "text and Excel files (each option overrides automatic detection)"
    )
    group.add_argument("--separator", metavar="CHAR", help="one character, 'tab' or 'space'")
    group.add_argument("--decimal", metavar="CHAR", help="the decimal separator: '.' or ','")
    group.add_argument("--thousands", metavar="CHAR", help="the thousands separator")
    group.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether there is a header line"
    )
    group.add_argument(
        "--skip-rows", type=_parse_nonnegative_int, metavar="N", help="lines above the table"
    )
    group.add_argument(
        "--skip-footer", type=_parse_nonnegative_int, metavar="N", help="lines below the table"
    )
    group.add_argument("--encoding", metavar="NAME", help="such as utf-8 or cp1252")
    group.add_argument(
        "--missing",
        action="append",
        default=[],
        metavar="TEXT",
        help="an additional missing-value marker; may be repeated",
    )
    group.add_argument("--sheet", metavar="NAME", help="the worksheet, by name or 1-based position")


def _add_runtime_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads", type=_parse_positive_int, metavar="N", help="default: all available"
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="suppress progress and notes")


def _add_seed_option(container: argparse._ActionsContainer, default: int | None) -> None:
    container.add_argument(
        "--seed",
        type=_parse_nonnegative_int,
        default=default,
        metavar="S",
        help=f"the random seed (default: {'nondeterministic' if default is None else default})",
    )


def _add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def _add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file saved by 'fastmix fit -o'")


def _add_data_argument(parser: argparse.ArgumentParser) -> None:
    formats = f"files, glob patterns, or - for standard input: {describe_formats()}"
    parser.add_argument("data", nargs="+", metavar="DATA", help=formats)


def _add_table_output_option(
    parser: argparse.ArgumentParser, purpose: str, required: bool = False
) -> None:
    parser.add_argument(
        "-o", "--output", required=required, metavar="FILE", help=f"{purpose}: {TABLE_FORMATS}"
    )


def _allow_auto(parse_number: Callable[[str], float]) -> Callable[[str], float | str]:
    return lambda text: text if text == "auto" else parse_number(text)


def _parse_component_counts(text: str) -> int | range | str:
    if bounds := re.fullmatch(r"([1-9]\d*)(?:-|:|\.\.)(\d+)", text):
        if component_counts := range(int(bounds[1]), int(bounds[2]) + 1):
            return component_counts
    elif text.isdecimal() and int(text) > 0:
        return int(text)
    elif text == "auto":
        return text
    raise argparse.ArgumentTypeError(f"expected a positive integer, a range or auto, not {text!r}")


def _parse_names(text: str) -> list[str]:
    """Split `text` at commas, except within double quotes."""
    names = next(csv.reader([text], skipinitialspace=True))
    if not names or not all(names):
        raise argparse.ArgumentTypeError(f"expected comma-separated names, not {text!r}")
    return names


def _create_number_parser(
    number_type: type[int | float], minimum: float, exclusive_maximum: float, description: str
) -> Callable[[str], float]:
    def parse_number(text: str) -> float:
        try:
            if minimum <= (value := number_type(text)) < exclusive_maximum:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {description}, not {text!r}")

    return parse_number


_parse_positive_int = _create_number_parser(int, 1, math.inf, "a positive integer")
_parse_nonnegative_int = _create_number_parser(int, 0, math.inf, "a non-negative integer")
_parse_nonnegative_float = _create_number_parser(float, 0, math.inf, "a non-negative number")
_parse_positive_float = _create_number_parser(float, math.ulp(0), math.inf, "a positive number")
_parse_fraction = _create_number_parser(float, math.ulp(0), 1, "a number between 0 and 1")

# The `add_argument` keywords of a repeatable option that takes comma-separated names
_NAME_LIST: dict[str, Any] = {"type": _parse_names, "action": "extend", "metavar": "A,B"}
