"""Real Podman. `podman inspect`, the runtime's configuration and commands run inside are the witnesses."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.clone import Edits
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.connect import connect_engine
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.connection import Connection
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.podman.clone import (
    PodmanClone,
    uncopyable_settings,
)
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.podman.records import record_of
from support.collection import journal_folders
from support.containers.create_options import EXAMPLES, Example, Surroundings, options_in, settings
from support.containers.images import build_image
from support.containers.plain import IDLE

pytestmark = pytest.mark.needs_root(or_a_login=True)

HEALTH = {"command": ["true"], "settle": 0}
WEDGED = {"command": ["test", "!", "-e", "/run/app.lock"], "settle": 0}
GENERATED = r"""
    /Created | /State/.* | /ExecIDs | /GraphDriver/Data/.* | /lockNumber | .*/io.kubernetes.cri-o.Created
    | /NetworkSettings/SandboxKey | /NetworkSettings(/Networks/[^/]+)?/(IPAddress | GlobalIPv6Address | MacAddress)
    | /runtime/root/path | /runtime/linux/namespaces/network
"""
UNORDERED = r".*/([Ee]nv | Binds | [Mm]ounts | Ulimits | rlimits | Aliases | Dependencies | CapAdd)"
ONLY_PODMAN = [
    Example(flags)
    for flags in (
        "--annotation team=night",
        "--cgroups no-conmon",
        "--chrootdirs /sandbox",
        "--device /dev/zero:/dev/nothing:r --device-cgroup-rule 'c 1:3 rwm' --device-cgroup-rule 'b 7:* r'",
        '--health-cmd \'["test", "-e", "/"]\' --health-on-failure kill',
        "--image-volume tmpfs --tmpfs /plain:notmpcopyup",
        "--log-driver k8s-file --log-opt path={directory}/log",
        "--network {network}:ip={subnet}.9,mac=02:00:00:00:00:42,alias=web,interface_name=eth0 --network {network2}",
        "--network slirp4netns:mtu=1400",
        "--no-hosts",
        "--passwd-entry 'x:x:$UID:$GID::/:/bin/sh' --user 1234",
        "--personality LINUX32",
        "--read-only --read-only-tmpfs=false",
        "--requires {peer}",
        "--secret {secret} --secret {secret},type=env,target=TOKEN",
        "--security-opt mask=/sandbox --security-opt unmask=/proc/keys",
        "--security-opt unmask=ALL",
        "--systemd always --stop-signal TERM",
        "--timeout 9999",
        "--tz UTC --umask 077",
        "--uidmap 0:1:5000 --gidmap 0:1:5000",
        "--unsetenv container",
        "--uts container:{peer}",
    )
]
# What Podman may not take from a Docker client.
REJECTED = (
    "--device ",
    "--isolation",
    "--cgroup-parent",
    "--cpuset",
    "--log-driver none",
    "systempaths",
    "volume-nocopy",
)
FROM_DOCKER = [
    replace(example, needs=example.needs or "Docker") if any(flag in example.flags for flag in REJECTED) else example
    for example in EXAMPLES
]
MAKE_STATE = """
    cd {0}; mkdir -p own/dev 'odd name'; echo kept > own/dev/f; ln own/dev/f hard; ln -s /nowhere dangling; mkfifo pipe
    echo x > "$(printf 'bad\\377\\nname')"; chown -h 5:6 own own/dev/f dangling; chmod 4750 own/dev/f; chmod 2711 own
    chown 7:8 .; touch -d '2020-01-02 03:04:05' hard
