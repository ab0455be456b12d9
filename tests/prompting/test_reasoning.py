import pytest

from trunsum.prompting.postprocess import extract_answer_line
from trunsum.prompting.reasoning import is_untagged_reasoning


@pytest.mark.parametrize(
    ("completion", "if_truncated", "if_finished"),
    [
        ("Okay, the user wants a headline.\n\nThe council voted", True, True),
        ("Thinking Process:\n\n1. **Analyze the request**", True, True),
        ("好的，我需要写一个标题。\n文章说", True, True),
        ("We need to produce something short about", True, False),
        ("The article describes a vote in", True, False),
        ("Der Rat hat abgestimmt. Das ist der Kern, also", True, False),
        ("The key fact is the vote\nBut maybe I should name the", True, False),
        ("Okay, let me translate the article.", True, False),
        ("Council approves new", False, False),
        ("Council approves bridge\n\nThis headline states the main", False, False),
        ("Okay, the user wants a headline.\n</think>\nCouncil approves", False, False),
        ("So it goes. " * 40, False, False),
    ],
)
def test_untagged_reasoning_is_distinguished_from_answers(completion, if_truncated, if_finished):
    assert is_untagged_reasoning(completion, reached_limit=True) == if_truncated
    assert is_untagged_reasoning(completion, reached_limit=False) == if_finished


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("[THINK]", "[/THINK]"),
        ("<seed:think>", "</seed:think>"),
        ("<reasoning>", "</reasoning>"),
        ("◁think▷", "◁/think▷"),
        ("<|channel|>analysis<|message|>", "<|end|><|channel|>final<|message|>"),
    ],
)
def test_reasoning_tags_of_other_models_are_removed(start, end):
    assert extract_answer_line(f"{start}Rain?\nYes.{end}Rain falls") == "Rain falls"
    assert extract_answer_line(f"{start}Rain?\nYes.") == ""
