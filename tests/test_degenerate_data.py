"""Degenerate and extreme datasets, for which every estimator must return a valid model."""

from functools import partial

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

import fastmix
from fastmix import AroraKannan, GaussianMixture, KMeans

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning", "ignore:.*distinct rows", "ignore:.*try GaussianMixture"
)

ESTIMATORS = {
    "default": GaussianMixture,
    "auto": lambda k: GaussianMixture("auto"),
    "noise": partial(GaussianMixture, noise=True),
    **{
        covariance_type: partial(GaussianMixture, covariance_type=covariance_type)
        for covariance_type in reference.COVARIANCE_TYPES
    },
    "kmeans": KMeans,
    "peel": lambda k: AroraKannan(0.3),
}
DATASETS = {
    "one row": lambda rng: (rng.random((1, 3)), 1),
    "two rows": lambda rng: (rng.random((2, 2)), 2),
    "one column": lambda rng: (rng.random((80, 1)), 2),
    "zeros": lambda rng: (np.zeros((40, 3), np.float32), 1),
    "equal rows": lambda rng: (np.full((40, 3), 1.7e18), 2),
    "a component for each row": lambda rng: (rng.standard_normal((5, 2)), 5),
    "fewer distinct rows than k": lambda rng: (np.repeat(rng.standard_normal((3, 2)), 30, 0), 5),
    "more columns than rows": lambda rng: (rng.standard_normal((10, 40)), 2),
    "binary": lambda rng: (rng.random((200, 4)) < 0.4, 3),
    "one-hot": lambda rng: (np.eye(5, dtype=np.uint8)[rng.integers(5, size=200)], 3),
    "counts": lambda rng: (rng.poisson(2, (200, 2)), 3),
    "heavy tails": lambda rng: (rng.standard_cauchy((300, 3)), 3),
}


def create_estimator(name, k):
    return ESTIMATORS[name](k).set_params(random_state=0)


@pytest.mark.parametrize("dataset", DATASETS)
def test_model_scores_samples_and_round_trips(rng, tmp_path, dataset):
    X, k = DATASETS[dataset](rng)
    for name in ESTIMATORS if len(X) > 1 else ESTIMATORS.keys() - {"peel"}:
        model = create_estimator(name, k).fit(X)
        evaluation = model.evaluate(X)
        assert np.isfinite(evaluation).all(), name
        assert np.isfinite(model.mixture_.sample(5, 0)[0]).all(), name
        model.save(tmp_path / "model.npz")
        assert_array_equal(fastmix.load(tmp_path / "model.npz").evaluate(X), evaluation, name)


@pytest.mark.parametrize("name", ["default", "auto", "noise", "full", "kmeans", "peel"])
@pytest.mark.parametrize(
    ("scale", "dtype_name"), [(1e120, "f8"), (1e-120, "f8"), (1e30, "f4"), (1e-30, "f4")]
)
def test_extreme_scales_are_fitted(name, scale, dtype_name):
    X, labels = reference.make_two_clusters(300, 3)
    X[:, 0] += 200 * labels
    X = (X * scale).astype(dtype_name)
    model = create_estimator(name, 2).fit(X)
    assert reference.is_same_partition(model.predict(X), labels)
    assert_allclose(model.mixture_.covariances / scale**2, [np.eye(3)] * 2, atol=0.3)


@pytest.mark.parametrize("name", ["default", "auto", "full", "diag"])
def test_columns_of_extremely_different_scales_are_fitted(name):
    X, labels = reference.make_two_clusters(300, 3)
    X *= [1e-100, 1, 1e100]
    assert reference.is_same_partition(create_estimator(name, 2).fit_predict(X), labels)


@pytest.mark.parametrize("seed", range(8))
def test_surplus_components_do_not_collapse(seed):
    X = reference.make_random_parameters(rng := np.random.default_rng(seed), 4, 1).sample_rows(
        rng, 400
    )[0]
    model = GaussianMixture(7, random_state=seed).fit(X)
    assert model.n_components_ == 7
    assert np.linalg.eigvalsh(model.covariances_).min() > 1e-6


@pytest.mark.parametrize("noise", [False, True])
def test_distant_rows_have_finite_scores(dtype, noise):
    model = GaussianMixture(2, noise=noise, random_state=0).fit(reference.make_two_clusters()[0])
    for distance in 1e5, 1e19, 1e38, *[1e139] * (dtype == np.float64):
        for X in np.array([[[distance, 0]], [[-distance, np.nan]]], dtype):
            labels, confidence, log_density = model.evaluate(X)
            assert -np.inf < log_density[0] < -1e5
            assert 0.5 <= confidence[0] <= 1
            assert (labels[0] == -1) == noise
            assert model.tail_probability(X)[0] < 1e-20
            assert np.isfinite(model.impute(X)).all()
