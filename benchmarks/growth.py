"""Measure time and memory with ten times the state."""

from benchmarks.copies import back_up, recreate_in_one_call, restore_into_empty
from benchmarks.figures import capped, compared
from benchmarks.workloads import Shape, workload

_MODULES = ("Recreate", "Backup", "Restore")


def _all_three(bench, shape):
    """Measure backup, restore and recreate of all that a container wrote, which takes more memory than `paths`."""
    with bench.as_a_user(), workload(bench, shape) as box:
        recreate, backup = (
            work(bench, box, shape, measure_memory=True, paths=None) for work in (recreate_in_one_call, back_up)
        )
        figures = dict(zip(_MODULES, (recreate, backup, restore_into_empty(bench, box, shape, measure_memory=True))))
    return {(module, name): figures[module][name] for module in _MODULES for name in ("total", "peak")}


def _tenfold(bench, small, large, sizes, under):
    few, many = bench.in_turns(1, lambda: _all_three(bench, small), lambda: _all_three(bench, large), warm_up=False)
    for module in _MODULES:
        yield compared(f"{module} of {sizes[1]}, beside {sizes[0]}", many[module, "total"], few[module, "total"], 11)
        yield capped("Its peak memory", many[module, "peak"], under)


def more_bytes(bench):
    yield from _tenfold(bench, Shape(0, 4, 256 << 20), Shape(0, 40, 256 << 20), ("1 GiB", "10 GiB"), 100)


def more_files(bench):
    yield from _tenfold(bench, Shape(20_000), Shape(200_000), ("20,000", "200,000 files"), 150)
