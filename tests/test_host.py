"""fastmix in a host program that forks, runs threads, has its own settings and receives SIGINT.

Each test runs a private function in a new process, which controls when fastmix is first imported.
"""

import atexit
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import import_module

import numpy as np
import pytest
from processes import (
    TIMEOUT_SECONDS,
    compute_fit_digest,
    count_annulus_rows,
    make_rows,
    run_in_subprocess,
)
from threadpoolctl import threadpool_info, threadpool_limits
lazy import joblib
lazy import numba

lazy import fastmix
lazy from fastmix._runtime import openmp, threads
lazy from fastmix._utils.progress import register_callback


def _create_fork_pool():
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
    return multiprocessing.get_context("fork").Pool(2)


def _check_worker_processes_after_fit():
    expected = compute_fit_digest(1)
    assert compute_fit_digest() == expected
    for create_pool in _create_fork_pool, lambda: multiprocessing.get_context("spawn").Pool(2):
        with create_pool() as pool:
            assert pool.map(compute_fit_digest, [2, 2]) == [expected] * 2
    assert (
        joblib.Parallel(2)(joblib.delayed(compute_fit_digest)() for _ in range(2)) == [expected] * 2
    )
    assert compute_fit_digest() == expected


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_fork_spawn_and_joblib_after_a_fit(layer):
    run_in_subprocess(_check_worker_processes_after_fit, NUMBA_THREADING_LAYER=layer)


def _sum_with_parallel_numba():
    return numba.njit(parallel=True)(lambda values: values.sum())(np.ones(1000))


