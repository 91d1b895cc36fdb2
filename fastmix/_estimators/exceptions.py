"""The public exception and warning classes, and their compatibility with scikit-learn's."""

import os
import sys
import warnings
from functools import cache
from importlib import import_module
from typing import Any, Self

_PACKAGE_PREFIX = os.path.dirname(os.path.dirname(__file__)) + os.sep


class NotFittedError(ValueError, AttributeError):
    """An estimator was used before `fit`.

    In a program that imports scikit-learn, ``sklearn.exceptions.NotFittedError`` catches it too.

    Examples
    --------
    >>> try:
    ...     fastmix.KMeans(2).predict([[0.0]])
    ... except fastmix.NotFittedError as error:
    ...     print(error)
    This KMeans instance is not fitted yet. Call 'fit' ...
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        return super().__new__(_resolve_exception_class(cls), *args)


class ConvergenceWarning(UserWarning):
    """EM reached `max_iter`, or k-means found fewer distinct rows than `n_clusters`.

    In a program that imports scikit-learn, a filter on ``sklearn.exceptions.ConvergenceWarning``
    applies to it too.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=fastmix.ConvergenceWarning):
    ...     model = fastmix.KMeans(2).fit([[1.0], [1.0], [1.0]])
    >>> model.notes_
    ['Only 1 of 2 clusters have rows; the data has too few distinct rows']
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        return super().__new__(_resolve_exception_class(cls), *args)


class ModelFileError(ValueError):
    """A file is not a fastmix model, is damaged, or has a newer format version.

    Examples
    --------
    >>> np.savez("arrays.npz", X=np.eye(2))
    >>> try:
    ...     fastmix.load("arrays.npz")
    ... except fastmix.ModelFileError as error:
    ...     print(error)
    arrays.npz is not a fastmix model: it has no header.
    """


def emit_warning(message: str, category: type[Warning] = ConvergenceWarning) -> None:
    """Issue a warning that is attributed to the first calling frame outside this package."""
    # Filters match the class of the instance, which `__new__` may have made a subclass.
    warnings.warn(category(message), skip_file_prefixes=(_PACKAGE_PREFIX,))


def _resolve_exception_class(base: type) -> Any:
    """Return `base`, or a subclass that also derives from scikit-learn's class of that name."""
    if base not in (NotFittedError, ConvergenceWarning) or not _is_sklearn_imported():
        return base
    try:
        sklearn_exceptions = import_module("sklearn.exceptions")
    except ImportError:  # A pending lazy import does not imply that the package is installed.
        return base
    return _create_joint_subclass(base, getattr(sklearn_exceptions, base.__name__))


def _is_sklearn_imported() -> bool:
    """Return whether scikit-learn is loaded or is the target of a pending lazy import.

    An `except` clause resolves a lazy import only after the exception has been created.
    """
    if "sklearn" in sys.modules:
        return True
    return any(name.partition(".")[0] == "sklearn" for name in tuple(sys.lazy_modules))


@cache
def _create_joint_subclass(base: type, sklearn_class: type) -> type:
    # An instance is pickled as `base`, whose `__new__` resolves the class again on loading.
    namespace = {"__module__": "fastmix", "__reduce__": lambda self: (base, self.args)}
    return type(base.__name__, (base, sklearn_class), namespace)
