import pytest

from trunsum_preprocess.clean.normalize import normalize_article_text

CLEAN_TEXTS = [
    "गर्\u200dयो र\u200c्य ॐ । ॥",
    "می\u200cرود ﷼ ﷺ",
    "ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ ᠬᠠᠷ\u180eᠠ ᠶ\u180bᠢᠨ ᠳ\u180cᠦ\u180d\u180f ᠂ ᠃ ᠊",
    "༄༅། །༸གོང་ས་༼ཀ༽ ཀ༹ ༔ ༜ ࿐ ࿙ ྾ <<རོ་ལངས་>>",
    "a < b and c > d, a<b and c>d, x<y>z, 1<2, the <Trans> tag, <https://a.example/b>",
    "AT&T, R&D; ?x=1&copy=2 &notit; [sic](really)",
    "$5 €6 ₹7 £8 ¥9 30°C 5℃ 3×4÷2 ±1 ½ m² № 5 § 3 © ® ™ #1 *2 a→b ↔ C♯ 12 km",
    "你好，真的吗？二○○八 𠮷野家 葛\U000e0100城 ภาษา\u200bไทย",
    "\ue264\ue2b5\ue291 \ue2f1\ue291",
    "one\ntwo",
]


@pytest.mark.parametrize("text", CLEAN_TEXTS)
def test_normalization_preserves_clean_text(text):
    assert normalize_article_text(text, "en") == text
    assert normalize_article_text(f"<p>{text} 😀</p>", "en") == text  # Runs every substitution.


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ("<p>One <b>bo</b>ld</p><P CLASS=x>Two<br/>three", "One bold\nTwo\nthree"),
        ("a<script>if (x<y) {w('<p>')}</script> b<!-- <p>c</p> -->", "a b"),
        ("<nav><a href='/'>Home</a></nav>Text<img alt=\"a > b\" src=x.png>", "Text"),
        ("<td>1</td><td>2</td><o:p></o:p><video src=x> rest", "1 2 rest"),
        ("Q&amp;A &#2325;&#x916; &amp;quot;x&quot; 1 &lt; 2&nbsp; 3", 'Q&A कख "x" 1 < 2 3'),
        ("&lt;p&gt;From a feed&lt;/p&gt;", "From a feed"),
        ("the &lt;b&gt; tag", "the <b> tag"),
        ("<![CDATA[\x1b[32mText\x1b[0m]]>", "Text"),
        ("See [this](https://a.example/b) ![logo](/c.png)", "See this"),
        (
            "a 👨\u200d👩\u200d👧 👍🏽 🇳🇵 1\ufe0f\u20e3 ❤\ufe0f\u200d🔥 🏃\u200d♀\ufe0f ©\ufe0f b",
            "a b",
        ),
        ("a 🏴\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f b", "a b"),
        ("गर्\u200dयो😀भयो 好😀好", "गर्\u200dयो भयो 好好"),
        ("► ★ ■ Title ───── ✔ \uf09a", "Title"),
        ("\ufeffco\xadop\0 \u202aer\u202c\ufffd \ud83d", "coop er"),
        ("\xe2\x80\x9cquoted\xe2\x80\x9d", "“quoted”"),
        (" e\u0301 \t x\r\n\r\n\xa0\n\u200b\ny\u2028z", "é x\ny\nz"),
        ("\ufee3\ufeea\ufedb\ufe98\ufeea\ufb56", "مەكتەپ"),
    ],
)
def test_normalization_removes_markup_emoji_and_controls(raw, expected):
    assert normalize_article_text(raw, "ug") == expected


@pytest.mark.parametrize(
    "raw",
    [
        "<ruby>漢字<rt>かんじ</rt></ruby>を書く",
        "<ruby>漢<rp>(</rp><rt>かん</rt><rp>)</rp>字<rp>(</rp><rt>じ</rt><rp>)</rp></ruby>を書く",
        "<RUBY><RB>漢字<RP>（<RT class=a>かんじ<RP>）</RUBY>を書く",
        "<ruby><rb>漢<rt>かん<rb>字<rt><span>じ</span></ruby>を書く",
        "<ruby>漢字<rtc><rt>かん</rt><rt>じ</rt></rtc><rtc>kanji</rtc></ruby>を書く",
        "<ruby>漢<rt>かん</ruby><ruby>字<rt>じ</rt></ruby>を書く",
        "&lt;ruby&gt;漢字&lt;rt&gt;かんじ&lt;/rt&gt;&lt;/ruby&gt;を書く",
        "\ufff9漢字\ufffaかんじ\ufffbを書く",
        "<math><mi>漢字</mi><annotation>\\kanji</annotation></math>を書く",
        "<figure><figure>写真</figure>説明</figure>漢字を書く",
    ],
)
def test_normalization_keeps_only_base_text_of_annotations(raw):
    assert normalize_article_text(raw, "ja") == "漢字を書く"


@pytest.mark.parametrize(
    "fragment", ["<rt ", "<!--", "<a ", '<a b="', "<script>", "[", "<![CDATA[", "&amp"]
)
def test_normalization_keeps_text_after_unclosed_markup(fragment):
    assert normalize_article_text(f"start {fragment * 5000} ]( end", "en").endswith("]( end")
