"""The command fails early, in one line, and preserves existing files."""

import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from cli_helpers import (
    X,
    list_files,
    read_csv,
    run_in_process,
    run_in_subprocess,
    working_directory,  # noqa: F401
    write_csv,
)

from fastmix._cli import console, show
from fastmix._cli.messages import format_message
from fastmix._distributions.covariance.base import SingularCovarianceError
from fastmix._utils import atomic_write, limits
from fastmix._utils.errors import get_message

posix_only = pytest.mark.skipif(os.name != "posix", reason="requires signals, pipes and terminals")


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("", "required: COMMAND"),
        ("fit data.csv -k 0", "-k: expected a positive integer"),
        ("fit data.csv -k 5-2", "-k: expected"),
        ("fit data.csv --tol nan", "--tol: expected"),
        ("fit data.csv --method kmeans", "requires an integer for -k"),
        ("fit data.csv --method kmeans -k 2 --noise", "does not support --noise"),
        ("fit data.csv --method peel --checkpoint c.npz", "does not support --checkpoint"),
        ("fit data.csv --keep id", "--keep requires --labels"),
        ("fit data.csv --labels o.npy --keep id", "cannot store"),
        ("fit data.csv --labels o.csv --fields odds", "not 'odds'"),
        ("fit data.csv --clusters 2 -k 2", "--clusters cannot be combined"),
        ("fit data.csv --clusters auto --method em", "--clusters cannot be combined"),
        ("fit data.csv --min-weight 0.1", "does not support --min-weight"),
        ("fit data.csv --classes id --method em", "--classes cannot be combined"),
        ("fit data.csv --classes id --noise", "--classes does not support --noise"),
        ("fit data.csv --method bayes -k 2-5", "requires an integer for -k"),
        ("fit data.csv --asinh 0", "expected a positive number"),
        ("fit data.csv --plot-columns a,b", "require --plot"),
        ("fit data.csv --plot p.png --plot-kind scatter --plot-columns a,b,c", "at most 2"),
        ("fit data.csv --labels o.npy --fields source", "cannot store"),
        ("predict m.npz data.csv --fields label", "--fields requires -o"),
    ],
)
def test_invalid_arguments_exit_with_usage_status(command_line, expected_message):
    result = run_in_process(command_line)
    assert expected_message in result.get_error_line(2) and result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("fit absent.csv", "absent.csv: No such file"),
        ("fit data.csv -o no/m.npz", "Cannot write 'no/m.npz': No such file"),
        ("fit data.csv --checkpoint data.csv/c", "Cannot write 'data.csv/c': Not a directory"),
        ("fit data.csv -o .", "it is a directory"),
        ("fit data.csv -o new/", "it is a directory"),
        ("fit *.csv --labels ./data.csv", "also an input"),
        ("fit data.csv -o o.csv --labels o.csv", "two outputs"),
        ("fit data.csv --labels o.xlsx", "end the name in .csv"),
        ("fit data.csv --plot o.doc", "end the name in one of .png"),
        ("fit data.csv --labels o.csv --keep absent", "no column 'absent'"),
        ("fit data.csv --columns 0", "no column '0'"),
        ("fit data.csv --columns a,b --plot p.png --plot-columns c", "columns are 'a', 'b'"),
        ("fit data.csv --classes a --columns 2,3", "the column of --classes"),
        ("show data.csv", "not a fastmix model"),
    ],
)
def test_invalid_paths_and_columns_are_rejected_before_fitting(command_line, expected_message):
    result = run_in_process(command_line)
    assert expected_message in result.get_error_line() and "Fitting" not in result.stderr
    assert list_files() == ["data.csv"]


