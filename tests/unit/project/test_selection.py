"""What a default run selects, whatever its seed. Each test looks at all that this run of pytest collected."""

import pytest
from support.crash.faults import kind_of
from support.sweeps import COLLECTED, default_selection, function_of, seed_of_commit


@pytest.mark.parametrize("seed", range(3))
def test_every_test_function_is_selected_by_default(request, seed):
    collected = request.config.stash[COLLECTED]
    assert set(map(function_of, default_selection(collected, seed))) == set(map(function_of, collected))


@pytest.mark.parametrize("seed", range(3))
def test_every_scenario_and_kind_of_fault_of_the_crash_matrix_is_selected_by_default(request, seed):
    matrix = [item for item in request.config.stash[COLLECTED] if "test_crash_matrix.py" in item.nodeid]
    selected = default_selection(matrix, seed)
    for parameter, group in (("kind", str), ("scenario", str), ("fault", kind_of)):
        wanted = {group(item.callspec.params[parameter]) for item in matrix}
        assert {group(item.callspec.params[parameter]) for item in selected} == wanted


def test_the_seed_is_zero_outside_a_repository(tmp_path):
    assert seed_of_commit(tmp_path) == 0
