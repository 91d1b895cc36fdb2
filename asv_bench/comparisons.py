"""Equivalent jobs for fastmix and for the baseline libraries."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from benchmarks.common import (
    COVARIANCE_TYPES,
    create_em_options,
    create_lloyd_options,
    make_ellipsoid_rows,
    make_overlapping_rows,
)
from benchmarks.generators import CLUSTER_COUNT, GENERATORS, make_non_gaussian_rows, split_rows
from benchmarks.processes import write_table
from scipy.sparse.linalg import svds
from sklearn import cluster, metrics, mixture

import fastmix


class Comparison(NamedTuple):
    name: str
    run_fastmix: Callable[[], Any]
    baselines: dict[str, Callable[[], Any]]
    check_results: Callable[[Any, Any], bool]  # Takes fastmix's result, then a baseline's
    flop_count: float = 0.0  # Of the plain algorithm, using symmetry but no pruning
    dtype: str = "float64"
    describe_results: Callable[[Any, Any], str] | None = None
    max_run_count: int | None = None


def create_tolerance_check(tolerance):
    return partial(np.allclose, rtol=tolerance, atol=tolerance)


def create_em_comparison(n, d, k, covariance_type, dtype="float64", mean_norm=2.5, n_steps=5):
    X, means = make_overlapping_rows(n, d, k, dtype, mean_norm)
    options = create_em_options(means, covariance_type, n_steps)
    baseline = mixture.GaussianMixture(init_params="random_from_data", **options)
    baselines = {"scikit-learn": lambda: baseline.fit(X).means_}
    if find_spec("pomegranate") and covariance_type in ("full", "diag"):
        baselines["pomegranate"] = partial(run_pomegranate_em, X, means, covariance_type, n_steps)
    flops_per_row = {"full": 2 * k * d * (d + 1), "tied": 2 * d * d + 4 * k * d}.get(
        covariance_type, 8 * k * d
    )
    return Comparison(
        f"EM, {covariance_type}, {n:,} × {d}, k={k}, {dtype}" + ", separated" * (mean_norm > 10),
        lambda: fastmix.GaussianMixture(**options).fit(X).means_,
        baselines,
        create_tolerance_check(1e-6 if dtype == "float64" else 1e-2),
        n_steps * n * flops_per_row,
        dtype,
    )


def run_pomegranate_em(X, means, covariance_type, n_steps):
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    covariance = (np.eye if covariance_type == "full" else np.ones)(X.shape[1], dtype=X.dtype)
    components = [
        Normal(mean.astype(X.dtype), covariance.copy(), covariance_type) for mean in means
    ]
    model = GeneralMixtureModel(components, max_iter=n_steps, tol=-np.inf).fit(X)
    return np.array([component.means.numpy() for component in model.distributions])


def create_lloyd_comparison(n, d, k, dtype="float32", mean_norm=4, n_steps=20):
    X = make_overlapping_rows(n, d, k, dtype, mean_norm)[0]
    options = create_lloyd_options(X, k, n_steps)
    baselines = {"scikit-learn": lambda: cluster.KMeans(**options).fit(X).inertia_}
    if find_spec("faiss") and dtype == "float32":
        baselines["faiss"] = partial(run_faiss_lloyd, X, k, n_steps)
    return Comparison(
        f"Lloyd, {n:,} × {d}, k={k}, {dtype}" + ", separated" * (mean_norm > 10),
        lambda: fastmix.KMeans(**options).fit(X).inertia_,
        baselines,
        create_tolerance_check(5e-3),
        (n_steps + 1) * 2 * n * d * k,
        dtype,
    )


def run_faiss_lloyd(X, k, n_steps):
    import faiss

    model = faiss.Kmeans(X.shape[1], k, niter=n_steps, max_points_per_centroid=len(X))
    model.train(X, init_centroids=X[:k])
    return model.assign(X)[0].sum(dtype=float)


def generate_em_comparisons():
    shapes = (500_000, 2, 8), (200_000, 8, 16), (100_000, 32, 16), (30_000, 128, 16)
    for dtype in "float64", "float32":
        yield from (create_em_comparison(*shape, "full", dtype) for shape in shapes)
        yield create_em_comparison(100_000, 64, 64, "diag", dtype)


def generate_kmeans_comparisons():
    for shape in (1_000_000, 3, 16), (300_000, 16, 64), (100_000, 128, 256), (50_000, 768, 256):
        yield create_lloyd_comparison(*shape)


def compute_smallest_radius(X, m):
    def select_radii(distances, _):
        return np.partition(distances, m - 1, axis=1)[:, m - 1]

    options = {"reduce_func": select_radii, "working_memory": 32, "squared": True}
    return np.sqrt(min(map(np.min, metrics.pairwise_distances_chunked(X, **options))))


def compute_max_variance(X):
    centered = X - X.mean(axis=0)
    if X.shape[1] <= 512:
        return np.linalg.eigvalsh(centered.T @ centered)[-1] / len(X)
    return svds(centered, k=1, tol=0.03, return_singular_vectors=False)[0] ** 2 / len(X)


def generate_kernel_comparisons():
    rng, kernels = np.random.default_rng(0), fastmix.kernels
    for d in 16, 128:
        X = rng.normal(size=(20_000, d))
        A, B = X[:4000], X[4000:8000]
        yield Comparison(
            f"distances, 4,000 × 4,000 × {d}",
            partial(kernels.pairwise_sq_distances, A, B),
            {"scikit-learn": partial(metrics.euclidean_distances, A, B, squared=True)},
            create_tolerance_check(1e-9),
            2 * len(A) * len(B) * d,
        )
        yield Comparison(
            f"smallest ball, 20,000 × {d}",
            lambda X=X: kernels.smallest_ball(X, 1500)[1],
            {"scikit-learn": partial(compute_smallest_radius, X, 1500)},
            create_tolerance_check(1e-9),
            len(X) ** 2 * d,
        )
    X, edges = rng.normal(size=(1_000_000, 16)), 3 + 0.05 * np.arange(101)
    yield Comparison(
        "annuli, 1,000,000 × 16",
        partial(kernels.annulus_counts, X, X[0], start=3, step=0.05, count=100),
        {"NumPy": lambda: np.histogram(np.linalg.norm(X - X[0], axis=1), edges)[0]},
        np.array_equal,
    )
    for n, d in (100_000, 128), (5000, 2000):
        Y = rng.normal(size=(n, d)) * np.linspace(0.5, 2, d)
        yield Comparison(
            f"largest variance, {n:,} × {d:,}",
            lambda Y=Y: kernels.max_variance(Y)[0],
            {"SciPy": partial(compute_max_variance, Y)},
            create_tolerance_check(2e-3),
        )


def create_default_fit_comparison(name, X, k):
    """Compare default fits of 80% of `X`, best of 3, and their log-likelihoods on the rest."""
    fit_rows, held_out_rows = split_rows(X)

    def describe_scores(model, baseline):
        scores = model.score(held_out_rows), baseline.score(held_out_rows)
        return "held-out log-likelihood {:.3f}, baseline {:.3f}".format(*scores)

    return Comparison(
        f"default fit, {name}, {len(fit_rows):,} × {X.shape[1]}, k={k}",
        partial(fastmix.GaussianMixture(k, random_state=0).fit, fit_rows),
        {"scikit-learn": partial(mixture.GaussianMixture(k, random_state=0).fit, fit_rows)},
        lambda *_: True,  # The libraries reach different optima, so the table shows both scores.
        describe_results=describe_scores,
        max_run_count=3,
    )


def generate_fit_comparisons():
    for n, d, k in (3750, 8, 5), (375_000, 16, 20):
        yield create_default_fit_comparison("Gaussian", make_ellipsoid_rows(n, d, k), k)
    for family in GENERATORS:
        yield create_default_fit_comparison(family, make_non_gaussian_rows(family), CLUSTER_COUNT)


def generate_file_comparisons(directory, k):
    """Compare default fits of the array `X` in each .npz file of `directory`."""
    for path in sorted(directory.glob("*.npz")):
        with np.load(path) as arrays:
            X = arrays["X"].astype(np.float64) if "X" in arrays else None
        if X is None or X.ndim != 2 or not np.isfinite(X).all():
            print(f"Skipping {path}: it needs a finite 2-D array named X.", file=sys.stderr)
        else:
            yield create_default_fit_comparison(path.stem, X, k)


def generate_scoring_comparisons():
    X, means = make_overlapping_rows(200_000, 16, 16)
    options = create_em_options(means, n_steps=2)
    model, baseline = (
        library.GaussianMixture(**options).fit(X[:20_000]) for library in (fastmix, mixture)
    )
    yield Comparison(
        "scoring, 200,000 × 16, k=16",
        partial(model.score_samples, X),
        {"scikit-learn": partial(baseline.score_samples, X)},
        create_tolerance_check(1e-8),
        len(X) * 16 * 16 * 17,
    )
    rows = np.split(X[:1000], 1000)
    yield Comparison(
        "scoring 1,000 rows, one per call",
        lambda: list(map(model.score_samples, rows)),
        {"scikit-learn": lambda: list(map(baseline.score_samples, rows))},
        create_tolerance_check(1e-8),
    )


PANDAS_JOB = """
import sys, pandas, sklearn.mixture
frame = pandas.read_csv("table.csv")
model = sklearn.mixture.GaussianMixture(int(sys.argv[1]), random_state=0)
results = pandas.DataFrame({"label": model.fit_predict(frame)})
if sys.argv[2] == "scores":
    results["confidence"] = model.predict_proba(frame).max(axis=1)
    results["log_density"] = model.score_samples(frame)
