"""A real sshd on loopback, which lets in only the current user with a key made for the occasion."""

import contextlib
import os
import pwd
import shutil
import subprocess

from support.waiting import free_port, is_listening, wait_until


@contextlib.contextmanager
def ssh_host(folder, env):
    """Yields the Ansible variables that reach it. Its sessions get `env`."""
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    port = free_port()
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": folder / "host_key",
        "AuthorizedKeysFile": folder / "user_key.pub",
        "PidFile": "none",
        "StrictModes": "no",
        "PasswordAuthentication": "no",
        "KbdInteractiveAuthentication": "no",
        "UsePAM": "yes" if os.geteuid() == 0 else "no",
        "Subsystem": "sftp internal-sftp",
        "SetEnv": " ".join(f"{name}={value}" for name, value in {"LIFEBOAT_TEST": "1", **env}.items()),
    }
    (folder / "sshd_config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", mode=0o755, exist_ok=True)
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    assert sshd, "these tests need sshd (package openssh-server)"
    with subprocess.Popen([sshd, "-D", "-E", folder / "sshd.log", "-f", folder / "sshd_config"]) as server:
        try:
            wait_until(lambda: is_listening(port), "sshd to listen")
            yield {
                "ansible_host": "127.0.0.1",
                "ansible_port": port,
                "ansible_user": pwd.getpwuid(os.geteuid()).pw_name,
                "ansible_ssh_private_key_file": folder / "user_key",
                # Only root's sshd can hand out a terminal, which is what hangs up on a module.
                "ansible_ssh_use_tty": os.geteuid() == 0,
                "ansible_ssh_args": "-F /dev/null -o UserKnownHostsFile=/dev/null -o StrictHostKeyChecking=no",
            }
        finally:
            server.terminate()
