"""Threads with stacks of a chosen size, for code that might overflow its caller's.

A thread may have as little as 512 KB, and a long unrolled kernel has a frame of megabytes.
"""

import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from sievewalk import forks

LARGEST_DIRECT_FRAME = 2**17  # in bytes: anything larger is not run on the caller's stack
_SPARE_MEGABYTES = 8  # for Python, and the routines that are called
_MOST_MEGABYTES = 255 if os.name == "nt" else 2**20  # that Python will give a thread
_sizing = forks.new_lock()  # the size of new stacks is one setting for the whole process
_local = threading.local()
forks.in_child(lambda: vars(_local).clear())


def _thread(frame_bytes: int) -> ThreadPoolExecutor:
    """It ends when the executor is dropped."""
    pool = ThreadPoolExecutor(1, "sievewalk stack")
    with _sizing:
        usual = threading.stack_size(min(_SPARE_MEGABYTES + (frame_bytes >> 20), _MOST_MEGABYTES) << 20)
        try:
            pool.submit(int)  # which starts it
        finally:
            threading.stack_size(usual)
    return pool


def run_once[Result](task: Callable[[], Result], frame_bytes: int = 0) -> Result:
    """On a thread of its own. The wait can be interrupted, though the task cannot."""
    pool = _thread(frame_bytes)
    finished = pool.submit(task)
    pool.shutdown(wait=False)
    return finished.result()


def run(
    task: Callable[[Callable[[int], None]], object], answer: Callable[[int], None], frame_bytes: int
) -> None:
    """Run `task(ask)` on a thread that is kept for this one. Each `ask(number)` runs `answer(number)` here.

    So the user's Python stays in the user's thread, where Ctrl-C and the time limit can reach it.
    """
    pool, room = vars(_local).pop("idle", (None, 0))
    if room < frame_bytes:
        pool, room = _thread(frame_bytes), frame_bytes
    questions: queue.SimpleQueue[int | None] = queue.SimpleQueue()
    replies: queue.SimpleQueue[None] = queue.SimpleQueue()

    def ask(number: int) -> None:
        questions.put(number)
        replies.get()

    try:
        finished = pool.submit(task, ask)
        finished.add_done_callback(lambda _: questions.put(None))
        while (number := questions.get()) is not None:
            answer(number)
            replies.put(None)
    finally:
        replies.put(None)  # after an interrupt: a program ends at the first question that goes unanswered
    _local.idle = pool, room
    finished.result()
