"""Direct float64 reference implementations of the optimized routines, and test data generators."""

import math
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from threadpoolctl import ThreadpoolController

COVARIANCE_TYPES = ("full", "tied", "diag", "spherical")
_THREADPOOL_CONTROLLER = ThreadpoolController()


@contextmanager
def limit_blas_threads():
    """Use one BLAS thread. On busy cores, spinning threads slow small problems many times over."""
    with _THREADPOOL_CONTROLLER.limit(limits=1, user_api="blas"):
        yield


def compute_squared_distances(X, Y):
    return cdist(X.astype(float), Y.astype(float), "sqeuclidean")


def compute_distances(X, point):
    return np.sqrt(compute_squared_distances(X, np.asarray(point)[None])[:, 0])


def compute_ball_radii(X, m):
    """Return the radius of the smallest closed ball around each row that contains `m` rows."""
    return np.sqrt(np.partition(compute_squared_distances(X, X), m - 1, axis=1)[:, m - 1])


def count_rows_in_annuli(X, center, start, step, count):
    edges = start + step * np.arange(count + 1)
    return np.diff(np.searchsorted(np.sort(compute_distances(X, center)), edges, side="right"))


@limit_blas_threads()
def compute_covariance(X, weights=None):
    return np.atleast_2d(np.cov(X.astype(float).T, bias=True, aweights=weights))


@limit_blas_threads()
def compute_max_variance(X):
    return np.linalg.eigvalsh(compute_covariance(X))[-1]


