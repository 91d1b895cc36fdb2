/* The primitives of fastmix/_kernels/dialect.py on the portable vectors of GCC and Clang.
   The build defines BITS, REGISTER_WIDTH and REGISTERS_PER_VECTOR. */
#include <math.h>
#include <stdint.h>
#if defined(__SSE2__)
#include <immintrin.h>
#endif

#if BITS == 64
typedef double real;
typedef uint64_t real_bits;
enum { MANTISSA_BITS = 52, EXPONENT_BIAS = 1023 };
#define X86(name) name##_pd
#define X86_MASK(name) name##_pd_mask
#else
typedef float real;
typedef uint32_t real_bits;
enum { MANTISSA_BITS = 23, EXPONENT_BIAS = 127 };
#define X86(name) name##_ps
#define X86_MASK(name) name##_ps_mask
#endif

typedef real Register __attribute__((vector_size(REGISTER_WIDTH * BITS / 8)));
typedef real UnalignedRegister
    __attribute__((vector_size(REGISTER_WIDTH * BITS / 8), aligned(4), may_alias));
typedef real_bits BitsRegister __attribute__((vector_size(REGISTER_WIDTH * BITS / 8)));
typedef int32_t Int32Register __attribute__((vector_size(REGISTER_WIDTH * BITS / 8)));
typedef struct { Register registers[REGISTERS_PER_VECTOR]; } Vector;

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED_FOR(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)
/* Return the Vector whose register i is `value`. A and B are register i of the operands. */
#define RETURN_PER_REGISTER(value) \
    Vector result; \
    UNROLLED_FOR(i, REGISTERS_PER_VECTOR) result.registers[i] = (value); \
    return result
#define A a.registers[i]
#define B b.registers[i]

/* Lane indices for shuffles: the low or high halves of two registers, interleaved. */
#define LANE_PAIR(i) (i), (i) + REGISTER_WIDTH
#if REGISTER_WIDTH == 2
#define INTERLEAVED_LANES(i) LANE_PAIR(i)
#elif REGISTER_WIDTH == 4
#define INTERLEAVED_LANES(i) LANE_PAIR(i), LANE_PAIR(i + 1)
#elif REGISTER_WIDTH == 8
#define INTERLEAVED_LANES(i) LANE_PAIR(i), LANE_PAIR(i + 1), LANE_PAIR(i + 2), LANE_PAIR(i + 3)
#else
#define INTERLEAVED_LANES(i) \
    LANE_PAIR(i), LANE_PAIR(i + 1), LANE_PAIR(i + 2), LANE_PAIR(i + 3), \
    LANE_PAIR(i + 4), LANE_PAIR(i + 5), LANE_PAIR(i + 6), LANE_PAIR(i + 7)
#endif
#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (BitsRegister){__VA_ARGS__})
#endif

INLINE Register interleave_low(Register a, Register b) {
    return SHUFFLE(a, b, INTERLEAVED_LANES(0));
}

INLINE Register interleave_high(Register a, Register b) {
    return SHUFFLE(a, b, INTERLEAVED_LANES(REGISTER_WIDTH / 2));
}

INLINE Register add_interleaved(Register a, Register b) {
    return interleave_low(a, b) + interleave_high(a, b);
}

INLINE Register blend_lanes(BitsRegister mask, Register a, Register b) {
    return (Register)((mask & (BitsRegister)a) | (~mask & (BitsRegister)b));
}

/* GCC does not generate these instructions from the portable fallbacks below. */
#if defined(__AVX512F__)
#define LESS_MASK(a, b) X86_MASK(_mm512_cmp)(a, b, _CMP_LT_OQ)
#define SELECT_WHERE_LESS(a, b, x, y) X86(_mm512_mask_blend)(LESS_MASK(a, b), y, x)
#define NATIVE(name) X86(_mm512_##name)
#define MULTIPLY_ADD_PAIRS(a, b) (Int32Register)_mm512_madd_epi16((__m512i)a, (__m512i)b)
#elif defined(__AVX2__)
#define LESS_MASK(a, b) X86(_mm256_movemask)((Register)(a < b))
#define SELECT_WHERE_LESS(a, b, x, y) X86(_mm256_blendv)(y, x, (Register)(a < b))
#define NATIVE(name) X86(_mm256_##name)
#define MULTIPLY_ADD_PAIRS(a, b) (Int32Register)_mm256_madd_epi16((__m256i)a, (__m256i)b)
#elif defined(__SSE2__) && !defined(PORTABLE)
#define LESS_MASK(a, b) X86(_mm_movemask)((Register)(a < b))
#define NATIVE(name) X86(_mm_##name)
#define MULTIPLY_ADD_PAIRS(a, b) (Int32Register)_mm_madd_epi16((__m128i)a, (__m128i)b)
#endif
#ifndef SELECT_WHERE_LESS
#define SELECT_WHERE_LESS(a, b, x, y) blend_lanes((BitsRegister)(a < b), x, y)
#endif
#ifndef NATIVE
#define LESS_MASK portable_less_mask
#define NATIVE(name) portable_##name
#define MULTIPLY_ADD_PAIRS(a, b) \
    (((Int32Register)a << 16 >> 16) * ((Int32Register)b << 16 >> 16) \
     + ((Int32Register)a >> 16) * ((Int32Register)b >> 16))
