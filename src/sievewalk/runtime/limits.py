"""The sizes beyond which a run is refused, before anything is allocated."""

import contextlib
import functools
import math
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from sievewalk.checks import check_size
from sievewalk.errors import ModelError
from sievewalk.native.program import Program
from sievewalk.supports import Support

MOST_CHAINS = 65_536
_SHARE_OF_MEMORY = 0.6
# The search for modes and a window of warm-up hold about this many copies of each chain's position.
_WORKING_COPIES = 100
_CONTROL_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def memory() -> float:
    """The bytes that this process may use: the least of the machine's, its container's and its own limit."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_container_limits()]
    return min(each for each in [*limits, resource.getrlimit(resource.RLIMIT_AS)[0]] if each > 0)


@functools.cache
def _container_limits() -> list[int]:
    """Those of this process's control group and all above it, in either version of Linux's layout."""
    limits = []
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controllers)
            own = Path(group.lstrip("/"))
            for folder in [own, *own.parents] if name else []:
                with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                    limits.append(int((_CONTROL_GROUPS / controllers / folder / str(name)).read_text()))
    return limits


def _in_words(size: float) -> str:
    for unit, scale in [("TB", 1e12), ("GB", 1e9), ("MB", 1e6)]:
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:,.0f} bytes"


def _require(needed: float, what: str, remedy: str) -> None:
    if needed > _SHARE_OF_MEMORY * (available := memory()):
        raise ModelError(
            f"{what} would take {_in_words(needed)} of memory, which is over {_SHARE_OF_MEMORY:.0%} of the "
            f"{_in_words(available)} that this process may use. {remedy}"
        )


def require_size(supports: Mapping[str, Support], chains: int) -> None:
    check_size(supports)
    size = sum(math.prod(each.free_shape) for each in supports.values())
    if chains > MOST_CHAINS:
        raise ModelError(f"The limit is {MOST_CHAINS:,} chains, not {chains:,}. Run fewer for longer.")
    what = f"Tuning {chains:,} chains of {size:,} parameters"
    _require(8 * _WORKING_COPIES * chains * size, what, "Ask for fewer chains.")


def require_memory(supports: Mapping[str, Support], draws: int) -> None:
    needed = 8 * draws * sum(math.prod(each.shape) for each in supports.values())
    remedy = "Ask for fewer draws with a larger thin, or leave out latent variables with keep."
    _require(needed, f"{draws:,} draws", remedy)


def require_scratch(program: Program, chains: int, threads: int) -> None:
    buffers = sum(each.size for each in [*program.inputs, *program.outputs] if each not in program.shared)
    needed = 8 * (threads * program.lanes * program.scratch_entries + max(chains, program.lanes) * buffers)
    remedy = "Use fewer threads or chains, or write the kernel without its largest array."
    _require(needed, "The kernel's intermediate arrays", remedy)
