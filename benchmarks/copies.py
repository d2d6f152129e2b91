"""Time backup, restore and recreate of a plain container against copying its files with no checks."""

import shlex

from benchmarks import community
from benchmarks.figures import compared
from benchmarks.workloads import AGENT_PORT, GIBIBYTE, TEN_MIB, with_outage, workload

_STATE = {"paths": ["/sandbox"]}
_RECREATE = """
name=$1 image=$2; shift 2
docker stop "$name"
docker cp "$name:/sandbox" - > state.tar
docker create --name "$name-new" "$@" "$image"
docker cp - "$name-new:/" < state.tar
docker start "$name-new"
docker rm "$name"
"""


def back_up(bench, box, shape, **how):
    bench.empty_store()
    result, figures = bench.module("sandbox_backup", name=box.name, **{**_STATE, **how})
    assert result["backup"]["bytes"] >= shape.bytes, result
    return figures


def restore_into_empty(bench, box, shape, **how):
    options = {"name": box.name, "container_id": box.make_empty(), "health": box.health}
    result, figures = bench.module("sandbox_restore", **options, **how)
    assert result["changes"]["counts"]["added"] >= shape.small_files + shape.large_files, result
    return figures


def recreate_in_one_call(bench, box, shape, **how):
    bench.empty_store()
    options = {"name": box.name, "container_id": (old := box.id), "health": box.health, **_STATE, **how}
    figures = with_outage(box.port, lambda: bench.module("sandbox_recreate", **options)[1])
    assert box.id != old
    box.check_holds(shape)
    return figures


def by_docker_cp(bench, box):
    figures = bench.script('docker cp "$1:/sandbox" - > state.tar; sync state.tar', box.name)
    (bench.directory / "state.tar").unlink()
    return figures


def restore(bench):
    def by_hand():
        script = 'sha256sum state.tar; docker cp - "$1:/" < state.tar; docker cp "$1:/sandbox" - > /dev/null'
        return bench.script(script, box.make_empty())

    with bench.as_a_user(), workload(bench, GIBIBYTE) as box:
        back_up(bench, box, GIBIBYTE)
        bench.script('docker cp "$1:/sandbox" - > state.tar', box.name)
        ours, theirs = bench.in_turns(5, lambda: restore_into_empty(bench, box, GIBIBYTE), by_hand)
    (bench.directory / "state.tar").unlink()
    yield compared("Restore of 1 GiB", ours["total"], theirs["total"], 1.0)


def _beside(bench, work, shape, by_hand, most):
    def baseline():
        figures = with_outage(box.port, lambda: by_hand(box))
        bench.client.rename(f"{box.name}-new", box.name)
        for directory in {bench.directory, bench.store.parent}:
            (directory / "state.tar").unlink(missing_ok=True)
        box.check_holds(shape)
        return figures

    with bench.as_a_user(), workload(bench, shape) as box:
        ours, theirs = bench.in_turns(5, lambda: recreate_in_one_call(bench, box, shape), baseline)
    yield compared(work, ours["total"], theirs["total"], most)
    yield compared("Its outage", ours["outage"], theirs["outage"])


def recreate(bench):
    def by_hand(box):
        return bench.script(_RECREATE, box.name, box.image, *box.flags)

    yield from _beside(bench, "Recreate with 1 GiB", GIBIBYTE, by_hand, 1.5)


def small_recreate(bench):
    def by_tasks(box):
        new, module = f"{box.name}-new", "community.docker.docker_container"
        settings = {"name": new, "image": box.image, "published_ports": [f"127.0.0.1:{box.port}:{AGENT_PORT}"]}
        tar = shlex.quote(str(bench.store.with_name("state.tar")))
        return bench.tasks(
            {module: {"name": box.name, "state": "stopped"}},
            {"ansible.builtin.shell": f"docker cp {box.name}:/sandbox - > {tar}"},
            {module: {**settings, "state": "present"}},
            {"ansible.builtin.shell": f"docker cp - {new}:/ < {tar}"},
            {module: {**settings, "state": "started"}},
            {module: {"name": box.name, "state": "absent"}},
        )[1]

    bench.collections.append(community.FOLDER)
    yield from _beside(bench, "Recreate with 10 MiB", TEN_MIB, by_tasks, 0.5)
