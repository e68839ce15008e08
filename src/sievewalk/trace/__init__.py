"""Python to graph: call a user's function on stand-ins for arrays, and record what it computes."""

from sievewalk.trace import rules, windows  # noqa: F401 (they fill `registry.RULES`)
from sievewalk.trace.recording import record
from sievewalk.trace.scanning import scan
from sievewalk.trace.session import UntraceableError

__all__ = ["UntraceableError", "record", "scan"]