INLINE Register portable_min(Register a, Register b) { return SELECT_WHERE_LESS(a, b, a, b); }
INLINE Register portable_max(Register a, Register b) { return SELECT_WHERE_LESS(b, a, a, b); }
INLINE Register portable_sqrt(Register a) {
    UNROLLED_FOR(i, REGISTER_WIDTH) a[i] = sqrt(a[i]);
    return a;
}
INLINE int portable_less_mask(Register a, Register b) {
    int mask = 0;
    UNROLLED_FOR(i, REGISTER_WIDTH) mask |= (a[i] < b[i]) << i;
    return mask;
}
#endif

#define fm_is_not_null(pointer) ((pointer) != 0)
#define fm_fetch_and_increment(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)
#define fm_count_trailing_zeros(mask) __builtin_ctzll(mask)
#define fm_count_set_bits(mask) __builtin_popcountll(mask)
#define fm_compute_scalar_sqrt(value) __builtin_sqrt(value)
#define fm_compute_scalar_log(value) __builtin_log(value)

INLINE Vector fm_Add(Vector a, Vector b) { RETURN_PER_REGISTER(A + B); }
INLINE Vector fm_Sub(Vector a, Vector b) { RETURN_PER_REGISTER(A - B); }
INLINE Vector fm_Mult(Vector a, Vector b) { RETURN_PER_REGISTER(A * B); }
INLINE Vector fm_Div(Vector a, Vector b) { RETURN_PER_REGISTER(A / B); }
INLINE Vector fm_fma(Vector a, Vector b, Vector c) { RETURN_PER_REGISTER(A * B + c.registers[i]); }
INLINE Vector fm_sqrt(Vector a) { RETURN_PER_REGISTER(NATIVE(sqrt)(A)); }
INLINE Vector fm_minimum(Vector a, Vector b) { RETURN_PER_REGISTER(NATIVE(min)(A, B)); }
INLINE Vector fm_maximum(Vector a, Vector b) { RETURN_PER_REGISTER(NATIVE(max)(A, B)); }
INLINE Vector fm_broadcast(double value) { RETURN_PER_REGISTER((real)value - (Register){0}); }

INLINE Vector fm_load_strided(const real *source, int64_t stride) {
#if defined(__AVX2__)
    if (__builtin_constant_p(stride) && stride == 0) { /* GCC would reload it for each use. */
        Register loaded = *(const UnalignedRegister *)source;
        __asm__("" : "+v"(loaded));
        RETURN_PER_REGISTER(loaded);
    }
#endif
    RETURN_PER_REGISTER(*(const UnalignedRegister *)(source + i * stride));
}

INLINE Vector fm_load_vector(const real *source) {
    return fm_load_strided(source, REGISTER_WIDTH);
}

INLINE void fm_store_vector(real *target, Vector a) {
    UNROLLED_FOR(i, REGISTERS_PER_VECTOR) *(UnalignedRegister *)(target + i * REGISTER_WIDTH) = A;
}

INLINE void fm_transpose_block(
    real *target, const real *source, const int64_t *offsets, int64_t n_columns) {
    Register rows[REGISTER_WIDTH], interleaved[REGISTER_WIDTH];
    UNROLLED_FOR(i, REGISTER_WIDTH)
        rows[i] = *(const UnalignedRegister *)(source + offsets[i]);
    UNROLLED_FOR(round, __builtin_ctz(REGISTER_WIDTH)) {
        UNROLLED_FOR(i, REGISTER_WIDTH / 2) {
            interleaved[2 * i] = interleave_low(rows[i], rows[i + REGISTER_WIDTH / 2]);
            interleaved[2 * i + 1] = interleave_high(rows[i], rows[i + REGISTER_WIDTH / 2]);
        }
        UNROLLED_FOR(i, REGISTER_WIDTH) rows[i] = interleaved[i];
    }
    UNROLLED_FOR(j, REGISTER_WIDTH) if (j < n_columns)
        *(UnalignedRegister *)(target + j * REGISTER_WIDTH * REGISTERS_PER_VECTOR) = rows[j];
}

