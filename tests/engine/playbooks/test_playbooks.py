"""The roles and playbooks, from the checkout, from installed copies, and over SSH."""

import json
import os
import signal
import subprocess
import tarfile
import threading

import pytest
from support.collection import CHECKOUT
from support.containers.images import build_image
from support.containers.plain import docker, tree
from support.hosts.sshd import ssh_host
from support.scenes import AT_ONCE, MEMORY, lose_agent, recalled, recap, succeeded
from support.waiting import wait_until


@pytest.fixture
def play(lifeboat, name):
    del lifeboat.options["name"]
    lifeboat.options["health"] = AT_ONCE
    return lambda *arguments, **variables: lifeboat.playbook(*arguments, **{"lifeboat_names": [name], **variables})


@pytest.fixture
def old(box):
    old = box.run()
    box.sh("echo memory > /sandbox/a.md")
    return old


def task_file(path, *tasks):
    path.write_text(json.dumps(tasks))
    return path


def test_recreate_moves_to_a_new_image_once_and_runs_the_users_tasks(play, box, old, client, image_tag, tmp_path):
    def note_state_of(container, file):
        command = ["sh", "-c", 'docker inspect --format={{ "{{.State.Status}}" }} "$0" > "$1"', container, str(file)]
        return task_file(tmp_path / f"{file.name}.yml", {"ansible.builtin.command": {"argv": command}})

    image = build_image(client, image_tag("v2"), files={"/etc/motd": "v2"})
    variables = {
        "lifeboat_image": image,
        "lifeboat_before_stop": note_state_of("{{ lifeboat_sandbox.container_id }}", tmp_path / "original"),
        "lifeboat_before_commit": note_state_of("{{ lifeboat_transaction.new_id }}", tmp_path / "replacement"),
    }
    assert succeeded(play("recreate", "--check", **variables))["changed"] == 1
    assert box.all() == [old]
    succeeded(play("recreate", **variables))
    assert [(tmp_path / file).read_text() for file in ("original", "replacement")] == ["running\n"] * 2
    assert box.sh("cat /sandbox/a.md /etc/motd").split() == ["memory", "v2"]
    assert len(box.all()) == 1
    assert succeeded(play("recreate", **variables))["changed"] == 0


@pytest.mark.sweep
@pytest.mark.parametrize("hook", ["lifeboat_before_stop", "lifeboat_before_commit"])
def test_a_users_task_can_veto(play, box, old, tmp_path, hook):
    before = box.outline()
    veto = task_file(tmp_path / "veto.yml", {"ansible.builtin.fail": {"msg": "not on a Friday"}})
    run = play("recreate", lifeboat_force=True, **{hook: veto})
    assert run.returncode == 2
    assert "not on a Friday" in run.stdout
    assert box.outline() == before
    assert ("The original container is back" in run.stdout) == (hook == "lifeboat_before_commit")
    assert bool(recap(run)["changed"]) == (hook == "lifeboat_before_commit")


@pytest.mark.sweep
@pytest.mark.parametrize(("keyword", "flags"), [(True, []), (False, ["--check"])])
def test_the_check_mode_keyword_neither_recreates_nor_skips_a_veto(play, box, old, tmp_path, keyword, flags):
    own = {"hosts": "all", "gather_facts": False, "check_mode": keyword, "roles": ["lifeboat.recovery.recreate"]}
    veto = task_file(tmp_path / "veto.yml", {"ansible.builtin.fail": {}})
    run = play(task_file(tmp_path / "play.yml", own), *flags, lifeboat_force=True, lifeboat_before_stop=veto)
    assert run.returncode == (0 if keyword else 2)
    assert box.all() == [old]


def test_a_variable_that_changes_once_the_sandbox_is_stopped_does_not_strand_it(play, box, old):
    running = f"{{{{ ['{box.name}'] if lookup('pipe', 'docker ps --quiet --filter id={old}') else [] }}}}"
    succeeded(play("recreate", lifeboat_names=running, lifeboat_force=True))
    assert box.id != old
    assert box.sh("cat /sandbox/a.md") == "memory"


def test_a_failed_step_ends_the_play_with_its_own_error(play, box, old):
    before = box.outline()
    entry = {"name": box.name, "health": {"command": ["false"]}, "timeout": 1}
    run = play("recreate", lifeboat_force=True, lifeboat_sandboxes=[entry])
    assert run.returncode == 2
    assert box.outline() == before
    assert "health.command exited with status 1" in run.stdout.partition("Fail with the first error")[2]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"lifeboat_names": None}, "lifeboat_all"),
        ({"lifeboat_options": {"path": ["/sandbox"]}}, "unknown key path"),
        ({"lifeboat_before_commit": "/no/such/tasks.yml"}, "/no/such/tasks.yml"),
    ],
)
def test_recreate_refuses_bad_variables_before_it_changes_anything(play, old, variables, complaint):
    run = play("recreate", lifeboat_force=True, **variables)
    assert run.returncode == 2
    assert complaint in run.stdout
    assert recap(run)["changed"] == 0


