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
def test_mistakes_are_named(sandboxes, options, complaint):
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
