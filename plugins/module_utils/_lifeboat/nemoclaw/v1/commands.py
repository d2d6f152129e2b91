"""Run `nemoclaw plan` and `nemoclaw apply`, and allow only a plan that does nothing but start agents."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.errors import Code, Failure, host_io, unknown_answer
from ...core.io import bounded
from ...core.io.memory_file import memory_file
from ...core.known_secrets import conceal, quoted
from ...core.parsing import typed
from ...core.parsing.environment_file import read_variables
from ...core.text import some_of
from ...engine.container import Container
from ...host import account, systemd
from .state_directory import StateDirectory

_SECONDS = 900
_BUSY = "holds the deployment lock"


@dataclass(frozen=True, repr=False)
class Commands:
    """The commands of one deployment. It has no repr, because the variables are credentials."""

    directory: StateDirectory
    program: Path
    variables: dict[str, str]

    @classmethod
    def of(cls, directory: StateDirectory, gateway: Container | None, environment_file: Path | None) -> Commands:
        """Find the deployment's release of NemoClaw and its credentials, or raise. This runs and writes nothing."""
        program = directory.bundle and directory.bundle / "bin/nemoclaw"
        if not (program and os.access(program, os.X_OK)):
            message = f"the release of NemoClaw that {directory.path}/providers.tfrc names is not installed"
            raise Failure(Code.APPLY_REFUSED, message, reason="no-bundle")
        given = read_variables(environment_file, "deployment_environment_file") if environment_file else {}
        variables = {name: os.environ[name] for name in directory.variable_names if name in os.environ}
        variables.update(given)
        conceal(variables.values())
        if "DOCKER_HOST" in os.environ:
            variables.setdefault("DOCKER_HOST", os.environ["DOCKER_HOST"])
        # This also sets the gateway's own switch, so another value than before would change the plan.
        if gateway is None or gateway.env_values("OPENSHELL_TELEMETRY_ENABLED") == ["false"]:
            variables.setdefault("NEMOCLAW_DISABLE_TELEMETRY", "1")
        return cls(directory, program, variables)

    def check_plan(self) -> None:
        """Raise unless an apply would do nothing but start agents again."""
        answer = self._run("plan", "planned", Code.APPLY_REFUSED)
        if risky := _risky_changes(answer, "plan", Code.APPLY_REFUSED):
            message = f"`nemoclaw apply` would do more than start agents: {some_of(risky)}"
            hint = "Read the plan, and apply it yourself if you accept it. A sandbox that it replaces loses its files."
            raise Failure(Code.APPLY_REFUSED, message, hint=hint, reason="unsafe-plan")
        if answer.get("complete") is not True:
            raise self._failure(Code.APPLY_REFUSED, f"the plan is incomplete: {quoted(str(answer.get('deferred')))}")

    def apply(self, backups: list[str]) -> None:
        """Run the apply. It plans anew and cannot be held to a plan, so raise if it has done more than start agents."""
        # A systemd service that ends would kill it.
        prefix = systemd.scope_prefix("lifeboat-nemoclaw-apply") if systemd.is_in_service() else None
        answer = self._run("apply", "succeeded", Code.APPLY_FAILED, prefix or ())
        if done := _risky_changes(answer, "apply", Code.APPLY_FAILED):
            message = f"something changed between the plan and the apply, which then did this: {some_of(done)}"
            hint = (
                f"Restore a replaced sandbox with `allow_other_identity`, from its backup among {', '.join(backups)}."
            )
            raise Failure(Code.APPLY_FAILED, message, hint=hint, reason="replaced")

    def _failure(self, code: Code, message: str) -> Failure:
        unset = [name for name in self.directory.variable_names if not self.variables.get(name)]
        if _BUSY in message:
            return Failure(Code.SANDBOX_BUSY, message)
        if not unset:
            return Failure(code, message)
        hint = f"Put {some_of(unset)} into a file on the host, and name that in `deployment_environment_file`."
        return Failure(code, message, hint=hint, reason="credentials")

    def _run(self, verb: str, success: str, code: Code, prefix: Sequence[str] = ()) -> dict[str, Any]:
        """Run a verb on the document of the last apply, so that no later edit of the user's file is applied."""
        argv = [*prefix, str(self.program), verb, "-", "-o", "json", "--progress", "off", "--non-interactive"]
        text = json.dumps(self.directory.document).encode()
        with host_io(f"run nemoclaw {verb}"), memory_file(text) as document, memory_file() as output:
            # It is never killed and can outlive this process, since an interrupted apply can lose its state.
            process = subprocess.Popen(
                [*argv, "--state-dir", str(self.directory.path)],
                stdin=document,
                stdout=output,
                stderr=subprocess.DEVNULL,
                env={**account.environment(), **self.variables},
                cwd=self.directory.path.parent,
                start_new_session=True,
            )
            try:
                status = process.wait(_SECONDS)
            except subprocess.TimeoutExpired:
                message = f"`nemoclaw {verb}` is still running after {_SECONDS} s, as process {process.pid}"
                raise Failure(Code.SANDBOX_BUSY, message, hint="Run again when it has ended.") from None
            text = os.pread(output.fileno(), bounded.OUTPUT_BYTES, 0)
        try:
            answer = typed.load(dict[str, Any], typed.parse(text), "it")
            if (status, answer["outcome"]) == (0, success):
                return answer
            problem = str(answer["error"]["message"])
        except (ValueError, LookupError, TypeError) as error:
            raise unknown_answer(
                f"`nemoclaw {verb}` exited with {status}, and its answer is not known", code
            ) from error
        raise self._failure(code, f"`nemoclaw {verb}` failed: {quoted(problem)}")


def _risky_changes(answer: dict[str, Any], verb: str, code: Code) -> list[str]:
    """Describe each change that is not the restart of an agent. A creation counts, since it leaves an empty sandbox."""
    try:
        changes = typed.load(list[dict[str, Any]], answer["changes"], "changes")
        found = [(str(each["resource"]), typed.load(list[str], each["actions"], "actions")) for each in changes]
    except (ValueError, LookupError) as error:
        raise unknown_answer(f"`nemoclaw {verb}` lists its changes in a way that is not known", code) from error
    return [
        quoted(f"{' and '.join(actions)} {resource}")
        for resource, actions in found
        if not (resource.startswith("fabric_agent.") and actions == ["update"])
    ]
