"""A real restic repository whose key is cheap to derive. Restic's own takes half a second at each run."""

import base64
import hashlib
import json
import os

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.poly1305 import Poly1305
from support.storage.backups import Repository


def _sealed(key, text):
    """Encrypt as restic does: AES-256 in counter mode, then Poly1305-AES."""
    nonce = os.urandom(16)
    secret = Cipher(algorithms.AES(key[:32]), modes.CTR(nonce)).encryptor().update(text)
    pad = Cipher(algorithms.AES(key[32:48]), modes.CBC(bytes(16))).encryptor().update(nonce)
    return nonce + secret + Poly1305.generate_tag(key[48:] + pad, secret)


def _base64(data):
    return base64.b64encode(data).decode()


def quick_repository(parent):
    """Write an empty repository as restic's design document describes it, which also saves the cost of `init`."""
    repository, salt, master = Repository(parent), os.urandom(64), os.urandom(64)
    for name in ("data", "index", "keys", "locks", "snapshots"):
        (repository.directory / name).mkdir(parents=True)
    config = {"version": 2, "id": os.urandom(32).hex(), "chunker_polynomial": "25b468838dcb75"}
    (repository.directory / "config").write_bytes(_sealed(master, json.dumps(config).encode()))
    parts = {"encrypt": _base64(master[:32]), "mac": {"k": _base64(master[32:48]), "r": _base64(master[48:])}}
    derived = hashlib.scrypt(repository.password.encode(), salt=salt, n=128, r=1, p=1, dklen=64)
    data = _sealed(derived, json.dumps(parts).encode())
    key = json.dumps({"kdf": "scrypt", "N": 128, "r": 1, "p": 1, "salt": _base64(salt), "data": _base64(data)}).encode()
    (repository.directory / "keys" / hashlib.sha256(key).hexdigest()).write_bytes(key)
    return repository
