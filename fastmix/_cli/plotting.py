"""`--plot`, `--plot-kind` and `--plot-columns`."""

from argparse import Namespace
from collections.abc import Sequence

from fastmix._cli.console import Console
from fastmix._cli.messages import format_message
from fastmix._cli.outputs import save_image
from fastmix._cli.process import UsageError
from fastmix._estimators.base import Estimator
from fastmix._io import FileSource
from fastmix._io.messages import format_list
from fastmix._reporting.plot_options import resolve_plot_kind
from fastmix._utils.errors import InputError, get_message


def validate_plot_options(args: Namespace, has_rows: bool = True) -> None:
    """Raise `UsageError` unless the plot options are consistent."""
    if not args.plot and (args.plot_kind or args.plot_columns):
        raise UsageError("--plot-kind and --plot-columns require --plot.")
    try:
        resolve_plot_kind(args.plot_kind, len(args.plot_columns), has_rows)
    except InputError as error:
        raise UsageError(format_message(get_message(error))) from error


def find_plot_columns(
    args: Namespace, model_keys: Sequence[str | int], source: FileSource | None = None
) -> list[int]:
    """Return the model's index of each of --plot-columns, which may also be keys of `source`."""
    model_names, indices = list(map(str, model_keys)), []
    for name in args.plot_columns:
        if name in model_names:
            indices.append(model_names.index(name))
        elif source and (key := source.resolve_column_keys([name])[0]) in source.column_keys:
            indices.append(source.column_keys.index(key))
        else:
            raise ValueError(
                f"--plot-columns has {name!r}, but the model's columns are "
                f"{format_list(model_keys)}."
            )
    return list(dict.fromkeys(indices))


def save_plot(
    model: Estimator,
    source: FileSource | None,
    column_indices: list[int],
    args: Namespace,
    console: Console,
) -> None:
    """Draw and save the plot, if --plot was given."""
    if args.plot:
        figure = model.plot(source, kind=args.plot_kind, columns=column_indices or None)
        save_image(figure, args.plot)
        console.print_notes(f"Saved the plot to {args.plot}.")
