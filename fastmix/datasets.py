"""Seeded synthetic mixtures and data."""

from typing import Any

import numpy as np

from fastmix._distributions.mixture import Mixture
from fastmix._utils.random_state import Seed, create_generator
from fastmix._utils.types import Array
from fastmix._utils.validation import validate_integer, validate_number

__all__ = ["make_mixture", "random_mixture"]


def random_mixture(
    n_features: int = 2,
    n_components: int = 3,
    *,
    separation: float = 8.0,
    elongation: float = 3.0,
    weight_ratio: float = 3.0,
    radius_ratio: float = 1.0,
    random_state: Seed = None,
) -> Mixture:
    """Generate a mixture of randomly rotated Gaussians.

    The largest standard deviation of any component in any direction is 1.

    Parameters
    ----------
    n_features : int, default=2
        The number of dimensions.
    n_components : int, default=3
        The number of Gaussians.
    separation : float, default=8.0
        The distance between the two closest means.
    elongation : float, default=3.0
        The maximum ratio of a component's largest to its smallest standard deviation.
        1 gives spherical components.
    weight_ratio : float, default=3.0
        The ratio of the largest to the smallest weight; at least 1.
    radius_ratio : float, default=1.0
        The ratio of the largest standard deviations of the widest and the narrowest component;
        at least 1.
    random_state : int, Generator or RandomState, optional
        The seed or source of random numbers.

    Returns
    -------
    Mixture

    Examples
    --------
    >>> fastmix.datasets.random_mixture(4, 2, weight_ratio=3, random_state=0).weights
    array([0.75, 0.25])
    """
    d = validate_integer("n_features", n_features)
    k = validate_integer("n_components", n_components)
    validate_number("separation", separation)
    validate_number("elongation", elongation, 1)
    validate_number("weight_ratio", weight_ratio, 1)
    validate_number("radius_ratio", radius_ratio, 1)
    rng = create_generator(random_state)
    means = rng.standard_normal((k, d))
    distances = (np.linalg.norm(means[:j] - means[j], axis=1).min() for j in range(1, k))
    means *= separation / min(distances, default=np.inf)
    weights = np.geomspace(weight_ratio, 1, k)
    deviations = elongation ** rng.random((k, d))
    deviations *= (np.geomspace(1, 1 / radius_ratio, k) / deviations.max(axis=1))[:, None]
    if elongation == 1:
        return Mixture(weights / weights.sum(), means, deviations[:, 0] ** 2)
    factors = np.linalg.qr(rng.standard_normal((k, d, d)))[0] * deviations[:, None, :]
    return Mixture(weights / weights.sum(), means, factors @ factors.mT)


def make_mixture(
    n_samples: int = 1000,
    n_features: int = 2,
    n_components: int = 3,
    *,
    random_state: Seed = None,
    **mixture_options: Any,
) -> tuple[Array, Array]:
    """Draw labeled rows from a `random_mixture`.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of rows.
    n_features : int, default=2
        The number of columns.
    n_components : int, default=3
        The number of Gaussians.
    random_state : int, Generator or RandomState, optional
        The seed or source of random numbers, for both the mixture and the rows.
    **mixture_options
        `separation`, `elongation`, `weight_ratio` and `radius_ratio`, as in `random_mixture`.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
    labels : ndarray of shape (n_samples,)
        The component that generated each row.

    Examples
    --------
    >>> X, labels = fastmix.datasets.make_mixture(100, n_features=4, random_state=0)
    >>> X.shape, np.unique(labels)
    ((100, 4), array([0, 1, 2]))
    """
    rng = create_generator(random_state)
    mixture = random_mixture(n_features, n_components, random_state=rng, **mixture_options)
    return mixture.sample(n_samples, rng)
