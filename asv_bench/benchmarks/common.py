"""Inputs that the benchmarks share."""

import warnings

import numpy as np

import fastmix

BACKENDS = ["numba", "cython"]
DTYPES = ["float64", "float32"]
COVARIANCE_TYPES = ["full", "tied", "diag", "spherical"]

# asv forks each benchmark from one process, so this imports Numba once. It starts no thread.
fastmix.config(backend="numba")


def make_overlapping_rows(n, d, k, dtype="float64", mean_norm=2.5):
    """Return rows of overlapping unit-variance clusters, which prevent pruning, and their means."""
    rng = np.random.default_rng([n, d, k])
    means = rng.normal(size=(k, d)) * mean_norm / np.sqrt(d)
    X = rng.standard_normal((n, d), dtype=dtype)
    X += means.astype(dtype)[rng.integers(k, size=n)]
    return X, means


def make_ellipsoid_rows(n, d, k, separation=3):
    """Return `n` rows of a random mixture with full covariances."""
    return fastmix.datasets.make_mixture(n, d, k, separation=separation, random_state=n)[0]


def create_em_options(means, covariance_type="full", n_steps=5):
    """Return parameters for plain EM from `means`, which is the same work in any library."""
    k, d = means.shape
    precisions = {"tied": np.eye(d), "diag": np.ones((k, d)), "spherical": np.ones(k)}
    if covariance_type == "full":
        precisions["full"] = np.tile(np.eye(d), (k, 1, 1))
    return {
        "n_components": k,
        "covariance_type": covariance_type,
        "reg_covar": 1e-6,
        "tol": 0,
        "max_iter": n_steps,
        "weights_init": np.full(k, 1 / k),
        "means_init": means,
        "precisions_init": precisions[covariance_type],
    }


def create_lloyd_options(X, k, n_steps=20):
    """Return parameters for `n_steps` Lloyd iterations from the first `k` rows."""
    return {"n_clusters": k, "init": X[:k].copy(), "n_init": 1, "max_iter": n_steps, "tol": 0}


class Benchmark:
    """Subclasses create their inputs in `prepare`."""

    timeout = 300
    number, repeat, rounds, warmup_time = 1, (3, 7, 2.0), 1, 0.1

    def setup(self, *params):
        warnings.simplefilter("ignore", fastmix.ConvergenceWarning)
        options = dict(zip(getattr(self, "param_names", ()), params, strict=True))
        fastmix.config(backend=options.pop("backend", None), n_threads=options.pop("threads", None))
        fastmix.warmup()
        self.prepare(**options)
