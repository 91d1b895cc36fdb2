"""The default k-means fit, on dense and on sparse rows."""

import numpy as np
from scipy import sparse

import fastmix

from .common import BACKENDS, Benchmark, make_overlapping_rows


class DefaultKMeans(Benchmark):
    params = [[(150, 4, 3), (30_000, 3, 64), (10_000, 128, 64), (3000, 784, 10)]]
    param_names = ["shape"]

    def prepare(self, shape):
        self.X = make_overlapping_rows(*shape, "float32", mean_norm=4)[0]
        self.model = fastmix.KMeans(shape[2], random_state=0)

    def time_fit(self, _):
        self.model.fit(self.X)

    def track_inertia_per_row(self, _):
        return self.model.fit(self.X).inertia_ / len(self.X)


class SparseKMeans(Benchmark):
    params = [BACKENDS]
    param_names = ["backend"]

    def prepare(self):
        """Draw documents whose words follow Zipf's law, in an order that depends on the topic."""
        n, d, k, word_count, rng = 5000, 10_000, 20, 40, np.random.default_rng(0)
        words = (rng.zipf(1.2, (n, word_count)) + rng.integers(k, size=(n, 1)) * (d // k)) % d
        row_indices = np.repeat(np.arange(n), word_count)
        self.X = sparse.csr_array((np.ones(words.size), (row_indices, words.ravel())), (n, d))
        self.model = fastmix.KMeans(k, random_state=0).fit(self.X)

    def time_fit(self, _):
        self.model.fit(self.X)

    def time_predict(self, _):
        self.model.predict(self.X)
