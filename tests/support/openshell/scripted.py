"""The gateway's own CLI, behind a script that counts its calls and answers some of them in its place."""

import shlex

from support.standin.display import error_report

HANDOFF = (
    "code: 'The system is not in a state required for the operation's execution', message: \"sandbox is not ready\""
)
RELAY_DROPPED = "code: 'The service is currently unavailable', message: \"relay channel dropped\""
# As a reply: the CLI itself, with the call's arguments.
REAL = '"$real" "$@"'
KILL_CALLER = "kill -KILL $PPID; exit"
_UNKNOWN_FLAG = "echo 'error: unexpected argument' >&2; exit 2"


def failure(*messages):
    """Return a shell reply that fails as the CLI does."""
    return f"printf '%s\\n' {shlex.quote(error_report(*messages))} >&2; exit 1"


class Scripted:
    def __init__(self, gateway, directory):
        self.path, self._log = directory / "openshell", directory / "openshell-calls"
        self._real, self._clauses = gateway.cli, []
        self._log.touch()
        self._write()

    def on(self, words, *replies, always=False):
        """Answer successive calls with `words` by these shell replies. Later ones are real, or repeat the last."""
        numbered = [f"{number}) {reply};;" for number, reply in enumerate(replies, 1)]
        rest = f"*) {replies[-1]};;" if always else ""
        count = f"$(($(grep -cF -e {shlex.quote(words)} {self._log}) - {self.count(words)}))"
        self._clauses.insert(0, f"*{shlex.quote(words)}*) case {count} in {' '.join(numbered)} {rest} esac;;")
        self._write()

    def claim_version(self, version):
        self.on("--version", f"echo openshell {version}; exit", always=True)
        self.on(" status", f"""{REAL} | sed '/"version"/s/0\\.0\\.[0-9]*/{version}/'; exit""", always=True)

    def act_as_0_0_85(self):
        """Answer as a release that has no stop, start, workspaces or status in JSON."""
        self.claim_version("0.0.85")
        status = r"  \033[2mStatus:\033[0m \033[32mConnected\033[39m\n  \033[2mVersion:\033[0m 0.0.85\n"
        self.on(" status", f"printf '{status}'; exit", always=True)
        for words in ("status -o", "--workspace", "sandbox stop", "sandbox start"):
            self.on(words, _UNKNOWN_FLAG, always=True)

    def calls(self):
        return self._log.read_text().splitlines()

    def count(self, words):
        return sum(words in call for call in self.calls())

    def _write(self):
        clauses = "\n".join(self._clauses)
        log = f"printf '%s\\n' \"$*\" | head -n 1 >>{self._log}"
        self.path.write_text(f'#!/bin/sh\nreal={self._real}\n{log}\ncase "$*" in\n{clauses}\nesac\nexec {REAL}\n')
        self.path.chmod(0o755)
