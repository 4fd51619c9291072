"""How many workers there are to keep busy."""

import contextlib
import math
import os
from pathlib import Path

CLUSTER_WORKERS = 256  # what a cluster of unknown size is given units for
_QUOTAS = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))  # cgroup 2, then 1


def cpu_count() -> int:
    """The processors that this process may use, within its affinity and its container's quota."""
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for names in _QUOTAS:
        with contextlib.suppress(OSError, ValueError):
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                return min(count, math.ceil(quota / period))
    return count
