"""The HTTP client for a model's server: its key, its proxy, and a time-out that covers a whole request."""

import contextlib
import ipaddress
import queue
import ssl
import threading
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx

from evo2.config.models import ModelConfig
from evo2.core.errors import BadInput, one_line

CONNECT_S = 10
ANTHROPIC_VERSION = "2023-06-01"


def endpoint(base_url: str, path: str) -> str:
    """Join an address and a path. A query, such as Azure's `?api-version=`, stays at the end."""
    address, mark, query = base_url.partition("?")
    return f"{address.rstrip('/')}/{path}{mark}{query}"


def api_root(config: ModelConfig, url: str) -> str:
    """The address that routes are joined to. Anthropic's clients add `/v1` themselves, so people leave it out."""
    is_bare = config.protocols == ("messages",) and not urlsplit(url).path.rstrip("/").endswith("/v1")
    return endpoint(url, "v1") if is_bare else url


def open_client(config: ModelConfig, name: str, key: str, socket: Path | None = None) -> httpx.Client:
    """Make the client for a model's servers. It sends the key in each header that such a server may want it in."""
    is_anthropic = urlsplit(str(config.base_url)).hostname == "api.anthropic.com"
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    if config.protocols == ("messages",):
        headers = ({} if is_anthropic else headers) | ({"x-api-key": key} if key else {})
        headers["anthropic-version"] = ANTHROPIC_VERSION
    if key and config.is_azure:
        headers["api-key"] = key
    return httpx.Client(
        headers=headers,
        timeout=httpx.Timeout(config.timeout_s, connect=CONNECT_S),
        transport=_DeadlineTransport({httpx.URL(url).netloc: _transport(url, name, socket) for url in config.urls}),
    )


def proxy_for(url: str) -> tuple[str, str] | None:
    """The variable that names this address's proxy, and the proxy. A server on this machine needs none."""
    parts, proxies = urlsplit(url), urllib.request.getproxies()
    if _is_loopback(str(parts.hostname)) or urllib.request.proxy_bypass(parts.netloc):
        return None
    return next(((f"{kind}_proxy", proxies[kind]) for kind in (parts.scheme, "all") if kind in proxies), None)


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified  # vLLM prints 0.0.0.0 as its address


def _transport(url: str, name: str, socket: Path | None) -> httpx.HTTPTransport:
    variable, proxy = (None if socket else proxy_for(url)) or ("", "")
    try:
        return httpx.HTTPTransport(
            uds=str(socket) if socket else None,
            proxy=(proxy if "://" in proxy else f"http://{proxy}") if proxy else None,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=256),
            # Loading the certificate store takes longer than a whole trial.
            verify=True if url.startswith("https") else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        )
    except OSError as error:
        raise BadInput(f"cannot load certificates ({one_line(error)}); check SSL_CERT_FILE and SSL_CERT_DIR") from None
    except (ImportError, ValueError, httpx.InvalidURL) as error:
        # The proxy's address is not quoted, as it may hold a password.
        lacks_socks = isinstance(error, ImportError)
        fix = "run: pip install 'httpx[socks]'" if lacks_socks else "use http://, https:// or socks5://"
        raise BadInput(
            f"the proxy in the variable {variable} (or {variable.upper()}) cannot be used for the {name}'s server; "
            f"add {urlsplit(url).hostname} to no_proxy, or {fix}"
        ) from None


class _DeadlineTransport(httpx.BaseTransport):
    """Limits a whole request's time. httpx limits each read, so a trickle of keep-alives could last for ever."""

    def __init__(self, by_host: dict[bytes, httpx.HTTPTransport]) -> None:
        self._by_host = by_host

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        body = _TimedResponse(self._by_host[request.url.netloc], request)
        head = body.take()
        return httpx.Response(head.status_code, headers=head.headers, stream=body, extensions=head.extensions)

    def close(self) -> None:
        for transport in self._by_host.values():
            transport.close()


class _TimedResponse(httpx.SyncByteStream):
    """A thread reads the response, since a blocked read cannot be interrupted. The caller waits until the deadline."""

    def __init__(self, transport: httpx.HTTPTransport, request: httpx.Request) -> None:
        self._limit_s = request.extensions["timeout"]["read"]
        self._deadline = time.monotonic() + self._limit_s
        self._parts = queue.SimpleQueue[httpx.Response | bytes | Exception | None]()
        self._is_closed = False
        threading.Thread(target=self._read, args=(transport, request), daemon=True).start()

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.take, None)

    def take(self) -> Any:
        """The response's head, then each part of its body, then None."""
        with contextlib.suppress(queue.Empty, httpx.ReadTimeout):
            if (left_s := self._deadline - time.monotonic()) > 0:
                if isinstance(part := self._parts.get(timeout=left_s), Exception):
                    raise part
                return part
        self.close()
        raise httpx.ReadTimeout(f"no whole reply in {self._limit_s:g} s")

    def close(self) -> None:
        self._is_closed = True

    def _read(self, transport: httpx.HTTPTransport, request: httpx.Request) -> None:
        try:
            with contextlib.closing(transport.handle_request(request)) as response:
                self._parts.put(response)
                for part in response.iter_raw():
                    if self._is_closed:
                        return
                    self._parts.put(part)
            self._parts.put(None)
        except Exception as error:  # noqa: BLE001 - the caller's thread raises it
            self._parts.put(error)
