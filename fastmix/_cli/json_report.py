"""The JSON report that `--json` prints."""

import json
from typing import Any

from fastmix._reporting.report import FitReport


def build_json_report(report: FitReport) -> dict[str, Any]:
    """Return the entries that describe a fitted model. The keys are a documented interface."""
    mixture = report.mixture
    return {
        "n_rows": report.row_count,
        "columns": report.column_keys,
        "n_components": report.component_count,
        "weights": mixture.weights,
        "means": mixture.means,
        "deviations": mixture.covariance_model.get_variances() ** 0.5,
        "structures": mixture.covariance_model.list_type_names(),
        "notes": report.notes,
        "asinh": report.asinh_cofactor,
        **report.json_fields,
    }


def print_json(entries: dict[str, Any]) -> None:
    """Print `entries` as one JSON object, with arrays as lists and non-finite numbers as null."""
    nonstandard_json = json.dumps(entries, default=lambda array: array.tolist())
    # Strict parsers reject the NaN and Infinity literals that `json.dumps` writes.
    print(json.dumps(json.loads(nonstandard_json, parse_constant=lambda _: None)))
