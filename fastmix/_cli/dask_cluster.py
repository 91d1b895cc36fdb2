"""`--scheduler`: the workers of a Dask cluster store the rows and run each pass over them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

lazy from distributed import Client

from fastmix._data.base import Source
from fastmix._io import FileSource
lazy from fastmix._io.scattered_source import ScatteredSource


@contextmanager
def connect_to_scheduler(address: str | None) -> Iterator[Callable[[FileSource], Source]]:
    """Yield a function that scatters a source to the workers; the identity if `address` is None."""
    if address is None:
        yield lambda source: source
        return
    try:
        client_type, source_type = Client, ScatteredSource  # Resolves the lazy imports
    except ImportError as error:
        raise ImportError("--scheduler requires Dask: pip install 'fastmix[dask]'.") from error
    with client_type(address, set_as_default=False) as client:
        yield partial(source_type, client=client)
