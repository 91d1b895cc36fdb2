"""The estimators' methods other than fitting and scoring."""

import pickle

from fastmix import GaussianMixture, from_sklearn

from .common import Benchmark, make_ellipsoid_rows


class EstimatorInterface(Benchmark):
    params = ([1000, 30_000],)
    param_names = ("row_count",)

    def prepare(self, row_count):
        self.X = make_ellipsoid_rows(row_count, 4, 4, separation=5)
        self.model = GaussianMixture(4, random_state=0).fit(self.X)
        self.stream = GaussianMixture(4, random_state=0).partial_fit(self.X)
        self.model.to_sklearn(), self.model.to_frame()  # Imports the libraries.

    def time_bootstrap(self, *_):
        self.model.bootstrap(self.X, 20)

    def time_pickle_stream(self, *_):
        pickle.loads(pickle.dumps(self.stream))

    def time_reorder_components(self, *_):
        for name in "weights_", "means_", "covariances_":
            setattr(self.model, name, getattr(self.model, name)[::-1])
        self.model.predict(self.X[:1])

    def time_sklearn_round_trip(self, *_):
        from_sklearn(self.model.to_sklearn())

    def time_parameter_tables(self, *_):
        self.model.to_frame()
        self.model._repr_html_()
