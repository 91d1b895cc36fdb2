"""Dask arrays and data frames as sources.

A chunk is a sequence of whole blocks, so results are bit-identical to those from memory.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.system import CPU_COUNT

from fastmix._data.base import (
    Block,
    Source,
    compute_block_spans,
    fill_masked_values,
    validate_sample_weight,
)
from fastmix._runtime import threads
from fastmix._utils.types import Array

# A task has about a millisecond of overhead, so tasks are large; this caps each near 256 MB.
MAX_BLOCKS_PER_TASK = 8

# Rechunking holds the rows twice, and workers start to spill at 60% of their memory.
MAX_PERSISTED_MEMORY_FRACTION = 0.3

# Assumed for a local scheduler or a worker without a memory limit.
DEFAULT_MEMORY_BYTES = 8 << 30


class DaskSource(Source):
    """A Dask array or data frame, computed by the caller's client or scheduler."""

    def __init__(self, data: Any) -> None:
        self._frame = None
        if hasattr(data, "to_dask_array"):
            self._frame, self.names = _convert_to_float_frame(data), _read_column_names(data)
            data = self._frame.to_dask_array(lengths=True)
        if data.ndim != 2:
            raise ValueError(f"X has shape {data.shape}; expected (rows, columns).")
        if data.dtype.kind not in "biuf":
            raise ValueError(f"X has dtype {data.dtype}; expected real numbers.")
        data = _resolve_chunk_sizes(data)
        if not data.size:
            raise ValueError(f"X has shape {data.shape}; expected at least one row and column.")
        self.n_rows, self.n_columns = data.shape
        self.dtype = np.dtype(np.float32 if data.dtype.type is np.float32 else np.float64)
        self._task_spans = partition_blocks(self, count_threads(_get_current_client()))
        self._table = _fill_masked_chunks(data, self.dtype)  # Weights are an extra, last column.

    def map_blocks[Result](self, function: Callable[[Block], Result]) -> Iterator[Result]:
        tasks = [
            dask.delayed(_apply_to_chunk)(function, spans, chunk)
            for spans, chunk in zip(self._task_spans, self._chunks, strict=True)
        ]
        for results in _compute_in_order(tasks):
            yield from results

    def attach_weights(self, weights: Any) -> DaskSource:
        source = copy(self)
        vars(source).pop("_chunks", None)
        source._table, source.weighted = self._append_weights(weights), True
        return source

    def _append_weights(self, weights: Any) -> Any:
        """Return the float64 array of the rows and their weights."""
        row_chunks, series = self._table.chunks[0], None
        if hasattr(weights, "to_dask_array"):
            series = weights.astype(np.float64)
            weights = series.to_dask_array(lengths=True)
        if not isinstance(weights, da.Array):
            weights = da.from_array(validate_sample_weight(weights, self.n_rows), (row_chunks,))
        weights = _resolve_chunk_sizes(weights)
        if weights.shape != (self.n_rows,):
            raise ValueError(f"sample_weight has shape {weights.shape}; expected ({self.n_rows},).")
        if self._frame is None or series is None or weights.chunks[0] != row_chunks:
            weights = _fill_masked_chunks(weights, np.dtype(np.float64))
            return da.concatenate([self._table, weights[:, None]], axis=1)
        # Separate expressions would each run any shuffle, whose row order varies between runs.
        meta = dict.fromkeys(range(self.n_columns + 1), np.float64)
        table = self._frame.map_partitions(_append_column, series, meta=meta)
        return table.to_dask_array(lengths=row_chunks)

    @cached_property
    def _chunks(self) -> Sequence[Any]:
        """The rows and weights of each task, as one delayed block."""
        lengths = tuple(spans[-1].stop - spans[0].start for spans in self._task_spans)
        tables = self._table.rechunk((lengths, -1)).to_delayed().ravel()
        descriptions = [self.describe_column(index) for index in range(self.n_columns)]
        convert_chunk = dask.delayed(partial(_convert_chunk, self.dtype, descriptions))
        chunks = [
            convert_chunk(table, spans[0].start)
            for table, spans in zip(tables, self._task_spans, strict=True)
        ]
        return dask.persist(*chunks) if _fits_in_memory(self._table.nbytes) else chunks


