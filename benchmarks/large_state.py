"""Time what must not grow with the state: later backups, outages and the pause."""

import itertools
import os
import shutil
import subprocess
from functools import partial

from support import collection
from support.containers import postgres
from support.containers.plain import Box, inspect

from benchmarks.copies import back_up, by_docker_cp, recreate_in_one_call
from benchmarks.figures import capped, compared
from benchmarks.workloads import TEN_MIB, with_outage, workload

_VOLUME = ("--volume=/sandbox",)


def _large(bench):
    return f"{bench.large.bytes / 2**30:.0f} GiB"


def _change_ten_files(box):
    box.sh("for n in $(seq 7 2000 20000); do head -c 4096 /dev/urandom > /sandbox/notes/$((n / 100))/$n.md; done")


def _megabytes(directory):
    return int(subprocess.check_output(["du", "--summarize", "--block-size=1", directory]).split()[0]) / 1e6


def backups(bench):
    repository = bench.directory / "restic"
    env = {"RESTIC_REPOSITORY": str(repository), "RESTIC_PASSWORD": "bench", "RESTIC_CACHE_DIR": f"{repository}/cache"}

    def ours(change, is_later_task):
        change(box)
        backup = {"name": box.name, "paths": ["/sandbox"], "keep": 100}
        # Check mode has Ansible pack the module, and saves nothing.
        result, figures = bench.module("sandbox_backup", warm_up=is_later_task and {"check_mode": True}, **backup)
        assert result["changed"] == (change is _change_ten_files), result
        sizes.extend([_megabytes(bench.store)] * result["changed"])
        return figures

    def by_restic(change, is_later_task):
        change(box)
        seconds = bench.run(["restic", "backup", inspect(box.name)["Mounts"][0]["Source"]], env)["total"]
        return {"total": seconds + bench.ping(warm_up=is_later_task)["total"]}

    with bench.as_a_user(), workload(bench, bench.large, *_VOLUME) as box:
        theirs, first = bench.in_turns(
            3, lambda: by_docker_cp(bench, box), lambda: back_up(bench, box, bench.large), warm_up=False
        )
        yield compared(f"First backup of {_large(bench)}", first["total"], theirs["total"], 1.2)
        sizes = [_megabytes(bench.store)]
        bench.run(["restic", "init"], env)
        by_restic(id, False)
        for what, change in (("nothing", id), ("ten small files", _change_ten_files)):
            for is_later_task, work in ((False, f"Backup with {what} changed"), (True, "The same, as a later task")):
                contenders = (partial(each, change, is_later_task) for each in (ours, by_restic))
                mine, theirs = bench.in_turns(5, *contenders, at_least=2)
                yield compared(work, mine["total"], theirs["total"], None if is_later_task else 1.0)
        yield compared("Disk for seven backups, beside the first", [sizes[6]], [sizes[0]], 1.05, "MB")
    shutil.rmtree(repository)


def _outages(bench, work, measure, *flags):
    """Compare an outage with the same at 10 MiB. `measure` takes the container and its shape."""
    with bench.as_a_user(), workload(bench, TEN_MIB, *flags) as small, workload(bench, bench.large, *flags) as large:
        contenders = (lambda: measure(large, bench.large)), (lambda: measure(small, TEN_MIB))
        ours, theirs = bench.in_turns(3, *contenders, warm_up=False)
    yield compared(f"Outage of {work} with {_large(bench)}, beside 10 MiB", ours["outage"], theirs["outage"], 2)


def recreate_on_a_volume(bench):
    yield from _outages(bench, "a recreate on a volume", lambda *of: recreate_in_one_call(bench, *of), *_VOLUME)


def recreate_in_the_layer(bench):
    yield from _outages(bench, "a recreate in the layer", lambda *of: recreate_in_one_call(bench, *of))


def _after_a_backup(bench, module, **options):
    """Return a measure of a module's outage on a container that has a backup, and in which one file has changed."""
    numbers = itertools.count()

    def measure(box, _shape):
        saved = bench.module("sandbox_backup", name=box.name, paths=["/sandbox"])[0]["backup"]["id"]
        box.sh(f"echo {next(numbers)} > /sandbox/notes/0/7.md")
        # Without `force`, a backup that was restored before is not restored again.
        target = {"container_id": box.id, "backup_id": saved, "force": True} if module == "sandbox_restore" else {}
        started = inspect(box.name)["State"]["StartedAt"]
        figures = with_outage(
            box.port, lambda: bench.module(module, name=box.name, health=box.health, **target, **options)[1]
        )
        assert inspect(box.name)["State"]["StartedAt"] != started
        return figures

    return measure


def restore_one_file(bench):
    measure = _after_a_backup(bench, "sandbox_restore", only=["/sandbox/notes/0/7.md"])
    yield from _outages(bench, "a restore of one file", measure, *_VOLUME)


def restore_everything(bench):
    yield from _outages(bench, "a whole restore", _after_a_backup(bench, "sandbox_restore"), *_VOLUME)


def cold_backup(bench):
    measure = _after_a_backup(bench, "sandbox_backup", consistency="cold", paths=["/sandbox"])
    yield from _outages(bench, "a cold backup", measure, *_VOLUME)


def pause(bench):
    def save():
        backup = bench.module("sandbox_backup", name=box.name)[0]["backup"]
        assert backup["consistency"] == "live", backup
        return {"pause": backup["paused_seconds"]}

    box = Box(f"bench-{os.urandom(4).hex()}", postgres.build_postgres_image(bench.client, bench.new_tag("postgres")))
    try:
        with bench.as_a_user():
            postgres.start_under_load(box, box.image, scale=20)
            (ours,) = bench.in_turns(5, save, warm_up=False)
    finally:
        box.remove()
        collection.forget(box.name)
    yield capped("Pause in a backup of PostgreSQL under pgbench, scale 20", ours["pause"], 2, "s")
