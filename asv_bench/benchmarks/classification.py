"""The classifier: the time of the fit and its error, with all labels and with few."""

import numpy as np

from fastmix import MixtureClassifier

from .common import Benchmark
from .generators import CLUSTER_COUNT, GENERATORS

ROW_COUNT = 10_000
MIN_REPORTED_ERROR = 0.01  # asv compares by ratio, and the ratios of smaller errors are random.


class Classification(Benchmark):
    params = [20 * CLUSTER_COUNT, ROW_COUNT]
    param_names = ("labelled_count",)

    def prepare(self, labelled_count):
        rng = np.random.default_rng(0)
        labels = rng.integers(CLUSTER_COUNT, size=2 * ROW_COUNT)
        self.X, self.test_X = np.split(GENERATORS["skewed"](rng, labels), 2)
        self.y, self.test_y = np.split(labels, 2)
        self.y[labelled_count:] = -1
        self.model = MixtureClassifier(random_state=0).fit(self.X, self.y)

    def time_fit(self, *_):
        MixtureClassifier(random_state=0).fit(self.X, self.y)

    def time_predict_proba(self, *_):
        self.model.predict_proba(self.test_X)

    def track_error_rate(self, *_):
        return max(1 - self.model.score(self.test_X, self.test_y), MIN_REPORTED_ERROR)
