import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trunsum.text.sentences import split_sentences


@pytest.mark.parametrize(
    ("separator", "sentences"),
    [
        (" ", ["It rained.", "Nobody came!", "Why not?", "Ask Dr. Müller."]),
        (" ", ["Sie kam am 3. Mai.", "Züge fielen aus."]),
        (" ", ["Prices rose in 2024.", "Wages did not."]),
        (" ", ["He moved to the U.S.", "The rest stayed."]),
        (" ", ['She said: "Go home."', '"Why?"', '"It is late."']),
        (" ", ["„Wir bleiben.“", "Niemand widersprach."]),
        (" ", ["Llegó tarde.", "¿Por qué?"]),
        (" ", ["Шёл дождь.", "Никто не пришёл."]),
        ("\n\n", ["One ends here.", "Another has no full stop"]),
        ("", ["今天下雨。", "真的吗？", "“是的！”", "“好。”他说。"]),
        ("", ["雨が降った。", "「寒い。帰ろう。」と彼は言った。"]),
        (" ", ["आज पानी पर्यो।", "डा. शर्मा आएनन्।"]),
        (" ", ["هطل المطر.", "هل جاء د. أحمد؟", "نعم."]),
        (" ", ["يامغۇر ياغدى.", "ئۇ كەلدىمۇ؟"]),
        (" ", ["ᠪᠣᠷᠣᠭ\u180eᠠ ᠣᠷᠣᠪᠠ ᠃", "ᠲᠡᠷᠡ ᠢᠷᠡᠪᠡ᠃"]),
        (" ", ["ཆར་པ་བབས་ནས། ང་ནང་ལ་ལོག་པ་ཡིན།", "ཁོང་མ་ཡོང་ངོ་། །", "ཡག་པོ་རེད། ཅེས་བཤད།"]),
        (" ", ["Es regnete. 😟", "Züge standen!👍🏽🇩🇪", "Keiner kam. :-(", "Schade."]),
        (" ", ["It rained.[1]", "Few came.[2][a]", "“Why?” [3, 4]", "Ask.¹²", "Do.[who?]", "Go."]),
        ("", ["今天下雨。[1]", "学校停课！😟", "明日は晴れ．", "気温は３．５度．"]),
        (" ", ["ሰላም ነው፡፡", "እሱ መጣ ::", "ሄደች።", "መጣህ፧", "አዎ"]),
        (" ", ["Նա եկավ 10:30-ին:", "Մենք գնացինք։", "Լավ է:"]),
        (" ", ["Πού είσαι;", "Εδώ είμαι."]),
        (" ", ["डॉ. एम. के. शर्मा घर गए.", "मौसम अच्छा है.", "उसने 5 रु. दिए."]),
        (" ", ["पानी पर्यो |", "डा. शर्मा आए |", "बाटो बन्द छ"]),
        (" ", ["सिने. ग्राहम आए।", "बाटो बन्द छ.", "पानी पर्यो।"]),
        (" ", ["আজ বৃষ্টি হলো৷", "স্কুল বন্ধ ছিল.", "কাল খুলবে"]),
        (" ", ["ᱥᱟᱱᱛᱟᱲᱤ᱾", "ꯃꯤꯇꯩ꯫", "ខ្មែរ៕", "Really⁉", "မိုး၊ လေ။", "Yes."]),
    ],
)
def test_split_sentences_finds_boundaries(separator, sentences):
    assert split_sentences(separator.join(sentences)) == sentences


@pytest.mark.parametrize(
    "sentence",
    [
        "The U.S. Senate met Mrs. Lee and Gov. Diaz on Jan. 5.",
        "Obst, z. B. Äpfel bzw. Birnen, kostet ca. 3.5 Mio. Euro.",
        "Vom 24.12. Mittag an sprach Ludwig XIV. Französisch.",
        "George W. Bush has no Ph.D. Degree.",
        "See example.com/a.Html?Page=1 for more.",
        '"Why?" Lee asked.',
        "Well... Maybe.",
        "He left (nobody knows why. Money?) at noon.",
        "1. Open the door.",
        "they left. nobody saw it.",
        "He said: Wait; Then go | Now.",
    ],
)
def test_ambiguous_boundary_is_not_split(sentence):
    assert split_sentences(sentence) == [sentence]


@pytest.mark.parametrize(
    "sentences",
    [
        ["a b.", "c d."],
        ["the u.s. senate met dr. lee .", "nobody came ."],
        ["obst, z. b. äpfel.", "sonst nichts"],
        ["ཆར་པ་བབས་ནས།", "ང་ལོག"],
    ],
)
def test_eager_split_ignores_case_and_connectives(sentences):
    assert split_sentences(" ".join(sentences), eager=True) == sentences


@pytest.mark.parametrize("text", ["", " \n\u3000"])
def test_blank_text_has_no_sentences(text):
    assert split_sentences(text) == []


FRAGMENTS = ["The", "Word", "a", "3", "雨", "ཆར", *'.!?。།"”()「」 \n\u00a0\u202f\u200d\x1f', ". "]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join), st.booleans())
def test_split_sentences_drops_only_whitespace(text, eager):
    for sentence in split_sentences(text, eager=eager):
        assert sentence and sentence == sentence.strip()
        assert text.lstrip().startswith(sentence)
        text = text.lstrip().removeprefix(sentence)
    assert not text.strip()


@pytest.mark.parametrize("fragment", [".", "a.", "A. ", "(", '."', " ", "། "])
def test_split_sentences_handles_long_repetitions(fragment):
    text = f"x{fragment * 10_000}x"
    assert "".join(split_sentences(text)).replace(" ", "") == text.replace(" ", "")
