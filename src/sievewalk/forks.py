"""Keeps the package usable in a forked child, which inherits every lock but only one thread."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any


def in_child(action: Callable[[], None]) -> Callable[[], None]:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)
    return action


def new_lock() -> threading.RLock:
    """A lock for a whole module, which is free in a child whoever held it in the parent."""
    lock = threading.RLock()
    in_child(lambda: lock._at_fork_reinit())  # type: ignore[attr-defined]
    return lock


def wait_for(lock: AbstractContextManager[Any]) -> None:
    """Have a fork wait until no other thread is halfway through what this reentrant lock guards."""

    def release() -> None:
        lock.__exit__(None, None, None)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.__enter__, after_in_parent=release, after_in_child=release)
