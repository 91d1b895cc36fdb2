"""Rows of local files, scattered to the workers of a Dask cluster. Importing this needs Dask."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from fastmix._data.base import Block, Source
from fastmix._data.dask import apply_to_blocks, count_threads, partition_blocks
from fastmix._io.file_source import FileSource
from fastmix._utils.types import Array

# Applies when the cluster has no worker, for example after its only worker was killed.
WORKER_TIMEOUT_SECONDS = 60

# A partition that is lost more often than this probably causes the worker failures.
MAX_SCATTER_ATTEMPTS = 4
WORKER_LOSS_MESSAGE = "Dask workers failed repeatedly. They may need more memory."


class ScatteredSource(Source):
    """Files that the client reads and scatters, so that the workers need no access to them.

    A partition is a run of consecutive blocks, processed by one task. Dask cannot recompute
    scattered data, so the partitions of a lost worker are scattered again.
    """

    def __init__(self, file_source: FileSource, client: Any) -> None:
        self._file_source, self._client = file_source, client
        self.n_rows, self.n_columns = file_source.n_rows, file_source.n_columns
        self.dtype, self.names = file_source.dtype, file_source.names
        self.weighted = file_source.weighted
        self._partitions = partition_blocks(self, count_threads(client))
        self._partition_futures: dict[int, Any] = {}

    def map_blocks[T](self, function: Callable[[Block], T]) -> Iterator[T]:
        indices = range(len(self._partitions))
        futures = {index: self._submit_task(function, index) for index in indices}
        for index in indices:
            yield from self._wait_for_results(futures.pop(index), function, index)

    def take_rows(self, row_indices: Array) -> Array:
        return self._file_source.take_rows(row_indices)

    def select_columns(self, names: Sequence[str]) -> Source:
        selected = self._file_source.select_columns(names)
        return self if selected is self._file_source else ScatteredSource(selected, self._client)

    def describe_column(self, column_index: int) -> str:
        return self._file_source.describe_column(column_index)

    def _submit_task[T](self, function: Callable[[Block], T], partition_index: int) -> Any:
        partition = self._partition_futures.get(partition_index)
        if partition is None or partition.status != "finished":
            partition = self._scatter_partition(partition_index)
            self._partition_futures[partition_index] = partition
        return self._client.submit(apply_to_blocks, function, partition, pure=False)

    def _scatter_partition(self, partition_index: int) -> Any:
        blocks = [self._file_source.read_block(span) for span in self._partitions[partition_index]]
        for _ in range(MAX_SCATTER_ATTEMPTS):
            self._client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
            worker_by_thread = [
                worker
                for worker, n_threads in self._client.nthreads().items()
                for _ in range(n_threads)
            ]
            with suppress(OSError, KeyError):  # The worker exited after it was listed.
                worker = worker_by_thread[partition_index % len(worker_by_thread)]
                return self._client.scatter([blocks], workers=[worker], hash=False)[0]
        raise OSError(WORKER_LOSS_MESSAGE)

    def _wait_for_results[T](
        self, future: Any, function: Callable[[Block], T], partition_index: int
    ) -> list[T]:
        """Return the result of `future`, resubmitting the task if its partition was lost."""
        for _ in range(MAX_SCATTER_ATTEMPTS):
            try:
                return future.result()
            except CancelledError:
                del self._partition_futures[partition_index]
                future = self._submit_task(function, partition_index)
        raise OSError(WORKER_LOSS_MESSAGE)
