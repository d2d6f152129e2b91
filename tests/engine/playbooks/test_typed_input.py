"""IDs, paths and variables files in the forms in which people type and keep them."""

import json

import pytest
from support.collection import journal_folders
from support.containers.plain import docker
from support.containers.proxy import HELPER
from support.scenes import AT_ONCE, only, succeeded


def test_a_short_upper_case_id_drives_a_recreate_and_its_repeat_by_the_full_id(lifeboat, box, proxy):
    old = box.run()
    pin = old[:12].upper()
    new = lifeboat.ok("sandbox_recreate", container_id=pin, state="staged", transaction_id="mine")["transaction"][
        "new_id"
    ]
    lifeboat.ok("sandbox_restore", container_id=f" {new[:20]}\n", transaction_id="mine")
    first = lifeboat.ok("sandbox_recreate", container_id=pin, transaction_id="mine", health=AT_ONCE)
    again = lifeboat.ok("sandbox_recreate", container_id=pin)
    assert again["changed"] is False
    assert again["transaction"] == first["transaction"]
    assert box.all() == [new]
    assert first["transaction"]["old_id"] == old
    assert [line for line in proxy.requests if old[:12] in line and old not in line and HELPER not in line] == []


def test_an_id_prefix_of_an_unrelated_container_is_refused(lifeboat, box, proxy):
    box.run()
    other = docker("create", "--name", f"{box.name}-other", box.image)
    lifeboat.fails("container-identity-changed", "sandbox_recreate", container_id=other[:12])
    assert proxy.changes == []


def test_an_ambiguous_id_prefix_is_refused(lifeboat, box):
    old = box.run()
    lifeboat.ok("sandbox_backup")
    ending = {"id": "earlier", "state": "committed", "old_id": old[:12].ljust(64, "0"), "new_id": old}
    (journal_folders(box.name)[0] / "journal.json").write_text(json.dumps({"format": 4, "endings": [ending]}))
    assert old in lifeboat.fails("invalid-input", "sandbox_recreate", container_id=old[:12])["msg"]


# What YAML makes of 012345670123, and JSON of 123e45678901.
@pytest.mark.parametrize("number", [0o12345670123, 1.23e47])
def test_an_id_that_was_read_as_a_number_is_explained(lifeboat, client, number):
    assert "quote it" in lifeboat.fails("invalid-input", "sandbox_recreate", container_id=number)["error"]["hint"]


def test_a_trailing_slash_changes_no_path(nemo, sandbox, tmp_path, proxy):
    (profile := tmp_path / "profile.yml").write_text("extra_paths: [/etc/motd/]")
    plain = {**nemo.options, "docker_host": proxy.url, "profile": profile}
    paths = ("docker_host", "profile", "openshell", "nemoclaw_dir", "store")
    slashed = {key: f"{plain[key]}/" for key in paths}
    assert nemo.ok("sandbox_info", **slashed) == nemo.ok("sandbox_info", **plain)
    for clean, typed in [
        ({}, {}),
        ({"paths": ["/sandbox"], "excludes": [".openclaw"]}, {"paths": ["/sandbox/"], "excludes": [".openclaw/"]}),
    ]:
        first, second = nemo.ok("sandbox_backup", **plain, **clean), nemo.ok("sandbox_backup", **slashed, **typed)
        same = ("paths", "digest", "files")
        assert [first["backup"][key] for key in same] == [second["backup"][key] for key in same]


def test_a_directory_for_the_cli_is_named_as_one(nemo, sandbox, tmp_path):
    assert "is a directory" in only(nemo.ok("sandbox_info", openshell=f"{tmp_path}/"))["error"]["msg"]


def test_a_variables_file_from_windows_with_empty_keys_and_quoted_numbers_is_accepted(lifeboat, box, tmp_path):
    box.run("--network=bridge", command=["nemoclaw-start"])
    del lifeboat.options["name"]
    text = f"""
owner_of_this_file: me
lifeboat_names:
lifeboat_allow_recreate:
lifeboat_sandboxes:
  -
  - name: {box.name}
    timeout: "5"
    user:
    health:
      command:
      http: {{port: "18789", path: /health, status: }}
"""
    (file := tmp_path / "variables.yml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    run = lifeboat.playbook("status", "-e", f"@{file}")
    assert succeeded(run)["failed"] == 0
    assert f"{box.name}  healthy" in run.stdout


@pytest.mark.parametrize("fields", [{"state": "flying"}, {"new_id": "../images/x"}], ids=str)
def test_a_journal_with_invalid_values_blocks_every_change(lifeboat, box, proxy, fields):
    lifeboat.ok("sandbox_recreate", container_id=box.run(), state="prepared")
    journal = json.loads((file := journal_folders(box.name)[0] / "journal.json").read_text())
    journal["transaction"].update(fields, lease=None)
    file.write_text(written := json.dumps(journal))
    proxy.requests.clear()
    assert next(iter(fields)) in lifeboat.fails("journal-corrupt", "sandbox_recover")["msg"]
    assert proxy.changes == []
    assert file.read_text() == written
