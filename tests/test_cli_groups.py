"""Clusters, shares by file, row alignment, standard input and the asinh transform."""

from pathlib import Path

import numpy as np
import pytest
from cli_helpers import (
    TRUE_LABELS,
    X,
    parse_floats,
    read_csv,
    run_in_process,
    run_in_subprocess,
    working_directory,  # noqa: F401
    write_csv,
)
from numpy.testing import assert_allclose, assert_array_equal

import fastmix
from fastmix._cli import labeling


def write_rows(path, rows):
    write_csv(path, dict(zip("abc", rows.T, strict=True)))


def test_labels_and_counts_are_by_cluster():
    command_line = "fit data.csv --clusters 2 -o m.npz --labels out.csv --fields component --json"
    report, columns = run_in_process(command_line).json_report, read_csv("out.csv")
    labels, components = (np.array(columns[name], int) for name in ("label", "component"))
    assert report["n_clusters"] == 2 < report["n_components"] == len(report["means"])
    assert_array_equal(np.take(report["component_clusters"], components), labels)
    assert report["counts"] == np.bincount(labels).tolist() and "confidence" in columns
    assert run_in_process("predict m.npz data.csv --json").json_report["n_clusters"] == 2
    run_in_process("sample m.npz -n 200 --label -o sampled.csv")
    assert set(read_csv("sampled.csv")["label"]) == {"0", "1"}


def test_predict_reports_shares_by_file(monkeypatch):
    monkeypatch.setattr(labeling, "MAX_BATCH_ROWS", 70)
    run_in_process("fit data.csv -k 3 -o m.npz --labels fitted.csv")
    labels = np.array(read_csv("fitted.csv")["label"], int)
    is_first = TRUE_LABELS == 0
    write_rows("first.csv", X[is_first]), write_rows("second.csv", X[~is_first])
    arguments = "predict m.npz first.csv second.csv"
    report = run_in_process(f"{arguments} -o out.csv --fields label,source --json").json_report
    table_lines = run_in_process(arguments).stdout.splitlines()
    assert len(table_lines) == 4
    for entry, line, mask in zip(
        report["sources"], table_lines[2:], (is_first, ~is_first), strict=True
    ):
        shares = np.bincount(labels[mask], minlength=3) / mask.sum()
        assert_allclose(entry["shares"], shares)
        assert line.split() == [entry["source"], str(mask.sum()), *(f"{s:.1%}" for s in shares)]
    columns = read_csv("out.csv")
    assert list(columns) == ["label", "source"]
    assert (
        columns["source"] == np.repeat(["first.csv", "second.csv"], np.bincount(~is_first)).tolist()
    )


@pytest.mark.parametrize("options", ["", "-k 3", "-k 3 --method kmeans"])
def test_rows_without_values_keep_their_position(options):
    expected = run_in_process(f"fit data.csv {options} --labels clean.csv --json").json_report
    lines = Path("data.csv").read_text().splitlines()
    Path("sparse.csv").write_text("\n".join([*lines[:6], ",,,", "", *lines[6:], ",,,", ""]))
    command_line = f"fit sparse.csv {options} -o m.npz --labels fitted.csv --keep id --json"
    report = run_in_process(command_line).json_report
    assert (report["means"], report["shares"]) == (expected["means"], expected["shares"])
    run_in_process("predict m.npz sparse.csv -o out.csv --keep id")
    columns = read_csv("out.csv")
    assert columns == read_csv("fitted.csv") and report["n_empty"] == report["n_unassigned"] == 1
    assert [fields.pop(5) for fields in columns.values()] == ["-1", "", "", "", ""]
    assert columns == read_csv("clean.csv") | {"id": read_csv("data.csv")["id"]}


@pytest.mark.parametrize("names", [["T cell", "B cell", "other"], ["30", "4", "100"]])
def test_classes_are_learned_from_few_labels_and_written_by_name(names):
    expected = np.take(names, TRUE_LABELS).tolist()
    write_csv("c.csv", {"kind": expected[:90] + [""] * 510, **dict(zip("abc", X.T, strict=True))})
    command_line = "fit c.csv --classes kind -o m.npz --labels fitted.csv --json"
    report = run_in_process(command_line).json_report
    assert report["columns"] == ["a", "b", "c"] and read_csv("fitted.csv")["label"] == expected
    assert report["counts"] == [expected.count(str(name)) for name in report["classes"]]
    result = run_in_process("predict m.npz data.csv -o out.csv --fields label,component")
    assert read_csv("out.csv")["label"] == expected and names[2] in result.stdout
    run_in_process("sample m.npz -n 200 --label -o sampled.csv")
    assert set(read_csv("sampled.csv")["label"]) == set(names)


def test_predict_reads_headerless_standard_input():
    run_in_process("fit data.csv -k 3 -o m.npz --labels fitted.csv")
    text = "".join(f"{a},{b},{c}\n" for a, b, c in X)
    result = run_in_subprocess("predict m.npz - -o out.csv", input=text)
    assert result.exit_status == 0 and read_csv("out.csv") == read_csv("fitted.csv")


def test_asinh_cofactor_is_saved_applied_and_inverted():
    rows = X / X.std(axis=0)
    write_rows("raw.csv", 150 * np.sinh(rows))
    result = run_in_process("fit raw.csv -k 3 --asinh 150 -o m.npz --labels fitted.csv")
    model = fastmix.load("m.npz")
    assert "asinh(x / 150)" in result.stdout and model.asinh_cofactor_ == 150
    assert_allclose(model.weights_ @ model.means_, rows.mean(axis=0), atol=1e-5)
    run_in_process("predict m.npz raw.csv -o out.csv")
    assert read_csv("out.csv") == read_csv("fitted.csv")
    run_in_process("sample m.npz -n 4000 --seed 0 -o sampled.csv")
    sampled = np.arcsinh(parse_floats(list(read_csv("sampled.csv").values())) / 150)
    assert_allclose(sampled.mean(axis=1), rows.mean(axis=0), atol=0.1)


@pytest.mark.parametrize(
    ("command_line", "expected_titles"),
    [
        ("fit data.csv -k 3 --plot-columns c,2", {"a", "c"}),
        ("predict m.npz data.csv --plot-columns b", {"b"}),
        ("show m.npz --plot-columns a,b", {"a", "b"}),
        ("show m.npz --plot-kind tree", set()),
    ],
)
def test_plot_shows_chosen_columns(command_line, expected_titles):
    pytest.importorskip("matplotlib")
    run_in_process("fit data.csv -k 3 -o m.npz")
    assert run_in_process(f"{command_line} --plot plot.svg").exit_status == 0
    image = Path("plot.svg").read_text("utf-8")  # Each text is preceded by a comment.
    assert {name for name in "abc" if f"<!-- {name} -->" in image} == expected_titles
