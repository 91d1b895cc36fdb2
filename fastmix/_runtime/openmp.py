"""Fork safety for GNU OpenMP, whose thread pool otherwise hangs in a forked child."""

import ctypes
import os
import re
from collections.abc import Callable
from pathlib import Path

_PF_FORKNOEXEC = 0x40  # Linux process flag: forked, and has not called exec
_OMP_PAUSE_SOFT = 1
# The system's runtime, or one bundled with fastmix. Other packages' bundled copies are separate.
_LIBRARY_PATTERN = rb"/libgomp\.so|fastmix[^/]*/libgomp"


def stop_pool_before_forks(
    module_path: str, after_in_child: Callable[[], object] = lambda: None
) -> None:
    """Before each fork, stop the pool of the OpenMP runtime that the extension module links.

    The parent and the child each start a new pool on demand, so the host's own parallel code
    works in both.
    """
    pause = getattr(ctypes.CDLL(module_path), "omp_pause_resource_all", None)  # OpenMP 5.0
    if pause is not None and hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lambda: pause(_OMP_PAUSE_SOFT), after_in_child=after_in_child)


def _check_for_inherited_pool() -> None:
    """Set `may_have_inherited_pool` if this process is a forked child that has GNU OpenMP loaded.

    The host may have started a pool that was not stopped, even before fastmix was imported.
    """
    global may_have_inherited_pool
    try:  # The process name and the paths are arbitrary bytes.
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        may_have_inherited_pool = bool(
            flags & _PF_FORKNOEXEC
            and re.search(_LIBRARY_PATTERN, Path("/proc/self/maps").read_bytes())
        )
    except OSError:
        may_have_inherited_pool = os.getpid() != _IMPORTING_PROCESS_ID


_IMPORTING_PROCESS_ID = os.getpid()
may_have_inherited_pool = False
_check_for_inherited_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_check_for_inherited_pool)
