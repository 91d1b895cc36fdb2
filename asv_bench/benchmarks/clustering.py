"""Clusters as unions of components: the time of the fit, and its error on skewed groups."""

import numpy as np
from sklearn.metrics import adjusted_rand_score

from fastmix import GaussianMixture, MixtureClustering

from .common import Benchmark
from .generators import CLUSTER_COUNT, GENERATORS

MIN_REPORTED_ERROR = 0.01  # asv compares by ratio, and the ratios of smaller errors are random.


class Clustering(Benchmark):
    params = ["skewed", "heavy-tailed"]
    param_names = ("family",)

    def prepare(self, family):
        rng = np.random.default_rng(0)
        self.labels = rng.integers(CLUSTER_COUNT, size=10_000)
        self.X = GENERATORS[family](rng, self.labels)
        self.model = MixtureClustering(random_state=0).fit(self.X)

    def time_fit(self, *_):
        MixtureClustering(random_state=0).fit(self.X)

    def time_density_fit(self, *_):
        """The baseline of `time_fit`: the difference is the cost of merging."""
        GaussianMixture("auto", random_state=0).fit(self.X)

    def time_predict(self, *_):
        self.model.predict(self.X)

    def track_rand_index_error(self, *_):
        return max(1 - adjusted_rand_score(self.labels, self.model.labels_), MIN_REPORTED_ERROR)
