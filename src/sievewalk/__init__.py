"""Draws from any density known up to a constant.

The public names are listed in `__init__.pyi`, as relative imports. Each is imported on first use
(Scientific Python SPEC 1), so that the command can show its help without loading NumPy or LLVM.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
