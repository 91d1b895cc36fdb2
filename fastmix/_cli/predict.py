"""`fastmix predict`: label files with a saved model."""

from argparse import Namespace
from functools import partial

from fastmix._cli.console import Console
from fastmix._cli.inputs import read_data
from fastmix._cli.json_report import print_json
from fastmix._cli.labeling import Labeler, validate_label_options
from fastmix._cli.outputs import validate_outputs
from fastmix._cli.plotting import find_plot_columns, save_plot, validate_plot_options
from fastmix._estimators.base import Estimator
from fastmix._estimators.loading import load
from fastmix._io import FileSource, open_inputs
from fastmix._io.messages import format_count, format_list
from fastmix._io.table import NoHeaderError

# The entries of the model's JSON report that explain its labels
LABEL_KEYS = ("n_clusters", "component_clusters", "classes")


def run_command(args: Namespace) -> None:
    console = Console(args.quiet)
    validate_label_options(args, args.output, "-o")
    validate_plot_options(args)
    validate_outputs([args.model, *args.data], table_path=args.output, image_path=args.plot)
    model = load(args.model)
    report = model._build_report()
    source = _read_model_columns(model, args, console)
    plot_columns = find_plot_columns(args, report.column_keys, source)
    counts = Labeler(source, args.output, args, console).label_rows(model)
    save_plot(model, source, plot_columns, args, console)
    if args.json:
        entries = {
            "n_rows": source.include_empty_rows().n_rows,
            "n_components": model.n_components_,
            "columns": source.column_keys,
            **{key: report.json_fields[key] for key in LABEL_KEYS if key in report.json_fields},
        }
        print_json(entries | counts.build_json_entries())
        return
    has_several_files = len(source.file_names) > 1
    if args.output or not has_several_files:
        print(counts.format_totals(), end="\n\n" if has_several_files else "\n")
    if has_several_files:
        print(counts.format_file_shares(includes_unusual=args.unusual is not None))


def _read_model_columns(model: Estimator, args: Namespace, console: Console) -> FileSource:
    """Read the columns of `model` by name, or by position from files without a header."""
    feature_names = list(getattr(model, "feature_names_in_", ()))
    # Opened once, because a pipe cannot be read twice.
    read_columns = partial(
        read_data, open_inputs(args.data), args, console, asinh=model.asinh_cofactor_
    )
    try:
        source = read_columns(columns=args.columns or feature_names or None)
    except NoHeaderError:
        if args.columns:
            raise
        source = read_columns()
    if source.n_columns != model.n_features_in_:
        raise ValueError(
            f"The model has {format_count(model.n_features_in_, 'column')}, but the data has "
            f"{source.n_columns}: {format_list(source.column_keys)}. "
            "Select the model's columns with --columns."
        )
    console.print_notes(*source.notes)
    if feature_names and list(map(str, source.column_keys)) != feature_names:
        console.print_notes(
            f"These columns map to the model's {format_list(feature_names)}, in that order."
        )
    source.names = tuple(feature_names) or None
    return source
