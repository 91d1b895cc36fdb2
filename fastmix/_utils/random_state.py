"""Conversion of the `random_state` parameter to a NumPy generator."""

import numpy as np
import numpy.random  # Else NumPy loads it in the first fit, and a fork at that time deadlocks.

type Seed = int | np.random.Generator | np.random.RandomState | None


def create_generator(seed: Seed) -> np.random.Generator:
    """Return a generator for `seed`. As in scikit-learn, None draws from NumPy's global state."""
    if seed is None or isinstance(seed, np.random.RandomState):
        return np.random.default_rng((seed or np.random).randint(2**31 - 1, size=4))
    if isinstance(seed, np.random.Generator) or (isinstance(seed, int | np.integer) and seed >= 0):
        return np.random.default_rng(seed)
    raise ValueError(
        f"random_state must be None, a non-negative integer or a NumPy generator, not {seed!r}."
    )
