"""Opening input files: all decompression and decoding. The path "-" is standard input."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO, cast

from trunsum.errors import UserError
from trunsum.io.encoding import (
    build_decoding_error,
    canonicalize_encoding,
    check_leading_bytes,
    find_declared_code_page,
)
from trunsum.io.limits import MAX_RECORD_CHARACTERS, build_limit_error

_COMPRESSION_SUFFIXES = {".gz", ".bz2", ".xz", ".zst"}


def read_lines(path: Path, encoding: str = "utf-8", errors: str = "strict") -> Iterator[str]:
    """Yield each line as it arrives, without its terminator. See `split_cr_terminated_lines`."""
    for line in split_cr_terminated_lines(decode_lines(path, encoding, errors=errors)):
        yield line.removesuffix("\n").removesuffix("\r")


def split_cr_terminated_lines(lines: Iterator[str]) -> Iterator[str]:
    """Return `lines`, split at CR if the file's lines end in CR alone.

    In a file of several LF-terminated lines, a lone CR is text, so that files stay aligned.
    """
    first_line = next(lines, "")  # empty if the file contains only a byte-order mark
    # An editor or `echo` may have appended an LF to a CR-terminated file.
    min_cr_count = 2 if first_line.endswith("\n") else 1
    if first_line.rstrip("\r\n").count("\r") < min_cr_count:
        return chain(filter(None, [first_line]), lines)
    if second_line := next(lines, ""):
        return chain([first_line, second_line], lines)
    return io.StringIO(first_line, newline=None)


def read_document(path: Path, encoding: str = "utf-8", limit: int = MAX_RECORD_CHARACTERS) -> str:
    """Return the file's text with CRLF converted to LF. Raise UserError over `limit` characters."""
    text, character_count = io.StringIO(newline=""), 0
    for number, line in enumerate(split_cr_terminated_lines(decode_lines(path, encoding)), 1):
        character_count += text.write(line)
        if character_count > limit:
            raise build_limit_error(f"{path}, line {number}", limit, "characters in the file")
    return text.getvalue().replace("\r\n", "\n")


def decode_lines(
    path: Path,
    encoding: str = "utf-8",
    newline: str = "\n",
    keep_bom: bool = False,
    errors: str = "strict",
) -> Iterator[str]:
    """Yield each line as it arrives, with its terminator.

    Args:
        path: A file, which may be compressed, or "-".
        encoding: Used unless the file starts with a byte-order mark, or XML declares another.
        newline: As for `open`. By default only LF ends a line.
        keep_bom: Whether the first line keeps the file's byte-order mark.
        errors: As for `open`.

    Raises:
        UserError: The file is unreadable, is not text in `encoding`, or has an overlong line.
    """
    from charset_normalizer.utils import identify_sig_or_bom  # both are slow to import
    from xopen import xopen

    number = 1
    try:
        # With threads, xopen's subprocess would report a damaged archive only on closing.
        with cast(io.BufferedReader, xopen(str(path), "rb", threads=0)) as stream:
            leading_bytes = stream.peek(256)
            if encoding == "utf-8":
                encoding = find_declared_code_page(leading_bytes) or encoding
            encoding = canonicalize_encoding(identify_sig_or_bom(leading_bytes)[0] or encoding)
            check_leading_bytes(path, leading_bytes, encoding)
            text = io.TextIOWrapper(stream, encoding, errors, newline=newline)
            while line := text.readline(MAX_RECORD_CHARACTERS):
                if len(line) == MAX_RECORD_CHARACTERS:
                    raise build_limit_error(f"{path}, line {number}", MAX_RECORD_CHARACTERS)
                # Concatenated files have a byte-order mark on later lines too.
                yield line if keep_bom and number == 1 else line.removeprefix("\ufeff")
                number += 1
    except UserError:
        raise
    except UnicodeDecodeError as error:
        number += error.object.count(b"\n", 0, error.start)  # the decoder reads ahead
        raise build_decoding_error(f"{path}, line {number}", error, encoding) from None
    except Exception as error:  # each decompressor has different exception classes
        cause = getattr(error, "strerror", None) or f"damaged near line {number} ({error})"
        raise UserError(f"cannot read {path}: {cause}") from None


@contextmanager
def open_seekable_file(path: Path, format_name: str) -> Iterator[BinaryIO]:
    """Open a binary file for a library that seeks in it.

    Raises:
        UserError: `path` is a pipe or is compressed, or the block raised any exception. The
            message is one line, and names `format_name`.
    """
    is_stream = path == Path("-") or (path.exists() and not path.is_file())
    if is_stream or path.suffix.lower() in _COMPRESSION_SUFFIXES:
        raise UserError(
            f"cannot read {path}: {format_name} must be a regular file, and not compressed"
        )
    try:
        with path.open("rb") as file:
            yield file
    except UserError:
        raise
    except Exception as error:
        detail = str(error).partition("\n")[0][:200] or type(error).__name__
        cause = getattr(error, "strerror", None) or f"damaged, or not {format_name} ({detail})"
        raise UserError(f"cannot read {path}: {cause}") from None


def strip_compression_suffix(path: Path) -> Path:
    """Return `path` without a compression suffix: `news.jsonl.gz` gives `news.jsonl`."""
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSION_SUFFIXES else path
