"""Reading line-aligned files, such as outputs, references and sources."""

from collections.abc import Sequence
from pathlib import Path

from trunsum.errors import UserError
from trunsum.io.limits import MAX_SCORED_CHARACTERS, MAX_SCORED_TEXTS, build_limit_error
from trunsum.io.records import TextFile, match_segment_order


def read_aligned_texts(files: Sequence[TextFile], primary_index: int = 0) -> list[list[str]]:
    """Return the texts of each of `files`.

    SGML and XML files are aligned by document and segment id. The last of them sets the order,
    which files of other formats must have too. An error compares a file's length with that of
    `files[primary_index]`.

    Raises:
        UserError: A file is empty, exceeds a size limit, or differs in length or ids from another.
    """
    if [file.path for file in files].count(Path("-")) > 1:
        raise UserError("only one file can be read from standard input")
    # A pipe can be read only once.
    texts = {file: _read_texts(file) for file in dict.fromkeys(files)}
    texts = dict(
        zip(files, match_segment_order(files, [texts[file] for file in files]), strict=True)
    )
    # Editors leave trailing blank lines, which count only where another file has text.
    count = max(_count_before_trailing_blanks(*entry) for entry in texts.items())
    primary_file = files[primary_index]
    for file, lines in texts.items():
        if not lines or not count:
            raise UserError(f"{file.path} is empty")
        if min(len(lines), count) != min(len(texts[primary_file]), count):
            raise UserError(
                f"line counts differ: {primary_file.path} has {len(texts[primary_file])} "
                f"and {file.path} has {len(lines)}"
            )
    return [texts[file][:count] for file in files]


def _read_texts(file: TextFile) -> list[str]:
    texts, character_count = [], 0
    for number, text in enumerate(file, 1):
        texts.append(text)
        character_count += len(text)
        if number > MAX_SCORED_TEXTS:
            raise build_limit_error(
                f"{file.path}, text {number}", MAX_SCORED_TEXTS, "texts in a file"
            )
        if character_count > MAX_SCORED_CHARACTERS:
            location = f"{file.path}, text {number}"
            raise build_limit_error(location, MAX_SCORED_CHARACTERS, "characters in a file")
    return texts


def _count_before_trailing_blanks(file: TextFile, texts: list[str]) -> int:
    count = len(texts)
    while file.field is None and count and not texts[count - 1].strip():
        count -= 1
    return count
