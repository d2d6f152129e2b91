"""Wrap the Docker SDK: find the engine, send requests to it, and translate its errors."""

from __future__ import annotations

import http.client
import importlib
import io
import json
import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from ..core import private_packages
from ..core.errors import Code, Failure
from ..core.known_secrets import quoted
from ..core.memo import cached_property
from . import replies

try:
    with private_packages.on_path():
        import docker
        import requests
        import urllib3
except ImportError as error:
    _IMPORT_ERROR: str | None = str(error)
else:
    _IMPORT_ERROR = None

_DEFAULT_ENDPOINT = "unix:///var/run/docker.sock"
_CREDENTIALS = struct.Struct("3i")


def require_sdk() -> None:
    """Raise if the Docker SDK for Python is not installed."""
    if _IMPORT_ERROR:
        message = f"the Docker SDK for Python is not installed for {sys.executable} ({_IMPORT_ERROR})"
        raise Failure(
            Code.SDK_MISSING, f"{message}; run the playbook lifeboat.recovery.host, or install python3-docker"
        )


def find_endpoint(docker_host: str | None) -> str:
    """Return the engine's socket, from the option, DOCKER_HOST or the Docker context. Raise if it is not local."""
    endpoint = docker_host or os.environ.get("DOCKER_HOST") or _context_endpoint() or _DEFAULT_ENDPOINT
    if not endpoint.startswith("unix://"):
        # Bind sources, ports, locks and the journal are all checked on the host that runs the module.
        raise Failure(
            Code.INVALID_INPUT,
            f"the engine must be on a local unix:// socket, not {endpoint}",
            hint="Run the task on the engine's own host, and set `docker_host` to its socket.",
        )
    return endpoint.rstrip("/")


def _context_endpoint() -> str | None:
    with suppress(docker.errors.DockerException, OSError, ValueError):
        context = docker.ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))
        if context and context.Name != "default":
            return str(context.Host).replace("http+unix://", "unix://")
    return None


NAME_IN_USE, NAME_TOO_LONG, INVALID_ENTRY = "name-in-use", "file-name-too-long", "invalid-entry-name"
NO_SUCH_FILE, NOT_A_DIRECTORY, FILE_EXISTS = "no-such-file", "not-a-directory", "file-exists"
# Values of `Failure.reason`. The engine has no error codes, so its wording is matched here and nowhere else.
_REASONS = {
    "already in use": NAME_IN_USE,
    "file name too long": NAME_TOO_LONG,
    "invalid entry name": INVALID_ENTRY,
    "not a directory": NOT_A_DIRECTORY,
    "no such file or directory": NO_SUCH_FILE,
    "file exists": FILE_EXISTS,
}


@contextmanager
def translated(doing: str) -> Iterator[None]:
    """Turn an error of the SDK or the socket into a `Failure` that begins with "cannot DOING"."""
    try:
        yield
    except docker.errors.APIError as error:
        explanation = str(error.explanation or error)
        reason = next((reason for words, reason in _REASONS.items() if words in explanation), "")
        raise Failure(_code_of_reply(error), f"cannot {doing}: {quoted(explanation)}", reason=reason) from error
    except (json.JSONDecodeError, RecursionError) as error:
        raise Failure(Code.ENGINE_UNREACHABLE, f"cannot {doing}: the reply is not JSON") from error
    except (docker.errors.DockerException, urllib3.exceptions.HTTPError, http.client.HTTPException, OSError) as error:
        cause = _root_cause(error)
        code = Code.ENGINE_PERMISSION_DENIED if isinstance(cause, PermissionError) else Code.ENGINE_UNREACHABLE
        raise Failure(code, f"cannot {doing}: {quoted(str(cause))}") from error


def _code_of_reply(error: docker.errors.APIError) -> Code:
    if error.status_code in (502, 503, 504):
        return Code.ENGINE_UNREACHABLE
    if error.status_code in (401, 403):
        return Code.ENGINE_PERMISSION_DENIED
    return Code.NO_SPACE if "no space left on device" in str(error.explanation) else Code.ENGINE_REFUSED


def _root_cause(error: BaseException) -> BaseException:
    """Return the innermost cause of an error, stopping short of any earlier `Failure`."""
    while deeper := error.__cause__ or error.__context__:
        if isinstance(deeper, Failure):
            break
        error = deeper
    return error


class _Body(io.RawIOBase):
    """A streamed reply whose read errors are translated."""

    def __init__(self, response: requests.Response, doing: str) -> None:
        self._response = response
        self._doing = doing

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with translated(self._doing):
            reply = getattr(self._response.raw, "_fp", None)
            if isinstance(reply, http.client.HTTPResponse) and reply.chunked:
                # urllib3 would copy every byte of an archive again.
                return reply.readinto(buffer)
            block = self._response.raw.read(len(buffer))
        buffer[: len(block)] = block
        return len(block)

    def close(self) -> None:
        self._response.close()
        super().close()


