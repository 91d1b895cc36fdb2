"""Progress events of long-running operations, delivered to context-local callbacks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class ProgressEvent(NamedTuple):
    """The state of an operation after one unit of progress."""

    stage: str  # "read", "search", "em", "seeding", "lloyd" or "peel"
    iteration: int = 0  # For "read", the number of rows since the previous event
    value: float | None = None  # For "em", the mean log-likelihood
    snapshot: Callable[[], Any] | None = None  # Returns a fitted estimator that can be saved
    centers: Any = None  # For "lloyd", the current cluster centers


type ProgressCallback = Callable[[ProgressEvent], None]

_callbacks: ContextVar[tuple[ProgressCallback, ...]] = ContextVar("fastmix_callbacks", default=())


@contextmanager
def register_callback(callback: ProgressCallback) -> Iterator[None]:
    """Call `callback` with every event that the current context reports inside the block."""
    token = _callbacks.set((*_callbacks.get(), callback))
    try:
        yield
    finally:
        _callbacks.reset(token)


def report_progress(event: ProgressEvent) -> None:
    """Pass `event` to the registered callbacks, in order of registration."""
    for callback in _callbacks.get():
        callback(event)
