"""Every public class, function and method has a docstring with an example, and the example runs."""

import doctest
import inspect

import numpy as np
import pytest

import fastmix

OPTION_FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
# Methods that have no underscore only because other modules of the package call them
INTERNAL_METHODS = {
    "Mixture.from_trusted_parameters",
    "Mixture.replace_fields",
    "Mixture.score_rows",
    "Mixture.select_components",
}


def collect_public_objects(module):
    """Yield the public classes, functions and methods of `module` and of its public submodules."""
    own_names = (
        name
        for name, value in vars(module).items()
        if name[0] != "_" and getattr(value, "__module__", None) == module.__name__
    )
    for name in getattr(module, "__all__", None) or list(own_names):
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from collect_public_objects(value)
        elif callable(value):
            yield value
        if inspect.isclass(value):
            for method_name, method in inspect.getmembers(value, is_package_function):
                if method_name[0] != "_" and method.__qualname__ not in INTERNAL_METHODS:
                    yield method


def is_package_function(value):
    is_function = inspect.isfunction(value) or inspect.ismethod(value)
    return is_function and value.__module__.startswith("fastmix")


PUBLIC_OBJECTS = {value.__qualname__: value for value in collect_public_objects(fastmix)}


def test_collection_covers_methods_and_submodules():
    expected = {"load", "Estimator.save", "Mixture.logpdf", "smallest_ball", "make_mixture"}
    assert expected <= PUBLIC_OBJECTS.keys()


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docstring, namespace = PUBLIC_OBJECTS[name].__doc__ or "", {"fastmix": fastmix, "np": np}
    example = doctest.DocTestParser().get_doctest(docstring, namespace, name, None, None)
    assert example.examples, f"The docstring of {name} has no example."
    output = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=OPTION_FLAGS)
    assert runner.run(example, out=output.append).failed == 0, "".join(output)
