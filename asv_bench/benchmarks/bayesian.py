"""Variational fits: one column of a table, as synthetic-data tools fit it, and several columns."""

import numpy as np

from fastmix import BayesianGaussianMixture

from .common import Benchmark, make_ellipsoid_rows


class BayesianFit(Benchmark):
    params = [[(1000, 1, 10), (30_000, 1, 10), (30_000, 7, 20)]]
    param_names = ("shape",)

    def prepare(self, shape):
        n, d, k = shape
        self.X = make_ellipsoid_rows(n, d, k // 2)
        options = {"weight_concentration_prior": 1e-3, "random_state": 0}
        self.model = BayesianGaussianMixture(k, **options)
        self.warm_model = BayesianGaussianMixture(k, warm_start=True, **options).fit(self.X)
        self.warm_model.set_params(tol=0, max_iter=10)

    def time_fit(self, *_):
        self.model.fit(self.X)

    def time_ten_iterations(self, *_):
        self.warm_model.fit(self.X)

    def track_inverse_likelihood(self, *_):
        """Return exp(-score), because asv needs positive values for which lower is better."""
        return float(np.exp(-self.model.fit(self.X).score(self.X)))

    track_inverse_likelihood.unit = "1 / likelihood"
