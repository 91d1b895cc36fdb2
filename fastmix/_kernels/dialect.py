"""The kernel language: annotated Python over pointers, SIMD vectors and named tuples.

The types and primitives here are declarations only. Each backend compiles a kernel once per
precision and implements the primitives: `fastmix._runtime.numba_dialect` in LLVM IR, and
`fastmix_cy/dialect.h` in C.

`int` is 64 bits wide, `float` is a double, and a *real* has the precision of the build.
The operands of `//` and `%` must be non-negative, because the backends round differently.
"""

from collections.abc import Callable
from typing import Self

# Bytes per register, and registers per Vector. A micro-tile of four Vectors and its operands
# must fit in the register file: 32 registers in AVX-512 and NEON, and 16 in the others.
INSTRUCTION_SETS = {"avx512": (64, 4), "avx2": (32, 2), "sse2": (16, 2), "neon": (16, 4)}

# Multiples of the widths of every build, so that callers can size buffers for any processor.
MAX_REGISTER_WIDTH = 16
MAX_VECTOR_WIDTH = 64

# Build constants. The backends replace these placeholders using `get_build_constants`.
REGISTER_WIDTH: int = 0  # Reals per register
REGISTERS_PER_VECTOR: int = 0
VECTOR_WIDTH: int = 0  # Reals (lanes) per Vector
INT16_PER_REAL: int = 0  # 16-bit integers that fit in the storage of one real
IS_FLOAT64: bool = False  # Whether a real is a double
MAX_REAL: float = 0.0  # The largest power of ten that is a finite real

NAN: float = float("nan")


def get_build_constants(instruction_set: str, bits: int) -> dict[str, float]:
    """Return the build constants for `instruction_set` and reals that are `bits` wide."""
    register_bytes, registers_per_vector = INSTRUCTION_SETS[instruction_set]
    register_width = register_bytes * 8 // bits
    return {
        "REGISTER_WIDTH": register_width,
        "REGISTERS_PER_VECTOR": registers_per_vector,
        "VECTOR_WIDTH": register_width * registers_per_vector,
        "INT16_PER_REAL": bits // 16,
        "IS_FLOAT64": bits == 64,
        "MAX_REAL": 1e308 if bits == 64 else 1e38,
    }


def kernel[Function: Callable[..., None]](function: Function) -> Function:
    """Mark `function(job, task)` as an entry point, which the runtime calls once per task."""
    vars(function)["precisions"] = (64, 32)
    return function


def float64_kernel[Function: Callable[..., None]](function: Function) -> Function:
    """Like `kernel`, for an entry point that is launched and compiled only with float64 reals."""
    vars(function)["precisions"] = (64,)
    return function


class Pointer[Number: (int, float)]:
    """The address of a C-contiguous array. Accesses are not bounds-checked."""

    def __add__(self, offset: int) -> Self: ...
    def __getitem__(self, index: int) -> Number: ...
    def __setitem__(self, index: int, value: Number) -> None: ...


class Reals(Pointer[float]):
    """A pointer to floats of the build's precision."""


class Doubles(Pointer[float]):
    """A pointer to float64 values."""


class Ints(Pointer[int]):
    """A pointer to int64 values."""


class Vector:
    """VECTOR_WIDTH reals, held in REGISTERS_PER_VECTOR registers."""

    def __add__(self, other: Self) -> Self: ...
    def __sub__(self, other: Self) -> Self: ...
    def __mul__(self, other: Self) -> Self: ...
    def __truediv__(self, other: Self) -> Self: ...


def is_not_null(pointer: Reals | Doubles | Ints) -> bool:
    """Return whether the caller passed an array, and not None, for `pointer`."""


def fetch_and_increment(counter: Ints) -> int:
    """Increment `counter[0]` atomically, and return its previous value."""


def count_trailing_zeros(bits: int) -> int:
    """Return the index of the lowest set bit of `bits`, which must not be zero."""


def count_set_bits(bits: int) -> int:
    """Return the population count of `bits`."""


def compute_scalar_sqrt(value: float) -> float:
    """Return the square root, in float64."""


def compute_scalar_log(value: float) -> float:
    """Return the natural logarithm, in float64."""


def broadcast(value: float) -> Vector:
    """Return a Vector with `value` in every lane."""


def load_vector(source: Reals) -> Vector:
    """Read VECTOR_WIDTH consecutive reals."""


def load_strided(source: Reals, stride: int) -> Vector:
    """Read register i from the REGISTER_WIDTH consecutive reals at `source + i * stride`."""


def store_vector(target: Reals, vector: Vector) -> None:
    """Write VECTOR_WIDTH consecutive reals."""


def transpose_block(target: Reals, source: Reals, offsets: Ints, count: int) -> None:
    """Set `target[column * VECTOR_WIDTH + i] = source[offsets[i] + column]`.

    The ranges are i < REGISTER_WIDTH and column < `count` <= REGISTER_WIDTH.
    REGISTER_WIDTH reals are read at each offset, regardless of `count`.
    """


def fma(a: Vector, b: Vector, c: Vector) -> Vector:
    """Return a * b + c, fused if the processor supports it."""


def sqrt(vector: Vector) -> Vector:
    """Return the square root of each lane."""


def minimum(a: Vector, b: Vector) -> Vector:
    """Return `a` where a < b, else `b`. A NaN in `a` is therefore ignored."""


def maximum(a: Vector, b: Vector) -> Vector:
    """Return `a` where a > b, else `b`. A NaN in `a` is therefore ignored."""


def select_where_less(a: Vector, b: Vector, if_true: Vector, if_false: Vector) -> Vector:
    """Return `if_true` in the lanes where a < b, and `if_false` in the others."""


def compute_less_mask(a: Vector, b: Vector) -> int:
    """Return a bit mask whose bit i is set if a < b in lane i."""


def extract_exponent(vector: Vector) -> Vector:
    """Return floor(log2(vector)) for positive normal numbers."""


def compute_power_of_two(exponent: Vector) -> Vector:
    """Return 2 ** exponent for integral exponents whose power is a normal number."""


def push_int16(int16_values: Vector, vector: Vector) -> Vector:
    """In each lane, drop the first of INT16_PER_REAL integers and append `vector`, rounded."""


def add_int16_products(sums: Vector, int16_values: Vector, operands: Reals) -> Vector:
    """Add to each lane's int32 `sums` its dot product with the int16 values at `operands`."""


def reduce_int32_sums(sums: Vector) -> Vector:
    """Return, for each lane, the total of its int32 `sums` as a real."""


def reduce_sum(vector: Vector) -> float:
    """Return the sum of the lanes."""


def add_register_sums(target: Doubles, vector: Vector) -> None:
    """Add the sum of the lanes of register i to `target[i]`, for i < REGISTERS_PER_VECTOR."""
