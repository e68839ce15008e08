"""The sizes beyond which a run is refused, before anything is allocated."""

import math
import os
from collections.abc import Mapping

from sievewalk.errors import ModelError
from sievewalk.supports import Support

_SHARE_OF_MEMORY = 0.6


def require_memory(supports: Mapping[str, Support], draws: int) -> None:
    needed = 8 * draws * sum(math.prod(each.shape) for each in supports.values())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf
    if needed > _SHARE_OF_MEMORY * memory:
        raise ModelError(
            f"{draws:,} draws would take {needed / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB. "
            "Ask for fewer draws with a larger thin, or leave out latent variables with keep."
        )
