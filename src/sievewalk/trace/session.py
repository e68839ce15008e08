"""The state of one trace: which way its branches go, how much work it has done, and whether it failed."""

import dis
import functools
import os
import sys
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NamedTuple, NoReturn

from sievewalk.errors import ModelError
from sievewalk.graph import Node, constant, ops
from sievewalk.graph.rewrite import substitute
from sievewalk.trace.looping.plans import Abandoned, Plan

Range = tuple[float, float]
NO_FAULT = constant(False)

# Limits are counts, never times, so that a kernel compiles on every machine or on none.
MOST_PATHS = 256
MOST_VALUES = 64  # paths that end in something other than -inf or an exception
MOST_OPERATIONS = 40_000  # on one path
MOST_OPERATIONS_IN_ALL = 80_000
MOST_TURNS = 5_000_000  # of a rolled `for` loop
TOO_MANY_PATHS = "there are too many ways through the branches on parameters; use np.where on whole arrays"
TOO_MANY_OPERATIONS = f"a loop unrolls to over {MOST_OPERATIONS:,} operations; use whole arrays or sw.scan"


class UntraceableError(ModelError):
    """A function cannot be turned into a graph. The message is one line: the user's line, and why.

    `repeatable` is false if the function was seen to draw random numbers or to keep state.
    """

    repeatable = True


class Density(NamedTuple):
    """A call of a density of scipy.stats."""

    distribution: str
    line: str
    variate: Node


@dataclass
class Session:
    """What all the paths through one function share."""

    where: str = "the function"  # its definition, for messages
    failure: UntraceableError | None = None
    operations: int = 0
    placeholders: set[Node] = field(default_factory=set)  # those of the steps of scans
    has_single_precision: bool = False
    has_branches: bool = False
    ranges: dict[Node, Range] = field(default_factory=dict)  # bounds on the entries, where they are known
    densities: dict[Node, Density] = field(default_factory=dict)  # by the log density that each gave
    rolls: bool = True  # whether Python's loops may become loops of the graph
    plans: dict[Hashable, Plan] = field(default_factory=dict)  # by the loop, and the calls that lead to it
    rows: dict[Node, tuple[Node, int]] = field(default_factory=dict)  # of the lists that rolled loops made
    endless: dict[str, None] = field(default_factory=dict)  # a message for each loop that may pass its limit
    # For telling a slip in broadcasting from a deliberate table of all pairs:
    squares: dict[Node, str] = field(default_factory=dict)  # each square result, with the user's line
    paired: set[int] = field(default_factory=set)  # lengths of the vectors that were given a second axis


@dataclass
class Path:
    """One run of a function. Branches go as `planned` says, and to True once that runs out."""

    session: Session
    planned: list[bool]
    exploration: object = None  # what the paths that are merged share. Without it no loop is rolled.
    decided: dict[Node, bool] = field(default_factory=dict)
    pinned: dict[Node, Node] = field(default_factory=dict)  # integers that have one value on this path
    operations: int = 0
    lines: list[str] = field(default_factory=list)  # the user's line for each decision
    raised: BaseException | None = None  # on behalf of a library, by `raise_where`
    fault: Node = NO_FAULT  # where an index so far has been out of range
    # For rolling loops:
    turns: dict[Node, Any] = field(default_factory=dict)  # each `Turn` by its marker, which is a decision
    plans: dict[Plan, None] = field(default_factory=dict)  # of all the loops that it has entered
    visits: dict[tuple[FrameType, int], Any] = field(default_factory=dict)  # to `while` loops
    building: dict[FrameType, list[Any]] = field(default_factory=dict)  # the lists of comprehensions
    entering: Plan | None = None  # of the loop that is being opened or closed
    frozen: set[Any] = field(default_factory=set)  # stores that have copies where Python has other names
    copies: list[Any] = field(default_factory=list)  # of the items of lists, with what each first held
    doubt: str | None = None  # why a placeholder may have behaved unlike the Python number that it replaces
    ended: tuple[Node, list[Node]] | None = None  # at the head of this loop, with this state
    is_revised: bool = False

    @property
    def branches(self) -> int:
        return len(self.decided) - len(self.turns)


