"""Redirects of robots.txt to other hosts. Every host name here is mocked as a loopback address."""

import socket

import pytest

from tests.preprocess.crawl.mock_site import make_redirect, make_sitemap, make_text_response
from trunsum_preprocess.crawl import addresses
from trunsum_preprocess.crawl.addresses import is_public_address
from trunsum_preprocess.crawl.report import DropReason

RULES = "User-agent: *\nDisallow: /1\nSitemap: /map"


@pytest.fixture(autouse=True)
def mock_dns(monkeypatch):
    """Resolve names under .test and 127.0.0.1 to 127.0.0.1, and no others."""

    def get_address_info(host, port, *_, **__):
        if host != "127.0.0.1" and not host.endswith(".test"):
            raise socket.gaierror(socket.EAI_NONAME, "unknown host")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    monkeypatch.setattr(socket, "getaddrinfo", get_address_info)


def test_robots_redirect_to_public_host_is_followed(site, start_site, crawl, monkeypatch):
    monkeypatch.setattr(addresses, "is_public_address", lambda _: True)
    rules_site = start_site()
    rules_url = f"http://cdn.test:{rules_site.server_port}"
    rules_site.responses["/rules"] = make_text_response(RULES)
    site.add_articles(2)
    site.responses["/robots.txt"] = make_redirect(f"{rules_url}/rules", 301)
    site.responses["/a"] = make_redirect(f"{rules_url}/a")
    result = crawl("/0", "/1", "/a")
    assert result.saved == ["/0"]
    assert result.dropped == {"/1": DropReason.DISALLOWED, "/a": DropReason.OFF_SITE}
    assert rules_site.request_paths == ["/rules"]


@pytest.mark.parametrize("hosts", [("news", "www.news"), ("www.news", "news")])
def test_site_that_redirects_to_its_www_variant_is_crawled(site, crawl, hosts):
    seed_url, final_url = (f"http://{host}.test:{site.server_port}" for host in hosts)
    site.add_articles(2)
    site.responses["/robots.txt"] = [
        make_redirect(f"{final_url}/robots.txt", 301),
        make_text_response(RULES),
    ]
    site.responses["/map"] = make_sitemap(f"{final_url}/0", f"{final_url}/1")
    result = crawl(seed_url)
    assert result.saved == [f"{final_url}/0"]
    assert result.dropped == {f"{final_url}/1": DropReason.DISALLOWED}


def test_www_variant_that_only_a_proxy_resolves_is_crawled(site, crawl, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", site.url)
    site.add_articles(1)
    site.responses |= {
        "http://news.invalid/robots.txt": make_redirect("http://www.news.invalid/robots.txt"),
        "http://news.invalid/0": make_redirect("http://www.news.invalid/0"),
        "http://www.news.invalid/0": site.responses["/0"],
        "http://blog.invalid/robots.txt": make_redirect("http://intranet.invalid/robots.txt"),
    }
    result = crawl("http://news.invalid/0", "http://blog.invalid/0")
    assert result.saved == ["http://www.news.invalid/0"]
    assert result.dropped == {"http://blog.invalid/0": DropReason.ROBOTS_UNREADABLE}
    assert not any("intranet" in path for path in site.request_paths)


@pytest.mark.parametrize("public_result_count", [0, 1], ids=["private", "changed DNS record"])
def test_robots_redirect_to_private_address_is_refused(
    site, forbidden_site, crawl, monkeypatch, public_result_count
):
    results = iter([True] * public_result_count)
    monkeypatch.setattr(addresses, "is_public_address", lambda _: next(results, False))
    site.responses["/robots.txt"] = make_redirect(f"http://cdn.test:{forbidden_site.server_port}/")
    assert crawl("/0", retries=0).dropped == {"/0": DropReason.ROBOTS_UNREADABLE}


def test_is_public_address_rejects_private_and_embedded_addresses():
    private = ["127.0.0.1", "10.0.0.1", "100.64.0.1", "224.0.0.1", "::1", "fd00::1", "fec0::1"]
    embedded = ["::ffff:10.0.0.1", "64:ff9b::10.0.0.1", "::10.0.0.1"]
    assert not any(map(is_public_address, private + embedded))
    assert all(map(is_public_address, ["11.0.0.1", "2600::1", "64:ff9b::11.0.0.1"]))
