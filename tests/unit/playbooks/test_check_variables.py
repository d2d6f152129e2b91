import re

import pytest
from ansible_collections.lifeboat.recovery.plugins.filter._targets import _BACKUP_VARIABLES
from ansible_collections.lifeboat.recovery.plugins.plugin_utils._fleet import check_variables
from support.collection import CHECKOUT


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("lifeboat_name", "did you mean lifeboat_names"),
        ("lifeboat_user", "did you mean lifeboat_users"),
        ("lifeboat_befor", "did you mean lifeboat_before"),
        ("lifeboat_imgae", "did you mean lifeboat_image"),
        ("lifeboat_scope", "`recreate_scope` go in lifeboat_options"),
        ("lifeboat_timeout", "`timeout` goes in lifeboat_options"),
    ],
)
def test_a_misspelt_variable_is_refused_with_the_right_one(given, said):
    with pytest.raises(ValueError, match=said):
        check_variables.check(["ansible_user", given])


def test_known_variables_and_the_users_own_are_accepted():
    text = "".join(file.read_text() for file in CHECKOUT.glob("playbooks/**/*.yml"))
    read = set(re.findall(r"\b(lifeboat_\w+)(?: \| default|' in given)", text))
    read.update(variable for variable, _key in _BACKUP_VARIABLES)
    assert len(read) > 20
    check_variables.check([*read, "lifeboat_site_code", "lifeboat_report_run_0123456789ab"])
