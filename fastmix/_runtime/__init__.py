"""Backends, the compile cache, threads and kernel launches."""

from contextlib import suppress
from importlib import import_module

# This import must not be deferred, for two reasons:
# - It raises RuntimeError once interpreter shutdown has begun. SciPy, which is loaded on first
#   use, imports it too, so a first call from an `atexit` handler would fail.
# - It registers a lock that `os.fork` acquires. Tasks are submitted while the locks of `locking`
#   are held, so that lock must be registered before them.
with suppress(RuntimeError):  # fastmix itself is imported during shutdown.
    import_module("concurrent.futures.thread")
