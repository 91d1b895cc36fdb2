"""Locks that keep a fork from occurring during an import or a compilation."""

import os
import threading


def create_fork_safe_lock() -> threading.RLock:
    """Return a reentrant lock that `os.fork` acquires first and then releases in both processes.

    A fork acquires these locks from newest to oldest, so all code must nest them in that order.
    """
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


# Held by the thread of `run_uninterruptible`, which may outlive an interrupted caller.
UNINTERRUPTIBLE_LOCK = create_fork_safe_lock()
# Held by a thread that loads a backend, a kernel or a list of shared libraries.
LOADING_LOCK = create_fork_safe_lock()
