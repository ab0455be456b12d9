"""Seed URLs, sitemaps and feeds, and which responses are saved."""

import gzip
import re
from urllib.parse import quote

import pytest

from tests.preprocess.crawl.mock_site import (
    MockResponse,
    make_rss_feed,
    make_sitemap,
    make_sitemap_index,
    make_text_response,
)
from trunsum.errors import ParameterError, UserError
from trunsum_preprocess.crawl.listings import parse_listing
from trunsum_preprocess.crawl.report import DropReason


def test_site_root_expands_through_robots_index_and_gzipped_sitemap(site, crawl):
    urls = site.add_articles(4)
    site.responses |= {
        "/robots.txt": make_text_response(f"Sitemap: {site.url}/index.xml\nSitemap: /plain.txt"),
        "/index.xml": make_sitemap_index("/a.xml.gz", "/b.xml", "/index.xml"),
        "/a.xml.gz": MockResponse(
            gzip.compress(make_sitemap(*urls[:2]).body.encode()), "application/gzip"
        ),
        "/b.xml": make_sitemap(urls[1] + "#comments", urls[2]),
        "/plain.txt": make_text_response(urls[3] + "\r\n"),
    }
    result = crawl("/")
    assert result.saved == ["/0", "/1", "/2", "/3"]
    assert result.bodies == [site.responses[path].body.encode() for path in result.saved]
    assert len(site.request_paths) == len(set(site.request_paths))
    assert (result.report.listing_count, result.dropped) == (4, {})


def test_site_root_falls_back_to_default_sitemap_path(site, crawl):
    site.responses["/sitemap.xml"] = MockResponse("<html>Not found</html>")
    assert crawl("/").dropped == {"/sitemap.xml": DropReason.NOT_A_LISTING}
    site.responses["/sitemap.xml"] = make_sitemap(*site.add_articles(1))
    assert crawl("/robots.txt").saved == ["/0"]


def test_feeds_yield_only_entry_links(site, crawl):
    urls = site.add_articles(4)
    site.responses[quote("/खबर")] = site.responses["/1"]
    site.responses["/rss"] = make_rss_feed(urls[0], "/खबर")
    site.responses["/atom"] = MockResponse(
        "<feed><link href='/home'/>"
        "<entry><link rel='enclosure' href='/sound'/><link href='2'/></entry>"
        f"<entry><link rel='alternate' href='{urls[3]}'/></entry></feed>"
    )
    result = crawl("/rss", "/atom")
    assert (result.saved, result.dropped) == (["/0", quote("/खबर"), "/2", "/3"], {})


@pytest.mark.parametrize("name, first_line", [("urls.txt", "# news"), ("urls.csv", "URL")])
def test_seed_file_accepts_pages_and_feeds(site, crawl, tmp_path, name, first_line):
    urls = site.add_articles(2)
    site.responses["/rss"] = make_rss_feed(urls[1])
    (tmp_path / name).write_text(
        f"\ufeff{first_line}\r\n{urls[0]} \r\n\r\n{site.url}/rss\r\n{urls[0]}"
    )
    assert crawl(tmp_path / name).saved == ["/0", "/1"]


@pytest.mark.parametrize(
    "invalid_line", ["news/1", "file:///news", "{0}/1\t{0}/2", "http://[", "http://"]
)
def test_invalid_seed_line_fails_before_any_request(site, crawl, tmp_path, invalid_line):
    (tmp_path / "urls.txt").write_text(f"{site.url}/0\n{invalid_line.format(site.url)}\n")
    with pytest.raises(UserError, match=r"urls\.txt, line 2: expected one http"):
        crawl(tmp_path / "urls.txt")
    assert not site.request_paths and not (tmp_path / "out").exists()


def test_invalid_extra_site_error_names_parameter_and_flag(crawl):
    with pytest.raises(ParameterError, match=r"^`extra_sites`: expected one http") as raised:
        crawl("/0", extra_sites=["news/1"])
    assert raised.value.format_for_cli().startswith("--site: expected one http")


def test_crawl_preserves_bytes_and_charset_and_matches_non_ascii_urls(site, crawl):
    body, path = "<html>新闻</html>".encode("gb18030"), quote("/གསར་འགྱུར/1")
    site.responses[path] = MockResponse(body, "text/html; charset=GB18030")
    site.responses["/map"] = make_sitemap("/གསར་འགྱུར/1", path.lower(), "/en/1")
    result = crawl("/map", match=re.compile("/གསར་འགྱུར/"))
    assert (result.saved, result.bodies) == ([path], [body])
    assert result.pages[0]["content_type"] == "text/html; charset=GB18030"
    assert result.dropped == {"/en/1": DropReason.UNMATCHED}
    assert "Accept-Language" not in site.request_headers[-1]


def test_crawl_saves_only_html_and_plain_text(site, crawl):
    site.responses = {
        "/pdf": MockResponse(b"%PDF", "application/pdf"),
        "/empty": MockResponse(),
        "/wire": make_text_response("LONDON, May 1 - Shares rose."),
        "/bare": MockResponse("<html>news</html>", None),
    }
    result = crawl(*site.responses)
    assert result.saved == ["/wire", "/bare"]
    assert result.dropped == {"/pdf": DropReason.NOT_A_PAGE, "/empty": DropReason.NOT_A_PAGE}


@pytest.mark.parametrize(
    "body",
    [
        b"\n <?xml version='1.0'?><urlset><url><loc>\n /a?b=1&amp;c=2\n</loc></url></urlset>",
        b"<urlset><url><loc>/a?b=1&c=2</loc></url><url><loc/></url></urlset>",
        b"<urlset><url><title>&nbsp;\x01\xe9</title><loc>/a?b=1&amp;c=2</loc></url></urlset>",
        b"<urlset><url><loc><![CDATA[/a?b=1&c=2]]></loc></url></urlset>",
        b"<urlset xmlns:i='i'><url><i:image><i:loc>/p</i:loc></i:image><loc>/a?b=1&c=2</loc></url>",
        make_sitemap("/a?b=1&amp;c=2").body.encode("utf-8-sig"),
        make_sitemap("/a?b=1&amp;c=2").body.encode("utf-16"),
    ],
)
def test_parse_listing_tolerates_malformed_sitemaps(body):
    assert [link for link, _ in parse_listing(body, "", 1000)] == ["/a?b=1&c=2"]
