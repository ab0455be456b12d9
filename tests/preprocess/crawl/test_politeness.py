"""The allowed sites, robots.txt and rate limits."""

import time
from email.utils import formatdate
from itertools import pairwise

import pytest

from tests.preprocess.crawl.mock_site import (
    MockResponse,
    make_meta_refresh,
    make_redirect,
    make_rss_feed,
    make_sitemap,
    make_sitemap_index,
    make_text_response,
)
from trunsum_preprocess.crawl import politeness
from trunsum_preprocess.crawl.politeness import parse_retry_after
from trunsum_preprocess.crawl.report import DropReason
from trunsum_preprocess.crawl.sources import get_site, normalize_url


def get_request_intervals(site):
    return [later - earlier for earlier, later in pairwise(site.request_times)]


def test_off_site_links_and_redirects_are_dropped(site, forbidden_site, crawl, tmp_path):
    off_site_url, local_file = f"{forbidden_site.url}/0", tmp_path / "local.html"
    local_file.write_text("<html>private</html>")
    url_with_user = off_site_url.replace("//", "//127.0.0.1@")
    off_site_redirects = {
        f"/r{status}": make_redirect(off_site_url, status) for status in (301, 302, 303, 307, 308)
    } | {
        "/twice": make_redirect("/r301"),
        "/schemeless": make_redirect(off_site_url.removeprefix("http:")),
        "/user": make_redirect(url_with_user),
        "/refresh": make_meta_refresh(off_site_url),
    }
    site.responses = off_site_redirects | {
        "/robots.txt": make_text_response(f"Sitemap: {forbidden_site.url}/map\nSitemap: /index"),
        "/index": make_sitemap_index(f"{forbidden_site.url}/part", "/map", "/rss"),
        "/map": make_sitemap(
            off_site_url, url_with_user, local_file.as_uri(), "/file", *off_site_redirects
        ),
        "/rss": make_rss_feed(f"{forbidden_site.url}/item"),
        "/file": make_redirect(local_file.as_uri()),
    }
    result = crawl("/")
    assert result.saved == []
    listed_urls = [
        off_site_url,
        url_with_user,
        local_file.as_uri(),
        *(forbidden_site.url + path for path in ("/map", "/part", "/item")),
    ]
    assert result.dropped == dict.fromkeys(
        [*off_site_redirects, *listed_urls], DropReason.OFF_SITE
    ) | {"/file": DropReason.FAILED}


def test_get_site_compares_host_and_port_but_not_scheme():
    templates = ["http://{}", "HTTPS://{}/a", "https://{}:443", "http://{}:443", "http://{}:8080"]
    sites = [get_site(normalize_url(template.format("127.0.0.1"))) for template in templates]
    assert [site == sites[0] for site in sites] == [True, True, True, False, False]


def test_listing_parser_does_not_resolve_external_entities(site, forbidden_site, crawl, tmp_path):
    (tmp_path / "word").write_text("private")
    doctype = (
        f"<!DOCTYPE x SYSTEM '{forbidden_site.url}/dtd' ["
        f"<!ENTITY far SYSTEM '{forbidden_site.url}/0'>"
        f"<!ENTITY near SYSTEM '{(tmp_path / 'word').as_uri()}'>]>"
    )
    site.responses["/map"] = MockResponse(
        f"{doctype}<urlset><url><loc>/a&near;&far;</loc></url></urlset>"
    )
    site.responses["/rss"] = MockResponse(doctype + make_rss_feed("/b&near;&far;").body)
    assert crawl("/map", "/rss").report.listing_count == 2
    assert not any("private" in path for path in site.request_paths)


def test_extra_site_is_crawled_under_its_robots_rules(site, start_site, crawl):
    second_site = start_site()
    urls = second_site.add_articles(3)
    second_site.responses["/robots.txt"] = make_text_response("User-agent: *\nDisallow: /1")
    site.responses = {
        "/a": make_redirect(urls[0]),
        "/b": make_meta_refresh(urls[1]),
        "/map": make_sitemap(urls[2]),
    }
    result = crawl(*site.responses, extra_sites=[second_site.url])
    assert (result.saved, result.dropped) == ([urls[0], urls[2]], {"/b": DropReason.DISALLOWED})
    assert second_site.request_paths == ["/robots.txt", "/0", "/2"]


