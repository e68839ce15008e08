"""The short form of benchmarks/calibration.py."""

import contextlib

import pytest
from calibration import counts, faults, problems, simulation

import sievewalk as sw

# For each p-value. There are 26, so sound code fails one for about 1 seed in 4,000.
FALSE_ALARM = 1e-5
RUNS, FAULTY_RUNS, DRAWS = 12, 8, 4_000_000


def alarms(p_values):
    return [name for name, p in p_values.items() if not p > FALSE_ALARM]


@pytest.mark.parametrize("problem", problems.PROBLEMS)
def test_the_default_sampler_is_calibrated(problem):
    assert not alarms(simulation.calibrate(problems.PROBLEMS[problem], RUNS))


@pytest.mark.parametrize("target", counts.TARGETS)
def test_exact_draws_fill_their_bins(target):
    assert not alarms(counts.p_values(target, DRAWS))


@pytest.mark.parametrize("fault", faults.IN_CHAINS)
def test_a_fault_in_the_chains_is_caught(fault):
    assert "precision" in alarms(faults.of_chains(fault, FAULTY_RUNS))


def test_the_same_runs_pass_without_a_fault():
    assert not alarms(faults.of_chains(contextlib.nullcontext, FAULTY_RUNS))


def test_ranks_alone_catch_a_fault():
    assert "ranks" in alarms(faults.of_chains(faults.missing_hastings_term, 5 * FAULTY_RUNS))


@pytest.mark.parametrize("fault", faults.IN_EXACT_DRAWS)
def test_a_fault_in_exact_draws_is_caught(fault):
    assert alarms(faults.of_exact_draws(fault, DRAWS)) == ["bins", "pairs"]


def test_the_library_itself_notices_a_low_envelope():
    with pytest.raises(sw.EnvelopeError, match="above the envelope"):
        faults.of_exact_draws(faults.guarded_low_envelope, DRAWS)
