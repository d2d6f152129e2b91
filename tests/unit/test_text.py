import json

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.text import one_line
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.client import Output
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.openshell.errors import error_of
from hypothesis import given, settings
from hypothesis import strategies as st

SECRET = "Zq81mXp0Lk27vBn4Rt65"


@pytest.mark.parametrize(
    "shape",
    [
        *("https://me:{}@proxy.invalid/", "Authorization: Bearer {}", "ssh-proxy --token {} --x", "API_KEY={}"),
        *('{{"password": "{}"}}', "?sig=1&signature={}&a=1", "key nvapi-{}", "sk-{}", "eyJhbGciOi.e30.{}"),
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_secrets_are_redacted(shape):
    assert SECRET not in one_line(shape.format(SECRET))


@pytest.mark.parametrize(
    "text", ["task-summary-for-the-weekly-report", f"container {'a1' * 32}", "the token /x expired"]
)
def test_ordinary_text_is_left_alone(text):
    assert one_line(text) == text


@settings(derandomize=True, database=None, deadline=None)
@given(st.binary(max_size=2000))
def test_any_bytes_become_one_valid_line(raw):
    line = one_line(raw.decode(errors="surrogateescape"))
    assert json.loads(json.dumps(line, ensure_ascii=False).encode()) == line
    assert len(line.splitlines()) <= 1
    assert "\x1b" not in line


# The first two are what OpenShell 0.0.106 printed.
@pytest.mark.parametrize(
    ("stderr", "code"),
    [
        (
            "Error:   \u00d7 code: 'The system is not in a state required for the operation's\n"
            '  │ execution\', message: "sandbox must be Ready to stop (current phase: Error)"\n',
            "sandbox-not-ready",
        ),
        (
            "Error:   \u00d7 transport error\n  ├─▶ tcp connect error\n  ╰─▶ Connection refused (os error 111)\n",
            "gateway-unreachable",
        ),
        ('Error:   \x1b[31m\u00d7\x1b[0m message: "relay channel\n  \x1b[31m│\x1b[0m dropped"\n', "sandbox-not-ready"),
        ("Error:   \u00d7 sandbox not found\n", "openshell-failed"),
        ("", "openshell-failed"),
    ],
)
def test_the_clis_errors_are_classified_however_they_wrap(stderr, code):
    failure = error_of(Output(1, "", stderr), "act")
    assert (failure.code.public_name, "│" in failure.message) == (code, False)