current_path: ContextVar[Path | None] = ContextVar("current_path", default=None)


def current_session() -> Session:
    path = current_path.get()
    return Session() if path is None else path.session


class Namespace(dict[str, object]):
    """The globals of a clone of a user's function. They also mark a frame as the user's."""

    initial: dict[str, object]  # each as it was first read


def user_frames() -> Iterator[FrameType]:
    """The frames of the user's functions that are being traced, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if isinstance(frame.f_globals, Namespace):
            yield frame
        frame = frame.f_back


def place(code: CodeType, line: int | None) -> str:
    return f"{os.path.basename(code.co_filename)}, line {line}, in {code.co_name}"


def users_line() -> str:
    frame = next(user_frames(), None)
    return current_session().where if frame is None else place(frame.f_code, frame.f_lineno)


def refuse(cause: str, *, where: str | None = None, repeatable: bool = True) -> NoReturn:
    """Give up the trace. The session remembers, in case the user's code catches the exception."""
    error = UntraceableError(f"{where or users_line()}: {' '.join(cause.split()).rstrip('.')}")
    error.repeatable = repeatable
    session = current_session()
    session.failure = session.failure or error
    raise error


def guarded[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a stand-in's errors refusals, since the real thing might not have raised them."""

    @functools.wraps(function)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        path = current_path.get()
        if path is None:
            return function(*args, **kwargs)
        try:
            return function(*args, **kwargs)
        except UntraceableError:
            raise
        except Exception as error:
            if error is path.raised:
                raise
            refuse(f"{type(error).__name__}: {error}")

    return checked


def count_operation() -> None:
    path = current_path.get()
    if path is not None:
        path.operations += 1
        path.session.operations += 1
        if path.operations > MOST_OPERATIONS:
            refuse(TOO_MANY_OPERATIONS)
        if path.session.operations > MOST_OPERATIONS_IN_ALL:
            refuse(TOO_MANY_PATHS, where=path.lines[-1])


def active_path() -> Path:
    return current_path.get() or refuse("a traced value was used after its trace had ended")


def decide(condition: Node) -> bool:
    """The way that a branch goes on this path. Another path will take the other."""
    condition = ops.cast(condition, bool)
    if condition.is_constant:
        return bool(condition.value)
    if condition.op == "bitwise_xor" and condition.args[1].is_filled_with(True):
        return not decide(condition.args[0])
    path = active_path()
    if path.ended or path.is_revised:
        raise Abandoned
    if path.pinned and (settled := substitute([condition], path.pinned)[0]).is_constant:
        return bool(settled.value)
    if condition not in path.decided:
        taken = len(path.decided)
        if taken >= MOST_PATHS:
            refuse(TOO_MANY_PATHS)
        path.lines.append(users_line())
        path.session.has_branches |= condition not in path.turns
        path.decided[condition] = path.planned[taken] if taken < len(path.planned) else True
    return path.decided[condition]


def raise_where(condition: Node | Callable[[], Node], error: Exception) -> None:
    """Raise as a library would, if the user is ready to catch it. Otherwise the value is left to be NaN."""
    path = current_path.get()
    if path is not None and is_tried() and decide(condition() if callable(condition) else condition):
        path.raised = error
        raise error


def is_tried() -> bool:
    """Whether the user's code is inside a `try`."""
    return any(frame.f_lasti in span for frame in user_frames() for span in _tried(frame.f_code))


@functools.lru_cache(maxsize=256)
def _tried(code: CodeType) -> list[range]:
    """The instructions that have an exception handler, in a function that has an `except` clause."""
    bytecode = dis.Bytecode(code)
    names = [instruction.opname for instruction in bytecode]
    if names.count("PUSH_EXC_INFO") == names.count("WITH_EXCEPT_START"):
        return []
    return [range(entry.start, entry.end) for entry in bytecode.exception_entries]  # type: ignore[attr-defined]
