"""The kernel dialect for Numba: its types, and its primitives on LLVM's portable vectors."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

I16, I32, I64 = map(ir.IntType, (16, 32, 64))


class PointerType(types.Type):  # type: ignore[misc]
    """A pointer to `element_type`, whose elements are read as the 64-bit `scalar_type`."""

    def __init__(self, element_type: Any) -> None:
        self.element_type = element_type
        self.scalar_type = types.int64 if element_type == types.int64 else types.float64
        super().__init__(f"fastmix.Pointer[{element_type}]")


class VectorType(types.Type):  # type: ignore[misc]
    """A SIMD vector of `width` values of `real_type`."""

    def __init__(self, real_type: Any, width: int) -> None:
        self.real_type, self.width = real_type, width
        super().__init__(f"fastmix.Vector[{real_type} x {width}]")


@register_model(PointerType)
class _PointerModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, pointer_type: PointerType) -> None:
        element_type = manager.lookup(pointer_type.element_type).get_value_type()
        super().__init__(manager, pointer_type, element_type.as_pointer())


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        element_type = manager.lookup(vector_type.real_type).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.width))


def _register_pointer_operator(
    operation: Any, get_result_type: Callable[[PointerType], Any], *extra_operand_types: Any
) -> Callable[[Any], Any]:
    """Register the typing of `operation(pointer, index, ...)`; return a lowering decorator."""

    def infer_binary(pointer: Any, index: Any) -> Any:
        return get_result_type(pointer) if isinstance(pointer, PointerType) else None

    def infer_ternary(pointer: Any, index: Any, value: Any) -> Any:
        return infer_binary(pointer, index)

    type_callable(operation)(lambda context: infer_ternary if extra_operand_types else infer_binary)
    return lower_builtin(operation, PointerType, types.Integer, *extra_operand_types)


@_register_pointer_operator(operator.add, lambda pointer_type: pointer_type)
def _lower_pointer_add(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [args[1]])


@_register_pointer_operator(operator.getitem, lambda pointer_type: pointer_type.scalar_type)
def _lower_pointer_getitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer_type = signature.args[0]
    value = builder.load(builder.gep(args[0], [args[1]]))
    return context.cast(builder, value, pointer_type.element_type, pointer_type.scalar_type)


@_register_pointer_operator(operator.setitem, lambda pointer_type: types.none, types.Any)
def _lower_pointer_setitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = context.cast(builder, args[2], signature.args[2], signature.args[0].element_type)
    builder.store(value, builder.gep(args[0], [args[1]]))
    return context.get_dummy_value()


def _register_vector_operator(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda context: lambda a, b: a if isinstance(a, VectorType) else None)
    lower_builtin(operation, VectorType, VectorType)(
        lambda context, builder, signature, args: getattr(builder, instruction)(*args)
    )


_register_vector_operator(operator.add, "fadd")
_register_vector_operator(operator.iadd, "fadd")
_register_vector_operator(operator.sub, "fsub")
_register_vector_operator(operator.mul, "fmul")
_register_vector_operator(operator.truediv, "fdiv")


class PrimitiveEmitter:
    """Emits LLVM IR for one precision and vector layout.

    Each public method implements the primitive of the same name, which `dialect` documents.
    """

    def __init__(self, builder: Any, bits: int, register_width: int, n_registers: int) -> None:
        self.builder, self.bits = builder, bits
        self.register_width, self.n_registers = register_width, n_registers
        self.vector_width = register_width * n_registers
        self.real_type = ir.DoubleType() if bits == 64 else ir.FloatType()
        self.mantissa_bits, self.exponent_bias = (52, 1023) if bits == 64 else (23, 127)
        # A small integer stored in the mantissa of this number is added to it exactly.
        self.integer_shift = 2.0**self.mantissa_bits

    def is_not_null(self, pointer: Any) -> Any:
        return cgutils.is_not_null(self.builder, pointer)

    def fetch_and_increment(self, counter: Any) -> Any:
        return self.builder.atomic_rmw("add", counter, I64(1), "monotonic")

    def count_trailing_zeros(self, mask: Any) -> Any:
        return self.builder.cttz(mask, cgutils.true_bit)

    def count_set_bits(self, mask: Any) -> Any:
        return self.builder.ctpop(mask)

    def compute_scalar_sqrt(self, value: Any) -> Any:
        return self._call_llvm_intrinsic("sqrt", value)

    def compute_scalar_log(self, value: Any) -> Any:
        return self._call_llvm_intrinsic("log", value)

    def broadcast(self, value: Any) -> Any:
        real = value if self.bits == 64 else self.builder.fptrunc(value, self.real_type)
        undefined = ir.VectorType(self.real_type, 1)(ir.Undefined)
        single_lane = self.builder.insert_element(undefined, real, I32(0))
        return self._shuffle_lanes(single_lane, single_lane, [0] * self.vector_width)

    def load_vector(self, source: Any) -> Any:
        return self._load_reals(source, self.vector_width)

    def load_strided(self, source: Any, stride: Any) -> Any:
        offsets = (self.builder.mul(stride, I64(i)) for i in range(self.n_registers))
        segments = [
            self._load_reals(self.builder.gep(source, [offset]), self.register_width)
            for offset in offsets
        ]
        while len(segments) > 1:
            all_lanes = range(2 * segments[0].type.count)
            pairs = zip(segments[::2], segments[1::2], strict=True)
            segments = [self._shuffle_lanes(low, high, all_lanes) for low, high in pairs]
        return segments[0]

    def store_vector(self, target: Any, vector: Any) -> None:
        self.builder.store(vector, self.builder.bitcast(target, vector.type.as_pointer()), align=4)

    def transpose_block(self, target: Any, source: Any, offsets: Any, n_columns: Any) -> None:
        builder, width, half = self.builder, self.register_width, self.register_width // 2
        row_offsets = (builder.load(builder.gep(offsets, [I64(i)])) for i in range(width))
        rows = [self._load_reals(builder.gep(source, [offset]), width) for offset in row_offsets]
        low_lanes = [i // 2 + i % 2 * width for i in range(width)]
        for _ in range(width.bit_length() - 1):  # log2(width) interleavings form the transpose.
            rows = [
                self._shuffle_lanes(rows[i], rows[i + half], [lane + shift for lane in low_lanes])
                for i in range(half)
                for shift in (0, half)
            ]
        exit_block = builder.append_basic_block()
        for j, column in enumerate(rows):
            self.store_vector(builder.gep(target, [I64(j * self.vector_width)]), column)
            next_block = builder.append_basic_block()
            builder.cbranch(builder.icmp_signed(">", n_columns, I64(j + 1)), next_block, exit_block)
            builder.position_at_end(next_block)
        builder.branch(exit_block)
        builder.position_at_end(exit_block)

    def fma(self, a: Any, b: Any, c: Any) -> Any:
        return self._call_llvm_intrinsic("fmuladd", a, b, c)

    def sqrt(self, vector: Any) -> Any:
        return self._call_llvm_intrinsic("sqrt", vector)

    def minimum(self, a: Any, b: Any) -> Any:
        return self.select_where_less(a, b, a, b)

    def maximum(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(">", a, b), a, b)

    def select_where_less(self, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered("<", a, b), if_true, if_false)

    def compute_less_mask(self, a: Any, b: Any) -> Any:
        is_less = self.builder.fcmp_ordered("<", a, b)
        return self.builder.zext(self.builder.bitcast(is_less, ir.IntType(self.vector_width)), I64)

    def extract_exponent(self, vector: Any) -> Any:
        builder, shift = self.builder, self._make_real_constant(self.integer_shift)
        mantissa_bits = self._make_integer_constant(self.mantissa_bits)
        biased = builder.lshr(self._cast_to_integers(vector), mantissa_bits)
        shifted = builder.bitcast(builder.or_(biased, self._cast_to_integers(shift)), vector.type)
        offset = self._make_real_constant(self.integer_shift + self.exponent_bias)
        return builder.fsub(shifted, offset)

    def compute_power_of_two(self, exponents: Any) -> Any:
        offset = self._make_real_constant(self.integer_shift + self.exponent_bias)
        biased = self._cast_to_integers(self.builder.fadd(exponents, offset))
        powers = self.builder.shl(biased, self._make_integer_constant(self.mantissa_bits))
        return self.builder.bitcast(powers, exponents.type)

    def push_int16(self, int16_values: Any, vector: Any) -> Any:
        builder, shift = self.builder, self._make_real_constant(1.5 * self.integer_shift)
        rounded = self._cast_to_integers(builder.fadd(vector, shift))
        low = builder.lshr(self._cast_to_integers(int16_values), self._make_integer_constant(16))
        high = builder.shl(rounded, self._make_integer_constant(self.bits - 16))
        return builder.bitcast(builder.or_(low, high), vector.type)

    def add_int16_products(self, sums: Any, int16_values: Any, multipliers: Any) -> Any:
        builder, n_values = self.builder, self.vector_width * self.bits // 16
        single_lane = self._load_reals(multipliers, 1)
        repeated = self._shuffle_lanes(single_lane, single_lane, [0] * self.vector_width)
        int16_type, int32_type = ir.VectorType(I16, n_values), ir.VectorType(I32, n_values)
        factors = (
            builder.sext(builder.bitcast(vector, int16_type), int32_type)
            for vector in (int16_values, repeated)
        )
        pair_sums = self._add_adjacent_lanes(builder.mul(*factors))  # One instruction on x86
        updated_sums = builder.add(builder.bitcast(sums, pair_sums.type), pair_sums)
        return builder.bitcast(updated_sums, sums.type)

    def reduce_int32_sums(self, sums: Any) -> Any:
        int32_type = ir.VectorType(I32, self.vector_width * self.bits // 32)
        integers = self.builder.bitcast(sums, int32_type)
        lane_sums = self._add_adjacent_lanes(integers) if self.bits == 64 else integers
        return self.builder.sitofp(lane_sums, sums.type)

    def reduce_sum(self, vector: Any) -> Any:
        while (half := vector.type.count // 2) > 0:
            halves = (self._shuffle_lanes(vector, vector, range(i, i + half)) for i in (0, half))
            vector = self.builder.fadd(*halves)
        return self.builder.fpext(self.builder.extract_element(vector, I32(0)), ir.DoubleType())

    def add_register_sums(self, target: Any, vector: Any) -> None:
        builder = self.builder
        while (width := vector.type.count) > self.n_registers:  # Halve all registers at once.
            half = width // self.n_registers // 2
            low_lanes = [i for i in range(width) if i // half % 2 == 0]
            halves = (
                self._shuffle_lanes(vector, vector, [lane + shift for lane in low_lanes])
                for shift in (0, half)
            )
            vector = builder.fadd(*halves)
        sums_type = ir.VectorType(ir.DoubleType(), self.n_registers)
        pointer = builder.bitcast(target, sums_type.as_pointer())
        sums = builder.fadd(builder.load(pointer, align=8), builder.fpext(vector, sums_type))
        builder.store(sums, pointer, align=8)

    def _add_adjacent_lanes(self, integers: Any) -> Any:
        width = integers.type.count
        even, odd = (self._shuffle_lanes(integers, integers, range(i, width, 2)) for i in (0, 1))
        return self.builder.add(even, odd)

    def _load_reals(self, source: Any, count: int) -> Any:
        pointer_type = ir.VectorType(self.real_type, count).as_pointer()
        return self.builder.load(self.builder.bitcast(source, pointer_type), align=4)

    def _shuffle_lanes(self, a: Any, b: Any, lanes: Any) -> Any:
        return self.builder.shuffle_vector(a, b, ir.VectorType(I32, len(lanes))(list(lanes)))

    def _call_llvm_intrinsic(self, name: str, *args: Any) -> Any:
        function_type = ir.FunctionType(args[0].type, [arg.type for arg in args])
        is_vector = isinstance(args[0].type, ir.VectorType)
        symbol = (
            f"llvm.{name}.v{self.vector_width}f{self.bits}" if is_vector else f"llvm.{name}.f64"
        )
        function = cgutils.get_or_insert_function(self.builder.module, function_type, symbol)
        return self.builder.call(function, args)

    def _make_real_constant(self, value: float) -> Any:
        return ir.VectorType(self.real_type, self.vector_width)([value] * self.vector_width)

    def _make_integer_constant(self, value: int) -> Any:
        return ir.VectorType(ir.IntType(self.bits), self.vector_width)([value] * self.vector_width)

    def _cast_to_integers(self, vector: Any) -> Any:
        """Reinterpret the bits of each lane as an integer."""
        return self.builder.bitcast(vector, ir.VectorType(ir.IntType(self.bits), self.vector_width))


def create_intrinsic(signature: Any, emit: Callable[..., Any]) -> Any:
    """Return a function for jitted code whose body is generated by `emit(builder, *args)`.

    `signature` lists the return type and then the parameter types. None accepts any type.
    """
    return_type, *parameter_types = signature

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        value = emit(builder, *args)
        return context.get_dummy_value() if value is None else value

    def resolve_signature(*argument_types: Any) -> Any:
        pairs = zip(parameter_types, argument_types, strict=True)
        return return_type(*(declared or actual for declared, actual in pairs)), generate_code

    # Numba reads the number of arguments from the Python signature.
    definitions_by_arity = [
        lambda context, a: resolve_signature(a),
        lambda context, a, b: resolve_signature(a, b),
        lambda context, a, b, c: resolve_signature(a, b, c),
        lambda context, a, b, c, d: resolve_signature(a, b, c, d),
    ]
    return intrinsic(definitions_by_arity[len(parameter_types) - 1])