def _allow_streamed_uploads() -> None:
    """Patch the socket class of SDK 5 and 6.0, which lacks the method that requests 2.29 and later stream through."""

    def request_chunked(self: http.client.HTTPConnection, method: str, url: str, **message: Any) -> None:
        self.request(method, url, encode_chunked=True, **message)

    socket_class: Any = importlib.import_module("docker.transport.unixconn").UnixHTTPConnection
    if not issubclass(socket_class, urllib3.connection.HTTPConnection):
        socket_class.request_chunked = request_chunked


def _allow_newer_requests() -> None:
    """Patch the adapter of SDK 7.0 and older, which lacks the method that requests 2.32 and later connect through."""

    def connect(self: Any, request: Any, verify: Any, proxies: Any = None, cert: Any = None) -> Any:
        return self.get_connection(request.url, proxies)

    adapter: Any = importlib.import_module("docker.transport.unixconn").UnixHTTPAdapter
    name = "get_connection_with_tls_context"
    if getattr(adapter, name, None) is getattr(requests.adapters.HTTPAdapter, name, NotImplemented):
        setattr(adapter, name, connect)


def _client(endpoint: str, timeout: int, api_version: str) -> docker.APIClient:
    class Client(docker.APIClient):
        def send(self, request: Any, **options: Any) -> requests.Response:
            """Send any request, the SDK's own too, and limit the size of every reply but a successful stream."""
            response = super().send(request, **{**options, "stream": True})
            if options.get("stream") and response.ok:
                return response
            path = urlsplit(request.url).path
            with response:
                content = b"".join(replies.read_within_limit(path, response.iter_content(1 << 20)))
            replies.register_secrets(path, request.body, content)
            # Where requests keeps a body that it has read.
            response._content = content
            return response

    try:
        return Client(base_url=endpoint, version=api_version, timeout=timeout)
    except docker.errors.DockerException as error:
        # The SDK wraps whatever goes wrong while it asks for the version.
        if isinstance(error.__context__, Failure) and error.__context__.code is Code.LIMIT_EXCEEDED:
            raise error.__context__ from None
        raise


class Connection:
    """An HTTP connection to the engine's socket, opened at its first use."""

    def __init__(self, endpoint: str, stall_timeout: float, api_version: str = "auto") -> None:
        self.endpoint = endpoint
        self.stall_timeout = stall_timeout
        self._api_version = api_version

    @cached_property
    def api(self) -> docker.APIClient:
        """Return the SDK's client. Unless the API version was given, the first use asks the engine for it."""
        _allow_streamed_uploads()
        _allow_newer_requests()
        with translated(f"reach the engine at {self.endpoint}"):
            api = _client(self.endpoint, int(self.stall_timeout), self._api_version)
        api.trust_env = False
        # Otherwise the engine compresses archives, which only costs time on a local socket.
        api.headers["Accept-Encoding"] = "identity"
        return api

    def request(self, method: str, path: str, *, seconds: float | None = None, **options: Any) -> requests.Response:
        """Send a request directly, where the SDK's method hard-codes or disables the timeout, or drops fields."""
        url = f"{self.api.base_url}/v{self.api.api_version}{path}"
        response = self.api.request(method, url, timeout=seconds or self.stall_timeout, **options)
        if not response.ok:
            try:
                explanation = response.json()["message"]
            except (ValueError, KeyError, TypeError, RecursionError):
                explanation = response.content.decode(errors="replace") or response.reason
            kind = docker.errors.NotFound if response.status_code == 404 else docker.errors.APIError
            raise kind(explanation, response=response, explanation=explanation)
        return response

    def server_pid(self) -> int:
        """Return the ID of the process that answers, or 0 if this one cannot see it. The listener may be systemd."""
        with translated(f"reach the engine at {self.endpoint}"), socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(self.stall_timeout)
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            probe.connect(self.endpoint.removeprefix("unix://"))
            probe.sendall(b"GET /_ping HTTP/1.0\r\n\r\n")
            senders = probe.recvmsg(4096, socket.CMSG_SPACE(_CREDENTIALS.size))[1]
        return next((int(_CREDENTIALS.unpack(data)[0]) for _level, _kind, data in senders), 0)

    @contextmanager
    def unless_missing(self, doing: str) -> Iterator[None]:
        """Ignore the engine's 404, and translate any other error. Nothing else counts as absent."""
        with translated(doing), suppress(docker.errors.NotFound):
            yield

    @staticmethod
    def body(response: requests.Response, doing: str, buffer_size: int) -> io.BufferedReader:
        """Return the body of a streamed reply as a file."""
        return io.BufferedReader(_Body(response, doing), buffer_size)
