"""Spreads a test's long sweep over all cores."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

FEW = 20
"""A sweep of fewer seeds stays in the test's process, where a debugger works."""

_inherited = []


def each_seed(run, seeds):
    """Return what `run` gives for each seed, in order. The first error is raised, with its seed.

    A forked worker has lost wasmtime's threads and would wait for them, so compile packs first.
    """
    _inherited.append(run)  # A forked worker has it already, so `run` need not be picklable.
    try:
        if len(seeds) < FEW:
            return list(map(_run, seeds))
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
            return list(pool.map(_run, seeds))
    finally:
        _inherited.pop()


def passes_each_seed(scenario, seeds):
    """Assert that a scenario passes, and return the kinds of fault that its runs had."""

    def run(seed):
        outcome = scenario.run(seed=seed)
        assert outcome.ok, str(outcome.failure)
        return set(outcome.faults)

    return set().union(*each_seed(run, seeds))


def _run(seed):
    try:
        return _inherited[-1](seed)
    except Exception as error:
        error.add_note(f"seed {seed}")
        raise
