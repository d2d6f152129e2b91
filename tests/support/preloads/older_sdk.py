"""As a `preload`: a Docker SDK that, like 7.0 and older, does not know how requests 2.32 asks for a connection."""

from docker.transport.basehttpadapter import BaseHTTPAdapter


def install():
    for name in {"_get_connection", "get_connection_with_tls_context"} & vars(BaseHTTPAdapter).keys():
        delattr(BaseHTTPAdapter, name)
