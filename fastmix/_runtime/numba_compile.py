"""Numba compilation of the kernels and of the parallel loop that runs them."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import FunctionType, UnionType
from typing import Any, get_type_hints

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types

from fastmix._kernels import dialect, tasks
from fastmix._runtime.numba_dialect import (
    I64,
    PointerType,
    PrimitiveEmitter,
    VectorType,
    create_intrinsic,
)
from fastmix._runtime.numba_pipeline import KernelPipeline, freeze_numba_config

# This module registers the typing of named tuples' fields. Numba imports it only for that side
# effect, so under `-X lazy_imports=all` it would never be loaded.
import_module("numba.core.typing.collections")

ADDRESS = types.int64
_COMPILE_OPTIONS = {"error_model": "numpy", "pipeline_class": KernelPipeline}


class KernelCompiler:
    """Compiles kernel functions for one precision and instruction set, each at most once."""

    def __init__(self, instruction_set: str, bits: int) -> None:
        constants = self._constants = dialect.get_build_constants(instruction_set, bits)
        self._vector_layout = (
            bits,
            int(constants["REGISTER_WIDTH"]),
            int(constants["REGISTERS_PER_VECTOR"]),
        )
        real_type = types.float64 if bits == 64 else types.float32
        self._numba_types = {
            type(None): types.none,
            bool: types.boolean,
            int: types.int64,
            float: types.float64,
            dialect.Reals: PointerType(real_type),
            dialect.Doubles: PointerType(types.float64),
            dialect.Ints: PointerType(types.int64),
            dialect.Vector: VectorType(real_type, int(constants["VECTOR_WIDTH"])),
        }
        self._get_compiled = cache(self._compile_function)

    @freeze_numba_config()
    def compile_entry(self, kernel: Callable[..., None], symbol: str) -> Any:
        """Return an optimized LLVM module whose C function `symbol` runs `kernel`'s tasks."""
        run_task, claim_task = self._get_compiled(kernel), self._get_compiled(tasks.claim_task)
        read_batch = self._create_record_reader(tasks.TaskBatch)
        read_job = self._create_record_reader(get_type_hints(kernel)["job"])

        def run_tasks(batch_address: int, job_address: int, worker_index: int) -> None:
            task = claim_task(read_batch(batch_address), worker_index)
            while task.begin < task.end:
                run_task(read_job(job_address), task)
                task = claim_task(read_batch(batch_address), worker_index)

        signature = types.void(ADDRESS, ADDRESS, types.int64)
        entry = numba.cfunc(signature, **_COMPILE_OPTIONS)(run_tasks)
        return entry._library.link_program(entry.native_name, symbol)

    def _convert_annotation(self, annotation: Any) -> Any:
        """Return the Numba type of a dialect annotation; None, meaning any type, for a union."""
        if isinstance(annotation, UnionType):
            return None
        if annotation in self._numba_types:
            return self._numba_types[annotation]
        field_types = list(map(self._convert_annotation, get_type_hints(annotation).values()))
        return types.BaseTuple.from_types(field_types, annotation)

    def _create_record_reader(self, record_class: type) -> Any:
        """Return an intrinsic that loads a `record_class` from the address of a C struct."""
        record_type = self._convert_annotation(record_class)
        pointer = numba.core.datamodel.default_manager[record_type].get_value_type().as_pointer()
        return create_intrinsic(
            [record_type, ADDRESS],
            lambda builder, address: builder.load(builder.inttoptr(address, pointer)),
        )

    def _compile_function(self, function: Any) -> Any:
        annotations = get_type_hints(function)
        return_type = self._convert_annotation(annotations.pop("return"))
        parameter_types = list(map(self._convert_annotation, annotations.values()))
        if function.__module__ == dialect.__name__:
            emit = getattr(PrimitiveEmitter, function.__name__)
            return create_intrinsic(
                [return_type, *parameter_types],
                lambda builder, *args: emit(PrimitiveEmitter(builder, *self._vector_layout), *args),
            )
        return numba.njit(
            return_type(*parameter_types),
            forceinline=any(map(_contains_vector, [return_type, *parameter_types])),
            no_cpython_wrapper=True,
            no_cfunc_wrapper=True,
            **_COMPILE_OPTIONS,
        )(FunctionType(function.__code__, self._resolve_globals(function)))

    def _resolve_globals(self, function: Any) -> dict[str, Any]:
        """Return the globals of `function`, with this build's constants and compiled callees."""
        module = sys.modules[function.__module__]
        namespace = dict(self._constants)
        for name in function.__code__.co_names:
            if name not in namespace and name in vars(module):
                value = getattr(module, name)  # Unlike `vars`, this resolves a lazy import.
                is_callee = isinstance(value, FunctionType)
                namespace[name] = self._get_compiled(value) if is_callee else value
        return {"__name__": module.__name__, **namespace}


def _contains_vector(numba_type: Any) -> bool:
    """Return whether the type needs inlining: vectors stay in registers only within a function."""
    if isinstance(numba_type, types.BaseTuple):
        return any(map(_contains_vector, numba_type.types))
    return isinstance(numba_type, VectorType)


@freeze_numba_config()
def compile_parallel_loop(symbol: str) -> Any:
    """Return an LLVM module whose `symbol(entry, batch, job, n_workers)` runs a `prange` loop.

    The loop calls `entry` once per worker. All kernels share it, so each is compiled once for both
    serial and parallel use.
    """
    entry_pointer_type = ir.FunctionType(ir.VoidType(), [I64] * 3).as_pointer()

    def emit_call(builder: Any, entry_address: Any, *args: Any) -> None:
        builder.call(builder.inttoptr(entry_address, entry_pointer_type), args)

    call_entry = create_intrinsic([types.none, ADDRESS, ADDRESS, ADDRESS, types.int64], emit_call)

    @numba.njit  # type: ignore[untyped-decorator]
    def run_worker(entry_address: int, batch_address: int, job_address: int, index: int) -> None:
        call_entry(entry_address, batch_address, job_address, index)

    def run_workers(
        entry_address: int, batch_address: int, job_address: int, n_workers: int
    ) -> None:
        for worker_index in numba.prange(n_workers):
            run_worker(entry_address, batch_address, job_address, worker_index)

    signature = types.void(ADDRESS, ADDRESS, ADDRESS, types.int64)
    loop = numba.cfunc(signature, parallel=True)(run_workers)
    module = llvm.parse_assembly(loop.inspect_llvm())
    module.get_function(loop.native_name).name = symbol
    return module
