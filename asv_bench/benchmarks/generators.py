"""Seeded non-Gaussian inputs with the properties of real tables.

Each generator takes a random generator and a cluster label per row, and returns the rows.
"""

import numpy as np

CLUSTER_COUNT = 8


def _transform_by_cluster(rng, labels, noise, separation):
    """Return `noise` with a random linear map and mean for each cluster."""
    d = noise.shape[1]
    X = np.empty_like(noise)
    for label in range(CLUSTER_COUNT):
        factor = (np.eye(d) + rng.normal(size=(d, d)) / np.sqrt(d)) * rng.uniform(0.4, 1.0)
        mean = rng.normal(size=d) * separation / np.sqrt(d)
        X[labels == label] = noise[labels == label] @ factor + mean
    return X


def make_skewed_rows(rng, labels):
    """Return log-normal clusters, like fluorescence intensities."""
    return _transform_by_cluster(rng, labels, rng.lognormal(0, 0.6, (len(labels), 10)), 5)


def make_heavy_tailed_rows(rng, labels):
    """Return multivariate Student clusters with 4 degrees of freedom."""
    scales = np.sqrt(4 / rng.chisquare(4, (len(labels), 1)))
    return _transform_by_cluster(rng, labels, rng.normal(size=(len(labels), 12)) * scales, 6)


def make_unequal_rows(rng, labels):
    """Return Laplace clusters whose weights decrease geometrically, to 0.4% of the rows."""
    weights = 0.5 ** np.arange(CLUSTER_COUNT)
    labels = rng.choice(CLUSTER_COUNT, len(labels), p=weights / weights.sum())
    return _transform_by_cluster(rng, labels, rng.laplace(size=(len(labels), 8)), 8)


def make_zero_inflated_rows(rng, labels):
    """Return log-transformed counts with about half zeros, like gene expression."""
    rates = rng.lognormal(1, 1.2, (CLUSTER_COUNT, 20))[labels]
    counts = rng.poisson(rates * rng.gamma(4, 0.25, (len(labels), 1)))
    return np.log1p(counts * (rng.random(counts.shape) > 0.4))


def make_embedding_rows(rng, labels):
    """Return unit vectors near a curved 10-dimensional manifold in 64 dimensions."""
    latent = _transform_by_cluster(rng, labels, rng.normal(size=(len(labels), 10)), 4)
    X = np.tanh(latent @ rng.normal(size=(10, 64)) / 4) + rng.normal(0, 0.1, (len(labels), 64))
    X /= np.sqrt(np.arange(1, 65))  # The variances decay as a power law.
    return X / np.linalg.norm(X, axis=1, keepdims=True)


GENERATORS = {
    "skewed": make_skewed_rows,
    "heavy-tailed": make_heavy_tailed_rows,
    "unequal": make_unequal_rows,
    "zero-inflated": make_zero_inflated_rows,
    "embedding": make_embedding_rows,
}


def make_non_gaussian_rows(family, row_count=10_000, seed=0):
    """Return `row_count` rows from the generator `GENERATORS[family]`."""
    rng = np.random.default_rng(seed)
    return GENERATORS[family](rng, rng.integers(CLUSTER_COUNT, size=row_count))


def split_rows(X):
    """Return a seeded random 80% of the rows for fitting, and the held-out 20%."""
    shuffled = np.random.default_rng(0).permutation(X)
    return np.split(shuffled, [len(X) * 4 // 5])
