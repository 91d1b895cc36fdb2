"""Errors of default fits, so that a faster but worse fit is a regression. Lower is better."""

import numpy as np
from sklearn.metrics import adjusted_rand_score

import fastmix
from fastmix.datasets import random_mixture

from .common import Benchmark

N_ROWS = 6000
MIN_REPORTED_ERROR = 0.01  # asv compares by ratio, and the ratios of smaller errors are random.


def make_anisotropic_mixture():
    covariance = np.diag([0.01] + [4.0] * 11)
    return fastmix.Mixture([1 / 3] * 3, np.outer([0, 0.8, 1.6], np.eye(12)[0]), [covariance] * 3)


def make_nested_mixture():
    means = np.random.default_rng(0).normal(0, 0.4, (3, 7))
    return fastmix.Mixture([0.94, 0.03, 0.03], means, [1, 0.03, 0.02])


FAMILIES = {
    "many components": lambda: random_mixture(8, 30, separation=7, random_state=0),
    "unequal": lambda: random_mixture(10, 7, weight_ratio=40, radius_ratio=20, random_state=0),
    "concentric": lambda: fastmix.Mixture([1 / 3] * 3, np.zeros((3, 48)), [1, 3, 9]),
    "nested": make_nested_mixture,
    "anisotropic": make_anisotropic_mixture,
    "swapped axes": lambda: fastmix.Mixture([0.5] * 2, np.zeros((2, 96)), 100 - 99 * np.eye(2, 96)),
    "overlapping": lambda: random_mixture(24, 4, separation=3.5, elongation=1, random_state=0),
}


class Quality(Benchmark):
    params = list(FAMILIES)
    param_names = ("family",)

    def prepare(self, family):
        self.true_mixture = FAMILIES[family]()
        self.k = len(self.true_mixture.weights)
        self.X, self.labels = self.true_mixture.sample(N_ROWS, random_state=1)

    def fit_mixture(self, k):
        return fastmix.GaussianMixture(k, random_state=0).fit(self.X)

    def track_one_minus_adjusted_rand_index(self, *_):
        predicted_labels = self.fit_mixture(self.k).predict(self.X)
        return max(1 - adjusted_rand_score(self.labels, predicted_labels), MIN_REPORTED_ERROR)

    def track_held_out_log_likelihood_loss(self, *_):
        held_out_rows = self.true_mixture.sample(20_000, random_state=2)[0]
        return max(
            self.true_mixture.logpdf(held_out_rows).mean()
            - self.fit_mixture(self.k).score(held_out_rows),
            MIN_REPORTED_ERROR,
        )

    def track_error_in_k(self, *_):
        return max(abs(self.fit_mixture("auto").n_components_ - self.k), MIN_REPORTED_ERROR)

    def track_kmeans_inertia(self, *_):
        return fastmix.KMeans(self.k, random_state=0).fit(self.X).inertia_

    track_one_minus_adjusted_rand_index.unit = "1 - ARI"
    track_held_out_log_likelihood_loss.unit = "nats per row"
    track_error_in_k.unit = "components"
    track_kmeans_inertia.unit = "squared distance"
