"""The one adapter between AnsibleModule and the package. Private: it can change in any release.

Each module imports this file first, and by its full name. First, so that `_bytecode` loads the rest of the package.
By its full name, because Mitogen takes a module with only relative imports for a script that needs no module_utils.
"""

from __future__ import annotations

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
from ._lifeboat.host.account import unset_inherited_home
from ._lifeboat.host.machine import require_linux
from ._lifeboat.host.worker import run_detached
from ._lifeboat.sandbox.options import Options
from ._specs import CONNECTION, Spec

Operation = Callable[[Options, CallResult, dict[str, Any]], None]

# Later tasks and people act on these, so they must stay exact even if they look like a token.
_NEVER_REDACTED = frozenset(
    {
        "name",
        "sandbox",
        "gateway",
        "user",
        "label",
        "id",
        "transaction_id",
        "path",
        "store",
        "commands",
        "names",
        "copy",
        "file",
    }
)


class _Module(AnsibleModule):  # type: ignore[misc]
    """An AnsibleModule that redacts its options, in the system log and in the result."""

    _is_initialized = False
    _task_no_log = False

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._is_initialized = True

    @property
    def no_log(self) -> bool:
        """Return True during construction, which is when Ansible would log the options unredacted.

        Passing `no_log=True` to the constructor would not do: Ansible replaces it with the task's own setting.
        """
        return self._task_no_log or not self._is_initialized

    @no_log.setter
    def no_log(self, value: bool) -> None:
        self._task_no_log = value

    def log_options(self) -> None:
        """Send the redacted options to syslog or journald, in the form that Ansible uses."""
        fields = {name: str(value) for name, value in _options_to_show(self.params).items()}
        line = " ".join(f"{name}={value}" for name, value in fields.items())
        self.log(printable(redact(f"Invoked with {line}")), fields)

    def exit_json(self, **result: Any) -> None:
        super().exit_json(**result, invocation={"module_args": _options_to_show(self.params)})

    def fail_json(self, msg: str, **result: Any) -> None:
        """Fail with the collection's usual keys, also when Ansible's own validation of the options calls this."""
        defaults = {"changed": False, "actions": [], "error": Failure(Code.INVALID_INPUT, msg).describe()}
        defaults["invocation"] = {"module_args": _options_to_show(self.params)}
        super().fail_json(msg=redact(msg), **{**defaults, **result})


def _options_to_show(value: Any, key: str = "") -> Any:
    """Return the options with every value that may be a secret redacted."""
    if isinstance(value, Mapping):
        return {name: _options_to_show(item, str(name)) for name, item in value.items()}
    if isinstance(value, list) and key in ("command", "restart_command", "before_backup", "after_backup"):
        # Any argument can be a password.
        return [*_options_to_show(value[:1]), *[REDACTED] * len(value[1:])]
    if isinstance(value, list):
        return [_options_to_show(item, key) for item in value]
    if not isinstance(value, str):
        return value
    labelled = f"{key}={value}"
    is_secret = redact(labelled) != labelled or (key in ("path", "url", "docker_host") and may_hold_credential(value))
    return REDACTED if is_secret else printable(value)


def run_module(
    operation: Operation,
    spec: Spec,
    *,
    read_only: bool = False,
    needs_sdk: bool = True,
    writes_anyway: Callable[[dict[str, Any]], bool] = lambda _params: False,
    **rules: Any,
) -> None:
    """Validate the options against `spec` and `rules`, run the operation, and exit with its result.

    An operation that changes things runs in a detached worker, which outlives a dropped connection. A `read_only` one
    runs in this process, and leaves no bytecode on the host unless `writes_anyway` is true for its options.
    """
    module = _Module(argument_spec={**CONNECTION, **spec}, supports_check_mode=True, **rules)
    module.log_options()
    may_write = not module.check_mode and (not read_only or writes_anyway(module.params))
    report = CallResult(check_mode=module.check_mode)

    def work() -> dict[str, Any]:
        try:
            if needs_sdk:
                require_sdk()
            unset_inherited_home()
            operation(Options.from_params(module.params), report, module.params)
        except Exception as error:
            failure = Failure.of(error)
            name = module.params["name"]
            return _result(report, failure.for_sandbox(name) if name else failure)
        if may_write:
            _bytecode.save_cache()
        return _result(report, None)

    try:
        require_linux()
    except Failure as failure:
        module.fail_json(msg=failure.message, error=failure.describe(), changed=False, actions=[])
    try:
        result = work() if read_only or module.check_mode else run_detached(work)
    except Failure as failure:
        # The worker died, and may have changed something first.
        result = {**_result(report, failure), "changed": True}
    for warning in result.pop("warnings"):
        module.warn(warning)
    if not module._diff or not result["diff"]:
        del result["diff"]
    if "error" in result:
        module.fail_json(**result)
    module.exit_json(**result)


def _result(report: CallResult, failure: Failure | None) -> dict[str, Any]:
    """Return the module's result, redacted."""
    result = {**report.results, "changed": bool(report.actions), "actions": report.actions}
    result.update(warnings=report.warnings, diff=report.diffs)
    if failure:
        result.update(msg=failure.message, error=failure.describe())
        if failure.code is Code.INTERNAL_ERROR:
            result["exception"] = quoted("".join(traceback.format_exception(Failure, failure, failure.__traceback__)))
    return dict(_redact_result(result))


def _redact_result(value: Any, key: str = "", exact_keys: frozenset[str] = _NEVER_REDACTED) -> Any:
    """Redact a result and make it printable. A file's name, too, can hold a token, or bytes that are not UTF-8."""
    if key == "left_out":
        # Its paths are the names of the sandbox's own files.
        exact_keys = frozenset()
    if isinstance(value, dict):
        return {_redact_result(name): _redact_result(item, name, exact_keys) for name, item in value.items()}
    if isinstance(value, list):
        return [_redact_result(item, key, exact_keys) for item in value]
    return printable(value if key in exact_keys else redact(value)) if isinstance(value, str) else value
