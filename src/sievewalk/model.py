"""A log-kernel together with the supports of its parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sievewalk import checks
from sievewalk.errors import ModelError
from sievewalk.graph import Array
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
        checks.check_names(log_kernel, supports)
        self.log_kernel, self.supports = log_kernel, supports
        self._differences: list[str] = []
        self._latest: Kernel | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": None}

    def snapshot(self) -> Kernel:
        """The kernel with its data as they are now."""
        kernel, latest = Kernel(self.log_kernel, self.supports, self._differences), self._latest
        if (
            latest is not None
            and latest.plain is kernel.plain
            and latest.function is kernel.function
            and latest.supports == kernel.supports
        ):
            return latest  # with whatever it has already compiled
        self._latest = kernel if kernel.compiled else None
        return kernel

    @property
    def compiled(self) -> bool:
        """Whether the kernel runs as native code."""
        return self.snapshot().compiled

    def explain(self) -> str:
        """Says whether the kernel runs as native code and, if not, which line prevented it."""
        return self.snapshot().explain()

    def log_density(self, /, **values: ArrayLike) -> float:
        """The kernel's value, through the code that the samplers use."""
        if values.keys() != self.supports.keys():
            raise ModelError(
                f"Give a value for each of ({', '.join(self.supports)}), not ({', '.join(values)})."
            )
        kernel, point = (
            self.snapshot(),
            {name: self._batch_of_one(name, each) for name, each in values.items()},
        )
        result = kernel.evaluate(point)
        if result[0] == np.inf or kernel.endless_loop(point)[0]:
            kernel.verify(point, result)
        return float(result[0])

    def _batch_of_one(self, name: str, value: ArrayLike) -> Array:
        support, array = self.supports[name], np.asarray(value)
        if array.dtype.kind not in "biuf" or array.shape != support.shape:
            raise ModelError(f"{name} must be numbers of shape {support.shape}, not {value!r}.")
        if support.dtype is int and (array != np.round(array)).any():
            raise ModelError(f"{name} must be whole numbers, not {value!r}.")
        return array.astype(support.dtype)[None]
