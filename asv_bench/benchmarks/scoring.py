"""Scoring and prediction with a fitted model."""

import numpy as np

from fastmix import GaussianMixture, datasets

from .common import BACKENDS, Benchmark, create_em_options, make_overlapping_rows


class Scoring(Benchmark):
    params = BACKENDS
    param_names = ("backend",)

    def prepare(self):
        self.X, means = make_overlapping_rows(100_000, 16, 16)
        self.model = GaussianMixture(**create_em_options(means)).fit(self.X[:20_000])
        self.rows = [self.X[i : i + 1] for i in range(1000)]

    def time_score_samples(self, *_):
        self.model.score_samples(self.X)

    def time_predict(self, *_):
        self.model.predict(self.X)

    def time_predict_proba(self, *_):
        self.model.predict_proba(self.X)

    def time_tail_probability(self, *_):
        self.model.tail_probability(self.X)

    def time_1000_single_rows(self, *_):
        for row in self.rows:
            self.model.score_samples(row)


class MissingValuePatterns(Benchmark):
    """Most rows have a unique pattern of missing values."""

    params = BACKENDS
    param_names = ("backend",)

    def prepare(self):
        self.mixture = datasets.random_mixture(40, 8, separation=3, random_state=0)
        self.X = self.mixture.sample(5000, random_state=0)[0]
        self.X[np.random.default_rng(0).random(self.X.shape) < 0.1] = np.nan

    def time_tail_probability(self, *_):
        self.mixture.tail_probability(self.X)
