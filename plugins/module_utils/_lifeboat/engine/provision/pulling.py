"""Pull an image, with the credentials of this user's `docker login`."""

from __future__ import annotations

from ...core.errors import Code, Failure
from ...core.known_secrets import quoted
from ..client import Engine
from ..connection import translated


def pull(engine: Engine, reference: str) -> None:
    """Pull an image by its tag or digest, or raise."""
    hint = "Check the image's name, and `docker login` as this user on the host."
    try:
        with translated(f"pull {reference}"):
            # The engine reports a failure part way as one more line of progress.
            for progress in engine.connection.api.pull(reference, stream=True, decode=True):
                if "error" in progress:
                    raise Failure(Code.ENGINE_REFUSED, f"cannot pull {reference}: {quoted(str(progress['error']))}")
    except Failure as failure:
        if failure.code is Code.ENGINE_UNREACHABLE:
            raise
        raise Failure(Code.IMAGE_MISSING, failure.message, hint=hint) from failure


def tag(engine: Engine, reference: str, name: str) -> None:
    """Give an image a name such as `notes:2.0`."""
    repository, separator, version = name.rpartition(":")
    if not separator or "/" in version:
        repository, version = name, "latest"
    with translated(f"tag {reference} as {name}"):
        engine.connection.api.tag(reference, repository, version)
