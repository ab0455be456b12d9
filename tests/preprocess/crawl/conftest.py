from types import SimpleNamespace

import pytest

from tests.preprocess.crawl.mock_site import MockSite, read_json_lines
from trunsum_preprocess.crawl.config import CrawlConfig
from trunsum_preprocess.crawl.crawler import crawl_sites


@pytest.fixture
def start_site(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    sites = []

    def start_server(tls_context=None):
        sites.append(MockSite(tls_context))
        return sites[-1]

    yield start_server
    for site in sites:
        site.shutdown()
        site.server_close()


@pytest.fixture
def site(start_site):
    return start_site()


@pytest.fixture
def forbidden_site(start_site):
    """A site outside every crawl's allowed sites. Any connection to it fails the test."""
    site = start_site()
    site.add_articles(1)
    yield site
    assert site.connection_count == 0, site.request_paths


@pytest.fixture
def crawl(site, tmp_path):
    """A function that crawls into tmp_path/out. Its URLs on `site` are abbreviated to paths."""

    def run_crawl(*sources, extra_sites=(), **options):
        output_directory = tmp_path / "out"
        sources = [
            site.url + source if isinstance(source, str) and source[0] == "/" else str(source)
            for source in sources
        ]
        report = crawl_sites(
            sources, output_directory, CrawlConfig(**{"delay": 0} | options), extra_sites
        )
        pages = read_json_lines(output_directory / "pages.jsonl")
        dropped = read_json_lines(output_directory / "dropped.jsonl")
        return SimpleNamespace(
            report=report,
            pages=pages,
            saved=[page["url"].removeprefix(site.url) for page in pages],
            bodies=[(output_directory / page["file"]).read_bytes() for page in pages],
            dropped={entry["url"].removeprefix(site.url): entry["reason"] for entry in dropped},
        )

    return run_crawl
