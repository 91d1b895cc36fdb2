"""Backend selection, fallback when one is unavailable, and the configuration report."""

import sys
from importlib import import_module

import pytest
from processes import compute_fit_digest, count_annulus_rows, make_rows, run_in_subprocess

import fastmix
from fastmix._config import get_config_info
from fastmix._runtime import backends, threads


def _check_heavy_packages_are_not_imported():
    assert not {"numba", "llvmlite", "scipy", "sklearn", "pyarrow"} & set(sys.modules)
    assert "fastmix._io.formats" not in sys.modules


def test_import_loads_no_heavy_package():
    run_in_subprocess(_check_heavy_packages_are_not_imported)


def _check_cython_fallback(missing_modules):
    sys.modules.update(dict.fromkeys(missing_modules))
    assert compute_fit_digest() == compute_fit_digest(1)
    assert get_config_info()["backend"] == "cython"
    print(get_config_info()["numba"])


def test_cython_is_used_when_numba_is_missing():
    assert run_in_subprocess(
        _check_cython_fallback, ["numba", "llvmlite"], FASTMIX_BACKEND=""
    ).startswith("missing")


def test_cython_is_used_when_numba_jit_is_disabled():
    assert "DISABLE_JIT" in run_in_subprocess(
        _check_cython_fallback, [], FASTMIX_BACKEND="", NUMBA_DISABLE_JIT=1
    )


def _check_fallback_at_first_compilation():
    del import_module("numba.core.codegen").JITCodeLibrary
    assert backends.get_backend().name == "numba"
    assert count_annulus_rows() == [10, 10]
    assert get_config_info()["backend"] == "cython"
    with fastmix.config(backend="numba"), pytest.raises(AttributeError, match="JITCodeLibrary"):
        count_annulus_rows()


def test_cython_is_used_when_a_numba_compiler_internal_is_missing(tmp_path):
    run_in_subprocess(
        _check_fallback_at_first_compilation, FASTMIX_BACKEND="", FASTMIX_CACHE_DIR=tmp_path
    )


def _check_backend_error(missing_modules, message):
    sys.modules.update(dict.fromkeys(missing_modules))
    with pytest.raises(ImportError, match=message):
        compute_fit_digest()
    assert get_config_info()["backend"] is None
    assert "GCC or Clang" in get_config_info()["cython"]


def test_error_names_both_backends_when_neither_loads():
    run_in_subprocess(
        _check_backend_error, ["numba", "fastmix_cy"], "numba backend.*cython", FASTMIX_BACKEND=""
    )


def test_requested_backend_has_no_fallback():
    run_in_subprocess(
        _check_backend_error,
        ["fastmix_cy"],
        "cython backend does not load",
        FASTMIX_BACKEND="cython",
    )


def _print_backend():
    print(backends.get_backend().name)


@pytest.mark.parametrize(("variable", "expected"), [("", "numba"), ("Cython", "cython")])
def test_environment_variable_selects_backend(variable, expected):
    assert run_in_subprocess(_print_backend, FASTMIX_BACKEND=variable) == expected


def _get_settings():
    return backends.get_backend().name, threads.get_thread_count()


def test_config_applies_immediately_and_restores_on_exit():
    with fastmix.config(backend="numba", n_threads=3):
        with pytest.raises(KeyError), fastmix.config(backend="cython"):
            assert _get_settings() == ("cython", 3)
            raise KeyError
        assert _get_settings() == ("numba", 3)
        fastmix.config(n_threads=None)
        assert _get_settings() == ("numba", threads.count_available_threads())


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"backend": "c", "n_threads": 7}, "backend"), ({"backend": "cython", "n_threads": 0}, "n_t")],
)
def test_invalid_config_leaves_settings_unchanged(settings, message):
    previous_settings = _get_settings()
    with pytest.raises(ValueError, match=message):
        fastmix.config(**settings)
    assert _get_settings() == previous_settings


def test_show_config(backend, capsys):
    with fastmix.config(n_threads=3):
        fastmix.show_config()
    printed_values = {line[:16].strip(): line[16:] for line in capsys.readouterr().out.splitlines()}
    assert (printed_values["backend"], printed_values["threads"]) == (backend, "3")
    assert printed_values["instruction set"] in ("avx512", "avx2", "sse2", "neon")


def _run_with_compiler_disabled():
    sys.modules["fastmix._runtime.numba_compile"] = None
    for X in make_rows(), make_rows().astype("float32"):
        fastmix.GaussianMixture(3, random_state=0).fit(X).predict(X)
        fastmix.KMeans(3, random_state=0).fit(X)
        fastmix.kernels.smallest_ball(X[:1000], 10)
        fastmix.kernels.max_variance(X.reshape(1000, -1))


def test_no_compilation_after_warmup():
    run_in_subprocess(fastmix.warmup, FASTMIX_BACKEND="numba")
    run_in_subprocess(_run_with_compiler_disabled, FASTMIX_BACKEND="numba")
