"""A log-kernel together with the supports of its parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sievewalk.errors import ModelError
from sievewalk.kernel import Kernel
from sievewalk.supports import Support


class Model:
    """A density known up to a constant.

    `log_kernel` is called with each parameter as a keyword, on its natural scale, and needs no Jacobians.
    A run sees the kernel's data as they are when the run starts.
    """

    def __init__(self, log_kernel: Callable[..., Any], /, **supports: Support) -> None:
        if not supports:
            raise ModelError("Name each parameter with its support, as in Model(log_kernel, x=sw.Real()).")
        for name, support in supports.items():
            if not isinstance(support, Support):
                raise ModelError(
                    f"{name} needs a support such as sw.Real() or sw.Positive(), not {support!r}."
                )
        self.log_kernel, self.supports = log_kernel, supports

    def snapshot(self) -> Kernel:
        """The kernel with its data as they are now."""
        return Kernel(self.log_kernel, self.supports)

    @property
    def compiled(self) -> bool:
        """Whether the kernel runs as native code."""
        return self.snapshot().compiled

    def explain(self) -> str:
        """Says whether the kernel runs as native code and, if not, which line prevented it."""
        return self.snapshot().obstacle or "The kernel runs as native code."

    def log_density(self, **values: ArrayLike) -> float:
        """The kernel's value, through the code that the samplers use."""
        return float(
            self.snapshot().evaluate({name: np.asarray(value)[None] for name, value in values.items()})[0]
        )
