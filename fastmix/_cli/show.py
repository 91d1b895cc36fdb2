"""`fastmix show`: summarize a saved model."""

from argparse import Namespace

from fastmix._cli.console import Console
from fastmix._cli.json_report import build_json_report, print_json
from fastmix._cli.outputs import validate_outputs
from fastmix._cli.plotting import find_plot_columns, save_plot, validate_plot_options
from fastmix._estimators.loading import load


def run_command(args: Namespace) -> None:
    validate_plot_options(args, has_rows=False)
    validate_outputs([args.model], image_path=args.plot)
    model = load(args.model)
    report = model._build_report()
    save_plot(model, None, find_plot_columns(args, report.column_keys), args, Console(quiet=False))
    if args.json:
        # The training rows are unavailable, so this is null unless the estimator recorded it.
        print_json(build_json_report(report) | {"log_likelihood": report.mean_log_likelihood})
    else:
        print(model.summary())