INLINE Vector fm_select_where_less(Vector a, Vector b, Vector if_true, Vector if_false) {
    RETURN_PER_REGISTER(SELECT_WHERE_LESS(A, B, if_true.registers[i], if_false.registers[i]));
}

INLINE int64_t fm_compute_less_mask(Vector a, Vector b) {
    uint64_t mask = 0;
    UNROLLED_FOR(i, REGISTERS_PER_VECTOR)
        mask |= (uint64_t)LESS_MASK(A, B) << (i * REGISTER_WIDTH);
    return (int64_t)mask;
}

/* A small integer stored in the mantissa of this number is added to it exactly. */
#define INTEGER_SHIFT ((real)((real_bits)1 << MANTISSA_BITS) - (Register){0})

INLINE Vector fm_extract_exponent(Vector a) {
    RETURN_PER_REGISTER(
        (Register)((BitsRegister)A >> MANTISSA_BITS | (BitsRegister)INTEGER_SHIFT)
        - (INTEGER_SHIFT + (real)EXPONENT_BIAS));
}

INLINE Vector fm_compute_power_of_two(Vector a) {
    RETURN_PER_REGISTER(
        (Register)((BitsRegister)(A + (INTEGER_SHIFT + (real)EXPONENT_BIAS)) << MANTISSA_BITS));
}

INLINE Vector fm_push_int16(Vector a, Vector b) {
    RETURN_PER_REGISTER((Register)(
        (BitsRegister)A >> 16 | (BitsRegister)(B + INTEGER_SHIFT * (real)1.5) << (BITS - 16)));
}

INLINE Vector fm_add_int16_products(Vector a, Vector b, const real *multipliers) {
    real_bits packed;
    __builtin_memcpy(&packed, multipliers, sizeof packed);
    BitsRegister repeated = packed + (BitsRegister){0};
#if defined(__AVX2__) /* With casts, GCC copies every sum in every iteration. */
    UNROLLED_FOR(i, REGISTERS_PER_VECTOR)
        __asm__("vpaddd %1, %0, %0" : "+v"(A) : "v"(MULTIPLY_ADD_PAIRS(B, repeated)));
    return a;
#else
    RETURN_PER_REGISTER((Register)((Int32Register)A + MULTIPLY_ADD_PAIRS(B, repeated)));
#endif
}

INLINE Vector fm_reduce_int32_sums(Vector a) {
#if BITS == 64 /* The sum is formed in each lane's upper half; adding 2 ** 31 makes it positive. */
    RETURN_PER_REGISTER(
        (Register)(((BitsRegister)A + ((BitsRegister)A << 32) + (1ULL << 63)) >> 32
                   | (BitsRegister)INTEGER_SHIFT)
        - (INTEGER_SHIFT + 0x1p31));
#else
    RETURN_PER_REGISTER(__builtin_convertvector((Int32Register)A, Register));
#endif
}

INLINE double fm_reduce_sum(Vector a) {
    Register sums = a.registers[0];
    UNROLLED_FOR(i, REGISTERS_PER_VECTOR - 1) sums += a.registers[i + 1];
    UNROLLED_FOR(round, __builtin_ctz(REGISTER_WIDTH)) sums = add_interleaved(sums, sums);
    return sums[0];
}

INLINE void fm_add_register_sums(double *target, Vector a) {
#if REGISTERS_PER_VECTOR > REGISTER_WIDTH
    UNROLLED_FOR(i, REGISTERS_PER_VECTOR) target[i] += A[0] + A[1];
#else
#if REGISTERS_PER_VECTOR == 4
    Register sums = add_interleaved(
        add_interleaved(a.registers[0], a.registers[2]),
        add_interleaved(a.registers[1], a.registers[3]));
#else
    Register sums = add_interleaved(a.registers[0], a.registers[1]);
#endif
    /* Lane j holds a partial sum of register j % REGISTERS_PER_VECTOR.
       Each round doubles the number of lanes that hold one register's sum. */
    UNROLLED_FOR(round, __builtin_ctz(REGISTER_WIDTH / REGISTERS_PER_VECTOR))
        sums = add_interleaved(sums, sums);
    UNROLLED_FOR(i, REGISTERS_PER_VECTOR)
        target[i] += sums[i * (REGISTER_WIDTH / REGISTERS_PER_VECTOR)];
#endif
}

#undef A
#undef B
