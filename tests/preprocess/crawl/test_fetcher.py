"""Size, page and depth limits, retries, timeouts and TLS."""

import gzip
import ipaddress
import ssl
import time
from datetime import datetime

import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.preprocess.crawl.mock_site import (
    MockResponse,
    make_meta_refresh,
    make_redirect,
    make_rss_feed,
    make_sitemap,
    make_sitemap_index,
)
from trunsum_preprocess.crawl.report import DropReason


def test_size_limit_applies_to_every_transfer_form(site, crawl, tmp_path):
    large_body, small_body, gzip_headers = (
        b"<p>" * 4000,
        b"<p>" * 3000,
        {"Content-Encoding": "gzip"},
    )
    too_large = {
        "/with-length": MockResponse(large_body),
        "/without-length": MockResponse(large_body, headers={"Content-Length": None}),
        "/compressed": MockResponse(gzip.compress(large_body), headers=gzip_headers),
        "/file.gz": MockResponse(gzip.compress(large_body), "application/gzip"),
    }
    site.responses = too_large | {
        "/fits": MockResponse(gzip.compress(small_body), headers=gzip_headers)
    }
    site.responses["/map"] = make_sitemap(*list(site.responses) * 200)  # exceeds `max_page_mb`
    site.responses["/seed"] = MockResponse(large_body)
    result = crawl("/map", "/seed", max_page_mb=0.01)
    assert result.dropped == dict.fromkeys([*too_large, "/seed"], DropReason.TOO_LARGE)
    assert result.bodies == [small_body]


def test_page_limit_counts_earlier_runs_and_stops_requests(site, crawl):
    urls = site.add_articles(5)
    site.responses |= {
        "/i": make_sitemap_index("/a", "/b"),
        "/a": make_sitemap(*urls[:3]),
        "/b": make_sitemap(*urls[3:]),
    }
    result = crawl("/i", max_pages=2)
    assert site.request_paths == ["/robots.txt", "/i", "/a", "/0", "/1"]
    assert "--max-pages" in str(result.report)
    assert crawl("/i", max_pages=4).saved == ["/0", "/1", "/2", "/3"]
    assert not crawl("/i", max_pages=5).report.reached_page_limit


def test_sitemap_depth_and_redirect_count_are_limited(site, crawl):
    site.responses = {f"/i{index}": make_sitemap_index(f"/i{index + 1}") for index in range(50)} | {
        "/a": make_redirect("/a")
    }
    assert crawl("/i0", "/a").dropped == {"/i6": DropReason.TOO_DEEP, "/a": DropReason.FAILED}


def test_transient_errors_are_retried_and_permanent_errors_reported(site, crawl):
    page = MockResponse("<html>news</html>")
    site.responses = {
        "/busy": [MockResponse(status=503), MockResponse(status=500), page],
        "/truncated": [MockResponse("<html>ne", headers={"Content-Length": 99}), page],
        "/down": MockResponse(status=500),
        "/gone": make_meta_refresh("/busy", 404),
        "/broken.gz": MockResponse(gzip.compress(b"<urlset>" * 99)[:20]),
        "/feed": make_rss_feed("/&#99999999999;&#xD800;"),
        "/invalid-redirect": make_redirect("http://["),
    }
    result = crawl(*site.responses)
    assert (result.saved, set(result.bodies)) == (["/busy", "/truncated"], {page.body.encode()})
    assert result.dropped == dict.fromkeys(list(site.responses)[2:], DropReason.FAILED)
    assert [site.request_paths.count(path) for path in ("/busy", "/down", "/gone")] == [3, 3, 1]


def test_slow_response_times_out(site, crawl):
    site.responses["/slow"] = lambda: time.sleep(5) or MockResponse("<html>late</html>")
    result = crawl("/slow", timeout=0.3, retries=0)
    assert (result.saved, list(result.dropped)) == ([], ["/slow"])


def test_meta_refresh_with_long_delay_is_not_followed(site, crawl):
    site.add_articles(1)
    site.responses |= {
        "/stays": make_meta_refresh("/0", seconds=60),
        "/moved": make_meta_refresh("/0"),
    }
    assert crawl("/stays", "/moved").saved == ["/stays", "/0"]


def test_https_requires_trusted_certificate(start_site, crawl, tmp_path, monkeypatch):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    validity_period = datetime(2000, 1, 1), datetime(2100, 1, 1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *validity_period)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, key_format = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (pem_path := tmp_path / "site.pem").write_bytes(
        certificate.public_bytes(pem)
        + key.private_bytes(pem, key_format, serialization.NoEncryption())
    )
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(pem_path)
    urls = start_site(tls_context).add_articles(1)
    assert "certificate" in str(crawl(*urls, retries=0).report)
    monkeypatch.setenv("SSL_CERT_FILE", str(pem_path))
    assert crawl(*urls).saved == urls


def test_crawler_listens_on_no_port(site, crawl):
    def get_listening_addresses():
        return {
            connection.laddr
            for connection in psutil.Process().net_connections()
            if connection.status == "LISTEN"
        }

    addresses_before, addresses_during = get_listening_addresses(), []
    site.responses["/a"] = lambda: (
        addresses_during.append(get_listening_addresses()) or MockResponse("<html>news</html>")
    )
    crawl("/a")
    assert addresses_during == [addresses_before]
