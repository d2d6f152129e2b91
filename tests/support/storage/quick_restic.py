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


def quick_repository(parent):
    repository, salt = Repository(parent), os.urandom(64)
    repository.run("init")
    master = repository.run("cat", "masterkey").encode()
    key = hashlib.scrypt(repository.password.encode(), salt=salt, n=128, r=1, p=1, dklen=64)
    (costly,) = (repository.directory / "keys").iterdir()
    encoded = {
        name: base64.b64encode(value).decode() for name, value in (("salt", salt), ("data", _sealed(key, master)))
    }
    text = json.dumps({**json.loads(costly.read_text()), "N": 128, "r": 1, "p": 1, **encoded}).encode()
    costly.with_name(hashlib.sha256(text).hexdigest()).write_bytes(text)
    costly.unlink()
    return repository
