"""The CPU and memory limits of this process's Linux control groups, version 1 or 2."""

import math
import os
from contextlib import suppress
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP_PATH = Path("/proc/self/cgroup")


def read_cpu_limits() -> list[int]:
    """Return the CPU quotas of the cgroups and their ancestors, rounded up to whole CPUs."""
    settings = _read_settings("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return [math.ceil(quota / period) for quota, period in settings if quota > 0]


def read_memory_limits() -> list[int]:
    """Return the memory limits of the cgroups and their ancestors, in bytes."""
    settings = _read_settings("memory", ["memory.limit_in_bytes"], ["memory.max"])
    return [limit for (limit,) in settings]


def _read_settings(controller: str, v1_names: list[str], v2_names: list[str]) -> list[list[int]]:
    """Return the integers in the named files, for each level of `controller`'s hierarchy."""
    try:
        membership = os.fsdecode(MEMBERSHIP_PATH.read_bytes())
    except OSError:
        return []
    settings = []
    for line in membership.splitlines():
        _, controllers, cgroup = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        cgroup_path = Path(cgroup.lstrip("/"))
        for relative_path in (cgroup_path, *cgroup_path.parents):
            directory = CGROUP_ROOT / controllers / relative_path
            paths = [directory / name for name in (v1_names if controllers else v2_names)]
            with suppress(OSError, ValueError):  # A file is missing, or the limit is "max".
                settings.append([int(word) for path in paths for word in path.read_bytes().split()])
    return settings
