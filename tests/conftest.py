"""Fixtures shared by all test files."""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import fastmix

os.environ["PYTHONSAFEPATH"] = "1"  # In subprocesses, the checkout must not shadow the install.

# The `backend` and `dtype` fixtures are constant across a test's examples, so reuse is safe.
settings.register_profile(
    "quick",
    max_examples=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(params=["numba", "cython"])
def backend(request):
    with fastmix.config(backend=request.param):
        yield request.param


@pytest.fixture(params=["float64", "float32"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
