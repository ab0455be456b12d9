"""Resuming a crawl, the checks on its output directory, and the command's exit status."""

import errno
import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.preprocess.crawl.mock_site import MockResponse, make_redirect, make_sitemap
from trunsum.errors import UserError
from trunsum_preprocess.cli import main
from trunsum_preprocess.crawl import store
from trunsum_preprocess.crawl.report import DropReason

COMMAND = Path(sys.executable).with_name("trunsum-preprocess")


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_killed_crawl_resumes_after_last_saved_page(site, crawl, tmp_path, signal_number):
    site.responses["/map"] = make_sitemap(*site.add_articles(4))
    request_received, killed = threading.Event(), threading.Event()

    def block_until_killed():
        request_received.set()
        killed.wait(60)

    site.responses["/2"] = [block_until_killed, site.responses["/2"]]
    command = [COMMAND, "crawl", f"{site.url}/map", "-o", tmp_path / "out", "--delay", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert request_received.wait(60)
            with pytest.raises(UserError, match="another crawl"):
                crawl("/map")
            process.send_signal(signal_number)
            assert process.communicate(timeout=30)[1] == ""
        finally:
            process.kill()
            killed.set()
    assert process.returncode in (-signal_number, 128 + signal_number)
    site.request_paths.clear()
    assert crawl("/map").saved == ["/0", "/1", "/2", "/3"]
    assert site.request_paths == ["/robots.txt", "/map", "/2", "/3"]
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names == {"crawl.json", "dropped.jsonl", "pages", "pages.jsonl"}


def test_rerun_fetches_only_failed_and_new_urls(site, crawl):
    site.add_articles(3)
    site.responses |= {
        "/a": make_redirect("/0"),
        "/b": make_redirect("/0"),
        "/1": MockResponse(status=500),
    }
    site.responses["/map"] = make_sitemap("/a", "/b", "/0", "/1")
    assert crawl("/map").dropped == {"/b": DropReason.DUPLICATE, "/1": DropReason.FAILED}
    assert site.request_paths.count("/0") == 1
    site.responses["/map"] = make_sitemap("/a", *site.add_articles(3))
    site.request_paths.clear()
    result = crawl("/map")
    assert (result.saved, result.dropped) == (["/0", "/1", "/2"], {})
    assert site.request_paths == ["/robots.txt", "/map", "/1", "/2"]


def test_rerun_repairs_truncated_manifest_and_missing_file(site, crawl, tmp_path):
    urls, output_directory = site.add_articles(3), tmp_path / "out"
    (output_directory / crawl(*urls).pages[0]["file"]).unlink()
    (output_directory / "pages.jsonl").write_bytes(
        (output_directory / "pages.jsonl").read_bytes()[:-9]
    )
    site.request_paths.clear()
    assert crawl(*urls).saved == ["/1", "/0", "/2"]
    assert site.request_paths == ["/robots.txt", "/0", "/2"]


def test_disk_full_error_names_directory_and_keeps_saved_pages(site, crawl, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    urls = site.add_articles(2)
    crawl(urls[0])
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*out"):
        patch.setattr(store, "rename_durably", raise_disk_full)
        crawl(*urls)
    assert crawl(*urls).saved == ["/0", "/1"]


def test_store_rejects_unrelated_directory_and_newer_format(site, crawl, tmp_path):
    (output_directory := tmp_path / "out").mkdir()
    (output_directory / "pages.jsonl").write_text("mine")
    with pytest.raises(UserError, match=r"holds pages\.jsonl"):
        crawl("/0")
    (output_directory / "crawl.json").write_text(
        json.dumps({"format": "a crawl", "version": 2, "files": {}})
    )
    with pytest.raises(UserError, match="upgrade"):
        crawl("/0")
    assert (output_directory / "pages.jsonl").read_text() == "mine" and not site.request_paths


def test_command_prints_report_and_fails_without_pages(site, tmp_path, capsys):
    arguments = ["crawl", f"{site.url}/0", "-o", str(tmp_path / "out"), "--delay", "0"]
    assert main(arguments) == 1
    output = capsys.readouterr()
    assert "HTTP 404" in output.out and output.err.endswith("error: no page was saved\n")
    site.add_articles(1)
    assert main(arguments) == 0
    assert "Saved 1 new page" in capsys.readouterr().out
