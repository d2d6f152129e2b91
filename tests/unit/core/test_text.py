"""Redaction of secrets in messages, and the classification of OpenShell's wrapped errors."""

import json
import subprocess
import sys

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core import known_secrets
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.text import may_hold_credential, one_line
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.client import Output
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.openshell.errors import error_of
from hypothesis import given, settings
from hypothesis import strategies as st
from support.collection import COLLECTIONS
from support.hosts.eavesdropper import Secrets
from support.standin.display import error_report

SECRET = Secrets()("any")


@pytest.mark.parametrize(
    "template",
    [
        *("https://me:{}@proxy.invalid/", "Authorization: Bearer {}", "ssh-proxy --token {} --x", "API_KEY={}"),
        *('{{"password": "{}"}}', "?sig=1&signature={}&a=1", "key nvapi-{}", "sk-{}", "eyJhbGciOi.e30.{}"),
        *("https://hook.invalid/a?x={}", "password: {}", "the token {} is bad", "{{'apiKey': '{}'}}", "DB_PASS={}"),
        *("Cookie: a=b; c={}", "Authorization: Token {}", "Bearer\n{}", "--access-token {}", "my-key-ghp_{}"),
        *("hf_{}", "xoxb-{}", "lsv2_pt_{}", "github_pat_{}", "/bot123456789:{}abcde/", "A" * 24 + ".abcdef.{}"),
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_secrets_are_redacted(template):
    assert SECRET not in one_line(template.format(SECRET))


@pytest.mark.parametrize(
    "text",
    [
        "task-summary-for-the-weekly-report",
        f"container {'a1' * 32}",
        "the token /x/1/sandbox.jwt expired",
        "cookie: it was rolled back",
        "my-pypi-mirror-server",
    ],
)
def test_ordinary_text_is_not_redacted(text):
    assert one_line(text) == text


@pytest.mark.parametrize(
    "template", ["nvapi-{}", "sk-ant-api03-{0}{0}{0}{0}", "https://me:{}@a.invalid/", "Bearer {0}{0}{0}", "{}"]
)
def test_a_secret_is_redacted_wherever_the_cli_wraps_it(template, monkeypatch):
    secret = Secrets()
    monkeypatch.setattr(known_secrets, "_known", set())
    if template == "{}":
        known_secrets.conceal([f"two words {secret('it')}"])
    for indent in range(75):
        stderr = error_report(f"{'x' * indent} {template.format(secret('it'))} and more")
        assert not secret.found_in(error_of(Output(1, "", stderr), "act").message), stderr


@pytest.mark.parametrize(
    "url", ["/health?ready=1", "http://" + "a1" * 16 + ".elb.invalid:3128", "/api/v1/healthcheckendpointforus"]
)
def test_an_ordinary_url_holds_no_credential(url):
    assert not may_hold_credential(url)


@pytest.mark.sweep
@pytest.mark.parametrize("start", ["://", "token", "bearer", "cookie: ", "-----BEGIN PRIVATE KEY-----"])
def test_no_long_word_takes_quadratic_time_to_redact(start):
    assert is_redacted_in_time(*(f"{start!r} + {unit!r} * 250_000" for unit in "a1 -/:A"))


@pytest.mark.parametrize(
    "unit",
    [
        "eyJ-",
        *(
            pytest.param(unit, marks=pytest.mark.sweep)
            for unit in ("://", "://a/", "token ", "token:", "--a-", "-----BEGIN ", "\x1b[", "a.", "sk-")
        ),
    ],
)
def test_no_repetition_takes_quadratic_time_to_redact(unit):
    assert is_redacted_in_time(f"{unit!r} * 200_000")


def is_redacted_in_time(*expressions):
    """Redact in a process with a CPU limit. A quadratic pattern would need minutes, and be killed long before."""
    program = (
        f"from {known_secrets.__package__} import known_secrets, text\nfor sample in [{', '.join(expressions)}]:\n"
    )
    program += "    known_secrets.conceal([sample]); text.may_hold_credential(text.without_colour(sample))"
    return subprocess.call(["prlimit", "--cpu=20", sys.executable, "-c", program], cwd=COLLECTIONS) == 0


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
        ("Error:   \u00d7 sandbox must be Ready, Completed,\n  │ Suspended, Error, or in an", "sandbox-not-ready"),
        ("Error:   \u00d7 sandbox not found\n", "openshell-failed"),
        ("", "openshell-failed"),
    ],
)
def test_the_clis_errors_are_classified_however_they_wrap(stderr, code):
    failure = error_of(Output(1, "", stderr), "act")
    assert failure.code.public_name == code
    assert "│" not in failure.message