def test_robots_rules_apply_to_redirects_and_unnormalized_urls(site, crawl):
    site.add_articles(2)
    rules = "\ufeffUser-agent: trunsum\nDisallow: /1\n\nUser-agent: *\nDisallow: /"
    site.responses |= {"/robots.txt": make_redirect("/rules"), "/rules": make_text_response(rules)}
    site.responses |= {"/a": make_redirect("/1"), "/b": make_redirect(f"{site.url}/x/%2e%2e/%31")}
    result = crawl("/0", "/x/../1", "/a", "/b", contact="desk 5")
    assert result.saved == ["/0"]
    assert result.dropped == dict.fromkeys(["/1", "/a", "/b"], DropReason.DISALLOWED)
    assert site.request_paths == ["/robots.txt", "/rules", "/0", "/a", "/b"]
    (user_agent,) = {headers["User-Agent"] for headers in site.request_headers}
    assert user_agent.startswith("trunsum/") and user_agent.endswith(" (+desk 5)")


@pytest.mark.parametrize(
    "failure",
    ["500", "429", "refresh", "disconnect", "truncated", "off-site redirect", "redirect loop"],
)
def test_unreadable_robots_file_disallows_all_urls(site, forbidden_site, crawl, failure):
    site.add_articles(2)
    site.responses["/robots.txt"] = {
        "500": MockResponse(status=500),
        "429": MockResponse(status=429),
        "refresh": make_meta_refresh("/0", 503),
        "disconnect": lambda: None,
        "truncated": MockResponse("User-agent: *\n", headers={"Content-Length": 99}),
        "off-site redirect": make_redirect(f"{forbidden_site.url}/robots.txt"),
        "redirect loop": make_redirect("/robots.txt"),
    }[failure]
    assert crawl("/0", "/1", retries=0).dropped == dict.fromkeys(
        ["/0", "/1"], DropReason.ROBOTS_UNREADABLE
    )
    assert set(site.request_paths) == {"/robots.txt"}
    del site.responses["/robots.txt"]  # 404: there are no rules
    assert crawl("/0", "/1").saved == ["/0", "/1"]


def test_expired_robots_rules_are_fetched_again(site, crawl, monkeypatch):
    monkeypatch.setattr(politeness, "_ROBOTS_TTL_SECONDS", 0)
    site.add_articles(2)
    site.responses["/robots.txt"] = [
        make_text_response(""),
        make_text_response("User-agent: *\nDisallow: /"),
    ]
    assert crawl("/0", "/1").dropped == {"/1": DropReason.DISALLOWED}


@pytest.mark.parametrize("delay, crawl_delay", [(0.08, 0.01), (0.01, 0.08)])
def test_rate_limiter_uses_maximum_of_delay_and_crawl_delay(site, crawl, delay, crawl_delay):
    site.add_articles(2)
    site.responses["/robots.txt"] = make_text_response(f"User-agent: *\nCrawl-delay: {crawl_delay}")
    site.responses["/a"] = make_redirect("/1")
    assert crawl("/0", "/a", delay=delay).saved == ["/0", "/1"]
    assert min(get_request_intervals(site)) >= 0.08


def test_status_429_pauses_site_before_retry(site, crawl):
    site.responses["/a"] = [MockResponse(status=429), MockResponse("<html>news</html>")]
    assert crawl("/a").saved == ["/a"]
    assert get_request_intervals(site)[-1] >= 1


def test_retry_after_delays_next_page(site, crawl):
    site.add_articles(1)
    site.responses["/a"] = MockResponse(status=503, headers={"Retry-After": "0.2"})
    assert crawl("/a", "/0", retries=0).saved == ["/0"]
    assert get_request_intervals(site)[-1] >= 0.2


def test_retry_after_above_limit_drops_remaining_urls(site, crawl):
    site.add_articles(1)
    site.responses["/a"] = MockResponse(status=429, headers={"Retry-After": "3600"})
    assert crawl("/a", "/0").dropped == dict.fromkeys(["/a", "/0"], DropReason.DELAY_TOO_LONG)
    assert site.request_paths == ["/robots.txt", "/a"]


def test_parse_retry_after_handles_dates_and_invalid_values():
    assert parse_retry_after(formatdate(time.time() + 100, usegmt=True)) == pytest.approx(
        100, abs=5
    )
    assert [parse_retry_after(value) for value in ("7", "", "soon", "-3", "nan")] == [7, 0, 0, 0, 0]
