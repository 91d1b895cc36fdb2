"""The translator rejects constructs that Numba and Cython would evaluate differently."""

import inspect

import pytest

from fastmix._kernels import dialect
from fastmix_cy.translate import translate_kernels


def translate_sources(*sources):
    constants = dialect.get_build_constants("avx2", 32)
    return translate_kernels(inspect.getsource(dialect), list(sources), constants)


def make_function_source(body):
    return f"def f(i: int, x: float, reals: Reals, ints: Ints, v: Vector) -> None:\n    {body}"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x = i / 2", "truncates"),
        ("i /= 2", "truncates"),
        ("i = -7 // 2", "non-negative"),
        ("i = i % -2", "non-negative"),
        ("x = x % 2.0", "only on non-negative integers"),
        ("i = i >> 1", "operator"),
        ("x = x**2", "operator"),
        ("i = ~i", "not in the dialect"),
        ("x = reals[-1]", "negative index"),
        ("reals[-1] = x", "negative index"),
        ("x = reals[x]", "cannot index"),
        ("i = x", "cannot be assigned a value of type float"),
        ("ints[0] = x", "cannot be assigned a value of type float"),
        ("j = i or 3", "only booleans"),
        ("j = i if x > 0 else x", "different types"),
        ("x = max(i, x)", "call"),
        ("x = abs(x)", "call"),
        ("v = v * x", "no such operation"),
        ("b = 0 < i < 3", "not in the dialect"),
        ("for j in range(9, 0, -1): x = 0.0", "step"),
        ("for j in range(0, 9, i): x = 0.0", "step"),
        ("raise ValueError", "statement"),
    ],
)
def test_unsupported_construct_is_rejected(body, message):
    with pytest.raises(SyntaxError, match=message):
        translate_sources(make_function_source(body))


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        (["def f(i) -> None: return"], "annotation"),
        (["SIZE = 1", "SIZE = 2"], "another kernel file"),
        (["import numpy"], "may define only"),
    ],
)
def test_invalid_kernel_file_is_rejected(sources, message):
    with pytest.raises(SyntaxError, match=message):
        translate_sources(*sources)


@pytest.mark.parametrize(
    ("body", "expected_code"),
    [
        ("x = i * reals[0]", "(v_i * (<double>v_reals[0]))"),  # C would multiply in float32.
        ("v += v * v", "v_v = fm_Add(v_v, fm_Mult(v_v, v_v))"),
        ("i = 1 << 40", "(<int64_t>1) << 40"),
        ("i = j = i + VECTOR_WIDTH", "v_i = v_j = (v_i + 16)"),  # Evaluated once
        ("if i and not x: return", "if ((v_i != 0) and (not (v_x != 0))):"),
    ],
)
def test_generated_code(body, expected_code):
    assert expected_code in translate_sources(make_function_source(body))
