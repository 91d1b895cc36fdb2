"""The public kernels, on both backends and in both precisions."""

import numpy as np

from fastmix import kernels

from .common import BACKENDS, DTYPES, Benchmark


class Kernels(Benchmark):
    params = BACKENDS, DTYPES, [16, 128]
    param_names = "backend", "dtype", "d"

    def prepare(self, dtype, d):
        self.X = np.random.default_rng(0).standard_normal((2_000_000 // d, d), dtype=dtype)

    def time_pairwise_sq_distances(self, *_):
        kernels.pairwise_sq_distances(self.X[:2000], self.X[2000:4000])

    def time_smallest_ball(self, *_):
        kernels.smallest_ball(self.X[:5000], 375)

    def time_annulus_counts(self, *_):
        kernels.annulus_counts(self.X, self.X[0], start=3, step=0.1, count=200)

    def time_max_variance(self, *_):
        kernels.max_variance(self.X)


class PowerIteration(Benchmark):
    params = BACKENDS, DTYPES
    param_names = "backend", "dtype"

    def prepare(self, dtype):
        X = np.random.default_rng(0).standard_normal((2000, 1000)) * np.linspace(0.5, 2, 1000)
        self.X = X.astype(dtype)

    def time_max_variance(self, *_):
        kernels.max_variance(self.X)