def _run_openmp_loop():
    """Use the Cython backend's loop as the host's OpenMP code."""
    signal.alarm(TIMEOUT_SECONDS // 2)
    openmp.may_have_inherited_pool = False
    with fastmix.config(backend="cython", n_threads=2):
        return count_annulus_rows(1_000_000)


def _check_parallel_host_code_in_forked_child():
    compute_fit_digest()
    with _create_fork_pool() as pool:
        assert pool.apply_async(_sum_with_parallel_numba).get(TIMEOUT_SECONDS / 2) == 1000
        assert pool.apply(_run_openmp_loop) == [10, 10]
    compute_fit_digest()


def test_parallel_host_code_runs_in_a_child_forked_after_a_fit(backend):
    run_in_subprocess(_check_parallel_host_code_in_forked_child, FASTMIX_BACKEND=backend)


def _check_first_import_after_fork():
    _sum_with_parallel_numba()  # The host starts OpenMP.
    assert "fastmix" not in sys.modules
    with _create_fork_pool() as pool:
        digests = pool.map(compute_fit_digest, [2, 2])
    assert digests == [compute_fit_digest(1)] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports an earlier fork")
def test_first_import_after_a_fork(backend):
    run_in_subprocess(_check_first_import_after_fork, FASTMIX_BACKEND=backend)


def _wait_until_compiler_is_imported():
    while not hasattr(sys.modules.get("fastmix._runtime.numba_compile"), "KernelCompiler"):
        time.sleep(0.01)


def _fork_during_compilation():
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(count_annulus_rows)
        _wait_until_compiler_is_imported()
        assert not future.done()
        with _create_fork_pool() as pool:  # This row count also compiles the parallel loop.
            assert pool.apply(count_annulus_rows, [1_000_000]) == [10, 10]
        assert future.result() == [10, 10]


def test_fork_during_compilation(tmp_path):
    run_in_subprocess(_fork_during_compilation, FASTMIX_BACKEND="numba", FASTMIX_CACHE_DIR=tmp_path)


def _get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@contextmanager
def _pause_fit_in_thread():
    """Start a fit in another thread, and keep it paused until the block exits."""
    paused, resumed = threading.Event(), threading.Event()

    def fit_with_pause():
        with register_callback(lambda event: (paused.set(), resumed.wait())):
            return compute_fit_digest()

    with ThreadPoolExecutor(1) as executor:
        result = executor.submit(fit_with_pause)
        paused.wait()
        try:
            yield
        finally:
            resumed.set()
    assert result.result() == compute_fit_digest(1)


def _fork_during_fit():
    expected = compute_fit_digest()
    threadpool_limits(3, "blas")
    with _pause_fit_in_thread(), _create_fork_pool() as pool:
        assert (pool.apply(_get_blas_thread_counts), pool.apply(compute_fit_digest)) == (
            {3},
            expected,
        )


def test_fork_during_fit_in_another_thread():
    run_in_subprocess(_fork_during_fit)


def _check_overlapping_blas_limits():
    compute_fit_digest()
    initial_state = _get_blas_thread_counts()
    with ExitStack() as stack, threads.limit_threads(None):
        assert _get_blas_thread_counts() == {1}
        stack.enter_context(_pause_fit_in_thread())
    assert _get_blas_thread_counts() == initial_state
    with ThreadPoolExecutor(1) as executor:  # threadpoolctl still works from any thread.
        executor.submit(threadpool_limits, 3, "blas").result()
        assert executor.submit(_get_blas_thread_counts).result() == {3}


def test_blas_limit_is_restored_by_last_thread_to_finish():
    run_in_subprocess(_check_overlapping_blas_limits)


def _fit_in_four_threads():
    import_module("scipy.linalg")  # Loads SciPy's own BLAS.
    threadpool_limits(3, "blas")
    with ThreadPoolExecutor(4) as executor:
        digests = set(executor.map(compute_fit_digest, [2] * 12))
    assert digests == {compute_fit_digest(1)}
    assert _get_blas_thread_counts() == {3}


@pytest.mark.parametrize(
    ("backend_name", "layer"), [("numba", "default"), ("numba", "workqueue"), ("cython", "default")]
)
def test_concurrent_fits_in_four_threads(backend_name, layer):
    run_in_subprocess(
        _fit_in_four_threads, FASTMIX_BACKEND=backend_name, NUMBA_THREADING_LAYER=layer
    )


def _fit_at_exit():
    atexit.register(lambda: print(compute_fit_digest(os.cpu_count() + 1) == compute_fit_digest(1)))


def test_fit_during_interpreter_shutdown(backend):
    assert run_in_subprocess(_fit_at_exit, FASTMIX_BACKEND=backend) == "True"


def _check_no_child_process():
    compute_fit_digest()
    with pytest.raises(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)


def test_fit_starts_no_child_process(backend):
    run_in_subprocess(_check_no_child_process, FASTMIX_BACKEND=backend)


def _get_host_settings(numba_is_started):
    return {
        "pools": {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()},
        "start method": multiprocessing.get_start_method(allow_none=True),
        "numba threads": numba_is_started and numba.get_num_threads(),
        "numba config": {key: value for key, value in vars(numba.config).items() if key.isupper()},
        "environment": dict(os.environ),
        "numpy errors": np.geterr(),
        "ctrl-c": signal.getsignal(signal.SIGINT),
    }


def _check_host_settings_are_unchanged(numba_is_started):
    import_module("numba.np.ufunc.omppool")  # Loads OpenMP.
    import_module("scipy.linalg")  # Loads SciPy's own BLAS.
    if numba_is_started:
        multiprocessing.set_start_method("spawn")
        numba.set_num_threads(1)
    threadpool_limits({"blas": 3, "openmp": 5})
    initial_state = _get_host_settings(numba_is_started)
    compute_fit_digest()
    assert _get_host_settings(numba_is_started) == initial_state


@pytest.mark.parametrize("numba_is_started", [False, True])
def test_fit_leaves_host_settings_unchanged(numba_is_started):
    pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    run_in_subprocess(_check_host_settings_are_unchanged, numba_is_started, FASTMIX_BACKEND="numba")


def _interrupt_call(call, wait=lambda: time.sleep(0.3)):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job has none.
    threading.Thread(target=lambda: (wait(), os.kill(os.getpid(), signal.SIGINT))).start()
    with pytest.raises(KeyboardInterrupt):
        call()


def _interrupt_long_calls():
    expected, blas, X = compute_fit_digest(), _get_blas_thread_counts(), make_rows(2_000_000)
    for model, long_run_parameters in [
        (fastmix.GaussianMixture(3), {"max_iter": 10**9, "tol": 0, "n_init": 10**6}),
        (fastmix.KMeans(3), {"n_init": 10**6}),
        (fastmix.AroraKannan(0.2), {"centers": "all"}),
    ]:
        with warnings.catch_warnings(action="ignore"):
            model.fit(make_rows(3000)[:, :2]).set_params(**long_run_parameters)
        initial_state = pickle.dumps(model)
        _interrupt_call(lambda model=model: model.fit(X))
        assert pickle.dumps(model) == initial_state
    _interrupt_call(lambda: fastmix.kernels.smallest_ball(X, 1000))
    assert (compute_fit_digest(), _get_blas_thread_counts()) == (expected, blas)


def test_keyboard_interrupt_leaves_estimator_unchanged():
    run_in_subprocess(_interrupt_long_calls)


def _interrupt_compilation():
    _interrupt_call(count_annulus_rows, wait=_wait_until_compiler_is_imported)
    assert not os.listdir(os.environ["FASTMIX_CACHE_DIR"]), "SIGINT was delayed by the compiler"
    assert count_annulus_rows() == [10, 10]


def test_keyboard_interrupt_during_compilation(tmp_path):
    run_in_subprocess(_interrupt_compilation, FASTMIX_BACKEND="numba", FASTMIX_CACHE_DIR=tmp_path)