def apply_to_blocks[Result](
    function: Callable[[Block], Result], blocks: Sequence[Block]
) -> list[Result]:
    """Run one Dask task: call `function` on each block, on one thread."""
    with threads.limit_threads(1):  # Dask already runs a task on each core.
        return [function(block) for block in blocks]


def _apply_to_chunk[Result](
    function: Callable[[Block], Result], spans: Sequence[slice], chunk: Block
) -> list[Result]:
    blocks, (X, weights, chunk_start) = [], chunk
    for span in spans:
        rows = slice(span.start - chunk_start, span.stop - chunk_start)
        blocks.append(Block(X[rows], None if weights is None else weights[rows], span.start))
    return apply_to_blocks(function, blocks)


def partition_blocks(source: Source, thread_count: int) -> list[list[slice]]:
    """Return the block spans of each task, with the same number of tasks for each thread."""
    spans = compute_block_spans(source.n_rows, source.n_columns)
    tasks_per_thread = -(-len(spans) // (thread_count * MAX_BLOCKS_PER_TASK))
    task_count = min(len(spans), thread_count * tasks_per_thread)
    boundaries = (len(spans) * i // task_count for i in range(task_count + 1))
    return [spans[start:stop] for start, stop in pairwise(boundaries)]


def count_threads(client: Any) -> int:
    """Return the number of worker threads of `client`, or of the local scheduler for None."""
    return max(1, sum(client.nthreads().values())) if client else CPU_COUNT


def _convert_to_float_frame(frame: Any) -> Any:
    if frame.ndim != 2:
        raise ValueError("X is a series; pass X.to_frame().")
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise ValueError(
                f"Column {name!r} has dtype {dtype}; drop it, or convert it to numbers."
            )
    is_float32 = all(dtype == np.float32 for dtype in frame.dtypes)
    return frame.astype(np.float32 if is_float32 else np.float64)


def _read_column_names(frame: Any) -> tuple[str, ...] | None:
    return tuple(frame.columns) if all(isinstance(name, str) for name in frame.columns) else None


def _append_column(partition: Any, series: Any) -> Any:
    """Append `series` by position, since the index may repeat."""
    return type(partition)(np.column_stack([partition, series]), index=partition.index)


def _resolve_chunk_sizes(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.size) else array


def _fill_masked_chunks(array: Any, dtype: np.dtype[Any]) -> Any:
    """Replace masked values by NaN. This must precede rechunking, which can drop masks."""
    return array.map_blocks(fill_masked_values, dtype, meta=np.empty((0,) * array.ndim, dtype))


def _convert_chunk(
    dtype: np.dtype[Any], column_descriptions: Sequence[str], table: Array, start: int
) -> Block:
    """Split `table` into validated rows and, if it has an extra column, weights."""
    column_count = len(column_descriptions)
    X, weights = np.ascontiguousarray(table[:, :column_count], dtype), None
    if (is_infinite := np.isinf(X)).any():
        row, column = divmod(int(is_infinite.argmax()), column_count)
        raise ValueError(f"X has infinity in row {start + row}, {column_descriptions[column]}.")
    if table.shape[1] > column_count:
        weights = validate_sample_weight(table[:, -1], len(table), start)
    return Block(X, weights, start)


def _get_current_client() -> Any:
    """Return the client that Dask would compute on, or None for a local scheduler."""
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return client if hasattr(client, "scheduler_info") else None


def _fits_in_memory(byte_count: int) -> bool:
    memory_bytes = DEFAULT_MEMORY_BYTES
    if client := _get_current_client():
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        memory_bytes = sum(worker["memory_limit"] or DEFAULT_MEMORY_BYTES for worker in workers)
    return byte_count <= MAX_PERSISTED_MEMORY_FRACTION * memory_bytes


def _compute_in_order(tasks: list[Any]) -> Iterator[Any]:
    """Yield the result of each task, without holding all results in this process at once."""
    if client := _get_current_client():
        futures = client.compute(tasks)
        while futures:
            yield futures.pop(0).result()
    else:
        for start in range(0, len(tasks), CPU_COUNT):
            yield from dask.compute(*tasks[start : start + CPU_COUNT])