@pytest.mark.parametrize(
    ("text", "expected_hint", "options"),
    [
        ("a,b\n1,2\n3,?\n5,7\n", "line 3, column 'b': '?' is not a number", "--missing ?"),
        ("a,b\n1,2\n3,-x\n5,7\n", "pass --missing='-x' if", "--missing=-x"),
        ("a;b\n1,234;2\n3,456;4\n", "Pass --decimal ',' or --thousands ','.", "--decimal ,"),
        ("a,b\n1,2\n3,4\n5,8\nend\n", "--skip-rows or --skip-footer.", "--skip-footer 1"),
        ("n,b\nx,2\ny,4\nTotal,6\n", "Pass --skip-footer 1 to", "--skip-footer 1"),
        ("2019,2020\n" + "1.5,2.5\n2.5,1.5\n" * 6, "Pass --header or --no-header.", "--header"),
        ("a,b\n1,2\n3,see columns=\n5,7\n", "'see columns=' is not", "--columns a"),
    ],
)  # fmt: skip
def test_parse_errors_suggest_valid_options(text, expected_hint, options):
    Path("weights=1.csv").write_text(text)
    error = run_in_process("fit weights=1.csv -k 1").get_error_line()
    assert expected_hint in error and "weights=1.csv" in error
    assert run_in_process(f"fit weights=1.csv -k 1 {options}").exit_status == 0


@pytest.mark.parametrize("name", ["X has KMeans header=True .csv", "a n_components=3 b.csv"])
def test_file_names_are_not_reworded(name):
    Path(name).write_text("a,b\n1,2\n3,?\n5,7\n")
    assert f"{name}, line 3" in run_in_process("fit", name).get_error_line()


def test_data_errors_use_no_python_names():
    np.save("tiny.npy", X * 1e-200)
    assert "Every value of the data" in run_in_process("fit tiny.npy").get_error_line()
    assert format_message(get_message(SingularCovarianceError())).count("reg_covar") == 0


@pytest.mark.parametrize(
    ("option", "name"),
    [("-o", "first.csv"), ("-o", "first.dat"), ("-o", "first.npz"), ("--labels", "first.csv")],
)
def test_output_does_not_replace_table(option, name):
    shutil.copy("data.csv", name)
    if name.endswith(".npz"):
        np.savez(name, X=X)
    original_bytes = Path(name).read_bytes()
    result = run_in_process(f"fit -k 1 {option} {name} data.csv")
    assert name in result.get_error_line() and Path(name).read_bytes() == original_bytes


def test_repeated_job_replaces_its_outputs():
    Path("m.npz").write_bytes(b"PK truncated")
    for k in 1, 2:
        result = run_in_process(f"fit data.csv -k {k} -o m.npz --labels out.csv --keep a,b,c")
        assert result.exit_status == 0, result.stderr
    assert set(read_csv("out.csv")["label"]) == {"0", "1"}


def test_size_and_memory_limit_errors_name_options(monkeypatch, rng):
    error = run_in_process("fit data.csv -k 601").get_error_line()
    assert "-k 601 needs at least as many rows" in error
    assert "--clusters 601 needs" in run_in_process("fit data.csv --clusters 601").get_error_line()
    assert "limit of 65,536" in run_in_process("fit data.csv -k 70000").get_error_line()
    monkeypatch.setattr(limits, "get_memory_limit", lambda: 1e8)
    np.save("wide.npy", rng.random((50, 2000)))
    error = run_in_process("fit wide.npy -k 5 --covariance full").get_error_line()
    assert "--covariance diag" in error


@pytest.mark.parametrize(
    ("package", "option", "extra"),
    [("matplotlib", "--plot p.png", "plot"), ("distributed", "--scheduler unused", "dask")],
)
def test_missing_optional_dependency_is_reported_before_reading(tmp_path, package, option, extra):
    # A subprocess is needed, because a lazy import stays resolved after an earlier test.
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules[{package!r}] = None")
    python_path = os.pathsep.join([str(tmp_path), *sys.path])
    result = run_in_subprocess(
        f"fit data.csv {option}", env=os.environ | {"PYTHONPATH": python_path}
    )
    assert f"fastmix[{extra}]" in result.get_error_line() and result.stderr.count("\n") == 1


def test_unexpected_exception_is_reported_in_one_line(monkeypatch):
    monkeypatch.setattr(show, "run_command", lambda args: 1 / 0)
    assert "unexpected ZeroDivisionError" in run_in_process("show m.npz").get_error_line()


