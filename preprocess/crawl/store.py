"""The output directory of a crawl: the page files, and their manifest pages.jsonl."""

import fcntl
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trunsum.errors import UserError
from trunsum.io.atomic import add_path_to_disk_errors, rename_durably, write_file_atomically
from trunsum.io.json_lines import encode_json_line, read_json_lines
from trunsum.io.versioned import DirectoryFormat

FORMAT = DirectoryFormat("a crawl", 1, "crawl.json", "trunsum-preprocess crawl")
MANIFEST_FILE = "pages.jsonl"


class PageStore:
    """The saved pages in `directory`. Create it with `open_store`, which locks the directory.

    A page's file is written before its manifest line, and the page is saved once that line is
    complete, so a crawl can be killed at any time.

    Attributes:
        page_count: The number of saved pages, including those of earlier runs.
        saved_urls: The URLs of the saved pages, and the requested URLs that redirected to them.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.page_count = 0
        self.saved_urls: set[str] = set()
        self._manifest_path = directory / MANIFEST_FILE
        self._manifest_path.touch()
        self._load_manifest()

    def save_page(
        self, url: str, requested_url: str, content_type: str, suffix: str, body: bytes
    ) -> None:
        """Write `body` to a file whose name ends in `suffix`, and append it to the manifest.

        Args:
            url: The URL after redirects.
            requested_url: The URL before redirects.
            content_type: The Content-Type header of the response.
            suffix: The file extension, with its dot.
            body: The response body, in the server's character encoding.
        """
        digest = hashlib.sha256(url.encode()).hexdigest()[:24]  # so a URL cannot control the path
        relative_path = f"pages/{digest[:2]}/{digest}{suffix}"
        record = {
            "url": url,
            "file": relative_path,
            "content_type": content_type,
            "requested": requested_url,
        }
        with add_path_to_disk_errors(self.directory):
            (self.directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
            temporary_path = self.directory / ".page.partial"
            temporary_path.write_bytes(body)
            rename_durably(temporary_path, self.directory / relative_path)
            with self._manifest_path.open("ab") as manifest:
                manifest.write(encode_json_line(record, ascii_only=True))
        self._register_page(url, requested_url)

    def _register_page(self, url: str, requested_url: str) -> None:
        self.saved_urls |= {url, requested_url}
        self.page_count += 1

    def _load_manifest(self) -> None:
        """Register the saved pages, and remove a truncated last line and lines of missing files."""
        text = self._manifest_path.read_text("utf-8", errors="replace")
        *lines, _truncated_line = text.split("\n")
        valid_lines = []
        records = read_json_lines(self._manifest_path, lines, ["url", "file", "requested"])
        for line_number, (url, relative_path, requested_url) in records:
            if (self.directory / relative_path).is_file():
                valid_lines.append(lines[line_number - 1] + "\n")
                self._register_page(url, requested_url)
        if "".join(valid_lines) != text:
            with write_file_atomically(self._manifest_path) as temporary_path:
                temporary_path.write_text("".join(valid_lines), "utf-8")


@contextmanager
def open_store(directory: Path) -> Iterator[PageStore]:
    """Create or reopen the crawl in `directory`, and hold an exclusive lock on it.

    Raises:
        UserError: `directory` is locked, has other contents, or has a newer format version.
    """
    if not (directory / FORMAT.index_file).exists():
        with FORMAT.create(directory) as temporary_directory:
            FORMAT.write_index(temporary_directory, {})
    FORMAT.read_index(directory)
    with (directory / FORMAT.index_file).open("r+") as lock_file:
        try:
            # The kernel releases this lock even if the process is killed.
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise UserError(f"another crawl is writing to {directory}") from error
        yield PageStore(directory)
