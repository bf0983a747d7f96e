"""Count the CPUs available to this process."""

import contextlib
import functools
import math
import os
from pathlib import Path, PurePosixPath


def count_usable_cpus() -> int:
    """Return the number of CPUs that the affinity mask and the cgroup quota allow."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(count, _read_cgroup_quota(Path("/")) or count)


@functools.cache
def _read_cgroup_quota(root: Path) -> int | None:
    """Return the minimum CPU quota of this process's cgroup and its ancestors, or None if unlimited."""
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return None
    quotas = []
    for _, controllers, name in (line.split(":", 2) for line in lines):
        if not controllers:
            mount, files = "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):  # cgroup v1.
            mount, files = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # In a container the mount's root may be the process's own cgroup, while `name` is the host's path.
        group = PurePosixPath(name.lstrip("/"))
        for level in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # No such group, or a quota of "max".
                fields = " ".join((root / mount / level / file).read_text() for file in files).split()
                quota, period = map(int, fields)
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)
