"""The costs of a new process: startup, compilation and the command line."""

import os
import subprocess
import sys
import tempfile

import pandas

from fastmix.datasets import make_mixture

from .common import BACKENDS, Benchmark

SMALL_FIT = "import fastmix; fastmix.GaussianMixture(3).fit(fastmix.datasets.make_mixture()[0])"
SCORE_ONE_ROW = "import fastmix; fastmix.Mixture([1.0], [[0.0]], [1.0]).logpdf([[0.0]])"


def run_python(*arguments, **variables):
    environment = {**os.environ, **variables}
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)


def write_table(stem, n=1_000_000, d=8, k=8, seed=0):
    """Write `stem`.csv and `stem`.parquet, and return the true labels of the rows."""
    X, labels = make_mixture(n, d, k, separation=3, random_state=seed)
    frame = pandas.DataFrame(X).add_prefix("x")
    frame.to_csv(f"{stem}.csv", index=False, float_format="%.6g")
    frame.to_parquet(f"{stem}.parquet")
    return labels


class Import:
    number, repeat, rounds = 1, 5, 1

    def time_import(self):
        run_python("-c", "import fastmix")


class Startup(Benchmark):
    params = BACKENDS
    param_names = ("backend",)

    def prepare(self):
        """Do nothing: `setup` has filled the compile cache."""

    def time_small_fit(self, backend):
        run_python("-c", SMALL_FIT, FASTMIX_BACKEND=backend)


class ColdCache:
    number, repeat, rounds, warmup_time, timeout = 1, 1, 1, 0, 300

    def time_compile_em_kernel(self):
        with tempfile.TemporaryDirectory() as directory:
            run_python("-c", SCORE_ONE_ROW, FASTMIX_BACKEND="numba", FASTMIX_CACHE_DIR=directory)


class CommandLine:
    params = ["csv", "parquet"]
    param_names = ("format",)
    number, repeat, rounds, timeout = 1, 3, 1, 300

    def setup_cache(self):
        write_table("table", n=200_000)
        run_python("-m", "fastmix", "warmup")
        run_python("-m", "fastmix", "fit", "table.parquet", "-k", "8", "-o", "model.npz")

    def time_fit_and_label(self, suffix):
        run_python(
            "-m", "fastmix", "fit", f"table.{suffix}", "-k", "8", "--labels", f"labels.{suffix}"
        )

    def time_predict(self, suffix):
        run_python(
            "-m", "fastmix", "predict", "model.npz", f"table.{suffix}", "-o", f"labels.{suffix}"
        )
