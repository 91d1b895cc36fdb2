"""Weighted and repeated rows, and calibrated tail probabilities."""

import numpy as np

from fastmix import GaussianMixture, datasets

from .common import BACKENDS, Benchmark


class WeightedFit(Benchmark):
    params = BACKENDS
    param_names = ("backend",)

    def prepare(self):
        self.X = datasets.make_mixture(25_000, 7, 4, random_state=0)[0]
        self.weights = np.random.default_rng(0).uniform(50, 150, len(self.X))
        self.rounded = datasets.make_mixture(300_000, 2, 4, random_state=0)[0].round(1)
        self.model = GaussianMixture(4, random_state=0)

    def time_survey_weights(self, *_):
        self.model.fit(self.X, sample_weight=self.weights)

    def time_rounded_rows(self, *_):
        self.model.fit(self.rounded)


class CalibratedTails(Benchmark):
    params = BACKENDS, [0.0, 0.1]
    param_names = "backend", "missing_fraction"

    def prepare(self, missing_fraction):
        self.X = datasets.make_mixture(100_000, 8, 5, random_state=0)[0]
        self.model = GaussianMixture(5, random_state=0).fit(self.X[:20_000])
        self.X[np.random.default_rng(0).random(self.X.shape) < missing_fraction] = np.nan

    def time_tail_probability(self, *_):
        self.model.tail_probability(self.X)
