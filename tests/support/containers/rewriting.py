"""A fault for the proxy that edits JSON on its way, so that one engine can imitate another."""

import http.client
import json
import re
import socket


def rewriting(*, request=None, reply=None, target=None):
    """Return a fault in which `request` and `reply` edit a document in place, and `target` maps the path."""

    def fault(call):
        method, path = call.head.decode().split()[:2]
        length = re.search(rb"(?i)Content-Length: (\d+)", call.head)
        body = call.early_body
        while length and len(body) < int(length[1]):
            body += call.client.recv(1 << 16)
        if request:
            request(document := json.loads(body))
            body = json.dumps(document).encode()
        engine = http.client.HTTPConnection("engine")
        with socket.socket(socket.AF_UNIX) as engine.sock:
            engine.sock.connect(call.engine_socket)
            engine.request(method, target(path) if target else path, body, {"Content-Type": "application/json"})
            answer = engine.getresponse()
            content = answer.read()
        if reply and answer.status == 200:
            reply(document := json.loads(content))
            content = json.dumps(document).encode()
        head = f"HTTP/1.1 {answer.status} X\r\nContent-Length: {len(content)}\r\nConnection: close\r\n\r\n"
        call.client.sendall(head.encode() + content)

    return fault


def speaking_only(version, asked_in):
    """Refuse calls in any other API version, as an engine does those that are too old or too new for it."""

    def fault(call):
        asked_in.add(asked := re.match(rb"\w+ /v([\d.]+)/", call.head)[1].decode())
        if asked != version:
            return call.answer(400, f"client version {asked} is not supported")
        call.head = call.head.replace(f"/v{version}/".encode(), b"/", 1)
        return call.relay()

    return fault
