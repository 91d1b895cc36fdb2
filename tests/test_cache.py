"""The object code cache is optional, and corrupt or stale entries are never used."""

import os
import re
import shutil
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import pytest
from processes import (
    PACKAGE_ROOT,
    count_annulus_rows,
    print_annulus_counts,
    run_in_subprocess,
    start_process,
    wait_for_output,
)

import fastmix
from fastmix._config import get_config_info
from fastmix._runtime import code_cache
lazy from fastmix._runtime import numba_backend

EXPECTED_OUTPUT = "[10, 10]"


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTMIX_BACKEND", "numba")
    monkeypatch.setenv("FASTMIX_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def package_copy(tmp_path):
    """Return a directory that contains both packages."""
    for name in "fastmix", "fastmix_cy":
        shutil.copytree(PACKAGE_ROOT / name, tmp_path / "package_copy" / name)
    return tmp_path / "package_copy"


def _run_without_write_permission():
    for directory in Path.home(), Path(fastmix.__file__).parent:
        with pytest.raises(PermissionError):
            (directory / "probe").touch()
    print_annulus_counts()


def test_read_only_package_and_home(backend, package_copy, monkeypatch):
    for name in "FASTMIX_CACHE_DIR", "NUMBA_CACHE_DIR", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    # Root ignores file permissions unless it drops CAP_DAC_OVERRIDE.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if prefix and not shutil.which("setpriv"):
        pytest.skip("root needs setpriv to be denied a write")
    for path in package_copy, *package_copy.rglob("*"):
        path.chmod(0o555)
    output = run_in_subprocess(
        _run_without_write_permission,
        package_root=package_copy,
        prefix=prefix,
        HOME=package_copy,
        FASTMIX_BACKEND=backend,
    )
    assert output == EXPECTED_OUTPUT


def _run_without_home_directory():
    del os.environ["HOME"]
    with patch("pwd.getpwuid", side_effect=KeyError):
        print_annulus_counts()


def test_user_without_home_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    empty_variables = dict.fromkeys(["FASTMIX_CACHE_DIR", "NUMBA_CACHE_DIR", "XDG_CACHE_HOME"], "")
    assert (
        run_in_subprocess(
            _run_without_home_directory, FASTMIX_BACKEND="numba", HOME="", **empty_variables
        )
        == EXPECTED_OUTPUT
    )
    assert not list(tmp_path.iterdir())


def test_truncated_entry_is_replaced(cache_directory):
    assert run_in_subprocess(print_annulus_counts) == EXPECTED_OUTPUT
    (entry,) = cache_directory.iterdir()
    size = entry.stat().st_size
    os.truncate(entry, size // 2)
    assert run_in_subprocess(print_annulus_counts) == EXPECTED_OUTPUT
    assert entry.stat().st_size > size // 2


@pytest.mark.parametrize("corrupt", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_corrupt_entry_is_a_cache_miss(cache_directory, corrupt):
    code_cache.write_entry("entry", b"code")
    assert code_cache.read_entry("entry") == b"code"
    (cache_directory / "entry").write_bytes(corrupt((cache_directory / "entry").read_bytes()))
    assert code_cache.read_entry("entry") is None


def test_cache_is_writable_by_its_owner_alone(cache_directory):
    previous_umask = os.umask(0)
    try:
        code_cache.write_entry("entry", b"code")
    finally:
        os.umask(previous_umask)
    assert cache_directory.stat().st_mode & 0o777 == 0o755
    assert (cache_directory / "entry").stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize("name", [".", "entry"])
@pytest.mark.parametrize("mode", [0o775, 0o757, 0o1777])
def test_entry_that_others_can_write_is_a_cache_miss(cache_directory, name, mode):
    code_cache.write_entry("entry", b"code")
    (cache_directory / name).chmod(mode)
    assert code_cache.read_entry("entry") is None
    code_cache.write_entry("entry", b"new code")
    assert code_cache.read_entry("entry") == (None if name == "." else b"new code")
    assert ("not used" in get_config_info()["cache"]) == (name == ".")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change the owner of a file")
@pytest.mark.parametrize("name", [".", "entry"])
def test_entry_of_another_user_is_a_cache_miss(cache_directory, name):
    code_cache.write_entry("entry", b"code")
    os.chown(cache_directory / name, 12345, -1)
    assert code_cache.read_entry("entry") is None
    with patch("os.geteuid", return_value=12345):  # The other path belongs to root.
        assert code_cache.read_entry("entry") == b"code"


def test_group_writable_default_directory_is_restricted(tmp_path, monkeypatch):
    monkeypatch.delenv("FASTMIX_CACHE_DIR", raising=False)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    (tmp_path / "fastmix").mkdir()
    (tmp_path / "fastmix").chmod(0o775)
    code_cache.write_entry("entry", b"code")
    assert code_cache.read_entry("entry") == b"code"


def test_renamed_entry_is_a_cache_miss(cache_directory):
    code_cache.write_entry("entry", b"code")
    (cache_directory / "entry").rename(cache_directory / "other")
    assert code_cache.read_entry("other") is None


def test_cache_key_depends_on_interpreter_abi(monkeypatch):
    initial_key = numba_backend.NumbaBackend("fingerprint")._cache_key
    monkeypatch.setattr(numba_backend, "EXTENSION_SUFFIXES", [".cpython-315t.so"])
    assert numba_backend.NumbaBackend("fingerprint")._cache_key != initial_key


def test_concurrent_processes_share_one_cache_entry(cache_directory):
    with ExitStack() as stack:
        processes = [stack.enter_context(start_process(print_annulus_counts)) for _ in range(3)]
        assert [wait_for_output(process) for process in processes] == [EXPECTED_OUTPUT] * 3
    (entry,) = cache_directory.iterdir()
    inode = entry.stat().st_ino
    assert run_in_subprocess(print_annulus_counts) == EXPECTED_OUTPUT
    assert entry.stat().st_ino == inode


def _double_distances(package_directory):
    """Edit a function that the annulus kernel calls, defined in a different file."""
    path = Path(package_directory, "_kernels", "micro_tile.py")
    source, n_replacements = re.subn(
        r"return fma\((\w+), \1,", r"return fma(\1 + \1, \1 + \1,", path.read_text("utf-8")
    )
    assert n_replacements == 1
    path.write_text(source, "utf-8")


def _edit_kernel_after_import():
    _double_distances(Path(fastmix.__file__).parent)
    print_annulus_counts()


def test_edited_kernel_is_recompiled(cache_directory, package_copy):
    assert (
        run_in_subprocess(_edit_kernel_after_import, package_root=package_copy) == EXPECTED_OUTPUT
    )
    assert run_in_subprocess(print_annulus_counts, package_root=package_copy) == "[5, 5]"


def _check_stale_build_error():
    with pytest.raises(ImportError, match="kernels have changed since it was built"):
        count_annulus_rows()


def test_stale_cython_build_is_rejected(package_copy):
    _double_distances(package_copy / "fastmix")
    run_in_subprocess(_check_stale_build_error, package_root=package_copy, FASTMIX_BACKEND="cython")


def _capture_terminal_stderr(function):
    master_fd, slave_fd = os.openpty()
    with open(master_fd, "rb", buffering=0) as reader, open(slave_fd, "wb", buffering=0) as writer:
        assert run_in_subprocess(function, stderr=writer) == EXPECTED_OUTPUT
        writer.write(b"end")
        received = b""
        while not received.endswith(b"end"):
            received += reader.read(1000)
    return received.decode().removesuffix("end")


def test_compile_notice_is_printed_once_on_a_terminal(cache_directory):
    assert _capture_terminal_stderr(print_annulus_counts).count("compiling") == 1
    assert _capture_terminal_stderr(print_annulus_counts) == ""
