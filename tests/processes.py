"""Running a test function in a new interpreter. Importing this module does not import fastmix."""

import hashlib
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np

lazy import fastmix

TIMEOUT_SECONDS = 240  # Only a hang takes this long, even with a cold cache on a busy machine.
PACKAGE_ROOT = Path(find_spec("fastmix").origin).parent.parent


@contextmanager
def start_process(
    function, *args, package_root=PACKAGE_ROOT, prefix=(), stderr=subprocess.PIPE, **variables
):
    """Start `function(*args)` with the environment `variables`. Kill its process group on exit."""
    inherited = {key: value for key, value in os.environ.items() if "_NUM_THREADS" not in key}
    variables["PYTHONPATH"] = os.pathsep.join([str(package_root), str(Path(__file__).parent)])
    code = f"from {function.__module__} import {function.__name__} as main; main(*{args!r})"
    with subprocess.Popen(
        [*prefix, sys.executable, "-P", "-X", "faulthandler", "-c", code],
        env=inherited | {key: str(value) for key, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_for_output(process):
    """Return the standard output of `process`, which must exit with 0 and an empty stderr."""
    output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
    assert (process.returncode, errors or "") == (0, ""), errors
    return output.strip()


def run_in_subprocess(function, *args, **options):
    with start_process(function, *args, **options) as process:
        return wait_for_output(process)


def make_rows(n=60_000):
    return np.random.default_rng(0).normal(size=(n, 8)) + 5 * (np.arange(n) % 3)[:, None]


def compute_fit_digest(n_threads=2):
    """Return a hash of the parameters of a fit that is large enough to use several threads."""
    model = fastmix.GaussianMixture(3, random_state=0, n_threads=n_threads).fit(make_rows())
    return hashlib.sha256(model.means_.tobytes() + model.covariances_.tobytes()).hexdigest()


def count_annulus_rows(n=1000):
    """Return the row counts of two annuli, 10 each. This kernel is the fastest to compile."""
    X = np.arange(float(n))[:, None]
    return fastmix.kernels.annulus_counts(X, [0.0], start=0.5, step=10, count=2).tolist()


def print_annulus_counts():
    print(count_annulus_rows())
