"""`fastmix sample`: sample rows from a saved model."""

from argparse import Namespace

import numpy as np

from fastmix._cli.console import Console
from fastmix._cli.labeling import convert_to_output_labels
from fastmix._cli.outputs import annotate_write_errors, make_unique_name, validate_outputs
from fastmix._data.base import compute_block_spans
from fastmix._estimators.loading import load
from fastmix._io import open_table_writer
from fastmix._io.messages import format_count


def run_command(args: Namespace) -> None:
    console = Console(args.quiet)
    validate_outputs([args.model], table_path=args.output)
    model, rng = load(args.model), np.random.default_rng(args.seed)
    d = model.n_features_in_
    report = model._build_report()
    # The background's index, -1, selects the last entry.
    label_by_component = convert_to_output_labels(model, np.append(report.component_labels, -1))
    column_names = list(getattr(model, "feature_names_in_", (f"x{j + 1}" for j in range(d))))
    with (
        console.track_progress("Sampling", "rows", args.n) as update_progress,
        annotate_write_errors(args.output),
        open_table_writer(args.output) as write_columns,
    ):
        for span in compute_block_spans(args.n, d):
            X, components = model.mixture_.sample(span.stop - span.start, rng)
            if report.asinh_cofactor is not None:
                X = report.asinh_cofactor * np.sinh(X)
            columns = dict(zip(column_names, X.T, strict=True))
            if args.label:
                columns[make_unique_name("label", column_names, "true_")] = label_by_component[
                    components
                ]
            write_columns(columns)
            update_progress("Sampling", len(X))
    console.print_notes(f"Wrote {format_count(args.n, 'row')} to {args.output}.")
