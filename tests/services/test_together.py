from pathlib import Path

import pytest

from nara_sim import load_scenario
from tests.seeds import passes_each_seed


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seeds", [1, pytest.param(1_000, marks=pytest.mark.soak)])
def test_no_built_in_raises_or_diverges_under_default_chaos(seeds):
    scenario = load_scenario(Path(__file__).with_name("together.yaml"))
    passes_each_seed(scenario, range(seeds))
