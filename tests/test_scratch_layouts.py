"""The wrappers allocate scratch for MAX_VECTOR_WIDTH, which must suffice for every build."""

from inspect import signature

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastmix._kernels import dialect, distances, lloyd, marginals, nearest, power

VECTOR_WIDTHS = {
    dialect.get_build_constants(instruction_set, bits)["VECTOR_WIDTH"]
    for instruction_set in dialect.INSTRUCTION_SETS
    for bits in (32, 64)
}


@pytest.mark.parametrize(
    "compute_layout",
    [
        distances.compute_pairwise_layout,
        distances.compute_ball_count_layout,
        distances.compute_annulus_layout,
        lloyd.compute_assignment_layout,
        marginals.compute_marginal_layout,
        nearest.compute_scan_layout,
        power.compute_power_iteration_layout,
    ],
)
@given(data=st.data())
def test_layout_is_largest_at_max_vector_width(compute_layout, data):
    size_names = list(signature(compute_layout).parameters)[:-1]
    sizes = [data.draw(st.integers(0, 1000), label=name) for name in size_names]
    allocated = compute_layout(*sizes, dialect.MAX_VECTOR_WIDTH)
    for vector_width in VECTOR_WIDTHS:
        required = compute_layout(*sizes, vector_width)
        assert all(value <= limit for value, limit in zip(required, allocated, strict=True))
