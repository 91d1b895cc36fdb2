"""The number of worker threads, and the settings that determine it."""

import os
import subprocess
import sys
from importlib import import_module
from unittest.mock import patch

import pytest
from processes import compute_fit_digest, count_annulus_rows, run_in_subprocess
from threadpoolctl import threadpool_limits
lazy import distributed
lazy import numba

import fastmix
from fastmix._runtime import backends, dispatch, thread_pools, threads
from fastmix._utils import cgroups, limits

pytestmark = pytest.mark.skipif(threads.count_available_threads() < 2, reason="needs two cores")


def _measure_max_workers(n_threads=None):
    with patch.object(dispatch, "dispatch_kernel", wraps=dispatch.dispatch_kernel) as dispatch_mock:
        compute_fit_digest(n_threads)
    return max(call.args[2] for call in dispatch_mock.call_args_list)


def _check_runtime_limits():
    assert _measure_max_workers() > 1
    assert _measure_max_workers(n_threads=1) == 1
    with fastmix.config(n_threads=1):
        assert (_measure_max_workers(), _measure_max_workers(n_threads=2)) == (1, 2)
    import_module("numba.np.ufunc.omppool")  # Loads OpenMP.
    for api in None, "blas", "openmp":
        with threadpool_limits(1, api):
            assert _measure_max_workers() == 1
    assert _measure_max_workers() > 1
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        assert _measure_max_workers() == 1


def test_worker_count_follows_parameter_config_threadpoolctl_and_affinity():
    pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    run_in_subprocess(_check_runtime_limits)


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
def test_worker_count_follows_environment_variable(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    assert _measure_max_workers() == 1


def _check_several_workers_are_used():
    assert _measure_max_workers() > 1


def test_worker_count_ignores_blas_only_variable():
    run_in_subprocess(_check_several_workers_are_used, OPENBLAS_NUM_THREADS=1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_import_with_a_process_name_that_is_not_utf8():
    script = r"""
with open("/proc/self/comm", "wb") as file:
    file.write(b"caf\xe9 (1)")
import fastmix
print(fastmix.kernels.max_variance([[0.0], [2.0]])[0])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1.0\n"


def _compile_after_changing_numba_thread_count():
    numba.get_num_threads()  # After starting its threads, Numba rejects a change at each compile.
    os.environ["NUMBA_NUM_THREADS"] = str(os.cpu_count() + 1)
    assert count_annulus_rows() == [10, 10]
    assert count_annulus_rows(1_000_000) == [10, 10]
    assert "fallback" not in backends.get_backend().start_threading_layer()


def test_compilation_after_numba_num_threads_is_changed(tmp_path):
    run_in_subprocess(
        _compile_after_changing_numba_thread_count,
        FASTMIX_BACKEND="numba",
        FASTMIX_CACHE_DIR=tmp_path,
    )


def _check_limits_after_local_cluster(user_sets_limit):
    if user_sets_limit:
        os.environ["OMP_NUM_THREADS"] = "1"
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        assert client.submit(threads.count_available_threads).result() == 1
    assert os.environ["OMP_NUM_THREADS"] == "1"
    import_module("scipy.linalg")  # This BLAS and OpenMP read the cluster's variables.
    import_module("numba.np.ufunc.omppool")
    assert (threads.count_available_threads() == 1) == user_sets_limit
    with threadpool_limits(1):
        assert threads.count_available_threads() == 1


@pytest.mark.parametrize("user_sets_limit", [False, True])
def test_only_the_limit_written_by_a_local_cluster_is_ignored(user_sets_limit):
    pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    run_in_subprocess(_check_limits_after_local_cluster, user_sets_limit)


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    """Return a function that replaces the process's cgroup membership and files."""
    monkeypatch.setattr(cgroups, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(threads, "_get_cgroup_limits", cgroups.read_cpu_limits)

    def write_files(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(os.fsencode(f"{text}\n"))

    return write_files


def test_worker_count_follows_cgroup_quota(write_cgroups):
    write_cgroups("0::/", {"cpu.max": "50000 100000"})
    assert _measure_max_workers() == 1


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 10**8, "memory.max": 10**9}),
        ("0::/caf\udce9", {"memory.max": 10**8}),
        ("3:memory:/a/b\n2:cpu:/", {"memory/a/b/memory.limit_in_bytes": 10**8}),
    ],
    ids=["ancestor", "latin1", "version1"],
)
def test_memory_check_follows_nested_cgroups(write_cgroups, membership, files):
    write_cgroups(membership, files)
    limits.check_memory(10**8, "Fitting")
    with pytest.raises(MemoryError, match=r"0\.2 GB, but there is 0\.1 GB"):
        limits.check_memory(2 * 10**8, "Fitting")


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, [3]),
        ("0::/hidden/from/the/container", {"cpu.max": "200000 100000"}, [2]),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, []),
        (
            "3:memory:/a\n2:cpu,cpuacct:/a",
            {"cpu,cpuacct/a/cpu.cfs_quota_us": 400, "cpu,cpuacct/a/cpu.cfs_period_us": 100},
            [4],
        ),
    ],
)
def test_read_cpu_limits(write_cgroups, membership, files, expected):
    write_cgroups(membership, files)
    assert cgroups.read_cpu_limits() == expected


def _count_python_thread_launches():
    with patch.object(thread_pools, "run_workers", wraps=thread_pools.run_workers) as run_mock:
        compute_fit_digest()
    return sum(call.args[1] > 1 for call in run_mock.call_args_list)


def _check_prange_is_used():
    backend, return_values = backends.get_backend(), []
    run_parallel = backend.run_parallel

    def record_return_value(*args):
        return_values.append(run_parallel(*args))
        return return_values[-1]

    backend.run_parallel = record_return_value
    compute_fit_digest()
    assert set(return_values) == {"Python threads" not in backend.start_threading_layer()}


def test_single_threaded_host_uses_native_threading_layer(backend):
    run_in_subprocess(_check_prange_is_used, FASTMIX_BACKEND=backend)


def _check_native_threads_are_used():
    has_openmp = backends.load_backend("cython").start_threading_layer() == "omp"
    assert _count_python_thread_launches() == 0 or not has_openmp
    assert compute_fit_digest() == compute_fit_digest(1)


@pytest.mark.parametrize("layer", ["tbb", "safe"])
def test_unavailable_numba_layer_still_gives_native_threads(layer):
    run_in_subprocess(_check_native_threads_are_used, NUMBA_THREADING_LAYER=layer)


def test_scipy_can_be_loaded_during_interpreter_shutdown():
    """With 800 columns, `max_variance` imports SciPy."""
    script = """
import atexit, numpy, fastmix
X = numpy.zeros((2, 800))
X[0, 0] = 6
atexit.register(lambda: print(round(fastmix.kernels.max_variance(X)[0], 3)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "9.0\n"


def test_first_import_during_interpreter_shutdown():
    script = """
import atexit

@atexit.register
def print_variance():
    import fastmix
    print(fastmix.kernels.max_variance([[0.0], [2.0]])[0])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1.0\n"
