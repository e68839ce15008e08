"""What has been learned about each loop of a function. Whenever more is learned, the trace starts again."""

import enum
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

type Key = tuple[Hashable, ...]


class Mode(enum.Enum):
    UNDECIDED = enum.auto()  # unrolled, unless it is long or goes on branching
    ROLLED = enum.auto()
    DECLINED = enum.auto()  # unrolled while that is affordable, as it makes the better graph
    FORCED = enum.auto()  # rolled, as unrolling passed a limit
    FAILED = enum.auto()  # cannot be rolled


@dataclass(eq=False)
class Plan:
    mode: Mode = Mode.UNDECIDED
    revisions: int = 0
    peeled: int = 0  # turns that run before the rolled ones, until the state has its lasting form
    changed: set[Key] = field(default_factory=set)  # the places that are assigned, and the arrays written to
    floats: set[Key] = field(default_factory=set)  # numbers that start as integers
    large: set[Key] = field(default_factory=set)  # those of them that would stay integers, but may overflow
    unbound: dict[Key, Any] = field(default_factory=dict)  # a first value for variables that have none
    shared: set[Key] = field(
        default_factory=set
    )  # arrays that have several names, and so must not be written to
    appended: dict[Key, tuple[int, Any]] | None = (
        None  # for each list, how many entries a turn adds, and one such
    )
    inner: dict[Plan, int | None] = field(
        default_factory=dict
    )  # the loops rolled inside it, with their lengths
    has_faults: bool = False
    failed_within: set[Plan] = field(default_factory=set)  # loops that were rolled around it when it failed
    was_retried: bool = False


class Abandoned(BaseException):
    """Ends a run of the user's function before it returns. `Path.ended` says why."""


class Revised(Exception):
    """A plan has changed."""