"""


class PodmanSurroundings(Surroundings):
    def _secret(self):
        self["podman"]("secret", "create", self["name"], self["directory"] / "pairs")
        return self["name"]

    def _pod(self):
        return self["podman"]("pod", "create", "--infra=false")


@pytest.fixture
def surroundings(podman, box, tmp_path_factory):
    made = PodmanSurroundings(box, tmp_path_factory.mktemp("host"))
    made["podman"] = podman
    return made


def observed(podman, box):
    found = podman.inspect(box.name)
    # `podman inspect` has no sysctls, device rules or masks, and this has.
    found["runtime"] = json.loads(Path(found["OCIConfigPath"]).read_text())
    linux = found["runtime"]["linux"]
    linux["namespaces"] = {namespace["type"]: namespace.get("path") for namespace in linux["namespaces"]}
    # An image is mounted in a directory with a random name, and systemd is told a UUID.
    found = json.loads(re.sub(r"(?<=/userdata/overlay/)\d+|(?<=container_uuid=)\w+", "", json.dumps(found)))
    # The host name that the first container got from its ID stays.
    if re.fullmatch("[0-9a-f]{12}", first := found["Config"]["Hostname"]) and first != found["Id"][:12]:
        found = json.loads(json.dumps(found).replace(first, found["Id"][:12]))
    return settings(found, found["Id"], GENERATED, UNORDERED)


def check_three_recreates(podman, lifeboat, box, examples):
    before, ids = observed(podman, box), {box.id}
    for _ in range(3):
        ids.add(lifeboat.ok("sandbox_recreate", container_id=box.id, health=HEALTH)["transaction"]["new_id"])
        assert observed(podman, box) == before
        if "--ip" in options_in(examples) or "ip=" in examples[0].flags:
            assert ".9/24" in box.sh("ip address show eth0")
        if "mac=" in examples[0].flags:
            assert box.sh("cat /sys/class/net/eth0/address") == "02:00:00:00:00:42"
    assert len(ids) == 4


@pytest.mark.sweep
@pytest.mark.parametrize("example", FROM_DOCKER, ids=lambda example: example.id)
def test_each_docker_option_survives_recreates(podman, lifeboat, box, surroundings, example):
    surroundings.run(example)
    check_three_recreates(podman, lifeboat, box, [example])


def test_all_options_together_survive_recreates(podman, lifeboat, box, surroundings):
    check_three_recreates(podman, lifeboat, box, surroundings.run_together(FROM_DOCKER))


@pytest.mark.sweep
@pytest.mark.parametrize("example", ONLY_PODMAN, ids=lambda example: example.id)
def test_each_podman_option_survives_recreates(podman, lifeboat, box, surroundings, example):
    podman("run", "--detach", "--name", box.name, *surroundings.flags(example), box.image, *IDLE)
    if "--passwd-entry" in example.flags:
        # Only from the second start on does Podman find a home in that entry.
        podman("restart", box.name)
    check_three_recreates(podman, lifeboat, box, [example])


def listing(box, *directories):
    """List the files from inside the container, since `podman cp` gives every file to one user."""
    describe = "stat -c '%N %F %a %u:%g' {} + ; find $0 -type f -exec stat -c '%n %Y %h' {} + -exec md5sum {} +"
    return [
        sorted(box.sh(f"find {directory} -exec {describe.replace('$0', directory)}").splitlines())
        for directory in directories
    ]


def with_state(podman, box, *flags):
    podman("run", "--detach", "--name", box.name, "--restart=always", "--volume=/data", *flags, box.image, *IDLE)
    box.sh(f"{MAKE_STATE.format('/sandbox')}{MAKE_STATE.format('/data')} rm /sandbox/SHIPPED.md /etc/motd")
    # Podman's own list of changes calls this directory deleted.
    box.sh("cd /sandbox/.openclaw; rm -r workspace; mkdir workspace; echo kept > workspace/f")
    return listing(box, "/sandbox", "/data")


@pytest.mark.sweep
@pytest.mark.parametrize("paths", [None, ["/sandbox", "/data"]], ids=["all-changes", "named-paths"])
@pytest.mark.parametrize("flags", [[], ["--uidmap=0:1:5000", "--gidmap=0:1:5000"]], ids=["plain", "mapped-users"])
def test_state_is_exact_after_a_restore_and_a_recreate(podman, lifeboat, box, tmp_path_factory, paths, flags):
    (host := tmp_path_factory.mktemp("host")).joinpath("mine").write_text("the host's")
    before = with_state(podman, box, *flags, *([] if flags else [f"--volume={host}:/sandbox/sub/host"]))
    backup = lifeboat.ok("sandbox_backup", paths=paths)["backup"]
    box.sh(
        "for top in /sandbox /data; do cd $top; rm -r own dangling; ln -s /sandbox/sub/host own; mkdir -p new/deep;"
        " chown 0 .; echo later > hard; done; echo back > /sandbox/SHIPPED.md; rm -r /sandbox/.openclaw /usr/local/bin"
    )
    if not flags:
        (host / "mine").rename(host / "renamed")
    named = ["/sandbox/sub/host"]
    lifeboat.ok("sandbox_restore", container_id=box.id, backup_id=backup["id"], paths=named, health=HEALTH)
    assert listing(box, "/sandbox", "/data") == before
    hostname = box.sh("hostname")
    lifeboat.ok("sandbox_recreate", container_id=box.id, paths=paths, excludes=["workspace"], health=HEALTH)
    assert listing(box, "/sandbox", "/data") == before
    assert box.sh("hostname") == hostname
    assert [file.name for file in host.iterdir()] == ["mine"]


def test_a_rollback_brings_back_the_original_and_its_volume(podman, lifeboat, box):
    before, outline = with_state(podman, box), box.outline()
    build_image(podman.client, upgrade := f"localhost/{box.name}:2", changes=["ENV VERSION=2"])
    mine = {"container_id": outline[1], "transaction_id": "mine"}
    lifeboat.ok("sandbox_recreate", state="proven", image=upgrade, health=HEALTH, **mine)
    box.sh("rm -r /data/own; touch /data/migrated; echo migrating > /proc/1/fd/1")
    lifeboat.ok("sandbox_recreate", state="rolled_back", **mine)
    assert box.outline() == outline
    assert listing(box, "/sandbox", "/data") == before
    assert [(directory / "rolled-back.log").read_text() for directory in journal_folders(box.name)] == ["migrating\n"]


def test_recover_starts_a_killed_container_and_recreates_a_wedged_one(podman, lifeboat, box):
    old = box.run()
    box.sh("echo kept > /sandbox/f; chown 5 /sandbox/f")
    podman("kill", old)
    podman("wait", old)
    assert lifeboat.ok("sandbox_recover", health=WEDGED)["sandboxes"][0]["container_id"] == old
    box.sh("touch /run/app.lock")
    assert lifeboat.ok("sandbox_recover", health=WEDGED, paths=["/sandbox"], timeout=1)["changed"]
    assert box.all() == [box.id] != [old]
    assert box.sh("cat /sandbox/f; stat -c %u /sandbox/f").split() == ["kept", "5"]


def test_on_podman_the_old_images_defaults_do_not_mask_the_new_ones(podman, lifeboat, box):
    def version(number, *more):
        changes = [f"ENV VERSION={number}", f"ENV SHARED={number}", f"CMD {json.dumps([*IDLE, f'v{number}'])}", *more]
        build_image(podman.client, tag := f"localhost/{box.name}:{number}", changes=changes)
        return tag

    box.run("--env", "SHARED=mine", image=version(1, "ENV OBSOLETE=1", "WORKDIR /tmp", "EXPOSE 81"), command=())
    second = version(2, "WORKDIR /sandbox", "USER sandbox", "EXPOSE 82", "VOLUME /fresh")
    lifeboat.ok("sandbox_recreate", container_id=box.id, image=second, health=HEALTH)
    assert box.sh("echo $VERSION $SHARED ${OBSOLETE:-gone} $PWD") == "2 mine gone /sandbox"
    after = podman.inspect(box.name)
    assert after["Config"]["Cmd"][-1] == "v2"
    assert after["Config"]["User"] == "sandbox"
    assert after["EffectiveCaps"] is None


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("flags", "code", "named"),
    [
        ("--volume {directory}:/lent:O", "settings-differ", "overlayVolumes"),
        ("--pod {pod}", "settings-differ", "pod"),
        ("--rm", "container-auto-remove", "--rm"),
    ],
)
def test_on_podman_what_cannot_be_carried_is_refused_by_name(podman, lifeboat, box, surroundings, flags, code, named):
    old = podman("run", "--detach", "--name", box.name, *surroundings.flags(Example(flags)), box.image, *IDLE)
    started = podman.inspect(old)["State"]["StartedAt"]
    for check in (True, False):
        assert named in lifeboat.fails(code, "sandbox_recreate", container_id=old, check=check)["msg"]
    assert box.all() == [old]
    assert podman.inspect(old)["State"]["StartedAt"] == started


def test_the_networks_and_gpus_of_podman_6_are_carried_and_compared(podman, box, surroundings):
    """A real record, with the fields that the source of 6.0 adds and renames."""
    flags = surroundings.flags(Example("--network {network}:alias=web --network {network2}"))
    old = (engine := connect_engine(Connection(podman.url, 30))).get(
        podman("create", "--hostname=web", *flags, box.image, *IDLE)
    )
    earlier = record_of(engine, old.id)

    def as_of_6(*names, **more):
        networks = [{"name": name, **earlier["newNetworks"][name]} for name in names]
        return {**earlier, "newNetworks": None, "orderedNetworks": networks, **more}

    def clone_of(record):
        return PodmanClone(old, record, Edits(old.image_id, box.image), {}, {})

    first, second = sorted(earlier["newNetworks"])
    record = as_of_6(second, first, gpus=["all"], logLabels={"TEAM": "night"})
    request = clone_of(record).request("new")
    assert uncopyable_settings(record) == []
    assert request["networkOrder"] == [second, first]
    assert request["gpus"] == ["all"]
    assert request["Networks"] == clone_of(earlier).request("new")["Networks"]
    assert request["log_configuration"]["labels"] == {"TEAM": "night"}
    assert clone_of(record).differences(record) == clone_of(earlier).differences(as_of_6(first, second)) == []
    assert clone_of(record).differences(as_of_6(first, second)) == ["gpus", "logLabels.TEAM", "orderedNetworks"]


def test_on_podman_a_container_that_another_requires_is_refused(podman, lifeboat, box):
    old = box.run()
    podman("create", "--name", f"{box.name}-dependent", "--requires", old, box.image)
    assert "-dependent" in lifeboat.fails("container-has-dependents", "sandbox_recreate", container_id=old)["msg"]