def test_recover_tries_every_sandbox_and_then_fails(play, box, old):
    docker("kill", old)
    assert succeeded(play("recover", lifeboat_names=[]))["changed"] == 0
    run = play("recover", lifeboat_names=f"{box.name}-typo, {box.name}")
    assert run.returncode == 2
    assert "needs_operator" in run.stdout
    assert "repaired (start)" in run.stdout


def test_text_from_a_container_is_never_evaluated_as_a_template(play, box, old):
    box.sh("touch '/etc/{{ 7*7 }}'")
    run = play("recreate", lifeboat_force=True, lifeboat_options={"paths": ["/sandbox"], "outside_changes": "refuse"})
    assert "/etc/{{ 7*7 }}" in run.stdout.partition("Fail with the first error")[2]
    assert "/etc/49" not in run.stdout


@pytest.mark.august
def test_recreate_gives_a_keepalive_sandbox_its_command_once(error_heals, nemo, sandbox, gateway):
    lose_agent(sandbox)
    del nemo.options["name"]
    variables = {"lifeboat_all": True, "lifeboat_options": {"health": AT_ONCE}}
    with gateway.watch(sandbox.name) as seen:
        assert succeeded(nemo.playbook("recreate", **variables))["changed"] == 6
    assert "Error" not in seen.phases
    assert recalled(sandbox.port) == MEMORY
    assert succeeded(nemo.playbook("recreate", **variables))["changed"] == 0


@pytest.mark.sweep
@pytest.mark.parametrize("source", ["tarball", "git"])
@pytest.mark.august
def test_an_installed_copy_recovers_a_sandbox(error_heals, nemo, sandbox, tmp_path, source):
    def run(*command, cwd=tmp_path):
        env = {**os.environ, "ANSIBLE_HOME": str(tmp_path / "home"), "ANSIBLE_COLLECTIONS_PATH": str(tmp_path)}
        subprocess.run(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=True)

    if source == "tarball":
        run("ansible-galaxy", "collection", "build", CHECKOUT)
        (origin,) = tmp_path.glob("*.tar.gz")
        with tarfile.open(origin) as built:
            assert [name for name in built.getnames() if name.startswith((".", "tests")) or "pycache" in name] == []
    else:
        run("git", "init", "--quiet", "--bare", "repo.git")
        git = ["git", f"--git-dir={tmp_path}/repo.git", f"--work-tree={CHECKOUT}"]
        run(*git, "add", "--all", cwd=CHECKOUT)
        run(*git, "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "--message=Test")
        origin = f"git+file://{tmp_path}/repo.git"
    run("ansible-galaxy", "collection", "install", "--collections-path", "installed", origin)
    lose_agent(sandbox)
    nemo.env["ANSIBLE_COLLECTIONS_PATH"] = str(tmp_path / "installed")
    played = nemo.playbook(
        "recover", "-vv", lifeboat_names=[nemo.options.pop("name")], lifeboat_options={"health": AT_ONCE}
    )
    assert succeeded(played)["changed"] == 1
    assert recalled(sandbox.port) == MEMORY
    assert f"{tmp_path}/installed/ansible_collections/lifeboat/recovery/roles" in played.stdout


@pytest.mark.august
def test_a_forward_started_over_ssh_outlives_the_connection(error_heals, nemo, sandbox, gateway, tmp_path):
    lose_agent(sandbox)
    name = nemo.options.pop("name")
    with ssh_host(tmp_path, {**gateway.env, "DOCKER_HOST": os.environ.get("DOCKER_HOST", "")}) as host:
        run = nemo.playbook(
            "recover", inventory="box,", lifeboat_names=name, lifeboat_options={"health": AT_ONCE}, **host
        )
    assert succeeded(run)["changed"] == 1
    assert recalled(sandbox.port) == MEMORY


def test_the_host_finishes_alone_when_the_connection_drops(lifeboat, box, old, proxy, tmp_path):
    reached, dropped = threading.Event(), threading.Event()

    def pause(call):
        reached.set()
        dropped.wait(60)
        call.relay()

    state = tree(old, "/sandbox")
    task = {"lifeboat.recovery.sandbox_recreate": {**lifeboat.options, "container_id": old, "health": AT_ONCE}}
    (playbook := tmp_path / "play.yml").write_text(
        json.dumps([{"hosts": "all", "gather_facts": False, "tasks": [task]}], default=str)
    )
    proxy.on("POST /containers/create", pause)
    with ssh_host(tmp_path, {}) as host:
        command = lifeboat.playbook_command(playbook, tmp_path, inventory="box,", **host)
        options = {"env": lifeboat.ansible_env(tmp_path), "stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        with subprocess.Popen(command, **options) as controller:
            assert reached.wait(60)
            for client in descendants(controller.pid, "ssh"):
                os.kill(client, signal.SIGKILL)
        assert controller.returncode != 0
        dropped.set()
    wait_until(lambda: lifeboat.ok("sandbox_info")["sandboxes"][0]["healthy"], "the host to finish")
    assert len(box.all()) == 1
    assert box.id != old
    assert tree(box.name, "/sandbox") == state


def descendants(pid, program):
    for task in os.scandir(f"/proc/{pid}/task"):
        with open(f"{task.path}/children") as listing:
            for child in map(int, listing.read().split()):
                with open(f"/proc/{child}/comm") as name:
                    yield from [child] if name.read().strip() == program else descendants(child, program)
