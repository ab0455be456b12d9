import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trunsum.text.translation_segments import split_translation_segments


@pytest.mark.parametrize(
    ("separator", "segments"),
    [
        (" ", ["Es regnete in Köln.", "12 Schulen blieben zu.", "2019 war es anders."]),
        (" ", ["The index fell to 46.9.", "France lagged at 18:00.", "Spain didn't.", "Nor Peru."]),
        (" ", ["Am 3. Mai waren es 12.", "Norden feierte seinen 100. Gründungstag."]),
        (" ", ["they left.", "nobody saw it?", "no."]),
        (" ", ["Der Sturm zog vorüber.", "die Schulen öffneten.", "iPhones fielen aus."]),
        (" ", ["Er zögerte …", "Dann ging er...", "Niemand folgte."]),
        (" ", ["„Wer kommt?“", "Niemand antwortete.", '"Why?" Lee asked.']),
        (" ", ["Il a dit : « Partez. »", "« Pourquoi ? »", "Personne ne sait."]),
        (" ", ["It rained.", "(That was new.", "Nobody knew why.)", "Trains stopped."]),
        (
            " ",
            [
                "**It rained.**",
                "Trains stopped.4",
                "Buses ran.",
                "$5 was the fare.",
                "#Rain trended.",
            ],
        ),
        (" ", ["Schreib an info@web.de.", "Anna antwortet.", "https://example.org/Hilfe"]),
        (" ", ["•", "Es regnete.", "•", "Züge fielen aus.", "😟😟", "Keiner kam.", "[3]"]),
        (" ", ["Was für ein Tag", "🎉", "Wir haben gewonnen", "🏆"]),
        (" ", ["Սա տուն է:", "Նա եկավ:"]),
        (" ", ["วันนี้ฝนตกหนักมากในกรุงเทพ", "โรงเรียนทุกแห่งปิดทำการ และรถไฟหยุดวิ่งตลอดทั้งวัน"]),
        ("", ["Es hat geregnet.", "Die Züge standen.", "[1][2]", "Keiner kam."]),
        ("", ["“今天下雨。”", "学校停课了吗?", "停了!", "“好。”他说。"]),
        ("", ["「雨だ。", "帰ろう。」", "彼は「寒い。行こう。」と言った。"]),
    ],
)
def test_text_is_split_into_segments(separator, segments):
    assert split_translation_segments(separator.join(segments)) == segments


@pytest.mark.parametrize(
    "sentence",
    [
        "The U.S. Senate met Mrs. Lee and Gov. Diaz on Jan. 5 at No. 10.",
        "Obst, z. B. Äpfel bzw. Birnen, kostet ca. 3.5 Mio. Euro, s. Art. 5 Abs. 2.",
        "Freitag, 3. Mai, spielte der 1. FC Köln vor Ludwig XIV. und evang. geprägten Fans.",
        "„Warum?“, fragte er, und Yahoo! schwieg.",
        "He left (nobody knows why. Money?) at noon.",
        "1. Mai ist ein Feiertag.",
        "www.example.org is a site.",
        "I ❤ The Beatles",
        "2031🎉",
        "डॉ. एम. के. शर्मा घर गए.",
        "See https://example.org/news.Today?Page=1!Top and example.org/list?[page]=2 now.",
        "Write to anna.Meier@example.org or Anna.Meier@Example.Org today.",
        "请看https://example.org/北京?标题=新闻.首页",
    ],
)
def test_single_sentence_is_not_split(sentence):
    assert split_translation_segments(sentence) == [sentence]


@pytest.mark.parametrize(
    "segments",
    [
        *([marker, "Open the door."] for marker in ["1.", "2)", "(a)", "-", "- [x]", ">", "##"]),
        ["It rains.", "https://example.org/a", "Stay at home."],
        ["Stay at home", "(https://example.org/a)"],
        ["Write to us", "anna@example.org"],
    ],
)
def test_markers_and_links_at_the_edges_are_separate_segments(segments):
    assert split_translation_segments(" ".join(segments)) == segments


FRAGMENTS = ["The", "Word", "word", "3", "雨", "ก" * 15, "[1]", *'.!?。…"”()「」 \n😟•', ". "]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join))
def test_only_whitespace_is_dropped(text):
    segments = split_translation_segments(text)
    assert all(segment and segment == segment.strip() for segment in segments)
    assert "".join("".join(segments).split()) == "".join(text.split())


@pytest.mark.parametrize("fragment", [".", "a.", "A. ", "(", '."', " ", "😟", ".[1]", "「"])
def test_long_repetitions_are_handled(fragment):
    text = f"x{fragment * 2_000}x"
    assert "".join(split_translation_segments(text)).replace(" ", "") == text.replace(" ", "")
