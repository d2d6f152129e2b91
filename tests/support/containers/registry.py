"""A registry on loopback, with as much of the protocol as a pull needs."""

import contextlib
import hashlib
import io
import json
import tarfile
from http.server import BaseHTTPRequestHandler

from support.receiver import serving

_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


class Registry:
    def __init__(self, client):
        self._client, self.served = client, {}

    def _add(self, content, kind):
        self.served[digest := f"sha256:{hashlib.sha256(content).hexdigest()}"] = content
        return {"mediaType": kind, "size": len(content), "digest": digest}

    def publish(self, image, version):
        """Move an image from the engine to here, and return the name to pull it by."""
        with tarfile.open(fileobj=io.BytesIO(b"".join(self._client.get_image(image)))) as saved:
            (parts,) = json.load(saved.extractfile("manifest.json"))
            config, *layers = (saved.extractfile(name).read() for name in (parts["Config"], *parts["Layers"]))
        manifest = {
            "schemaVersion": 2,
            "mediaType": _MANIFEST,
            "config": self._add(config, "application/vnd.docker.container.image.v1+json"),
            "layers": [self._add(layer, "application/vnd.docker.image.rootfs.diff.tar.gzip") for layer in layers],
        }
        self.served[version] = json.dumps(manifest).encode()
        self._add(self.served[version], _MANIFEST)
        self._client.remove_image(image)
        return f"{self.repository}:{version}"


@contextlib.contextmanager
def registry(client):
    found = Registry(client)

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = b"{}" if self.path == "/v2/" else found.served.get(self.path.rpartition("/")[2])
            self.send_response(404 if content is None else 200)
            self.send_header("Content-Type", _MANIFEST if "/manifests/" in self.path else "application/octet-stream")
            self.send_header("Content-Length", str(len(content or b"")))
            self.send_header("Docker-Content-Digest", f"sha256:{hashlib.sha256(content or b'').hexdigest()}")
            self.end_headers()
            return content or b""

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with serving(Handler) as place:
        found.repository = f"{place}/notes"
        try:
            yield found
        finally:
            for image in client.images(found.repository, quiet=True):
                for container in client.containers(all=True, filters={"ancestor": image}):
                    client.remove_container(container["Id"], force=True)
                client.remove_image(image, force=True)
