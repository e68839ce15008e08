"""Runs a command, and turns what goes wrong into one line and an exit status."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout

from sievewalk.cli.arguments import parse
from sievewalk.errors import SamplingError

# As a shell reports a process that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(words: Sequence[str] | None = None) -> int:
    arguments, output = parse(sys.argv[1:] if words is None else words), sys.stdout
    if isinstance(output, io.TextIOWrapper):
        output.reconfigure(errors="backslashreplace")  # for names that the locale cannot spell
    try:
        from sievewalk.cli.commands import COMMANDS

        # What the user's own code prints must not land among the results.
        with redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"sievewalk: warning: {message}")
            COMMANDS[arguments.command](arguments, output)
        output.flush()
    except KeyboardInterrupt:
        print("sievewalk: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())  # or Python would fail again as it exits
        return _PIPE_CLOSED
    except (SamplingError, OSError, MemoryError) as error:
        print(f"sievewalk: error: {str(error) or 'Out of memory. Ask for less.'}", file=sys.stderr)
        return 1
    return 0
