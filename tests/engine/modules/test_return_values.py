"""What the modules really return, against what their RETURN blocks say."""

import importlib

import yaml
from support.scenes import AT_ONCE

TYPES = {"str": str, "int": int, "float": (int, float), "bool": bool, "list": list, "dict": dict}
ANSIBLES_OWN = {"changed", "failed", "msg", "warnings", "diff", "exception"}


def documented(module):
    source = importlib.import_module(f"ansible_collections.lifeboat.recovery.plugins.modules.{module}")
    return yaml.safe_load(source.RETURN)


def disagreements(returned, entries, prefix=""):
    for name, value in returned.items():
        if (entry := entries.get(name)) is None:
            yield f"{prefix}{name} is not documented"
        elif value is not None and not isinstance(value, TYPES[entry["type"]]):
            yield f"{prefix}{name} is not a {entry['type']}"
        elif value and "contains" in entry:
            for item in value if entry["type"] == "list" else [value]:
                yield from disagreements(item, entry["contains"], f"{prefix}{name}.")


def check(module, result):
    entries = documented(module)
    if module == "sandbox_backup_info":
        entries["backups"]["contains"].update(documented("sandbox_backup")["backup"]["contains"])
    due = ("always", "failure" if result.get("failed") else "success")
    missing = [name for name, entry in entries.items() if entry["returned"] in due and name not in result]
    odd = list(disagreements({name: result[name] for name in result.keys() - ANSIBLES_OWN}, entries))
    assert missing == [], module
    assert odd == [], module
    return result


def test_results_are_as_documented(lifeboat, box, tmp_path):
    def call(module, **options):
        check(module, lifeboat.fails("invalid-input", module, **options, timeout=0))
        return check(module, lifeboat.ok(module, **options))

    old_id = box.run()
    box.sh("echo one > /sandbox/note")
    call("sandbox_backup")
    call("sandbox_backup_info", verify=True)
    call("sandbox_drill")
    call("sandbox_export", dest=tmp_path / "export.tar.gz")
    call("sandbox_forward")
    box.sh("echo two > /sandbox/note")
    call("sandbox_restore", container_id=old_id, health=AT_ONCE)
    step = call("sandbox_recreate", container_id=old_id, state="prepared", health=AT_ONCE)["transaction"]
    call("sandbox_backup", transaction_id=step["id"])
    step = call("sandbox_recreate", container_id=old_id, transaction_id=step["id"], state="staged")["transaction"]
    call("sandbox_restore", container_id=step["new_id"], transaction_id=step["id"])
    call("sandbox_recreate", container_id=old_id, transaction_id=step["id"])
    call("sandbox_info")
    call("sandbox_recover", health=AT_ONCE)
    call("sandbox", state="stopped")
