from datetime import date

import pytest
from ansible.errors import AnsibleFilterError
from ansible_collections.lifeboat.recovery.plugins.filter._targets import targets


def chosen(*arguments, **options):
    return [(target["user"], target["sandbox_recover"].get("name")) for target in targets(*arguments, **options)]


def test_unset_means_all_of_each_user_and_empty_means_none():
    assert chosen(None) == [(None, None)]
    assert chosen(None, users=["ann", "bo"]) == [("ann", None), ("bo", None)]
    assert chosen([]) == chosen(None, names=[]) == chosen([{"name": "a"}], names="") == []


def test_names_choose_among_the_described_sandboxes():
    described = [{"name": "a", "user": "ann"}, {"name": "b"}]
    assert chosen(described, names="c, a") == [(None, "c"), ("ann", "a")]


def test_each_module_gets_its_own_options_and_an_entry_wins():
    (target,) = targets(
        [{"name": "a", "timeout": 9, "paths": ["/p"], "image": None}], options={"timeout": 1, "lease": 5}
    )
    assert target["sandbox_backup"] == {"name": "a", "timeout": 9}
    assert target["sandbox_recreate"] == {"name": "a", "timeout": 9, "paths": ["/p"], "lease": 5}


@pytest.mark.parametrize(
    ("sandboxes", "options", "complaint"),
    [
        (["a"], {}, "use lifeboat_names"),
        ([{"paths": ["/p"]}], {}, "needs a name"),
        ({"name": "a"}, {}, "must be a list"),
        ([{"name": "a"}], {"users": ["ann", "bo"]}, "give a its"),
        (None, {"options": {"name": "a"}}, "unknown key name"),
    ],
)
def test_invalid_variables_fail_with_a_clear_message(sandboxes, options, complaint):
    with pytest.raises(AnsibleFilterError, match=complaint):
        targets(sandboxes, **options)


def test_each_kind_of_work_has_its_own_scope():
    (target,) = targets(None, ["a"], options={"backup_scope": "declared", "restore_scope": "auto"})
    assert [target[call].get("scope") for call in ("backup", "restore", "sandbox_recreate")] == [
        "declared",
        "auto",
        None,
    ]
    with pytest.raises(AnsibleFilterError, match="unknown key scope"):
        targets(None, ["a"], options={"scope": "declared"})


@pytest.mark.parametrize(
    ("variable", "own", "expected"),
    [(None, None, True), (True, False, False), ("false", True, False), ("perhaps", True, False), ("yes", None, True)],
)
def test_either_the_variable_or_the_entry_forbids_a_recreate(variable, own, expected):
    (target,) = targets([{"name": "a", "allow_recreate": own}], allow_recreate=variable)
    assert target["sandbox"]["allow_recreate"] is expected
    assert target["sandbox_recover"].get("allow_recreate", True) is expected
    assert target["sandbox_info"].get("allow_recreate", True) is expected


def test_an_entry_overrides_the_image_and_the_permission_to_rebuild():
    entries = [{"name": "a"}, {"name": "b", "image": "own", "allow_rebuild": False}]
    bare, specific = targets(entries, image="shared", allow_rebuild="true")
    assert bare["sandbox_recreate"] == {"name": "a", "image": "shared", "allow_rebuild": True}
    assert specific["sandbox_recreate"] == {"name": "b", "image": "own", "allow_rebuild": False}


@pytest.mark.parametrize(
    ("variables", "own", "expected"),
    [
        ({"lifeboat_label": "first"}, {}, {"backup_id": "first"}),
        ({"lifeboat_label": "first", "lifeboat_backup_id": "b1"}, {}, {"backup_id": "b1"}),
        ({"lifeboat_label": "first", "lifeboat_backup_id": ""}, {}, {"backup_id": "first"}),
        ({"lifeboat_backup_id": "b1"}, {"backup_id": "b2"}, {"backup_id": "b2"}),
        ({"lifeboat_before": date(2026, 1, 2)}, {}, {"before": "2026-01-02"}),
        ({"lifeboat_only": []}, {}, {"only": []}),
        ({"lifeboat_only": None, "lifeboat_restore_scope": "all"}, {}, {"scope": "all"}),
    ],
)
def test_variables_choose_the_backup_unless_the_entry_does(variables, own, expected):
    (target,) = targets([{"name": "a", **own}], backup_variables=variables)
    assert target["restore"] == {"name": "a", **expected}
