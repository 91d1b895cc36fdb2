# cython: language_level=3
"""The parallel loop shared by all kernels, and detection of the processor's instruction sets."""

from cython.parallel cimport prange
from libc.stdint cimport int64_t

ctypedef void (*EntryFunction)(int64_t, int64_t, int64_t) noexcept nogil

cdef extern from *:
    """
    #if defined(__x86_64__)
    #define IS_X86 1
    #define HAS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    #define HAS_AVX512 (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") \\
        && __builtin_cpu_supports("avx512vl"))
    #else
    #define IS_X86 0
    #define HAS_AVX2 0
    #define HAS_AVX512 0
    #endif
    #if defined(_OPENMP)
    #define WITH_OPENMP 1
    #else
    #define WITH_OPENMP 0
    #endif
    """
    bint IS_X86, HAS_AVX2, HAS_AVX512, WITH_OPENMP

HAS_OPENMP = WITH_OPENMP


def list_instruction_sets():
    """Return the instruction sets that this processor supports, fastest first."""
    is_supported = {"avx512": HAS_AVX512, "avx2": HAS_AVX2, "sse2": IS_X86, "neon": not IS_X86}
    return [name for name in is_supported if is_supported[name]]


def run_parallel(int64_t entry_address, int64_t batch_address, int64_t job_address, int n_workers):
    """Call the entry point once per worker, on `n_workers` OpenMP threads."""
    cdef int worker_index
    for worker_index in prange(n_workers, nogil=True, num_threads=n_workers, schedule="static"):
        (<EntryFunction>entry_address)(batch_address, job_address, worker_index)
