"""Mock web sites on the loopback interface, which record the requests that they receive."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class MockResponse:
    body: bytes | str = b""
    content_type: str | None = "text/html; charset=utf-8"
    status: int = 200
    headers: dict = field(default_factory=dict)  # a value of None omits the header


def make_redirect(url, status=302):
    return MockResponse(status=status, headers={"Location": url})


def make_meta_refresh(url, status=200, seconds=0):
    tag = f'<meta http-equiv="refresh" content="{seconds}; url={url}">'
    return MockResponse(f"<html><head>{tag}</head></html>", status=status)


def make_text_response(body):
    return MockResponse(body, "text/plain")


def make_sitemap(*urls, root_tag="urlset", entry_tag="url"):
    entries = "".join(f"<{entry_tag}><loc>{url}</loc></{entry_tag}>" for url in urls)
    return MockResponse(
        f"<?xml version='1.0'?><{root_tag} xmlns='urn:sitemap'>{entries}</{root_tag}>", "text/xml"
    )


def make_sitemap_index(*urls):
    return make_sitemap(*urls, root_tag="sitemapindex", entry_tag="sitemap")


def make_rss_feed(*urls):
    items = "".join(f"<item><title>t</title><link>{url}</link></item>" for url in urls)
    return MockResponse(f"<rss version='2.0'><channel><link>/home</link>{items}</channel></rss>")


class MockSite(ThreadingHTTPServer):
    """An HTTP server. `responses` maps each path to a MockResponse or a function that returns one.

    A list of these is served in order, and its last item is repeated.
    """

    def __init__(self, tls_context=None):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{self.server_port}"
        self.responses = {}
        self.request_paths, self.request_times, self.request_headers = [], [], []
        self.connection_count = 0
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def add_articles(self, count):
        """Serve /0, /1 and so on, and return their URLs."""
        self.responses |= {
            f"/{index}": MockResponse(f"<html><h1>समाचार {index}</h1></html>")
            for index in range(count)
        }
        return [f"{self.url}/{index}" for index in range(count)]

    def verify_request(self, *_):
        self.connection_count += 1
        return True

    def handle_error(self, *_):
        """Ignore connection errors: the crawler disconnects from a response that it rejects."""


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.request_paths.append(self.path)
        site.request_times.append(time.monotonic())
        site.request_headers.append(self.headers)
        response = site.responses.get(self.path, MockResponse(status=404))
        if isinstance(response, list):
            response = response.pop(0) if len(response) > 1 else response[0]
        if (response := response() if callable(response) else response) is None:
            return  # disconnect without a response
        body = response.body.encode() if isinstance(response.body, str) else response.body
        self.send_response(response.status)
        headers = {
            "Content-Type": response.content_type,
            "Content-Length": len(body),
        } | response.headers
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
