from collections import Counter

import pytest

from trunsum.errors import UserError
from trunsum.prompting.examples import Article, ExampleSampler
from trunsum.prompting.few_shot import get_language_name

POOL = [Article(f"story {n}", f"head {n}") for n in range(20)]


def test_examples_do_not_leak_title():
    item = Article("Rain falls.", "Wet day", "a.jsonl, line 1")
    leaks = [
        item,
        Article("rain  falls", "Other"),
        Article("Else", "WET DAY!"),
        Article("No title"),
    ]
    pool = [*leaks, *POOL[:2], POOL[0]]
    for seed in range(20):
        for article in (item, Article(item.text)):  # the pool knows the title of the second
            assert sorted(ExampleSampler(pool, 2, seed).sample_examples(article)) == POOL[:2]
    with pytest.raises(UserError, match=r"a\.jsonl, line 1: `shots` 3 .* there are 2"):
        ExampleSampler(pool, 3, 1).sample_examples(item)


def test_sample_depends_only_on_seed_and_article():
    samples = list(map(ExampleSampler(POOL, 2, 1).sample_examples, POOL))
    assert (
        list(map(ExampleSampler(POOL[::-1], 2, 1).sample_examples, POOL[:4:-1])) == samples[:4:-1]
    )
    assert list(map(ExampleSampler(POOL, 2, 2).sample_examples, POOL)) != samples
    new = Article("one more", "More")
    extended_samples = map(ExampleSampler([new, *POOL], 2, 1).sample_examples, POOL)
    assert all(
        after == before or new in after
        for before, after in zip(samples, extended_samples, strict=True)
    )


def test_ordered_pairs_are_sampled_uniformly():
    examples = ExampleSampler(POOL[:4], 2, 1)
    counts = Counter(tuple(examples.sample_examples(Article(f"item {n}"))) for n in range(2400))
    assert len(counts) == 12 and all(150 < count < 250 for count in counts.values())


def test_language_name_includes_script():
    names = [
        get_language_name(code, "prompt") for code in ("bo", "bod_Tibt", "ug", "mn-Mong", "pt-BR")
    ]
    assert names[:3] == ["Tibetan", "Tibetan (Tibetan script)", "Uyghur"]
    assert names[3:] == ["Mongolian (Mongolian script)", "Portuguese"]
    with pytest.raises(UserError, match="`prompt`"):
        get_language_name("qqq", "prompt")
