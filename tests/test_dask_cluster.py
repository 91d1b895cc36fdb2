"""Fits on a real cluster match fits in memory, even if a worker is killed during the fit.

`LocalCluster` changes its parent's environment, so this file runs itself as a script.
"""

import os
import signal
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose
lazy import dask.array as da
lazy import dask.dataframe as dd
lazy from cli_helpers import run_in_process, run_in_subprocess

import fastmix
from fastmix._data import base
from fastmix._estimators import kmeans
from fastmix._utils.progress import register_callback

distributed = pytest.importorskip("distributed")

X = fastmix.datasets.make_mixture(6000, 3, 3, separation=2, random_state=0)[0]


def test_cluster_fits_match_in_memory_fits(tmp_path):
    environment = {**os.environ, "PYTHONSAFEPATH": ""}  # The script imports sibling modules.
    command = [sys.executable, __file__]
    process = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
    )
    assert (process.returncode, process.stdout) == (0, "3 workers were killed\n"), process.stderr


def kill_worker_during_fit(client, killed_pids):
    def kill_worker(event):
        if (event.stage, event.iteration) in (("em", 2), ("lloyd", 2)):
            client.wait_for_workers(2)
            worker = max(
                keys_by_worker := client.has_what(), key=lambda worker: len(keys_by_worker[worker])
            )
            assert keys_by_worker[worker]
            killed_pids.append(client.run(os.getpid, workers=[worker])[worker])
            os.kill(killed_pids[-1], signal.SIGKILL)

    return register_callback(kill_worker)


def check_estimators(client, killed_pids):
    array = da.from_array(X, chunks=(700, 2))
    frame = dd.from_dask_array(array.rechunk((1100, 3)), columns=["a", "b", "c"])
    for make_model, interrupted_input in (
        (lambda: fastmix.GaussianMixture(3, random_state=0), array),
        (lambda: fastmix.KMeans(3, init=X[:3]), frame),
    ):
        expected = make_model().fit(X)
        for rows in array, frame:
            with (
                kill_worker_during_fit(client, killed_pids)
                if rows is interrupted_input
                else nullcontext()
            ):
                model = make_model().fit(rows)
            assert_allclose(model.mixture_.means, expected.mixture_.means, atol=1e-7)
            assert (model.predict(rows) == expected.predict(X)).all()


def check_command(client, killed_pids):
    np.save("x.npy", X)
    address = client.scheduler.address
    command_line = "fit x.npy -k 3 --json"
    with kill_worker_during_fit(client, killed_pids):
        report = run_in_process(f"{command_line} --scheduler {address}").json_report
    assert report == run_in_process(command_line).json_report
    command_line += " --method kmeans"
    assert (
        run_in_process(f"{command_line} --scheduler {address}").json_report
        == run_in_process(command_line).json_report
    )

    command_line = "fit x.npy -k 3 --json --labels out.npy"
    report = run_in_subprocess(f"{command_line} --scheduler {address}").json_report
    expected = fastmix.GaussianMixture(3, random_state=0).fit(X)
    assert_allclose(report["means"], expected.means_, atol=1e-7)
    assert (np.load("out.npy")[:, 0] == expected.predict(X)).all()


if __name__ == "__main__":
    base.MAX_BLOCK_VALUES, kmeans.MAX_MATERIALIZED_VALUES = (
        3000,
        0,
    )  # Forces the large-data code paths.
    killed_pids = []
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        check_estimators(client, killed_pids)
        check_command(client, killed_pids)
    print(len(killed_pids), "workers were killed")
