"""The checks that every request must pass, and the security headers of every response."""

import re
import secrets
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mtamcr_env.errors import MtamcrError

LOOPBACK = ("localhost", "127.0.0.1", "::1")
MAX_BODY_BYTES = 16_384
MAX_TRUSTED_BODY_BYTES = 2**24  # with the API key, for availability lists
MAX_IMAGE_ORIGINS = 50  # more would make a header that proxies refuse
ORIGIN = re.compile(r"https?://[a-z0-9.-]+(:[0-9]+)?", re.IGNORECASE | re.ASCII)
RESPONSE_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
]


def validate_origins(origins: Collection[str]) -> list[str]:
    normalized = [origin.removesuffix("/") for origin in origins]
    for origin in normalized:
        if not ORIGIN.fullmatch(origin):
            raise MtamcrError(f"An origin is a scheme and a host, such as https://shop.example, not {origin!r}.")
    return normalized


def build_content_security_policy(image_origins: Collection[str], frame_origins: Collection[str]) -> str:
    """The page's policy: images only from `image_origins`, and embedding only by `frame_origins`."""
    images = " ".join(["data:", *(image_origins if len(image_origins) <= MAX_IMAGE_ORIGINS else ["http:", "https:"])])
    ancestors = " ".join(frame_origins) or "'none'"
    return (
        f"default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src {images}; "
        f"base-uri 'none'; form-action 'none'; frame-ancestors {ancestors}; require-trusted-types-for 'script'"
    )


class RequestValidationMiddleware:
    """Refuses bad requests before their bodies are read, and sets `scope["is_trusted"]` by the API key."""

    def __init__(self, app: ASGIApp, hosts: Collection[str], api_key: str | None) -> None:
        self.app = app
        self.hosts = {host.lower().strip("[]") for host in hosts}
        self.api_key = api_key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *RESPONSE_HEADERS]
            await send(message)

        headers = Headers(scope=scope)
        scope["is_trusted"] = self._has_api_key(headers)
        error = self._find_error(scope, headers)
        app = JSONResponse({"detail": error[1]}, error[0]) if error else self.app
        await app(scope, receive, send_with_headers)

    def _has_api_key(self, headers: Headers) -> bool:
        if not self.api_key:
            return False
        scheme, _, token = headers.get("authorization", "").partition(" ")
        # A reverse proxy may need Authorization for its own sign-in.
        key = token if scheme.lower() == "bearer" else headers.get("x-api-key", "")
        return secrets.compare_digest(key.encode("latin-1"), self.api_key.encode())

    def _find_error(self, scope: Scope, headers: Headers) -> tuple[int, str] | None:
        # DNS rebinding: another site can point its name at this address, but its requests still carry that name.
        # Load balancers probe /health by IP address.
        host = headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if name not in self.hosts and scope["path"] != "/health":
            return 400, "This server does not answer to that host name. Start it with --allow-host NAME."
        # The HTTP server holds a body to its declared length, so checking the declaration is enough.
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or not length.isdecimal():
            return 411, "Send a Content-Length header."
        limit = MAX_TRUSTED_BODY_BYTES if scope["is_trusted"] and scope["method"] != "POST" else MAX_BODY_BYTES
        if int(length) > limit:
            return 413, f"A request may hold at most {limit:,} bytes."
        # Browsers let other sites post forms and plain text here, but not JSON.
        media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        if scope["method"] == "POST" and media_type != "application/json":
            return 415, "Send JSON, with Content-Type: application/json."
        return None
