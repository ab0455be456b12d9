"""Extracting the answer line from a chat model's completion."""

import re

from trunsum.text.normalize import normalize_text

_REASONING_TAG = r"(?:seed:)?(?:think|thinking|thought|reasoning)"
# The start tag may be in the prompt, and the end tag may be beyond the token limit.
_REASONING_END = rf"</{_REASONING_TAG}>|\[/THINK]|◁/think▷|<\|channel\|>final<\|message\|>"
_REASONING_START = rf"<{_REASONING_TAG}>|\[THINK]|◁think▷|<\|channel\|>analysis"
_REASONING_BLOCK = re.compile(rf"\A.*(?:{_REASONING_END})|(?:{_REASONING_START}).*", re.DOTALL)
_RULE_OR_FENCE = re.compile(r"```[\w-]*|[-=*_#]+")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1b\x7f]")
_BOLD = re.compile(r"(?<![A-Za-z0-9*])\*\*(?=[^\s*])(.+?)\*\*(?![A-Za-z0-9])")
_LINE_PREFIX = re.compile(
    r"""
      (?: \#{1,6} | [->*•] ) \                          # a heading, a bullet or a block quote
    | \*\* (?= [^*]+ $ )                                # bold that was never closed
    | (?: (?: \w+[,!.]\ )? here(?:\ is|['’]s)\ (?:the|an?|your)\ [^:]{0,40}? | the\ )?
      [*_]? (?: title | headline | summary | translation | content | 标题 )
      (?: \ in\ \w+ | \ \([\w ]+\) )? (?: \ is )? [*_]? \ ? [:：] (?: [*_]\  )?
    """,
    re.IGNORECASE | re.VERBOSE,
)
_EMPHASIS_PAIRS = ["**", "__", "``"]
_QUOTE_PAIRS = ['""', "''", "“”", "‘’", "„“", "«»", "»«", "「」", "『』", "《》"]
_UNCLOSED_QUOTE = re.compile('["“][^"“”]+')  # as in a truncated completion
_APOSTROPHE = re.compile(r"(?<=\w)['’](?=\w)")


def extract_answer_line(completion: str, keep_quotes: bool = False) -> str:
    """Return the first line of `completion` that is not a preamble, or "" if there is no line.

    Reasoning blocks, Markdown, labels such as "Title:" and, unless `keep_quotes`, enclosing quotes
    are removed. If every line is a preamble, the first is returned.
    """
    lines = _extract_lines(completion, keep_quotes)
    return next((line for line in lines if not _is_preamble(line)), lines[0] if lines else "")


def has_complete_line(completion: str) -> bool:
    """Return whether a line break follows the answer line, so that generation can stop."""
    return not all(map(_is_preamble, _extract_lines(completion.rpartition("\n")[0])))


def has_reasoning_block(completion: str) -> bool:
    return bool(_REASONING_BLOCK.search(completion))


def starts_with_quote(text: str) -> bool:
    return any(text.startswith(pair[0]) for pair in _QUOTE_PAIRS)


def _extract_lines(completion: str, keep_quotes: bool = False) -> list[str]:
    text = _CONTROL_CHARACTER.sub("", _REASONING_BLOCK.sub("", completion))
    stripped_lines = (
        _strip_markup(line, keep_quotes)
        for line in map(normalize_text, text.splitlines())
        if not _RULE_OR_FENCE.fullmatch(line)
    )
    return list(filter(None, stripped_lines))


def _strip_markup(line: str, keep_quotes: bool) -> str:
    pairs = _EMPHASIS_PAIRS if keep_quotes else _EMPHASIS_PAIRS + _QUOTE_PAIRS
    line = _BOLD.sub(r"\1", line)
    while True:
        if prefix := _LINE_PREFIX.match(line):
            line = normalize_text(line[prefix.end() :])
        elif any(_is_enclosed(line, pair) for pair in pairs):
            line = normalize_text(line[1:-1])
        elif not keep_quotes and _UNCLOSED_QUOTE.fullmatch(line):
            line = normalize_text(line[1:])
        else:
            return line


def _is_enclosed(line: str, pair: str) -> bool:
    """Return whether the delimiters `pair` enclose all of `line`, unlike in `"Yes" beats "No"`."""
    inner = _APOSTROPHE.sub("", line[1:-1])
    has_delimiters = len(line) > 1 and line[0] + line[-1] == pair
    return has_delimiters and not any(delimiter in inner for delimiter in pair)


def _is_preamble(line: str) -> bool:
    return line.endswith((":", "："))