def test_help_imports_no_slow_packages():
    result = run_in_subprocess("fit --help", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert result.exit_status == 0 and "--checkpoint" in result.stdout
    imported_modules = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "argparse" in imported_modules
    slow_packages = {"numba", "scipy", "pyarrow", "matplotlib", "tqdm", "dask", "pandas"}
    assert not imported_modules & slow_packages


def test_numeric_csv_fit_imports_no_unneeded_packages():
    write_csv("data.csv", dict(zip("abc", X.T, strict=True)))
    environment = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1", "FASTMIX_BACKEND": "cython"}
    result = run_in_subprocess("fit data.csv -k 3 --labels out.csv", env=environment)
    imported_modules = {line.split()[-1] for line in result.stderr.splitlines()}
    assert result.exit_status == 0 and "pyarrow.csv" in imported_modules
    assert not imported_modules & {"scipy", "pyarrow.compute", "pandas"}


def test_progress_is_logged_as_lines_without_terminal(monkeypatch):
    monkeypatch.setattr(console, "LOG_INTERVAL_SECONDS", 0)
    log = run_in_process("fit data.csv -k 3 --labels out.csv").stderr
    assert "\nReading: 600 rows" in log
    assert "\nEM on all rows" in log and "\nLabeling: 600 of 600 rows" in log and "\r" not in log


@posix_only
def test_progress_bar_is_displayed_on_terminal():
    termios = pytest.importorskip("termios")
    master_fd, slave_fd = os.openpty()
    termios.tcsetwinsize(slave_fd, (24, 80))
    result = run_in_subprocess("fit data.csv -k 3 --labels out.csv --json", stderr=slave_fd)
    os.write(slave_fd, b"END")
    terminal_output = b""
    while not terminal_output.endswith(b"END"):
        terminal_output += os.read(master_fd, 4096)
    os.close(master_fd), os.close(slave_fd)
    assert result.json_report["n_components"] == 3 and b"\rLabeling:   0%|" in terminal_output


@posix_only
@pytest.mark.parametrize(
    ("signal_name", "handler_name", "expected_status"),
    [
        ("SIGINT", "default_int_handler", 130),
        ("SIGTERM", "SIG_DFL", 143),
        ("SIGHUP", "SIG_DFL", 129),
        ("SIGHUP", "SIG_IGN", 0),  # As under nohup
    ],
)
def test_signal_preserves_existing_output(signal_name, handler_name, expected_status, monkeypatch):
    run_in_process("fit data.csv -k 3 -o m.npz --labels out.csv")
    original_bytes, original_files = Path("out.csv").read_bytes(), list_files()
    signal_number, handler = getattr(signal, signal_name), getattr(signal, handler_name)
    # Progress is logged after the first batch is written, while the file is open.
    monkeypatch.setattr(
        console.Console,
        "_create_progress_logger",
        lambda *_: lambda *_: signal.raise_signal(signal_number),
    )
    # The temporary file then has a name, as on a file system without O_TMPFILE.
    monkeypatch.setattr(atomic_write, "_DESCRIPTOR_DIRECTORY", Path("absent"))
    previous_handler = signal.signal(signal_number, handler)
    try:
        result = run_in_process("sample m.npz -n 5000 -o out.csv -q")
    finally:
        assert signal.signal(signal_number, previous_handler) == handler
    assert result.exit_status == expected_status and list_files() == original_files
    assert (Path("out.csv").read_bytes() == original_bytes) == (expected_status != 0)
    assert result.stderr.count("\n") == (expected_status != 0)


@posix_only
@pytest.mark.parametrize("output", ["--labels out.csv", "--labels out.parquet", "-o out.npz"])
def test_write_failure_preserves_existing_output(output):
    resource = pytest.importorskip("resource")
    path, command_line = output.split()[1], f"fit data.csv -k 3 -q {output}"
    run_in_process(command_line)
    original_bytes = Path(path).read_bytes()
    result = run_in_subprocess(
        command_line, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))
    )
    assert f"Cannot write '{path}'" in result.get_error_line() and result.stderr.count("\n") == 1
    assert Path(path).read_bytes() == original_bytes and list_files() == ["data.csv", path]


@posix_only
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_broken_pipe_exits_silently(unbuffered):
    run_in_process("fit data.csv -k 3 -o m.npz")
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    result = run_in_subprocess(
        "show m.npz", stdout=write_fd, env={**os.environ, "PYTHONUNBUFFERED": unbuffered}
    )
    os.close(write_fd)
    assert (result.exit_status, result.stderr) == (141, "")
