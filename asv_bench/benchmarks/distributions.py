"""Student mixtures, EM with missing values, and the conditional methods of `Mixture`."""

import numpy as np

from fastmix import GaussianMixture, Mixture, StudentMixture, datasets

from .common import BACKENDS, Benchmark, create_em_options, make_overlapping_rows


class StudentFit(Benchmark):
    params = (BACKENDS, [500, 20_000])
    param_names = ("backend", "n")

    def prepare(self, n):
        gaussian = datasets.random_mixture(6, 4, separation=10, random_state=0)
        parameters = gaussian.weights, gaussian.means, gaussian.covariances
        self.truth = Mixture(*parameters, degrees_of_freedom=3)
        self.X = self.truth.sample(n, random_state=0)[0]

    def time_fit(self, *_):
        StudentMixture(4, random_state=0).fit(self.X)

    def time_fit_auto(self, *_):
        StudentMixture("auto", random_state=0).fit(self.X)

    def time_logpdf(self, *_):
        self.truth.logpdf(self.X)


class MissingValueEM(Benchmark):
    params = (BACKENDS, ["full", "diag"], [10, 100])
    param_names = ("backend", "covariance_type", "d")

    def prepare(self, covariance_type, d):
        self.X, means = make_overlapping_rows(3000, d, 3)
        self.X[np.random.default_rng(0).random(self.X.shape) < 0.1] = np.nan
        self.options = create_em_options(means, covariance_type)

    def time_five_steps(self, *_):
        GaussianMixture(**self.options).fit(self.X)


class Conditioning(Benchmark):
    params = [10, 100_000]
    param_names = ("n",)

    def prepare(self, n):
        self.mixture = datasets.random_mixture(4, 8, separation=3, random_state=0)
        self.marginal = self.mixture.marginal([0])
        self.X = self.mixture.sample(n, random_state=0)[0]
        self.levels = (np.arange(n) + 0.5) / n

    def time_predict_moments(self, *_):
        self.mixture.predict_moments({0: self.X[:, 0], 1: self.X[:, 1]})

    def time_cdf(self, *_):
        self.marginal.cdf(self.X[:, 0])

    def time_ppf(self, *_):
        self.marginal.ppf(self.levels)
