"""Reading binary formats and multiple files, and the memory use of a file source."""

import subprocess
import sys
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from fastmix._data import base
from fastmix._io import file_source, read, spool

X = np.random.default_rng(0).normal(size=(50, 3))


@pytest.fixture(autouse=True, params=["in memory", "on disk"])
def use_small_blocks(request, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(base, "MAX_BLOCK_VALUES", 24)
    if request.param == "on disk":
        monkeypatch.setattr(spool, "MAX_MEMORY_BYTES", 300)
        monkeypatch.setattr(file_source, "MAX_CACHE_BYTES", 0)
        monkeypatch.setattr(file_source, "MAX_WINDOW_VALUES", 15)


def save_csv(path, rows, header):
    np.savetxt(path, rows, delimiter=",", header=header, comments="")


def assert_source_equals(source, expected):
    for _ in range(2):  # The second pass may read from the block cache.
        blocks = list(source.map_blocks(lambda block: block))
        assert [block.span for block in blocks] == base.compute_block_spans(*expected.shape)
        assert all(block.X.flags.c_contiguous for block in blocks)
        assert_array_equal(np.concatenate([block.X for block in blocks]), expected, strict=True)
    row_indices = np.array([0, 0, len(expected) // 2, len(expected) - 1])
    assert_array_equal(source.take_rows(row_indices), expected[row_indices], strict=True)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f8", ">f8", "<f4", ">f4", "f2", ">i2", "u1", "?"])
def test_read_npy_of_any_dtype_and_order(dtype, order):
    stored = np.asarray(abs(X) * 9, dtype, order=order)
    np.save("x.npy", stored)
    expected = stored.astype(np.float32 if "f4" in dtype else np.float64)
    assert_source_equals(read("x.npy"), expected)
    assert_source_equals(read("x.npy", columns=[3, "1"]), expected[:, [2, 0]])


def test_read_one_dimensional_npy_as_one_column():
    np.save("x.npy", X[:, 0])
    assert_source_equals(read("x.npy"), X[:, :1])
    assert read("x.npy").names is None


def test_invalid_npy_is_rejected(tmp_path):
    for array, message in [(X + 1j, "complex"), (X[None], "shape"), (X[:0], "no rows")]:
        np.save("x.npy", array)
        with pytest.raises(ValueError, match=message):
            read("x.npy")
    np.save("x.npy", np.where(X[30, 1] == X, np.inf, X))
    with pytest.raises(ValueError, match=r"x\.npy, row 31, column 2: the value is infinite"):
        list(read("x.npy").map_blocks(len))
    (tmp_path / "x.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-8])
    with pytest.raises(ValueError, match="is truncated"):
        read("x.npy")


def test_read_parquet_selects_numeric_columns():
    float32_values = X[:, 0].astype(np.float32)
    nullable_integers = pa.array([None, *range(49)])
    table = pa.table(
        {"t": ["a"] * 50, "a": float32_values, "n": nullable_integers, "flag": X[:, 1] > 0}
    )
    pq.write_table(table, "x.parquet", row_group_size=7)
    source = read("x.parquet")
    assert source.names == ("a", "n")
    assert_source_equals(source, np.column_stack([float32_values, [np.nan, *range(49)]]))
    assert_source_equals(source.select_columns(["a"]), float32_values[:, None])
    with pytest.raises(ValueError, match="cannot fit 't': its type is string"):
        source.select_columns(["t"])


def test_invalid_parquet_is_rejected(tmp_path):
    pq.write_table(pa.table({"a": [1.0, np.inf]}), "x.parquet")
    with pytest.raises(ValueError, match="row 2, column 'a': the value is infinite"):
        read("x.parquet")
    (tmp_path / "x.parquet").write_bytes((tmp_path / "x.parquet").read_bytes()[:-8])
    with pytest.raises(ValueError, match=r"x\.parquet cannot be read as Parquet"):
        read("x.parquet")


def test_multiple_files_are_concatenated_by_column_name():
    save_csv("part1.csv", X[:11], "a,b,c")
    save_csv("part2.csv", X[:0], "a,b,c")
    save_csv("part3.csv", X[11:30, [2, 0, 1, 1]], "C,a,b,extra")
    pq.write_table(pa.table({"b": X[30:, 1], "a": X[30:, 0], "c": X[30:, 2]}), "part4.parquet")
    source = read("part*")
    assert source.names == ("a", "b", "c")
    assert "Omitted column 'extra': it is not in part1.csv." in source.notes
    assert_source_equals(source, X)
    assert_source_equals(source.select_columns(["C ", "a"]), X[:, [2, 0]])
    blocks = source.map_blocks(lambda block: block)
    for block, passthrough in zip(blocks, source.read_passthrough_columns(["c"]), strict=True):
        assert_array_equal(list(map(float, passthrough["c"].to_pylist())), block.X[:, 2])


def test_incompatible_files_and_invalid_paths_are_rejected(tmp_path):
    save_csv("abc.csv", X, "a,b,c")
    save_csv("ab.csv", X[:, :2], "a,b")
    np.save("x.npy", X)
    (tmp_path / "text.csv").write_text("a,b\n1,low\n2,high\n")
    for paths, message in [
        (["abc.csv", "ab.csv"], "ab.csv has no column 'c'"),
        (["abc.csv", "x.npy"], "x.npy does not"),
        (["text.csv", "ab.csv"], "text.csv, line 2, column 'b'"),
        (".", "is a directory without Parquet files"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(paths)
    with pytest.raises(FileNotFoundError, match="none"):
        read("none*.csv")


def test_weight_column_is_read_and_validated():
    save_csv("x.csv", abs(X), "a,w,c")
    source = read("x.csv", weights="w")
    assert source.weighted
    assert_source_equals(source, abs(X)[:, [0, 2]])
    weights = source.select_columns(["c"]).map_blocks(lambda block: block.weights)
    assert_array_equal(np.concatenate(list(weights)), abs(X)[:, 1])
    save_csv("x.csv", [[1, 2], [3, -4]], "a,w")
    with pytest.raises(ValueError, match="row 2, column 'w': a weight must be"):
        list(read("x.csv", weights="w").map_blocks(len))


def test_text_is_parsed_once(tmp_path):
    save_csv("x.csv", X, "a,b,c")
    source = read("x.csv")
    save_csv("x.csv", X[:9], "a,b,c")
    assert_source_equals(source, X)
    with pytest.raises(ValueError, match="changed while it was being read"):
        list(source.read_passthrough_columns(["a"]))


def test_unwritable_temporary_directory_error_suggests_tmpdir(monkeypatch, tmp_path):
    monkeypatch.setattr(spool, "MAX_MEMORY_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "nonexistent"))
    save_csv("x.csv", X, "a,b,c")
    with pytest.raises(OSError, match=r"nonexistent.*Set TMPDIR"):
        read("x.csv")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_npy_streams_in_bounded_memory_without_importing_pyarrow():
    np.lib.format.open_memmap("big.npy", "w+", np.float64, (8_000_000, 8))  # 512 MB, sparse
    script = """
import sys
from fastmix._io import read
assert sum(read("big.npy").map_blocks(lambda block: block.X.size + block.X.sum())) == 64_000_000
assert "pyarrow" not in sys.modules
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    peak_rss_kb = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, check=True
    ).stdout
    assert int(peak_rss_kb) < 250_000
