"""Summaries and plots of a fitted model."""

import io
from importlib.util import find_spec

from fastmix import GaussianMixture

from .common import Benchmark, create_em_options, make_overlapping_rows


class Summary(Benchmark):
    params = (2, 30)
    param_names = ("d",)

    def prepare(self, d):
        self.X, means = make_overlapping_rows(20_000, d, 8)
        self.model = GaussianMixture(**create_em_options(means)).fit(self.X)

    def time_summary(self, d):
        self.model.summary()


class Plots(Benchmark):
    params = ("scatter", "pairs", "heatmap", "tree")
    param_names = ("kind",)

    def prepare(self, kind):
        if find_spec("matplotlib") is None:
            raise NotImplementedError  # asv skips the benchmark.
        self.X, means = make_overlapping_rows(20_000, 4, 8)
        self.model = GaussianMixture(**create_em_options(means)).fit(self.X)

    def time_plot(self, kind):
        self.model.plot(self.X, kind=kind).savefig(io.BytesIO(), format="png")
