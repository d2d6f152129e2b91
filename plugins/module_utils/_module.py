"""The one adapter between AnsibleModule and the package. Private: it can change in any release."""

from __future__ import annotations

import gc
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from . import _bytecode
from ._lifeboat.core.call_result import CallResult
from ._lifeboat.core.errors import Code, Failure
from ._lifeboat.core.known_secrets import quoted
from ._lifeboat.core.text import REDACTED, may_hold_credential, printable, redact
from ._lifeboat.engine.connection import require_sdk
from ._lifeboat.host.account import shed_inherited_home
from ._lifeboat.host.worker import run_detached
from ._lifeboat.sandbox.options import Options
from ._specs import CONNECTION, Spec

Operation = Callable[[Options, CallResult, dict[str, Any]], None]

# Later tasks and people act on these, so they must stay exact even if they look like a token.
_EXACT = frozenset({"name", "sandbox", "gateway", "user", "label", "id", "transaction_id", "path", "store", "commands"})


class _Module(AnsibleModule):  # type: ignore[misc]
    def log(self, msg: str, log_args: dict[str, Any] | None = None) -> None:
        """Ansible sends every call's options to syslog or journald through here."""
        if log_args:
            log_args = {name: str(value) for name, value in _options_to_show(self.params).items()}
            msg = "Invoked with " + " ".join(f"{name}={value}" for name, value in log_args.items())
        super().log(printable(redact(msg)), log_args)

    def exit_json(self, **result: Any) -> None:
        super().exit_json(**result, invocation={"module_args": _options_to_show(self.params)})

    def fail_json(self, msg: str, **result: Any) -> None:
        """Ansible's own check of the options fails through here too, and gets the same shape of result."""
        defaults = {"changed": False, "actions": [], "error": Failure(Code.INVALID_INPUT, msg).describe()}
        defaults["invocation"] = {"module_args": _options_to_show(self.params)}
        super().fail_json(msg=redact(msg), **{**defaults, **result})


def _options_to_show(value: Any, key: str = "") -> Any:
    if isinstance(value, Mapping):
        return {name: _options_to_show(item, str(name)) for name, item in value.items()}
    if isinstance(value, list) and key in ("command", "restart_command"):
        # Any argument can be a password.
        return [*_options_to_show(value[:1]), *[REDACTED] * len(value[1:])]
    if isinstance(value, list):
        return [_options_to_show(item, key) for item in value]
    if not isinstance(value, str):
        return value
    labelled = f"{key}={value}"
    is_secret = redact(labelled) != labelled or (key in ("path", "url", "docker_host") and may_hold_credential(value))
    return REDACTED if is_secret else printable(value)


def _spare_the_allocators() -> None:
    # Collecting as often as Python does would go over the imports and every index again and again.
    gc.freeze()
    gc.set_threshold(20_000)
    # glibc keeps twice the largest block that was freed. With less, each block of a stream comes from the kernel anew.
    bytes(12 << 20)


def run_module(operation: Operation, spec: Spec, *, read_only: bool = False, **rules: Any) -> None:
    _spare_the_allocators()
    module = _Module(argument_spec={**CONNECTION, **spec}, supports_check_mode=True, **rules)
    report = CallResult(check_mode=module.check_mode)

    def work() -> dict[str, Any]:
        try:
            require_sdk()
            shed_inherited_home()
            operation(Options.from_params(module.params), report, module.params)
        except Exception as error:
            failure = Failure.of(error)
            return _result(report, failure.for_sandbox(name) if (name := module.params["name"]) else failure)
        if report.took_a_lock:
            _bytecode.keep()
        return _result(report, None)

    try:
        result = work() if read_only or module.check_mode else run_detached(work)
    except Failure as failure:
        # The worker died, and nobody can say that it changed nothing.
        result = {**_result(report, failure), "changed": True}
    for warning in result.pop("warnings"):
        module.warn(warning)
    if not module._diff or not result["diff"]:
        del result["diff"]
    if "error" in result:
        module.fail_json(**result)
    module.exit_json(**result)


def _result(report: CallResult, failure: Failure | None) -> dict[str, Any]:
    result = {**report.results, "changed": bool(report.actions), "actions": report.actions}
    result.update(warnings=report.warnings, diff=report.diffs)
    if failure:
        result.update(msg=failure.message, error=failure.describe())
        if failure.code is Code.INTERNAL_ERROR:
            result["exception"] = quoted("".join(traceback.format_exception(Failure, failure, failure.__traceback__)))
    return dict(_fit_to_show(result))


def _fit_to_show(value: Any, key: str = "", exact_keys: frozenset[str] = _EXACT) -> Any:
    """Redact a result and make it printable. A file's name, too, can hold a token, or bytes that are not UTF-8."""
    if key == "left_out":
        # Its paths are the names of the sandbox's own files.
        exact_keys = frozenset()
    if isinstance(value, dict):
        return {_fit_to_show(name): _fit_to_show(item, name, exact_keys) for name, item in value.items()}
    if isinstance(value, list):
        return [_fit_to_show(item, key, exact_keys) for item in value]
    return printable(value if key in exact_keys else redact(value)) if isinstance(value, str) else value
