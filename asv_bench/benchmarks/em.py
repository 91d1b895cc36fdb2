"""Five iterations of plain EM, including the overhead of `fit`."""

import numpy as np

from fastmix import GaussianMixture

from .common import (
    BACKENDS,
    COVARIANCE_TYPES,
    DTYPES,
    Benchmark,
    create_em_options,
    make_overlapping_rows,
)


class CovarianceTypes(Benchmark):
    params = BACKENDS, DTYPES, COVARIANCE_TYPES
    param_names = "backend", "dtype", "covariance_type"

    def prepare(self, dtype, covariance_type):
        self.X, means = make_overlapping_rows(50_000, 16, 16, dtype)
        self.model = GaussianMixture(**create_em_options(means, covariance_type))

    def time_fit(self, *_):
        self.model.fit(self.X)


class ColumnCounts(Benchmark):
    params = [2, 8, 32, 128]
    param_names = ("d",)

    def prepare(self, d):
        self.X, means = make_overlapping_rows(1_000_000 // d, d, 16)
        self.model = GaussianMixture(**create_em_options(means))

    def time_fit(self, *_):
        self.model.fit(self.X)


class WeightsAndMissingValues(Benchmark):
    def prepare(self):
        self.X, means = make_overlapping_rows(50_000, 16, 16)
        rng = np.random.default_rng(0)
        self.weights = rng.random(len(self.X))
        self.X_missing = np.where(rng.random(self.X.shape) < 0.05, np.nan, self.X)
        self.model = GaussianMixture(**create_em_options(means))

    def time_weights(self):
        self.model.fit(self.X, sample_weight=self.weights)

    def time_missing_values(self):
        self.model.fit(self.X_missing)
