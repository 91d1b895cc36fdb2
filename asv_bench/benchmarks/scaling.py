"""Scaling with the thread count and the input size, and peak memory."""

import tracemalloc

import fastmix

from .common import (
    Benchmark,
    create_em_options,
    create_lloyd_options,
    make_ellipsoid_rows,
    make_overlapping_rows,
)


class Threads(Benchmark):
    params = [1, None]
    param_names = ("threads",)

    def prepare(self):
        self.X, self.means = make_overlapping_rows(200_000, 16, 16)

    def time_em(self, *_):
        fastmix.GaussianMixture(**create_em_options(self.means)).fit(self.X)

    def time_lloyd(self, *_):
        fastmix.KMeans(**create_lloyd_options(self.X, 64)).fit(self.X)


class InputSize(Benchmark):
    params = ["none", "n", "d", "k"]
    param_names = ("scaled_dimension",)

    def prepare(self, scaled_dimension):
        shape = {"n": 20_000, "d": 6, "k": 5}
        shape = {
            name: size * (10 if name == scaled_dimension else 1) for name, size in shape.items()
        }
        self.X, self.means = make_overlapping_rows(**shape)
        self.X_separated = make_ellipsoid_rows(**shape)

    def time_em(self, *_):
        fastmix.GaussianMixture(**create_em_options(self.means)).fit(self.X)

    def time_default_fit(self, *_):
        fastmix.GaussianMixture(len(self.means), random_state=0).fit(self.X_separated)


class Memory(Benchmark):
    params = ["GaussianMixture", "KMeans", "AroraKannan"]
    param_names = ("estimator",)

    def prepare(self, estimator):
        self.X = make_overlapping_rows(500_000, 16, 5, mean_norm=1000)[0]
        self.model = getattr(fastmix, estimator)(0.1 if estimator == "AroraKannan" else 5)
        self.model.set_params(random_state=0).fit(self.X[:1000])

    def peakmem_fit(self, *_):
        self.model.fit(self.X)

    def track_extra_memory(self, *_):
        tracemalloc.start()
        self.model.fit(self.X)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes / self.X.nbytes

    track_extra_memory.unit = "fraction of input size"
