"""Conversion of a kernel's arguments to the C structs that its entry point reads."""

import ctypes
import struct
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, get_type_hints

import numpy as np

from fastmix._kernels import dialect
from fastmix._kernels.tasks import TaskBatch
from fastmix._runtime import backends
from fastmix._utils.types import Array

# The C signature `(batch_address, job_address, worker_index)`. Only the first releases the GIL.
_ENTRY_FUNCTION = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)
_GIL_HOLDING_ENTRY_FUNCTION = ctypes.PYFUNCTYPE(None, *[ctypes.c_int64] * 3)

# A `TaskBatch` is stored after its claim counter, which has a cache line to itself.
_BATCH_OFFSET = 64
_BATCH_LAYOUT = struct.Struct(f"{_BATCH_OFFSET}x{len(TaskBatch._fields)}q")
_BatchBuffer = ctypes.c_char * _BATCH_LAYOUT.size
_ALIGNMENT = dialect.MAX_VECTOR_WIDTH  # Whole cache lines per worker prevent false sharing.

# NumPy's ABI stores an array's data pointer after the object header. Reading it through one
# reusable ctypes pointer is 10x faster than `array.ctypes.data`.
_MEMORY_WORDS: Any = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_int64))


class Workload(NamedTuple):
    """The size, cost and memory requirements of one kernel launch."""

    n_items: int
    item_cost: float  # Multiply-adds per item
    granularity: int = 1  # The task size is a multiple of this item count.
    n_reals: int = 0  # Scratch reals per worker
    n_ints: int = 0  # Scratch integers per worker
    n_sums: int = 0  # Partial sums per task
    n_doubles: int = 0  # Scratch float64 values per worker


class PackedCall:
    """A kernel's arguments as C structs. It owns all the memory that the workers access."""

    def __init__(
        self,
        kernel: backends.Kernel,
        job: Any,
        dtype: Any,
        workload: Workload,
        task_size: int,
        n_workers: int = 1,
        max_batch_size: int = 1,
    ) -> None:
        n_items, _, _, n_reals, n_ints, n_sums, n_doubles = workload
        n_reals += -n_reals % _ALIGNMENT
        n_ints += -n_ints % _ALIGNMENT
        n_doubles += -n_doubles % _ALIGNMENT
        ints_offset = n_workers * n_reals * dtype.itemsize
        doubles_offset = ints_offset + n_workers * n_ints * 8
        scratch = np.empty(doubles_offset + n_workers * n_doubles * 8 + _ALIGNMENT, np.uint8)
        scratch_address = _get_data_address(scratch)
        scratch_address += -scratch_address % _ALIGNMENT
        packed_job = _pack_job(job, dtype)

        self.entry_address = backends.get_entry_address(kernel, 8 * dtype.itemsize)
        self.job_address = ctypes.addressof(packed_job)
        self.partial_sums = np.empty((max_batch_size, n_sums))
        self._referenced_buffers = job, packed_job, scratch
        self._batch_buffer = _BatchBuffer()
        self._counter_address = ctypes.addressof(self._batch_buffer)
        self._constant_fields = (  # The fields of `TaskBatch` that follow `n_tasks`
            task_size,
            n_items,
            scratch_address,
            n_reals,
            scratch_address + ints_offset,
            n_ints,
            scratch_address + doubles_offset,
            n_doubles,
            _get_data_address(self.partial_sums),
            n_sums,
        )

    def pack_batch(self, first_task_index: int, n_tasks: int) -> int:
        """Select the tasks to run next, reset their claim counter, and return their address."""
        address = self._counter_address
        _BATCH_LAYOUT.pack_into(
            self._batch_buffer, 0, address, first_task_index, n_tasks, *self._constant_fields
        )
        return address + _BATCH_OFFSET

    def create_serial_function(self, holds_gil: bool) -> Callable[[], None]:
        """Return a callable that runs the first task on the calling thread."""
        entry_function = get_entry_function(self.entry_address, holds_gil)
        batch_address = self.pack_batch(0, 1)
        claim_counter = ctypes.c_int64.from_address(self._counter_address)

        def run_serial() -> None:
            claim_counter.value = 0
            entry_function(batch_address, self.job_address, 0)

        return run_serial


@cache
def get_entry_function(address: int, holds_gil: bool) -> Callable[[int, int, int], None]:
    """Return the entry point at `address` as a Python callable."""
    return (_GIL_HOLDING_ENTRY_FUNCTION if holds_gil else _ENTRY_FUNCTION)(address)


def _pack_job(job: Any, real_dtype: Any) -> ctypes.Array[ctypes.c_char]:
    """Return `job` as a C struct, with each array replaced by its address and None by null."""
    job_type: Any = type(job)
    layout, buffer_type, nested_indices, pointer_fields = _compute_layout(job_type, real_dtype)
    values = list(job)
    for index in nested_indices:
        values[index : index + 1] = values[index]
    for index, expected_dtype in pointer_fields:
        array = values[index]
        if array is None:
            values[index] = 0
        elif array.dtype == expected_dtype and array.flags.c_contiguous:
            values[index] = _MEMORY_WORDS[id(array) >> 3]  # `_get_data_address`, inlined
        else:
            raise TypeError(
                f"{type(job).__name__} needs a C-contiguous {expected_dtype} array, "
                f"not one with dtype={array.dtype} and strides={array.strides}."
            )
    buffer = buffer_type()
    layout.pack_into(buffer, 0, *values)
    return buffer


@cache
def _compute_layout(
    record_type: Any, real_dtype: Any
) -> tuple[struct.Struct, Any, list[int], list[tuple[int, Any]]]:
    """Return the C layout of `record_type` and a buffer type of its size, with two field lists.

    The first has the indices at which to expand nested tuples, in order. The second has the index
    and dtype of each pointer among the expanded fields.
    """
    field_types, nested_indices = list(get_type_hints(record_type).values()), []
    for index, _ in enumerate(field_types):  # The list grows during the loop.
        while issubclass(field_types[index], tuple):
            nested_indices.append(index)
            field_types[index : index + 1] = get_type_hints(field_types[index]).values()
    element_dtypes = {dialect.Reals: real_dtype, dialect.Doubles: "f8", dialect.Ints: "i8"}
    pointer_fields = [
        (index, np.dtype(element_dtypes[field_type]))
        for index, field_type in enumerate(field_types)
        if field_type in element_dtypes
    ]
    layout = struct.Struct("".join("d" if type_ is float else "q" for type_ in field_types))
    return layout, ctypes.c_char * layout.size, nested_indices, pointer_fields


def _get_data_address(array: Array) -> int:
    return _MEMORY_WORDS[id(array) >> 3]
