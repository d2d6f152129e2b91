"""Which backups stay."""

import shutil
from pathlib import Path

import pytest
from support.scenes import only
from support.storage.backups import SANDBOX, backdate, listed, remember_and_save, restore

# Newest first. 2025-03-10 is a Monday.
TIMES = ["03-12T18", "03-12T06", "03-11T23", "03-11T01", "03-09T12", "03-08T12", "03-02T12", "02-01T12"]


@pytest.fixture(autouse=True)
def _container(box):
    box.run()


def history(lifeboat, box):
    """Make a backup of the present state, dated at each of the times."""
    backup = remember_and_save(lifeboat, box, "memory")
    shutil.move(backup["path"], model := Path(backup["path"]).with_name("model"))
    made = [
        backdate({**backup, "path": shutil.copytree(model, model.with_name("copy"))}, f"2025-{time}") for time in TIMES
    ]
    shutil.rmtree(model)
    return made


@pytest.mark.parametrize(
    ("rules", "staying"),
    [
        ({"keep_within": "19h"}, [0, 1, 2]),
        ({"keep_daily": 3}, [0, 2, 4]),
        ({"keep_weekly": 3}, [0, 4, 6]),
        ({"keep": 2, "keep_daily": 2, "keep_weekly": 9}, [0, 1, 2, 4, 6, 7]),
    ],
)
@pytest.mark.sweep
def test_a_backup_stays_if_any_rule_keeps_it(lifeboat, box, rules, staying):
    made, rules = history(lifeboat, box), {"keep": 1, **rules, **SANDBOX}
    planned = lifeboat.ok("sandbox_backup", check=True, **rules)
    assert lifeboat.ok("sandbox_backup", **rules)["actions"] == planned["actions"]
    assert listed(lifeboat) == [made[number] for number in staying]
    assert not lifeboat.ok("sandbox_backup", **rules)["changed"]


def test_a_call_with_no_rules_keeps_what_the_last_rules_would(lifeboat, box):
    made = history(lifeboat, box)
    lifeboat.ok("sandbox_backup", keep=1, keep_daily=30, keep_within="13h", **SANDBOX)
    kept = [made[number] for number in (0, 1, 2, 4, 5, 6, 7)]
    assert (remember_and_save(lifeboat, box, "by hand")["id"], *kept) == tuple(listed(lifeboat))
    assert [remember_and_save(lifeboat, box, "fewer", keep=1)["id"]] == listed(lifeboat)
    remember_and_save(lifeboat, box, "by hand again")
    assert len(listed(lifeboat)) == 2


def test_narrower_backups_do_not_rotate_the_last_full_one_away(lifeboat, box):
    full = remember_and_save(lifeboat, box, "memory")["id"]
    narrow = [remember_and_save(lifeboat, box, text, excludes=["*.db"], keep=1)["id"] for text in "ab"]
    assert listed(lifeboat) == [narrow[1], full]


def test_the_same_state_is_saved_again_only_for_other_settings(lifeboat, box):
    for variable, is_new in (("A=1", True), ("A=1", False), ("A=2", True)):
        box.remove()
        box.run(f"--env={variable}")
        assert lifeboat.ok("sandbox_backup", outside_changes="ignore", **SANDBOX)["changed"] == is_new


def test_an_invalid_retention_rule_removes_nothing(lifeboat, box):
    made = history(lifeboat, box)
    for rules in ({"keep": 0}, {"keep_daily": -1}, {"keep_within": "14"}, {"keep_within": "2 months"}):
        assert next(iter(rules)) in lifeboat.fails("invalid-input", "sandbox_backup", **rules, **SANDBOX)["msg"]
    assert listed(lifeboat) == made


def test_a_mount_that_came_back_empty_is_flagged_and_rotates_nothing_good_away(lifeboat, box, tmp_path):
    (source := tmp_path / "source").mkdir()
    for number in range(8):
        (source / f"{number}.md").write_text("memory")
    box.remove()
    box.run(f"--volume={source}:/data")
    scheduled = {"paths": ["/data"], "keep": 2}
    good = lifeboat.ok("sandbox_backup", **scheduled)["backup"]
    for file in source.iterdir():
        file.unlink()

    for night in range(4):
        result = lifeboat.ok("sandbox_backup", **scheduled)
        assert result["backup"]["shrunk_from"] == good["id"]
        assert good["path"] in result.warned
        (source / "new.md").write_text(f"night {night}")

    assert len(left := listed(lifeboat)) == 3
    assert left[-1] == good["id"]
    assert "state-shrunk" in [finding["code"] for finding in only(lifeboat.ok("sandbox_info"))["findings"]]
    lifeboat.ok("sandbox_backup", state="absent", backup_id=good["id"])
    assert lifeboat.ok("sandbox_backup", **scheduled).warned == "[]"


def test_a_restore_of_a_shrunk_backup_names_the_larger_one(lifeboat, box):
    box.sh("head -c 200000 /dev/urandom > /sandbox/blob")
    large = remember_and_save(lifeboat, box, "first")
    box.sh("rm /sandbox/blob")
    remember_and_save(lifeboat, box, "second")
    assert large["id"] in restore(lifeboat, box).warned
    restore(lifeboat, box, backup_id=large["id"])
    assert remember_and_save(lifeboat, box, "third")["shrunk_from"] is None