class MixtureParameters(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray  # (k, d, d)

    def sample_rows(self, rng, n):
        """Return n rows and their labels. If n >= k, every component has at least one row."""
        k, d = self.means.shape
        labels = rng.permutation(np.r_[np.arange(k), rng.choice(k, n, p=self.weights)][:n])
        X = rng.standard_normal((n, d))
        for j, cholesky_factor in enumerate(np.linalg.cholesky(self.covariances)):
            X[labels == j] = X[labels == j] @ cholesky_factor.T + self.means[j]
        return X, labels

    def get_init_arguments(self, covariance_type):
        """Return the arguments that initialize a fastmix or scikit-learn `GaussianMixture`."""
        precisions = np.linalg.inv(self.covariances)
        return {
            "n_components": len(self.weights),
            "covariance_type": covariance_type,
            "weights_init": self.weights,
            "means_init": self.means,
            "precisions_init": convert_to_sklearn_shape(precisions, covariance_type),
        }


@limit_blas_threads()
def make_random_parameters(rng, d, k, covariance_type="full", separation=1.0, offset=0.0):
    """Return a mixture whose means are about `separation` standard deviations apart."""
    factors = np.eye(d) + rng.standard_normal((k, d, d)) * 0.3 / math.sqrt(d)
    matrices = (factors @ factors.mT + 0.2 * np.eye(d)) * rng.uniform(0.8, 1.2, (k, 1, 1))
    weights = rng.uniform(1, 3, k)
    weights /= weights.sum()
    means = offset + rng.standard_normal((k, d)) * separation / math.sqrt(d)
    covariances = constrain_covariances(matrices, weights, covariance_type)
    return MixtureParameters(weights, means, covariances)


def constrain_covariances(matrices, weights, covariance_type):
    """Return the maximum-likelihood covariances of a type, given the unconstrained `matrices`."""
    identity = np.eye(matrices.shape[1])
    if covariance_type == "tied":
        return np.broadcast_to(np.average(matrices, 0, weights), matrices.shape)
    if covariance_type == "spherical":
        return np.einsum("kaa->ka", matrices).mean(axis=1)[:, None, None] * identity
    return matrices * identity if covariance_type == "diag" else matrices


def convert_to_sklearn_shape(matrices, covariance_type):
    """Convert (k, d, d) `matrices` to scikit-learn's shape for `covariance_type`."""
    compact_forms = {
        "tied": matrices[0],
        "diag": np.einsum("kaa->ka", matrices),
        "spherical": matrices[:, 0, 0],
    }
    return compact_forms.get(covariance_type, matrices)


def insert_missing_values(rng, X, fraction):
    """Return a copy with random NaN. The first row stays complete, so that no column is all NaN."""
    is_missing = rng.random(X.shape) < fraction
    is_missing[0] = False
    return np.where(is_missing, np.nan, X).astype(X.dtype)


def _iterate_missing_patterns(X):
    """Yield the row indices, observed columns and missing columns of each pattern of NaN."""
    patterns, pattern_indices = np.unique(np.isnan(X), axis=0, return_inverse=True)
    for i, is_missing in enumerate(patterns):
        row_indices = np.flatnonzero(pattern_indices == i)
        yield row_indices, np.flatnonzero(~is_missing), np.flatnonzero(is_missing)


class EStepResult(NamedTuple):
    log_density: np.ndarray  # (n,)
    responsibilities: np.ndarray  # (n, k)
    completed_rows: np.ndarray  # (k, n, d) with each missing value's conditional mean
    missing_covariances: np.ndarray  # (k, d, d) the weighted sum of the conditional covariances

    @property
    def imputed(self):
        return np.einsum("nk,knd->nd", self.responsibilities, self.completed_rows)


@limit_blas_threads()
def run_e_step(parameters, X, sample_weight=None):
    X, (weights, means, covariances) = X.astype(float), parameters
    sample_weight = np.ones(len(X)) if sample_weight is None else sample_weight
    log_density, responsibilities = np.empty(len(X)), np.empty((len(X), len(weights)))
    completed_rows = np.tile(X, (len(weights), 1, 1))
    missing_covariances = np.zeros(covariances.shape)
    for rows, observed, missing in _iterate_missing_patterns(X):
        observed_block = covariances[:, observed[:, None], observed]
        cross_block = covariances[:, observed[:, None], missing]
        missing_block = covariances[:, missing[:, None], missing]
        residuals = X[rows[:, None], observed] - means[:, None, observed]
        precisions = np.linalg.inv(observed_block)
        weighted_residuals = residuals @ precisions
        squared_distances = (residuals * weighted_residuals).sum(axis=2).T
        log_determinants = np.linalg.slogdet(2 * np.pi * observed_block)[1]
        log_joint = np.log(weights) - (squared_distances + log_determinants) / 2
        log_density[rows] = logsumexp(log_joint, axis=1)
        responsibilities[rows] = np.exp(log_joint - log_density[rows, None])
        conditional_means = means[:, None, missing] + weighted_residuals @ cross_block
        conditional_covariances = missing_block - cross_block.mT @ precisions @ cross_block
        counts = sample_weight[rows] @ responsibilities[rows]
        completed_rows[:, rows[:, None], missing] = conditional_means
        missing_covariances[:, missing[:, None], missing] += (
            counts[:, None, None] * conditional_covariances
        )
    return EStepResult(log_density, responsibilities, completed_rows, missing_covariances)


@limit_blas_threads()
def run_em_step(parameters, X, covariance_type, sample_weight=None, ridge=0.0):
    """Return the updated parameters, and the mean log-likelihood of the input `parameters`."""
    sample_weight = np.ones(len(X)) if sample_weight is None else sample_weight
    e_step = run_e_step(parameters, X, sample_weight)
    responsibilities = e_step.responsibilities.T * sample_weight
    counts = responsibilities.sum(axis=1)
    means = np.einsum("kn,knd->kd", responsibilities, e_step.completed_rows) / counts[:, None]
    centered = e_step.completed_rows - means[:, None]
    scatter = (centered * responsibilities[:, :, None]).mT @ centered + e_step.missing_covariances
    covariances = constrain_covariances(scatter / counts[:, None, None], counts, covariance_type)
    covariances = covariances + ridge * np.eye(X.shape[1])
    updated_parameters = MixtureParameters(counts / counts.sum(), means, covariances)
    return updated_parameters, np.average(e_step.log_density, weights=sample_weight)


def run_lloyd(X, centers, iteration_count, sample_weight=None):
    """Return the centers after `iteration_count` iterations. No cluster may become empty."""
    X = X.astype(float)
    weights = np.ones(len(X)) if sample_weight is None else sample_weight
    for _ in range(iteration_count):
        labels = compute_squared_distances(X, centers).argmin(axis=1)
        cluster_masks = (labels == j for j in range(len(centers)))
        centers = np.array([np.average(X[mask], 0, weights[mask]) for mask in cluster_masks])
    return centers


def is_same_partition(labels, expected_labels):
    """Return whether two labelings are equal up to a renaming of the labels."""
    label_pairs = set(zip(labels, expected_labels, strict=True))
    return len(label_pairs) == len(set(labels)) == len(set(expected_labels))


def make_two_clusters(n=1200, d=2, seed=1):
    """Return alternating rows of two unit Gaussians, 9 apart in column 0, and their labels."""
    labels = np.arange(n) % 2
    X = np.random.default_rng(seed).standard_normal((n, d))
    X[:, 0] += 9 * labels
    return X, labels
