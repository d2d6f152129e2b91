"""Give an environment of `ansible-test sanity` its pip, from the package index that is configured.

ansible-test would download a script for that from a server of Ansible's, which a mirror of packages does not have.
"""

import subprocess
import sys


def main() -> None:
    pins = [argument for argument in sys.argv[1:] if "==" in argument]
    subprocess.run([sys.executable, "-m", "ensurepip"], check=True)
    subprocess.run([sys.executable, "-m", "pip", "install", "--disable-pip-version-check", *pins], check=True)


if __name__ == "__main__":
    main()
