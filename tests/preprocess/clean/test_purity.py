import pytest

from trunsum_preprocess.clean.purity import PurityScorer

# All of these sentences are model-written.
UYGHUR = [
    "بۈگۈن ئۈرۈمچىدە ھاۋا ناھايىتى ياخشى بولدى.",
    "ئوقۇغۇچىلار يېڭى مەكتەپكە كۆچۈپ كىردى.",
    "دېھقانلار بۇ يىل كۆپ پاختا تېرىدى.",
    "بالىلار باغچىغا باردى.",
]
ARABIC = [
    "افتتح الوزير مدرسة جديدة في المدينة.",
    "ارتفعت أسعار النفط اليوم.",
    "سئل المسئول عن الفئات.",
]
KAZAKH = [
    "بۇگىن الماتىدا اۋا رايى جىلى بولادى.",
    "وقۋشىلار جاڭا مەكتەپكە كوشىپ كىردى.",
    "قازاقستان ۇكىمەتى جاڭا زاڭ قابىلدادى.",
    "مالشىلار جازدا جايلاۋعا شىعادى.",
    "مەن قازاق ٴتىلىن ۇيرەنىپ ٴجۇرمىن.",
    "حالىق سانى بيىل ەكى ەسە ٶستى.",
    "اۋىل تۇرعىندارى جول سالدى.",
    "ەلىمىزدىڭ ەكونوميكاسى تۇراقتى دامىپ كەلەدى.",
]
PERSIAN = ["دولت امروز قانون جدیدی را تصویب کرد."]


@pytest.mark.parametrize(
    ("lang", "text", "expected"),
    [
        ("ne", "गर्\u200dयो, 2024। 30°", 1),
        ("ne", "काम abc", 0.5),
        ("bo", "བོད་ཀྱི། 北京", 0.75),
        ("mn-Mong", "ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ ᠬᠠᠷ\u180eᠠ\u180b", 1),
        ("mn-Mong", "Монгол", 0),
        ("ja", "東京のタワー", 1),
        ("ne", "2024", 1),
        ("qq", "any text", 1),
    ],
)
def test_purity_is_the_fraction_of_native_letters(lang, text, expected):
    assert PurityScorer(lang)(text) == expected


def test_purity_distinguishes_uyghur_from_other_arabic_script_languages():
    score_purity = PurityScorer("ug")
    assert {score_purity(text) for text in UYGHUR} == {1}
    assert {score_purity(text) for text in ARABIC + KAZAKH + PERSIAN} == {0}
    for lang, native in ("ar", ARABIC), ("kk-Arab", KAZAKH):
        assert (PurityScorer(lang)(" ".join(native)), PurityScorer(lang)(" ".join(UYGHUR))) == (
            1,
            0,
        )


def test_foreign_sentence_is_weighted_by_its_letter_count():
    native, foreign = " ".join(UYGHUR), KAZAKH[0]
    letter_counts = [sum(map(str.isalpha, text)) for text in (native, foreign)]
    assert PurityScorer("ug")(f"{native} {foreign}") == letter_counts[0] / sum(letter_counts)


def test_ambiguous_sentence_takes_the_language_of_its_text():
    assert PurityScorer("ug")(f"{KAZAKH[0]} بالالار مەكتەپكە باردى.") == 0
