"""A killed fit resumes from its checkpoint, and a different fit rejects that checkpoint."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cli_helpers import (
    X,
    list_files,
    run_in_process,
    run_in_subprocess,
    working_directory,  # noqa: F401
)
from numpy.testing import assert_allclose

import fastmix
from fastmix._estimators.serialization import open_model_file, write_model_file
from fastmix._utils.progress import register_callback

CHECKPOINT_OPTIONS = "--checkpoint state.npz --checkpoint-every 0"
KILL_AT_ITERATION_5_SCRIPT = """
import os, sys
from fastmix._cli import main
from fastmix._estimators.serialization import open_model_file, write_model_file
from fastmix._utils.progress import register_callback

with register_callback(lambda event: event[:2] == ("em", 5) and os.kill(os.getpid(), 9)):
    main(sys.argv[1:])
"""


def interrupt_fit(command_line, stage, iteration):
    def raise_interrupt(event):
        if event[:2] == (stage, iteration):
            raise KeyboardInterrupt

    with register_callback(raise_interrupt):
        assert run_in_process(f"{command_line} {CHECKPOINT_OPTIONS}").exit_status == 130


def run_and_record_stages(command_line):
    events = []
    with register_callback(events.append):
        return run_in_process(command_line), {event.stage for event in events}


def test_killed_fit_resumes_from_checkpoint():
    command_line = "fit data.csv -k 3 --covariance full --tol 0 --max-iter 8 --json"
    expected = run_in_process(command_line).json_report
    arguments = f"{command_line} {CHECKPOINT_OPTIONS}".split()
    killed = subprocess.run([sys.executable, "-c", KILL_AT_ITERATION_5_SCRIPT, *arguments])
    assert killed.returncode != 0 and list_files() == ["data.csv", "state.npz"]
    resumed = run_in_subprocess(f"{command_line} {CHECKPOINT_OPTIONS} -o m.npz")
    assert "Resuming from the checkpoint, after 4 iterations" in resumed.stderr
    log_likelihood = resumed.json_report["log_likelihood"]
    assert log_likelihood == pytest.approx(expected["log_likelihood"], abs=1e-6)
    assert list_files() == ["data.csv", "m.npz"] and not fastmix.load("m.npz").warm_start


@pytest.mark.parametrize("method", ["", "-k auto", "--method student -k 3 --degrees-of-freedom 5"])
def test_resumed_fit_skips_search_and_keeps_bic_scores(method):
    command_line = f"fit data.csv {method} --noise --tol 0 --max-iter 8 --json"
    expected = run_in_process(command_line).json_report
    interrupt_fit(command_line, "em", 4)
    result, stages = run_and_record_stages(f"{command_line} {CHECKPOINT_OPTIONS}")
    # On small data the default method compares the resumed density with a second search.
    assert (not method or "search" not in stages) and "Resuming" in result.stderr
    assert result.json_report["selection"] == expected["selection"]
    assert_allclose(result.json_report["means"], expected["means"], atol=1e-4)


def test_default_job_resumes_from_checkpoint_of_its_density():
    interrupt_fit("fit data.csv -k auto --tol 0 --max-iter 4", "em", 2)
    result = run_in_process(f"fit data.csv --tol 0 --max-iter 4 --json {CHECKPOINT_OPTIONS}")
    assert "Resuming" in result.stderr and result.json_report["n_clusters"] == 3


def test_resumed_job_numbers_components_by_falling_weight():
    command_line = "fit data.csv -k 3 --tol 0 --max-iter 4"
    interrupt_fit(command_line, "em", 2)
    with open_model_file("state.npz") as contents:
        mixture = contents.state["fit"]["mixture_"]
        contents.state["fit"]["mixture_"] = mixture.select_components(mixture.weights.argsort())
    write_model_file("state.npz", contents)
    result = run_in_process(f"{command_line} --labels out.csv --json {CHECKPOINT_OPTIONS}")
    assert "Resuming" in result.stderr
    assert (np.diff([result.json_report[key] for key in ("weights", "counts")]) < 0).all()


def test_bayesian_fit_resumes_from_checkpoint():
    command_line = "fit data.csv --method bayes -k 3 --tol 0 --max-iter 8 --json"
    expected = run_in_process(command_line).json_report
    interrupt_fit(command_line, "em", 4)
    result = run_in_process(f"{command_line} {CHECKPOINT_OPTIONS}")
    assert "Resuming" in result.stderr
    assert_allclose(result.json_report["means"], expected["means"], atol=1e-4)


def test_kmeans_resumes_from_checkpoint(rng):
    np.save("x.npy", rng.random((30_000, 2)))
    command_line = "fit x.npy --method kmeans -k 7 --tol 0 --json"
    expected = run_in_process(command_line).json_report
    interrupt_fit(command_line, "lloyd", 3)
    result, stages = run_and_record_stages(f"{command_line} {CHECKPOINT_OPTIONS}")
    assert stages == {"lloyd"}
    assert_allclose(result.json_report["means"], expected["means"], rtol=1e-9)


@pytest.mark.parametrize(
    ("arguments", "mismatched_key"),
    [
        ("x.npy -k 5", "options"),
        ("x.npy -k 6 --seed 1", "options"),
        ("x.npy -k 6 --method kmeans", "options"),
        ("x.npy -k 6 --columns 2,1,3", "data"),
        ("edited.npy -k 6", "data"),
    ],
)
def test_checkpoint_of_different_job_is_rejected(arguments, mismatched_key):
    np.save("x.npy", X)
    np.save("edited.npy", np.where(X[300, 1] == X, 0, X))
    interrupt_fit("fit x.npy -k 6 --tol 0", "em", 3)
    original_bytes = Path("state.npz").read_bytes()
    error = run_in_process(f"fit {arguments} --tol 0 {CHECKPOINT_OPTIONS}").get_error_line()
    assert f"from a fit with different {mismatched_key}" in error
    assert Path("state.npz").read_bytes() == original_bytes


def test_non_checkpoint_file_is_rejected_and_preserved():
    run_in_process("fit data.csv -k 3 -o state.npz")
    error = run_in_process(f"fit data.csv -k 3 {CHECKPOINT_OPTIONS}").get_error_line()
    assert "not a checkpoint" in error
    assert fastmix.load("state.npz").n_components_ == 3
