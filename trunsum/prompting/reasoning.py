"""Recognizing a reasoning model's chain of thought where no tag marks it.

Many chat templates put `<think>` in the prompt, so a reply that ends before `</think>` has no tag.
"""

import re

from trunsum.prompting.postprocess import extract_answer_line, has_reasoning_block
from trunsum.text.sentences import split_sentences

# Models reason in English or Chinese, whatever the language of the answer.
_PLANNING = re.compile(
    r"""
      \A (?: okay | ok | alright | all\ right | hmm+ | first | so | well | wait ) [,.]
    | \b (?: the\ user | let\ me(?!\ know) | let['’]s | let\ us )\b
    | \b (?: I | we ) (?: \ (?: need | have\ to | should | must | will | are\ (?:asked|given) )
                       | ['’]ll )\b
    | \A (?: 好的 | 好吧 | 嗯 | 首先 ) [，,] | 用户(?: 让 | 要 | 想 | 希望 | 需要 | 给 | 提供 )
    | 我们?需要 | 让我
    """,
    re.IGNORECASE | re.VERBOSE,
)
_TASK_WORD = re.compile(
    r"\b(?:the user|headline|a title|article|the text|translat|summar)|标题|文章|翻译|用户",
    re.IGNORECASE,
)
_HEADING = re.compile(
    r"\W*(?:here.s (?:a|my) )?(?:thinking|thought|reasoning)(?: process)?\W*[:\n]", re.IGNORECASE
)
_MAX_ANSWER_CHARACTERS = 200
_MAX_LOOP_DIVERSITY = 1 / 3  # the fraction of distinct 4-grams of characters


def is_untagged_reasoning(completion: str, reached_limit: bool) -> bool:
    """Return whether the line that would be taken as the answer is part of a chain of thought.

    Args:
        completion: The raw output.
        reached_limit: Whether the token limit ended it. Any one sign then suffices. Otherwise the
            line must plan the task and precede another, as a sentence to translate may plan too.
    """
    if has_reasoning_block(completion):
        return False
    line = extract_answer_line(completion)
    if _HEADING.match(completion):
        return True
    if not reached_limit:
        has_more_lines = "\n" in completion.strip()
        return has_more_lines and bool(_PLANNING.search(line) and _TASK_WORD.search(line))
    if _PLANNING.search(completion.strip()) or _TASK_WORD.search(line):
        return True
    is_prose = len(line) > _MAX_ANSWER_CHARACTERS or len(split_sentences(line)) > 1
    return is_prose and not _is_loop(line)


def _is_loop(line: str) -> bool:
    """Return whether `line` repeats itself, as a weak model's answer does up to the limit."""
    ngrams = {line[start : start + 4] for start in range(len(line))}
    return len(ngrams) < _MAX_LOOP_DIVERSITY * len(line)
