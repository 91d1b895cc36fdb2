"""Default fits of data that no Gaussian mixture generated: time and held-out likelihood."""

import numpy as np

from fastmix import GaussianMixture

from .common import Benchmark
from .generators import CLUSTER_COUNT, GENERATORS, make_non_gaussian_rows, split_rows


class NonGaussianFit(Benchmark):
    params = list(GENERATORS)
    param_names = ("family",)

    def prepare(self, family):
        self.X, self.held_out_rows = split_rows(make_non_gaussian_rows(family))
        self.model = GaussianMixture(CLUSTER_COUNT, random_state=0)

    def time_fit(self, *_):
        self.model.fit(self.X)

    def track_held_out_likelihood_ratio(self, *_):
        """Return the likelihood per held-out row of one Gaussian, divided by the mixture's.

        asv needs positive values for which lower is better. A factor of 1.1 is 0.1 nats per row.
        """
        baseline = GaussianMixture(1, covariance_type="full").fit(self.X).score(self.held_out_rows)
        return float(np.exp(baseline - self.model.fit(self.X).score(self.held_out_rows)))

    track_held_out_likelihood_ratio.unit = "likelihood ratio"
