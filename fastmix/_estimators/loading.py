"""Loading of an estimator from a model file."""

import os
from typing import Any

from fastmix._estimators.base import ESTIMATOR_CLASSES
from fastmix._estimators.serialization import open_model_file


def load(path: str | os.PathLike[str]) -> Any:
    """Load a model file that an estimator's `save` method wrote.

    The file contains no pickle, and nothing in it is executed.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    estimator
        The fitted estimator, of the class that was saved.

    Raises
    ------
    ModelFileError
        If the file is not a model, is damaged, or has a newer format version.

    Examples
    --------
    >>> fastmix.KMeans(2).fit([[0.0], [1.0], [9.0]]).save("model.npz")
    >>> fastmix.load("model.npz")
    KMeans(n_clusters=2)
    """
    with open_model_file(path) as contents:
        model = ESTIMATOR_CLASSES[contents.estimator](**contents.params)
        return model._import_state(contents.state)
