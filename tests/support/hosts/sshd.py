"""A real sshd, which lets in only the current user with a key made for the occasion."""

import contextlib
import os
import pwd
import shutil
import subprocess

from support.collection import gc_variable
from support.waiting import free_port, is_listening, wait_until

SSH_ARGS = "-F /dev/null -o UserKnownHostsFile=/dev/null -o StrictHostKeyChecking=no"


def prepare_sshd(directory, address, env):
    """Return the command that serves `address` in the foreground, and the Ansible variables that log in."""
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / key], check=True)
    settings = {
        "ListenAddress": "{}:{}".format(*address),
        "HostKey": directory / "host_key",
        "AuthorizedKeysFile": directory / "user_key.pub",
        "PidFile": "none",
        "StrictModes": "no",
        "PasswordAuthentication": "no",
        "KbdInteractiveAuthentication": "no",
        # The default costs far more CPU.
        "KexAlgorithms": "curve25519-sha256",
        "UsePAM": "yes" if os.geteuid() == 0 else "no",
        "Subsystem": "sftp internal-sftp",
        "SetEnv": " ".join(f"{name}={value}" for name, value in {"LIFEBOAT_TEST": "1", **gc_variable(), **env}.items()),
    }
    (directory / "sshd_config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", mode=0o755, exist_ok=True)
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    assert sshd, "these tests need sshd (package openssh-server)"
    return [sshd, "-D", "-E", directory / "sshd.log", "-f", directory / "sshd_config"], {
        "ansible_host": address[0],
        "ansible_port": address[1],
        "ansible_user": pwd.getpwuid(os.geteuid()).pw_name,
        "ansible_ssh_private_key_file": directory / "user_key",
        # Only root's sshd can hand out a terminal, which is what hangs up on a module.
        "ansible_ssh_use_tty": os.geteuid() == 0,
        "ansible_ssh_args": SSH_ARGS,
    }


@contextlib.contextmanager
def ssh_host(directory, env):
    """Run an sshd on loopback, and yield the Ansible variables that reach it. Its sessions get `env`."""
    port = free_port()
    command, variables = prepare_sshd(directory, ("127.0.0.1", port), env)
    with subprocess.Popen(command) as server:
        try:
            wait_until(lambda: is_listening(port), "sshd to listen")
            yield variables
        finally:
            server.terminate()
