"""Dask sources give the blocks that an array in memory would."""

import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastmix._data import base
from fastmix._io import read

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")

from fastmix._data.dask import DaskSource  # noqa: E402
from fastmix._io.scattered_source import ScatteredSource  # noqa: E402

X = np.random.default_rng(0).normal(size=(200, 3))
WEIGHTS = np.arange(200.0)


@pytest.fixture(autouse=True)
def small_block_size(monkeypatch):
    monkeypatch.setattr(base, "MAX_BLOCK_VALUES", 24)


def assert_source_equals(source, expected, weights=None):
    blocks = list(source.map_blocks(lambda block: block))
    assert [block.span for block in blocks] == base.compute_block_spans(*expected.shape)
    assert all(block.X.flags.c_contiguous for block in blocks)
    assert_array_equal(np.concatenate([block.X for block in blocks]), expected, strict=True)
    assert source.weighted == (weights is not None)
    if weights is not None:
        assert_array_equal(np.concatenate([block.weights for block in blocks]), weights)


@pytest.mark.parametrize(("dtype", "expected_dtype"), [("f8", "f8"), ("f4", "f4"), ("i4", "f8")])
def test_array_with_any_chunks(dtype, expected_dtype):
    stored = np.asfortranarray(9 * X, dtype)
    assert_source_equals(
        DaskSource(da.from_array(stored, chunks=(33, 2))), stored.astype(expected_dtype)
    )


def test_array_of_unknown_length():
    array = da.from_array(X, chunks=(50, 3))
    source = DaskSource(array[array[:, 0] > 0])
    assert_source_equals(source, X[X[:, 0] > 0])
    assert_array_equal(source.take_rows(np.array([1, 1, 70])), X[X[:, 0] > 0][[1, 1, 70]])


def test_frame_with_missing_values():
    table = pd.DataFrame({"a": X[:, 0], "n": pd.array([None, *range(199)], "Int64")})
    frame = dd.from_pandas(table.assign(w=WEIGHTS), npartitions=3)
    source = DaskSource(frame[["a", "n"]]).attach_weights(frame["w"])
    assert source.names == ("a", "n")
    assert_source_equals(source, np.column_stack([X[:, 0], [np.nan, *range(199)]]), WEIGHTS)
    with pytest.raises(ValueError, match="Column 't' has dtype"):
        DaskSource(frame.assign(t="text"))


@pytest.mark.parametrize(
    "convert_weights", [np.asarray, lambda weights: da.from_array(weights, chunks=17)]
)
def test_weights_are_attached_and_validated(convert_weights):
    source = DaskSource(da.from_array(X))
    assert_source_equals(source.attach_weights(convert_weights(WEIGHTS)), X, WEIGHTS)
    assert_source_equals(source, X)
    with pytest.raises(ValueError, match="row 151 has -1"):
        list(source.attach_weights(convert_weights(150 - WEIGHTS)).map_blocks(len))
    with pytest.raises(ValueError, match=r"expected \(200,\)"):
        source.attach_weights(convert_weights(WEIGHTS[1:]))


def test_infinity_error_names_row_and_column():
    with pytest.raises(ValueError, match="row 170, column 2"):
        list(DaskSource(da.from_array(np.where(X[170, 2] == X, np.inf, X))).map_blocks(len))


def test_scatter_is_retried_after_worker_failure(tmp_path):
    np.save(tmp_path / "x.npy", X[:8])
    file_source, client = read(tmp_path / "x.npy"), Mock(nthreads=lambda: {"worker": 1})
    client.submit.return_value.result.return_value = [8]
    client.scatter.side_effect = [OSError(), KeyError("worker"), ["sent"]]
    assert list(ScatteredSource(file_source, client).map_blocks(len)) == [8]
    client.scatter.side_effect = OSError()
    with pytest.raises(OSError, match="workers failed repeatedly"):
        list(ScatteredSource(file_source, client).map_blocks(len))


CLUSTER_SCRIPT = """
import os, sys
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from fastmix._io import read
from fastmix._data import base
from fastmix._data.dask import DaskSource
from fastmix._io.scattered_source import ScatteredSource


def sum_block(crash_flag, block):
    if block.start == 0 and crash_flag.exists():
        crash_flag.unlink()
        os._exit(1)
    return block.weights @ block.X, os.getpid()


if __name__ == "__main__":
    base.MAX_BLOCK_VALUES = 24
    table = np.random.default_rng(0).random((200, 4))
    X, weights = table[:, :3].copy(), table[:, 3].copy()
    np.save("x.npy", table)
    crash_flag = Path("crash").resolve()
    expected = [weights[span] @ X[span] for span in base.compute_block_spans(*X.shape)]
    settings = dict(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with LocalCluster(scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **settings) as cluster:
        with Client(cluster) as client:
            for source in (
                ScatteredSource(read("x.npy", weights=4), client),
                DaskSource(da.from_array(X, chunks=(33, 2))).attach_weights(weights),
            ):
                for should_crash in (False, True, False):
                    if should_crash:
                        crash_flag.touch()
                    totals, worker_pids = zip(*source.map_blocks(partial(sum_block, crash_flag)))
                    np.testing.assert_allclose(totals, expected, rtol=1e-14)
                    assert os.getpid() not in worker_pids and not crash_flag.exists()
"""


def test_map_blocks_recovers_from_worker_crash(tmp_path):
    pytest.importorskip("distributed")
    (tmp_path / "job.py").write_text(CLUSTER_SCRIPT)
    process = subprocess.run(
        [sys.executable, "job.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("persisted_fraction", [0, 0.3])
@pytest.mark.parametrize("method", ["shuffle", "set_index"])
def test_weights_stay_with_shuffled_rows(monkeypatch, rng, method, persisted_fraction):
    monkeypatch.setattr(base, "MAX_BLOCK_VALUES", 1000)
    monkeypatch.setattr("fastmix._data.dask.MAX_PERSISTED_MEMORY_FRACTION", persisted_fraction)
    values = np.arange(4000, dtype=np.float32)
    table = pd.DataFrame({"x": values, "w": values, "key": rng.integers(9, size=len(values))})
    frame = getattr(dd.from_pandas(table, npartitions=8), method)("key")
    frame = frame[frame["x"] > 5]
    source = DaskSource(frame[["x"]] * 2).attach_weights(frame["w"])
    assert source.dtype == np.float32
    assert all(source.map_blocks(lambda block: (block.X[:, 0] == 2 * block.weights).all()))


def test_weights_of_another_frame_are_matched_by_position():
    frame = dd.from_pandas(pd.DataFrame(X), npartitions=4)
    for partition_count in 4, 3:
        series = dd.from_pandas(pd.Series(WEIGHTS, index=range(900, 1100)), partition_count)
        assert_source_equals(DaskSource(frame).attach_weights(series), X, WEIGHTS)


@pytest.mark.parametrize("dtype", ["f8", "i4"])
def test_masked_values_are_missing(dtype):
    stored = (9 * X).astype(dtype)
    masked = da.ma.masked_greater(da.from_array(stored, chunks=(33, 2)), 5)
    assert_source_equals(DaskSource(masked), np.where(stored > 5, np.nan, stored))
    with pytest.raises(ValueError, match="has nan"):
        list(DaskSource(masked).attach_weights(abs(masked[:, 0])).map_blocks(len))
