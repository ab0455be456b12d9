"""Keeps a redirect to a site that the user did not name from reaching a private network."""

import ipaddress
import socket

from aiohttp import ThreadedResolver
from aiohttp.abc import ResolveResult
from scrapy.core.downloader.handlers._aiohttp import AiohttpDownloadHandler
from scrapy.crawler import Crawler
from yarl import URL

from .report import DroppedUrlError, DropReason
from .sources import get_site, is_www_variant

_NAT64_NETWORK = ipaddress.ip_network("64:ff9b::/96")


def is_public_address(text: str) -> bool:
    """Return whether the IP address `text`, or the IPv4 address in it, is global and unicast."""
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        if address.is_site_local:
            return False
        if address.ipv4_mapped or address in _NAT64_NETWORK:
            address = ipaddress.IPv4Address(address.packed[-4:])
    return address.is_global and not (address.is_multicast or address.is_reserved)


class AddressPolicy:
    """Allows a redirect's target only public addresses, and those of the server that sent it."""

    def __init__(self) -> None:
        # For each host and port that passed `check_redirect`: the private addresses it may have.
        self._exemptions: dict[tuple[str | None, int | None], set[str]] = {}

    async def check_redirect(self, origin: URL, url: URL, uses_proxy: bool) -> None:
        """Raise DroppedUrlError unless `origin` may redirect to `url`, which is on another site."""
        addresses = await _resolve_addresses(url)
        is_same_port = get_site(origin)[1] == get_site(url)[1]
        exemptions = await _resolve_addresses(origin) if is_same_port else set()
        # Behind a proxy, names may not resolve locally. Only the site's own name is trusted then.
        if not addresses and not (uses_proxy and is_www_variant(origin, url)):
            raise DroppedUrlError(DropReason.FAILED, f"redirects to {url}, an unknown host")
        refused = {address for address in addresses - exemptions if not is_public_address(address)}
        # A direct connection skips refused addresses, but a proxy may choose any address.
        if refused and (uses_proxy or refused == addresses):
            raise DroppedUrlError(DropReason.OFF_SITE, f"redirects to {url}, a private address")
        self._exemptions[url.raw_host, url.port] = exemptions

    def is_allowed(self, host: str, port: int, address: str) -> bool:
        """Return whether a connection to `host` and `port` may use the IP address `address`."""
        exemptions = self._exemptions.get((host, port))
        return exemptions is None or address in exemptions or is_public_address(address)


class PolicyDownloadHandler(AiohttpDownloadHandler):
    """Applies the setting ADDRESS_POLICY to each connection, since a DNS record may change."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        # Scrapy has no setting for aiohttp's resolver.
        connector_state = vars(self._session.connector)
        if "_resolver" not in connector_state:
            raise RuntimeError("unsupported aiohttp version: TCPConnector has no `_resolver`")
        connector_state["_resolver"] = _PolicyResolver(crawler.settings["ADDRESS_POLICY"])


class _PolicyResolver(ThreadedResolver):
    def __init__(self, policy: AddressPolicy) -> None:
        super().__init__()
        self._policy = policy

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        results = await super().resolve(host, port, family)
        results = [item for item in results if self._policy.is_allowed(host, port, item["host"])]
        if not results:
            raise OSError(None, f"{host} has only private addresses")
        return results


async def _resolve_addresses(url: URL) -> set[str]:
    """Return the IP addresses of the host of `url`, or an empty set if it does not resolve."""
    try:
        results = await ThreadedResolver().resolve(url.raw_host or "", 0, socket.AF_UNSPEC)
    except (OSError, UnicodeError):
        return set()
    return {result["host"] for result in results}
