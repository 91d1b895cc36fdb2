"""Complete fits with default settings."""

import numpy as np

import fastmix

from .common import (
    BACKENDS,
    DTYPES,
    Benchmark,
    create_lloyd_options,
    make_ellipsoid_rows,
    make_overlapping_rows,
)


class DefaultFit(Benchmark):
    params = ["3000x8, k=5", "100000x16, k=12"]
    param_names = ("shape",)

    def prepare(self, shape):
        n, d, self.k = map(int, shape.replace("x", " ").replace(", k=", " ").split())
        self.X = make_ellipsoid_rows(n, d, self.k)

    def time_given_k(self, *_):
        fastmix.GaussianMixture(self.k, random_state=0).fit(self.X)

    def time_auto_k(self, *_):
        fastmix.GaussianMixture("auto", random_state=0).fit(self.X)

    def time_partial_fit(self, *_):
        model = fastmix.GaussianMixture(self.k, random_state=0)
        for chunk in np.array_split(self.X, 10):
            model.partial_fit(chunk)

    def time_kmeans(self, *_):
        fastmix.KMeans(self.k, random_state=0).fit(self.X)


class FinalPasses(Benchmark):
    params = [1.5, 3]
    param_names = ("separation",)
    unit = "passes"

    def prepare(self, separation):
        self.X = make_ellipsoid_rows(500_000, 8, 8, separation)

    def track_passes(self, *_):
        return fastmix.GaussianMixture(8, random_state=0).fit(self.X).n_iter_


class Peeling(Benchmark):
    params = BACKENDS
    param_names = ("backend",)

    def prepare(self):
        self.X = make_ellipsoid_rows(200_000, 16, 5, separation=200)

    def time_sampled_centers(self, *_):
        fastmix.AroraKannan(0.08, random_state=0).fit(self.X)

    def time_all_centers(self, *_):
        fastmix.AroraKannan(0.08, centers="all").fit(self.X[:10_000])


class Lloyd(Benchmark):
    params = BACKENDS, DTYPES, [3, 128]
    param_names = "backend", "dtype", "d"

    def prepare(self, dtype, d):
        self.X = make_overlapping_rows(500_000 // d, d, 64, dtype, mean_norm=4)[0]
        self.model = fastmix.KMeans(**create_lloyd_options(self.X, 64))

    def time_twenty_iterations(self, *_):
        self.model.fit(self.X)
