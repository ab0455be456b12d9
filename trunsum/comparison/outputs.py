"""The paths that a comparison writes, and the checks that keep it from overwriting other files."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from trunsum.errors import UserError
from trunsum.io.atomic import resolve_path

# By suffix, a pattern that matches the start of a file from an earlier comparison.
_OUTPUT_PATTERNS = {
    # The systems' rows, the references' row, the notes and the signatures, and nothing else.
    ".md": rb"(\|.*\n)+\| \*references\* .*\n\n(.+\n)*\n```\n(.+\n)+```\n\Z",
    ".png": rb"(?s)\x89PNG.{,100}Matplotlib",
    ".html": rb'(?s)<!DOCTYPE html>.*?</bdi></h1>\n<div class="scores" ',
}
_MAX_BYTES_READ = 2**20


def build_output_paths(
    stem: Path, suffixes: Sequence[str], input_paths: Sequence[Path]
) -> dict[str, Path]:
    """Return `stem` with each of `suffixes` appended, by suffix.

    Raises:
        UserError: `stem` has no file name, or a path is a directory or one of `input_paths`.
    """
    if stem.name in ("", ".."):
        raise UserError(f"-o needs a file name without its suffix, such as {stem / 'results'}")
    paths = {suffix: stem.with_name(stem.name + suffix) for suffix in suffixes}
    for path in filter(Path.exists, paths.values()):
        if path.is_dir():
            raise UserError(f"{path} is a directory; give another -o")
        for input_path in filter(Path.exists, input_paths):
            if path.samefile(input_path):
                raise UserError(
                    f"writing {path} would overwrite the input {input_path}; give another -o"
                )
    return paths


def check_replaceable(paths: Mapping[str, Path]) -> None:
    """Raise UserError if one of `paths`, by suffix, exists and is not from an earlier comparison.

    A user's plot may also come from matplotlib, so a PNG counts only if its table does.
    """
    for suffix, path in paths.items():
        is_earlier_output = _matches_output_pattern(path, suffix) and (
            suffix != ".png" or _matches_output_pattern(paths[".md"], ".md")
        )
        if not is_earlier_output and resolve_path(path).exists():
            raise UserError(
                f"{path} exists, and is not as `trunsum compare` writes it; give another -o"
            )


def _matches_output_pattern(path: Path, suffix: str) -> bool:
    if not resolve_path(path).is_file():
        return False
    with resolve_path(path).open("rb") as file:
        return bool(re.match(_OUTPUT_PATTERNS[suffix], file.read(_MAX_BYTES_READ)))
