from itertools import product
from pathlib import Path

import pytest

from tests.preprocess.texts import decode_pairs, generate_pairs
from trunsum.data.manifest import RawCorpus
from trunsum_preprocess.common.chunks import Chunk
from trunsum_preprocess.common.held_out import OverlapIndex

ARTICLE = "The ferry to the island was cancelled, and hundreds waited."
HEADLINE = "Hundreds stranded as island ferry is cancelled"
ITEMS = [(ARTICLE, HEADLINE), ("Shares fell.", "Market report"), ("Danke.", "Thanks."), ("", "")]
LEAD = (
    "The harbour board of Tartu agreed on Friday to pay 12 million euros for new cranes, "
    "the port's chief said."
)
STORY, TITLE = f"{LEAD} Delivery is due in June.", "Tartu orders cranes"
FILLER = "Farmers in the north expect a late harvest after weeks of rain, and prices are rising. "


def build_index(items, task="summarize", lang="en"):
    corpus = RawCorpus("news", task, lang, lang, 1, {})
    return OverlapIndex([Chunk(corpus, "test", Path("a.csv"), list(enumerate(items, 1)))])


@pytest.mark.parametrize(
    ("source", "target", "expected_line"),
    [
        ("the ferry to the island was cancelled , and\xa0hundreds waited .", "Other", 1),
        ("Danke.", "Thank you.", 3),
        ("Die Fähre fiel aus.", ARTICLE, 1),
        ("The same story, in another language or draft.", HEADLINE, 1),
        (HEADLINE, "Hunderte sitzen fest", 1),
        ("Thanks.", "Danke.", 3),
        ("Shares rose.", "Market report", None),
        ("Besten Dank.", "Thanks.", None),
        ("Market report", "Marktbericht", None),
        (ARTICLE + " It sails again today.", "Other", 1),
        ("danke!", "Thanks", 3),
        ("?", "!", None),
    ],
)
def test_held_out_index_locates_the_repeated_item(source, target, expected_line):
    held_out = build_index(ITEMS)
    assert held_out.find_overlaps([(source, target)]) == [
        expected_line and f"test.news (a.csv, line {expected_line})"
    ]


@pytest.mark.parametrize(
    "copy",
    [
        STORY.replace("'", "’"),
        STORY.replace("'", " &apos;").replace(",", " ,").lower(),
        STORY.removesuffix("."),
        STORY.replace("12 ", "１２\u200b"),
        STORY.replace("harbour", "harbor"),
        STORY.replace("said", "stated"),
        STORY.replace(" on Friday", ""),
        STORY.replace("June", "July"),
        f"TARTU (Wire) - {STORY} More follows.",
        f"{LEAD} Subscribe for more news.",
        LEAD,
        FILLER * 9 + STORY.replace("cranes", "crnaes") + FILLER,
    ],
)
def test_near_copy_is_detected_on_either_side(copy):
    pairs = [(FILLER, "Rain"), (copy, "Other"), ("", ""), ("Anderer Text", copy)]
    locations = build_index([(STORY, TITLE)]).find_overlaps(pairs)
    assert list(map(bool, locations)) == [False, True, False, True]


def test_changed_dateline_is_a_copy():
    held_out = build_index([(f"TARTU (Wire) - {STORY}", TITLE)])
    assert all(held_out.find_overlaps([(f"TALLINN (Post) - {STORY}", "Other")]))


@pytest.mark.parametrize("item", [STORY, LEAD])
@pytest.mark.parametrize("dateline", ["", "TARTU, May 3 (Wire) - "])
@pytest.mark.parametrize(
    "substitutions",
    [
        {"12": "15"},
        {"Tartu": "Narva"},
        {"agreed": "decided", "cranes": "tugboats"},
        {"Friday": "Monday", "chief": "director"},
    ],
)
def test_copy_with_changed_words_is_detected_under_any_headline(item, dateline, substitutions):
    copy = item
    for old, new in substitutions.items():
        copy = copy.replace(old, new)
    pairs = [(dateline + copy, TITLE), (dateline + copy, "Other")]
    assert all(build_index([(item, TITLE)]).find_overlaps(pairs))


