"""The Numba backend: object code from the cache or the compiler, run on Numba's threads.

Numba's own cache raises on read-only directories and corrupt files, and misses edits to callees.
The kernels are plain C functions, so their object code is cached instead.
"""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core.registry import cpu_target
from numba.core.runtime import _nrt_python

from fastmix._runtime import code_cache, fingerprint
from fastmix._runtime.locking import LOADING_LOCK
from fastmix._runtime.thread_pools import run_uninterruptible
lazy from fastmix._runtime.numba_compile import KernelCompiler, compile_parallel_loop
lazy from fastmix._runtime.numba_threads import ParallelLoop

_ENTRY_SYMBOL = "fastmix_entry"


class NumbaBackend:
    """Implements `backends.Backend` by compiling each kernel on first use."""

    name = "numba"

    def __init__(self, kernels_fingerprint: str) -> None:
        if numba.config.DISABLE_JIT:
            raise ImportError("NUMBA_DISABLE_JIT is set")
        target = cpu_target.target_context.codegen().magic_tuple()
        self._triple, self._cpu_name, self._cpu_features = target
        self.instruction_set = _select_instruction_set(self._triple, self._cpu_features.split(","))
        # Compiled code links against this symbol, and initializing Numba's runtime takes 0.2 s.
        llvm.add_symbol("NRT_Free", _nrt_python.c_helpers["Free"])
        sources = kernels_fingerprint, fingerprint.hash_source_files("_runtime/numba_*.py")
        compiler = numba.__version__, llvm.llvm_version_info, numba.config.OPT
        interpreter_abi = sys.implementation.cache_tag, EXTENSION_SUFFIXES[0]
        build = sources, target, compiler, interpreter_abi
        self._cache_key = hashlib.sha256(repr(build).encode()).hexdigest()[:20]
        self._execution_engines: list[Any] = []  # They own the loaded code.
        self._get_compiler = cache(lambda bits: KernelCompiler(self.instruction_set, bits))
        self._parallel_loop: ParallelLoop | None = None
        self._layer_name = ""
        self._has_printed_notice = False

    def load_kernel(self, kernel: Callable[..., None], bits: int) -> int:
        return self._load_function(
            f"{kernel.__name__}{bits}",
            lambda: self._get_compiler(bits).compile_entry(kernel, _ENTRY_SYMBOL),
        )

    def start_threading_layer(self) -> str:
        with LOADING_LOCK:
            if not self._layer_name:
                try:
                    self._parallel_loop = ParallelLoop(
                        lambda: self._load_function(
                            "loop", lambda: compile_parallel_loop(_ENTRY_SYMBOL)
                        )
                    )
                    self._layer_name = self._parallel_loop.layer_name
                except Exception as error:  # For example, NUMBA_THREADING_LAYER=tbb without TBB
                    self._layer_name = f"a fallback ({' '.join(str(error).split())})"
        return self._layer_name

    def run_parallel(
        self, entry_address: int, batch_address: int, job_address: int, n_workers: int
    ) -> bool:
        if not self._layer_name:
            self.start_threading_layer()
        loop = self._parallel_loop
        return loop is not None and loop.run(entry_address, batch_address, job_address, n_workers)

    def _load_function(self, label: str, compile_module: Callable[[], Any]) -> int:
        """Return the address of the function `label`; call `compile_module` on a cache miss."""
        entry_name = f"{label}-{self._cache_key}.o"
        object_code = code_cache.read_entry(entry_name) or run_uninterruptible(
            lambda: self._compile_and_cache(entry_name, compile_module)
        )
        engine = llvm.create_mcjit_compiler(
            llvm.parse_assembly(""), self._create_target_machine(), use_lmm=True
        )
        engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
        engine.finalize_object()
        self._execution_engines.append(engine)
        return engine.get_function_address(_ENTRY_SYMBOL)

    def _compile_and_cache(self, entry_name: str, compile_module: Callable[[], Any]) -> bytes:
        self._print_compile_notice()
        object_code = self._create_target_machine().emit_object(compile_module())
        code_cache.write_entry(entry_name, object_code)
        return object_code

    def _create_target_machine(self) -> Any:
        # Constants are addressed relative to the code; `use_lmm` keeps the two sections adjacent.
        return llvm.Target.from_triple(self._triple).create_target_machine(
            cpu=self._cpu_name,
            features=self._cpu_features,
            opt=3,
            reloc="pic",
            codemodel="small",
            jit=True,
        )

    def _print_compile_notice(self) -> None:
        if not self._has_printed_notice and sys.stderr is not None and sys.stderr.isatty():
            note = code_cache.get_rejection_reason() or "this happens once"
            print(f"fastmix: compiling for this processor; {note}", file=sys.stderr)
        self._has_printed_notice = True


def _select_instruction_set(triple: str, features: list[str]) -> str:
    if not triple.startswith("x86"):
        return "neon"
    return "avx512" if "+avx512f" in features else "avx2" if "+avx2" in features else "sse2"
