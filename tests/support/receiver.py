"""A web server on loopback that stands for an alerting service and for a dead man's switch."""

import contextlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def serving(handler, address="127.0.0.1"):
    """Yield the HOST:PORT of a server that logs nothing."""
    quiet = type("Quiet", (handler,), {"log_message": lambda *_arguments: None})
    with ThreadingHTTPServer((address, 0), quiet) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        try:
            yield f"{address}:{server.server_port}"
        finally:
            server.shutdown()


class Receiver:
    def __init__(self):
        self.secret = f"hook{os.urandom(6).hex()}"
        self.alerts, self.pings, self.status = [], 0, 200

    def take(self):
        """Return the alerts that have come since the last call."""
        alerts, self.alerts = self.alerts, []
        return alerts


@contextlib.contextmanager
def receiving(address="127.0.0.1"):
    """Yield a Receiver, with the `url` for Apprise and a `ping_url`."""
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            receiver.pings += 1
            self.answer()

        def do_POST(self):
            alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if receiver.status == 200 and receiver.secret in self.path:
                receiver.alerts.append(alert)
            self.answer()

        def answer(self):
            self.send_response(receiver.status)
            self.end_headers()

    with serving(Handler, address) as place:
        receiver.url, receiver.ping_url = (f"{scheme}://{place}/{receiver.secret}" for scheme in ("json", "http"))
        yield receiver
