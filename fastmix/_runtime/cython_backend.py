"""The Cython backend: the kernels, built at install time for several instruction sets."""

import os
from collections.abc import Callable
from importlib import import_module

from fastmix._runtime import openmp


class CythonBackend:
    """Implements `backends.Backend` with the extension modules of `fastmix_cy`."""

    name = "cython"

    def __init__(self, kernels_fingerprint: str) -> None:
        self._parallel_module = import_module("fastmix_cy.parallel")
        supported_sets = self._parallel_module.list_instruction_sets()
        self.instruction_set = os.environ.get("FASTMIX_CYTHON_ISA") or supported_sets[0]
        if self.instruction_set not in supported_sets:
            raise ValueError(
                f"FASTMIX_CYTHON_ISA must be one of {supported_sets} on this processor, "
                f"not {self.instruction_set!r}"
            )
        self._modules_by_bits = {
            bits: import_module(f"fastmix_cy.{self.instruction_set}_{bits}") for bits in (32, 64)
        }
        for module in self._modules_by_bits.values():
            if getattr(module, "FINGERPRINT", None) != kernels_fingerprint:
                raise ImportError("the kernels have changed since it was built")
        openmp.stop_pool_before_forks(str(self._parallel_module.__file__))

    def load_kernel(self, kernel: Callable[..., None], bits: int) -> int:
        return self._modules_by_bits[bits].ENTRY_ADDRESSES[kernel.__name__]

    def start_threading_layer(self) -> str:
        has_openmp = self._parallel_module.HAS_OPENMP
        return "omp" if has_openmp else "Python threads (built without OpenMP)"

    def run_parallel(
        self, entry_address: int, batch_address: int, job_address: int, n_workers: int
    ) -> bool:
        if self._parallel_module.HAS_OPENMP:
            self._parallel_module.run_parallel(entry_address, batch_address, job_address, n_workers)
        return self._parallel_module.HAS_OPENMP