def test_other_story_with_the_same_wording_is_kept():
    story = (
        "The harbour board of Narva agreed on Monday to pay 40 million euros for new tugs, "
        "the port's chief said."
    )
    assert build_index([(LEAD, TITLE)]).find_overlaps([(story, "Narva orders tugs")]) == [None]


@pytest.mark.parametrize("step", [7, 100])
def test_other_instances_of_a_template_are_kept(step):
    slots = product(
        ["Acme", "Borex", "Corvin"],
        ["shoes", "lamps"],
        [20, 120],
        ["Tuesday", "Thursday"],
        ["Rome", "Oslo"],
    )
    pairs = [
        (f"{firm} will make {count} tons of {goods} in {city}, it said on {day}.", f"Item {index}")
        for index, (firm, goods, count, day, city) in enumerate(slots)
    ]
    held_out = build_index(pairs[::step])
    copies = [(f"Update: {source}", "Other") for source, _ in pairs]
    expected = [index % step == 0 for index in range(len(pairs))]
    assert list(map(bool, held_out.find_overlaps(pairs))) == expected
    assert list(map(bool, held_out.find_overlaps(copies))) == expected


def test_edited_instance_of_a_template_is_a_copy():
    template = "{} will make {} tons of steel at its northern plant next year, it said on Monday."
    items = [
        (template.format(firm, 20), firm) for firm in ["Acme", "Borex", "Corvin", "Dax", "Eon"]
    ]
    pairs = [(items[0][0].replace("said", "wrote"), "a"), (template.format("Acme", 30), "b")]
    assert list(map(bool, build_index(items).find_overlaps(pairs))) == [True, False]


def test_common_sentences_are_kept():
    sentence = "The minister could not be reached for comment."
    footer = "This report was produced by our newsroom and may not be republished without consent."
    sources = [f"{source}. {footer}" for source, _ in generate_pairs(12, word_count=20)]
    held_out = build_index([(f"{STORY} {sentence}", TITLE), *((text, "News") for text in sources)])
    pairs = [(sentence, "a"), (footer, "b"), ("Delivery is due in June.", "c")]
    assert held_out.find_overlaps(pairs) == [None] * 3


def test_short_pair_inside_a_longer_pair_needs_both_sides():
    source, target = "Die Abstimmung findet morgen Mittag statt.", "The vote is tomorrow at noon."
    pairs = [(FILLER + source, FILLER + target), (FILLER + source, FILLER)]
    locations = build_index([(source, target)], "translate").find_overlaps(pairs)
    assert list(map(bool, locations)) == [True, False]


def test_near_copy_is_detected_in_chinese():
    story = "市议会周一投票决定拨款四千万欧元新建学校，市长办公室表示工程将于五月开始。"
    pairs = [
        (f"【本报讯】{story.replace('，', ',')}", "甲"),
        ("市议会周一没有开会，因为多数议员正在外地考察农业。", "乙"),
    ]
    locations = build_index([(story, "新建学校")], lang="zh").find_overlaps(pairs)
    assert list(map(bool, locations)) == [True, False]


def test_denoising_texts_that_contain_an_item_are_removed_and_reported(prepared):
    leaks = [
        f"{TITLE} {STORY}",
        f"{FILLER * 9}{ARTICLE} {FILLER}",
        f"{FILLER}See also {HEADLINE.upper()} and more.",
        f"{TITLE}\n{FILLER}",
        f"{TITLE}. {FILLER}",
    ]
    kept = ["Market report. Shares were flat.", FILLER.strip()]
    data = prepared(
        titles={"test": [(STORY, TITLE), *ITEMS]},
        texts={
            "task": "denoise",
            "target_field": None,
            "train": [(text, "") for text in leaks + kept],
        },
    )
    assert [source for source, _ in decode_pairs(data, "texts")] == kept
    assert len((data.directory / "removed.txt").read_text().splitlines()) == len(leaks)


def test_long_sentence_with_one_changed_fact_is_a_copy():
    sentence = f"{LEAD[:-1]}, after years of debate about their cost and about the noise at night."
    copy = f"TARTU (Wire) - {sentence.replace('Friday', 'Monday')}"
    assert all(build_index([(sentence, TITLE)]).find_overlaps([(copy, "Other")]))