results.to_csv("baseline.csv", index=False)
"""


def generate_command_comparisons():
    """Use several seeds, because the iteration counts of both libraries depend on the data."""
    for (d, k), seed in product([(2, 3), (4, 5), (8, 8), (12, 10), (16, 20)], range(3)):
        yield from generate_csv_comparison(d, k, seed, "labels", "--fields label")
    for (d, k), seed in product([(8, 8), (16, 20)], range(3)):
        yield from generate_csv_comparison(d, k, seed, "scores", "")


def generate_csv_comparison(d, k, seed, outputs, options):
    with tempfile.TemporaryDirectory() as directory:

        def run_python(*arguments):
            subprocess.check_output([sys.executable, *arguments], cwd=directory)

        def compute_rand_index(library_name):
            labels = np.loadtxt(
                f"{directory}/{library_name}.csv", delimiter=",", skiprows=1, usecols=0
            )
            return metrics.adjusted_rand_score(true_labels, labels)

        true_labels = write_table(f"{directory}/table", d=d, k=k, seed=seed)
        arguments = f"-m fastmix fit table.csv -q -k {k} --labels fastmix.csv {options}"
        yield Comparison(
            f"CSV to {outputs}, 1,000,000 × {d}, k={k}, seed {seed}",
            partial(run_python, *arguments.split()),
            {"pandas and scikit-learn": partial(run_python, "-c", PANDAS_JOB, str(k), outputs)},
            lambda *_: compute_rand_index("fastmix") > compute_rand_index("baseline") - 0.005,
        )


def generate_sweep_comparisons():
    """Cover the extremes of n, d and k, at sizes that are not multiples of a micro-tile."""
    shapes = [
        *((n, 5, 3) for n in (101, 1003, 10_007, 10_000_019)),
        *((20_011, d, 5) for d in (1, 3, 13, 67, 259)),
        *((20_011, 7, k) for k in (1, 2, 37, 301, 1000)),
        (5003, 1000, 1),
        (5003, 1000, 3),
        (10_007, 131, 53),
    ]
    for shape, mean_norm in product(shapes, (2.5, 40)):
        yield from (
            create_em_comparison(*shape, covariance_type, mean_norm=mean_norm, n_steps=3)
            for covariance_type in COVARIANCE_TYPES
        )
        yield create_lloyd_comparison(*shape, "float64", mean_norm, n_steps=10)


SUITES = {
    "em": generate_em_comparisons,
    "kernels": generate_kernel_comparisons,
    "kmeans": generate_kmeans_comparisons,
    "fit": generate_fit_comparisons,
    "score": generate_scoring_comparisons,
    "command": generate_command_comparisons,
    "sweep": generate_sweep_comparisons,
}
