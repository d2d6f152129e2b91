"""Each owner's watch knows of that owner's sandboxes, and of no other's."""

from ansible_collections.lifeboat.recovery.plugins.filter._targets import targets
from ansible_collections.lifeboat.recovery.plugins.filter._watch_owners import watch_owners


def variables_by_owner(sandboxes=None, users=None, options=None):
    owners = watch_owners(targets(sandboxes, None, users, options), targets(None, None, users), {})
    return {owner["user"]: owner["variables"] for owner in owners}


def test_named_sandboxes_go_to_their_owners_with_the_shared_options():
    named = [{"name": "a", "user": "alice"}, {"name": "c", "user": "carol", "timeout": 9}]
    found = variables_by_owner(named, ["alice", "bob"], {"timeout": 5})
    assert {user: (own["lifeboat_sandboxes"], own["lifeboat_metrics_file"]) for user, own in found.items()} == {
        "alice": ([{"name": "a", "timeout": 5}], "lifeboat-alice.prom"),
        "bob": ([], "lifeboat-bob.prom"),
        "carol": ([{"name": "c", "timeout": 9}], "lifeboat-carol.prom"),
    }


def test_the_connecting_user_is_an_owner_only_if_no_other_is_named():
    discovering = {"lifeboat_sandboxes": None, "lifeboat_options": {"timeout": 5}}
    assert variables_by_owner(options={"timeout": 5}) == {None: discovering}
    assert variables_by_owner(users=["alice"], options={"timeout": 5}) == {"alice": discovering}
    assert list(variables_by_owner([{"name": "a", "user": "alice"}])) == ["alice"]
    assert list(variables_by_owner([])) == [None]


def test_with_labels_another_users_entry_is_not_chosen():
    chosen = targets([{"name": "helpdesk", "user": "alice"}], project="shop")
    assert [owner["user"] for owner in watch_owners(chosen, targets(None), {})] == [None]
