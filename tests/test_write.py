"""The table writer: exact round trips, formula escaping and atomic replacement."""

import csv

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from fastmix._io import open_table_writer, read
from fastmix._io.csv import writer


@pytest.mark.parametrize("suffix", ["csv", "TSV", "csv.gz", "tsv.gz", "parquet", "npy"])
def test_numbers_round_trip_exactly(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(writer, "VALUES_PER_CHUNK", 16)
    labels = np.arange(-1, 99) % 7 - 1
    values = np.random.default_rng(0).normal(size=100) * np.logspace(-200, 200, 100)
    values[3] = np.nan
    path = tmp_path / f"out.{suffix}"
    with open_table_writer(path) as write_batch:
        for span in (slice(0, 9), slice(9, 100)):
            write_batch({"label": labels[span], "value": values[span]})
    source = read(path, skip_footer=0)
    assert source.names == (None if suffix == "npy" else ("label", "value"))
    assert_array_equal(
        source.take_rows(np.arange(source.n_rows)), np.column_stack([labels, values])
    )


def test_strings_are_unquoted_and_missing_values_are_empty(tmp_path):
    with open_table_writer(tmp_path / "out.tsv") as write_batch:
        write_batch(
            {"id": pa.array(["007", None]), "k": np.array([-1, 2]), "p": np.array([0.5, np.nan])}
        )
    assert (tmp_path / "out.tsv").read_bytes() == b"id\tk\tp\n007\t-1\t0.5\n\t2\t\n"


def test_spreadsheet_formulas_are_escaped(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\tx", "=\n1", "-1\n=2"]
    non_formulas = [
        "-1.5",
        "+3",
        "-2e-05",
        "-3,5",
        "-",
        "a=b",
        'say "hi", twice\nover',
        "é",
        "x;=1",
    ]
    strings = formulas + non_formulas
    with open_table_writer(tmp_path / "out.csv") as write_batch:
        write_batch({"=name": pa.array(strings).dictionary_encode(), "n": np.arange(len(strings))})
    with open(tmp_path / "out.csv", newline="", encoding="utf-8") as file:
        first_column = [row[0] for row in csv.reader(file)]
    assert first_column == ["'=name", *(f"'{text}" for text in formulas), *non_formulas]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npy"])
def test_interrupted_write_preserves_existing_file(tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    path.write_text("original")
    with pytest.raises(KeyboardInterrupt), open_table_writer(path) as write_batch:
        write_batch({"x": np.arange(5)})
        raise KeyboardInterrupt
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["original"]


def test_unsupported_suffix_is_rejected(tmp_path):
    with (
        pytest.raises(ValueError, match="end the name in"),
        open_table_writer(tmp_path / "out.xlsx"),
    ):
        pass


def test_npy_writer_rejects_string_columns(tmp_path):
    with (
        pytest.raises(ValueError, match="text of 'id'"),
        open_table_writer(tmp_path / "o.npy") as write_batch,
    ):
        write_batch({"id": pa.array(["a"])})
