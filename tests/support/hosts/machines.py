"""Builds a machine of tests/samples/machines as a tree, and runs modules in a mount namespace where it is the host."""

import os
import shlex
import stat
import sys
from pathlib import Path

import yaml
from support.preloads import machine_mounts
from support.privileges import require_root

SAMPLES = Path(__file__).parents[2] / "samples/machines"
# It answers whichever fields are asked for, in that order, and refuses one that it does not have.
_NVIDIA_SMI = """#!/bin/sh
echo "$*" >> {log}
{instead}
test "$2" = --format=csv,noheader,nounits || exit 2
case $1 in --query-gpu=*) table={gpus};; --query-compute-apps=*) table={processes};; *) exit 2;; esac
awk -F '\\t' -v asked="${{1#*=}}" '
  NR == 1 {{ for (i = 1; i <= NF; i++) column[$i] = i; count = split(asked, fields, ","); next }}
  {{ for (i = 1; i <= count; i++) {{
       if (!(fields[i] in column)) exit 2
       printf "%s%s", $(column[fields[i]]), i < count ? ", " : "\\n" }} }}' "$table"
"""


class Machine:
    def __init__(self, sample, directory):
        require_root("device nodes and mount namespaces")
        described = yaml.safe_load((SAMPLES / f"{sample}.yml").read_text())
        self.root, self._log = directory / "root", directory / "nvidia-smi.log"
        self._tables = {name: directory / f"{name}.tsv" for name in ("gpus", "processes")}
        for top in ("sys", "dev", "etc", "usr", "proc/driver"):
            (self.root / top).mkdir(parents=True)
        for path, text in described["files"].items():
            self.write(path, text)
        for path, numbers in {"/dev/null": (1, 3), "/dev/urandom": (1, 9), **described["nodes"]}.items():
            self.make_node(path, *numbers)
        self._log.touch()
        self.program, self.gpus = described["nvidia-smi"]["path"], described["nvidia-smi"]["gpus"]
        self.answer()

    def __truediv__(self, path):
        return self.root / path.lstrip("/")

    def write(self, path, text):
        (self / path).parent.mkdir(parents=True, exist_ok=True)
        (self / path).write_text(text)
        (self / path).chmod(0o755)

    def edit(self, path, old, new):
        text = (self / path).read_text()
        assert old in text
        self.write(path, text.replace(old, new))

    def make_node(self, path, major, minor):
        (self / path).unlink(missing_ok=True)
        os.mknod(self / path, stat.S_IFCHR | 0o666, os.makedev(major, minor))

    def answer(self, instead="", processes=()):
        """Have nvidia-smi show `gpus` as they are now, or run a line of shell first."""
        for name, rows in (("gpus", self.gpus), ("processes", list(processes))):
            lines = [*rows[:1], *(row.values() for row in rows)]
            self._tables[name].write_text("".join("\t".join(map(str, line)) + "\n" for line in lines))
        files = {name: shlex.quote(str(file)) for name, file in {"log": self._log, **self._tables}.items()}
        self.write(self.program, _NVIDIA_SMI.format(instead=instead, **files))

    @property
    def questions(self):
        return self._log.read_text().splitlines()

    def host(self, lifeboat):
        lifeboat.preload = [machine_mounts.__name__, str(self.root)]
        return self

    def interpreter(self):
        """Return a Python for playbooks, which sees this machine."""
        script = self.root.with_name("python")
        command = shlex.join([sys.executable, "-I", machine_mounts.__file__, str(self.root)])
        script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        script.chmod(0o755)
        return script
