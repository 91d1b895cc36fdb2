"""`fastmix fit`: fit a model to files."""

import warnings
from argparse import Namespace
from contextlib import nullcontext
from typing import Any

import numpy as np

from fastmix._cli.checkpoint import Checkpoint
from fastmix._cli.console import Console
from fastmix._cli.dask_cluster import connect_to_scheduler
from fastmix._cli.inputs import read_data
from fastmix._cli.json_report import build_json_report, print_json
from fastmix._cli.labeling import Labeler, validate_label_options
from fastmix._cli.methods import create_estimator
from fastmix._cli.outputs import annotate_write_errors, check_model_path, validate_outputs
from fastmix._cli.plotting import find_plot_columns, save_plot, validate_plot_options
from fastmix._cli.process import UsageError
from fastmix._data.base import Source
from fastmix._distributions.mixture import Mixture
from fastmix._distributions.scoring import compute_score_totals
from fastmix._io import FileSource
from fastmix._io.messages import format_count, format_list
from fastmix._io.table import ColumnKey
from fastmix._runtime import threads
from fastmix._utils.progress import register_callback
from fastmix._utils.types import Array

# A column is reported as categorical if a sample of it has at most this many distinct values.
MAX_CATEGORY_COUNT = 5
MAX_INSPECTED_ROWS = 1000
MAX_INSPECTED_VALUES = 1 << 20


def run_command(args: Namespace) -> None:
    console, model = Console(args.quiet), create_estimator(args)
    if args.unusual and not args.labels:
        raise UsageError("--unusual requires --labels.")
    validate_label_options(args, args.labels, "--labels")
    validate_plot_options(args)
    validate_outputs(
        args.data, args.output, args.checkpoint, table_path=args.labels, image_path=args.plot
    )
    if args.output:
        check_model_path(args.output)
    json_entries: dict[str, Any] = {}
    with connect_to_scheduler(args.scheduler) as scatter_source:
        file_source = _read_training_data(args, console)
        labeler = Labeler(file_source, args.labels, args, console)
        plot_columns = find_plot_columns(args, file_source.column_keys, file_source)
        checkpoint = None
        if args.checkpoint:
            checkpoint = Checkpoint(args.checkpoint, args.checkpoint_every, model, file_source)
        y = None if args.classes is None else file_source.read_class_labels(args.classes)
        source = scatter_source(file_source)
        _fit_model(model, source, y, checkpoint, console)
        model.asinh_cofactor_ = args.asinh
        if args.json:
            json_entries["log_likelihood"] = _compute_mean_log_likelihood(model.mixture_, source)
    if isinstance(args.k, int) and y is None and model.n_components_ != args.k:
        components = format_count(model.n_components_, "component")
        warnings.warn(f"The fit has {components}, but -k is {args.k}.", stacklevel=1)

    if args.output:
        with annotate_write_errors(args.output):
            model.save(args.output)
        console.print_notes(f"Saved the model to {args.output}.")
    if args.labels:
        json_entries |= labeler.label_rows(model).build_json_entries()
    save_plot(model, file_source, plot_columns, args, console)
    if args.json:
        print_json(build_json_report(model._build_report()) | json_entries)
    else:
        print(model.summary())
    if checkpoint:
        checkpoint.delete_file()


def _read_training_data(args: Namespace, console: Console) -> FileSource:
    # With --columns, nothing needs to be excluded, and `read` rejects the combination.
    class_columns = [] if args.classes is None or args.columns else [args.classes]
    excluded = [*args.exclude, *class_columns]
    selection = {"columns": args.columns, "exclude": excluded, "weights": args.weights}
    source = read_data(args.data, args, console, **selection, asinh=args.asinh)
    if args.classes and source.resolve_column_keys([args.classes])[0] in source.column_keys:
        raise ValueError(f"--columns includes {args.classes!r}, the column of --classes.")
    if source.names is None and any(selection.values()):
        # Store the positions as names, so that `fastmix predict` selects the same columns.
        source.names = tuple(map(str, source.column_keys))
    console.print_notes(f"Read {format_count(source.n_rows, 'row')}.", *source.notes)
    if not args.columns and (categorical_keys := _find_categorical_columns(source)):
        console.print_notes(
            f"Only a few distinct values in {format_list(categorical_keys)}: components may "
            "collapse onto them. To omit a column, use --exclude."
        )
    return source


def _find_categorical_columns(source: FileSource) -> list[ColumnKey]:
    """Return the low-cardinality columns, such as years, which a mixture treats as continuous."""
    sample_size = min(source.n_rows, MAX_INSPECTED_ROWS, MAX_INSPECTED_VALUES // source.n_columns)
    if sample_size < 10 * MAX_CATEGORY_COUNT:
        return []
    X = source.take_rows(np.linspace(0, source.n_rows - 1, sample_size, dtype=int))
    distinct_counts = 1 + (np.diff(np.sort(X, axis=0), axis=0) > 0).sum(axis=0)
    return [
        key
        for key, distinct_count in zip(source.column_keys, distinct_counts, strict=True)
        if 1 < distinct_count <= MAX_CATEGORY_COUNT
    ]


def _fit_model(
    model: Any, source: Source, y: Array | None, checkpoint: Checkpoint | None, console: Console
) -> None:
    original_parameters = model.get_params()
    if iteration_count := checkpoint.restore_model() if checkpoint else 0:
        iterations = format_count(iteration_count, "iteration")
        console.print_notes(f"Resuming from the checkpoint, after {iterations}.")
    with (
        register_callback(checkpoint.save_progress) if checkpoint else nullcontext(),
        console.track_fitting(),
    ):
        model.fit(source, y)
    if iteration_count and getattr(model, "warm_start", False):
        model._sort_components()  # A warm start keeps the order of the checkpoint.
    # Resuming changes parameters such as warm_start, which the saved model must not inherit.
    model.set_params(**original_parameters)


def _compute_mean_log_likelihood(mixture: Mixture, source: Source) -> float:
    with threads.limit_threads(None):
        totals = compute_score_totals(mixture.scorer, source)
    return totals.log_likelihood / totals.total_weight
