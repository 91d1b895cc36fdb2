"""Helpers that run the command on small tables, in this process or in a subprocess."""

import csv
import io
import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from fastmix._cli import main
from fastmix.datasets import make_mixture

_SCRIPT_PATH = Path(sys.executable).with_name("fastmix")
COMMAND = [str(_SCRIPT_PATH)] if _SCRIPT_PATH.exists() else [sys.executable, "-m", "fastmix"]
X, TRUE_LABELS = make_mixture(600, 3, 3, random_state=0)


class CommandResult(NamedTuple):
    exit_status: int
    stdout: str
    stderr: str

    @property
    def json_report(self):
        """The standard output of a successful command, parsed as strict JSON."""
        assert self.exit_status == 0, self.stderr
        return json.loads(self.stdout, parse_constant=pytest.fail)

    def get_error_line(self, expected_status=1):
        """Return the last line of standard error, which must be the entire error message."""
        assert self.exit_status == expected_status, self.stderr
        assert "Traceback" not in self.stderr
        last_line = self.stderr.splitlines()[-1]
        assert last_line.startswith("fastmix: ")
        return last_line


def run_in_process(command_line, *extra_arguments):
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        exit_status = main([*command_line.split(), *extra_arguments])
    return CommandResult(exit_status, stdout.getvalue(), stderr.getvalue())


def run_in_subprocess(command_line, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    process = subprocess.run([*COMMAND, *command_line.split()], text=True, timeout=300, **options)
    return CommandResult(process.returncode, process.stdout, process.stderr)


def write_csv(path, columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return {name: fields for name, *fields in zip(*csv.reader(file), strict=True)}


def parse_floats(fields):
    return np.array(fields, float)


def list_files():
    return sorted(path.name for path in Path().iterdir())


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Run each test in a temporary directory that contains data.csv."""
    monkeypatch.chdir(tmp_path)
    row_ids = [f"r{i}" for i in range(len(X))]
    write_csv("data.csv", {"id": row_ids, **dict(zip("abc", X.T, strict=True))})
