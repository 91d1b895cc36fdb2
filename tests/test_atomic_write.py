"""Atomic file replacement leaves either the old file or the new one, and nothing else."""

import os
import signal

import pytest
from processes import TIMEOUT_SECONDS, start_process

from fastmix._utils.atomic_write import open_atomic


def _read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("has_unnamed_files", [True, False])
def test_replacement_keeps_mode_and_failure_keeps_content(tmp_path, monkeypatch, has_unnamed_files):
    if not has_unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    path = tmp_path / "output"
    path.write_bytes(b"old")
    path.chmod(0o640)
    with pytest.raises(KeyError), open_atomic(path) as file:
        file.write(b"partial")
        raise KeyError
    assert _read_directory(tmp_path) == {"output": b"old"}
    with open_atomic(path) as file:
        file.write(b"new")
    assert _read_directory(tmp_path) == {"output": b"new"}
    assert path.stat().st_mode & 0o777 == 0o640


def _raise_signal_while_writing(path, signal_name):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with open_atomic(path) as file:
        file.write(b"partial")
        signal.raise_signal(signal.Signals[signal_name])


@pytest.mark.parametrize("signal_name", ["SIGHUP", "SIGKILL"])
def test_fatal_signal_leaves_no_partial_file(tmp_path, signal_name):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except AttributeError, OSError:
        pytest.skip("needs a file system with O_TMPFILE")
    path = tmp_path / "output"
    path.write_bytes(b"old")
    with start_process(_raise_signal_while_writing, str(path), signal_name) as process:
        assert process.wait(TIMEOUT_SECONDS) == -signal.Signals[signal_name]
    assert _read_directory(tmp_path) == {"output": b"old"}
