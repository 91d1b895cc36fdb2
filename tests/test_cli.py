"""The outputs of each subcommand."""

import re
from pathlib import Path

import numpy as np
import pytest
from cli_helpers import (
    TRUE_LABELS,
    X,
    list_files,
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
from fastmix._data import base
from fastmix._data.array import ArraySource

FIELDS = ["label", "confidence", "log_density", "tail_probability"]
A, B, C = X.T


def matches_true_partition(labels):
    return len(set(zip(labels, TRUE_LABELS, strict=True))) == len(set(labels)) == 3


@pytest.fixture
def training_labels():
    """Fit data.csv, save the model as model.npz, and return the columns of its label file."""
    assert run_in_process("fit data.csv -k 3 -o model.npz --labels fitted.csv").exit_status == 0
    return read_csv("fitted.csv")


def test_fit_show_and_predict_end_to_end():
    pytest.importorskip("matplotlib")
    fit_result = run_in_subprocess("fit data.csv -o model.npz --plot fit.png")
    assert fit_result.exit_status == 0, fit_result.stderr
    assert "3 clusters of 3 components, fitted to 600 rows" in fit_result.stdout
    assert "Using 3 columns: 'a', 'b', 'c'" in fit_result.stderr
    assert "'id': it is text" in fit_result.stderr
    assert "\r" not in fit_result.stderr
    assert Path("fit.png").read_bytes().startswith(b"\x89PNG")
    assert run_in_subprocess("show model.npz").stdout == fit_result.stdout

    write_csv(
        "new.csv", {"c": [*C, 50], "note": [*TRUE_LABELS, "outlier"], "b": [*B, 50], "a": [*A, 50]}
    )
    command_line = "predict model.npz new.csv -o out.csv --keep note --unusual 1e-9 --json"
    report = run_in_subprocess(command_line).json_report
    output_columns = read_csv("out.csv")
    assert list(output_columns) == [*FIELDS, "unusual", "note"]
    assert matches_true_partition(output_columns["label"][:-1])
    assert output_columns["unusual"] == ["0"] * 600 + ["1"]
    assert output_columns["note"][-1] == "outlier"
    assert (report["n_rows"], report["n_unusual"], sum(report["counts"])) == (601, 1, 601)


@pytest.mark.parametrize("method", ["em", "student", "bayes", "kmeans", "peel"])
def test_json_report_and_labels_match_saved_model(method, monkeypatch):
    monkeypatch.setattr(base, "MAX_BLOCK_VALUES", 500)
    monkeypatch.setattr(labeling, "MAX_BATCH_ROWS", 70)
    command_line = f"fit data.csv -k 3 --method {method} -o m.npz --labels out.csv --keep id --json"
    report = run_in_process(command_line).json_report
    model, output_columns = fastmix.load("m.npz"), read_csv("out.csv")
    assert (report["method"], report["n_rows"], report["columns"]) == (method, 600, ["a", "b", "c"])
    assert report["log_likelihood"] == pytest.approx(model.mixture_.logpdf(X).mean(), rel=1e-12)
    assert_array_equal(report["means"], model.mixture_.means)
    assert_array_equal(report["weights"], model.mixture_.weights)
    expected = [*model.evaluate(ArraySource(X)), model.tail_probability(ArraySource(X))]
    assert_allclose([parse_floats(output_columns[name]) for name in FIELDS], expected, rtol=1e-12)
    assert output_columns["id"] == read_csv("data.csv")["id"]
    assert run_in_process("show m.npz --json").json_report["means"] == report["means"]


def test_fit_matches_python_api():
    command_line = "fit data.csv -k 2-4 --covariance diag --seed 7 --threads 1 --json"
    report = run_in_process(command_line).json_report
    model = fastmix.GaussianMixture(range(2, 5), covariance_type="diag", random_state=7).fit(X)
    assert_allclose(report["means"], model.means_, rtol=1e-9)
    assert set(report["selection"]) <= {"2", "3", "4"}


def test_weights_option_sets_frequency_weights():
    weights = 1 + 4 * (TRUE_LABELS == 0)
    write_csv("w.csv", {"a": A, "n": weights, "b": B, "c": C})
    report = run_in_process("fit w.csv -k 3 --weights n --json").json_report
    assert report["columns"] == ["a", "b", "c"]
    expected_weights = np.bincount(TRUE_LABELS, weights) / weights.sum()
    assert_allclose(sorted(report["weights"]), sorted(expected_weights), atol=1e-3)


def test_noise_option_assigns_outliers_to_background(rng):
    np.save("x.npy", np.vstack([X, rng.uniform(-200, 200, (20, 3))]))
    command_line = "fit x.npy -k 3 --noise --labels out.npy --fields label --json"
    report = run_in_process(command_line).json_report
    labels = np.load("out.npy")
    assert labels.shape == (620, 1) and (labels[600:] == -1).all()
    assert report["n_unassigned"] == (labels == -1).sum() and "n_unusual" not in report


def test_categorical_column_is_reported_and_can_be_excluded():
    write_csv(
        "y.csv", {"a": A, "year": 2007 + np.arange(600) % 3, "b, mm": B, "mixed": ["x", *C[1:]]}
    )
    result = run_in_process("fit y.csv -k 3 --exclude mixed")
    assert "few distinct values in 'year'" in result.stderr
    report = run_in_process("fit y.csv -k 3 --exclude year,4 --json").json_report
    assert report["columns"] == ["a", "b, mm"]
    report = run_in_process("fit y.csv -k 3 --json --columns", '"b, mm",1').json_report
    assert report["columns"] == ["b, mm", "a"]
    error = run_in_process("fit y.csv --columns a --exclude mixed").get_error_line()
    assert "--columns or --exclude" in error


def test_files_in_different_dialects_give_identical_labels(training_labels):
    header, *rows = Path("data.csv").read_text().replace(",", ";").replace(".", ",").splitlines()
    Path("part1.txt").write_text("\r\n".join(["Größen", header, *rows[:250]]), "utf-16")
    write_csv("part2.txt", {"c": C[250:], "a": A[250:], "b": B[250:]})
    assert run_in_process("predict model.npz part*.txt -o out.csv").exit_status == 0
    assert read_csv("out.csv") == training_labels


def test_predict_reads_only_model_columns(training_labels):
    write_csv("new.csv", {"B": B, "unused": ["text", *A[1:]], "a": A, "c": C})
    result = run_in_process("predict model.npz new.csv -o out.csv")
    assert read_csv("out.csv") == training_labels
    assert re.search(rf"0 +{training_labels['label'].count('0')} ", result.stdout)
    write_csv("renamed.csv", {"x": C, "y": B, "z": A})
    error = run_in_process("predict model.npz renamed.csv -o r.csv").get_error_line()
    assert "no column 'a'" in error
    run_in_process("predict model.npz renamed.csv -o r.csv --columns z,y,x")
    assert read_csv("r.csv") == training_labels


def test_headerless_file_is_matched_by_position(training_labels):
    np.save("x.npy", X)
    stderr = run_in_process("predict model.npz x.npy -o out.csv").stderr
    assert "map to the model's 'a', 'b', 'c'" in stderr
    assert read_csv("out.csv") == training_labels
    np.save("x.npy", X[:, :2])
    error = run_in_process("predict model.npz x.npy -o o.csv").get_error_line()
    assert "has 3 columns, but the data has 2" in error


def test_selected_column_positions_are_saved_in_model():
    np.save("x.npy", X)
    run_in_process("fit x.npy -k 3 --columns 3,1,2 -o m.npz --labels fitted.csv")
    run_in_process("predict m.npz x.npy -o out.csv")
    assert read_csv("out.csv") == read_csv("fitted.csv")


def test_passthrough_columns_are_renamed_and_formulas_escaped(training_labels):
    text = ["=1+1", "007"]
    write_csv("new.csv", {"a": A[:2], "b": B[:2], "c": C[:2], "label": text, "input_label": "xy"})
    result = run_in_process(
        "predict model.npz new.csv -o out.csv --keep label,input_label --keep 4"
    )
    output_columns = read_csv("out.csv")
    assert list(output_columns) == [*FIELDS, "input_input_label", "input_label"]
    assert output_columns["label"] == training_labels["label"][:2]
    assert output_columns["input_input_label"] == ["'=1+1", "007"]
    assert "Keeping column 'label' as" in result.stderr


def test_only_em_accepts_missing_values():
    write_csv("missing.csv", {"a": A, "b": [*B[:399], "NA", *B[400:]], "c": C})
    stderr = run_in_process("fit missing.csv -k 3 --labels out.csv").stderr
    assert "1 missing value in missing.csv, in 'b'." in stderr
    assert len(read_csv("out.csv")["label"]) == 600
    run_in_process("fit data.csv -k 3 --method kmeans -o km.npz")
    for command_line in (
        "fit missing.csv -k 3 --method kmeans",
        "predict km.npz missing.csv -o km.csv",
    ):
        error = run_in_process(command_line).get_error_line()
        assert "row 400, column 'b'. " in error and "--method em" in error


def test_sample_is_reproducible_and_correctly_labeled(training_labels, monkeypatch):
    monkeypatch.setattr(base, "MAX_BLOCK_VALUES", 3000)
    for name in "first.csv", "second.csv":
        run_in_process(f"sample model.npz -n 5000 --seed 1 --label -o {name}")
    sampled_columns = read_csv("first.csv")
    assert sampled_columns == read_csv("second.csv")
    assert list(sampled_columns) == ["a", "b", "c", "label"]
    assert len(set(sampled_columns["a"])) == 5000
    run_in_process("predict model.npz first.csv -o out.csv")
    predicted_labels = parse_floats(read_csv("out.csv")["label"])
    assert np.mean(predicted_labels == parse_floats(sampled_columns["label"])) > 0.99


def test_demo_clusters_are_more_accurate_than_kmeans_and_components():
    pytest.importorskip("matplotlib")
    result = run_in_process("demo --plot demo.svg -o demo.csv")
    percentages = re.findall(r"\) +\d+ +([\d.]+)%\n", result.stdout)
    kmeans_accuracy, component_accuracy, cluster_accuracy = map(float, percentages)
    assert max(kmeans_accuracy, component_accuracy) < 85 and cluster_accuracy > 98
    assert list_files() == ["data.csv", "demo.csv", "demo.svg"]


def test_info_and_version_report_package_version():
    assert run_in_process("info --json").json_report["version"] == fastmix.__version__
    assert "instruction set" in run_in_process("info").stdout
    assert run_in_subprocess("--version") == (0, f"fastmix {fastmix.__version__}\n", "")


def test_warmup_reports_completion():
    assert run_in_process("warmup")[:2] == (0, "All kernels are compiled.\n")


def test_quiet_option_prints_only_warnings():
    assert run_in_process("fit data.csv -k 3 -q --labels out.csv").stderr == ""
    result = run_in_process("fit data.csv -k 9 -q --max-iter 2 --tol 1e-12")
    assert result.exit_status == 0 and "NOT converged" in result.stdout
    assert re.fullmatch(r"fastmix: warning: EM did not converge.* --max-iter.*\n", result.stderr)
