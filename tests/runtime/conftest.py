import warnings

import pytest

import sievewalk as sw
from sievewalk.runtime import chains
from sievewalk.runtime.segment import Segment


@pytest.fixture(autouse=True)
def short_runs_need_not_converge():
    with warnings.catch_warnings(action="ignore", category=sw.ConvergenceWarning):
        yield


@pytest.fixture
def slices_of(monkeypatch):
    """Sets the length of slices in seconds. Zero makes each a single sweep."""

    def cut(seconds):
        monkeypatch.setattr(chains, "_SLICE_SECONDS", seconds)
        monkeypatch.setattr(chains, "_REMOTE_SLICE_SECONDS", seconds)

    return cut


@pytest.fixture
def sweeps_run(monkeypatch):
    """Lists the sweeps of every segment that native code runs in this process."""
    counts, run = [], Segment.run

    def counted(segment, frame):
        counts.append(segment.sweeps)
        return run(segment, frame)

    monkeypatch.setattr(Segment, "run", counted)
    return counts
