import pytest
from babel.numbers import format_compact_decimal, format_decimal

from trunsum.facts import find_unsupported
from trunsum.facts.number_parser import parse_numbers


def check_output(languages, source, output):
    source_language, language = languages.split(">")
    return find_unsupported(output, source, language=language, source_language=source_language)


@pytest.mark.parametrize(
    ("languages", "source", "supported", "unsupported"),
    [
        ("de>en", "1.234,5 Tonnen", "1,234.5", "1,243.5"),
        ("de>en", "1.500 Menschen", "1,500", "1.5"),
        ("en>de", "1.5 metres", "1,5", "1.500"),
        ("de>en", "12 000 Menschen", "12,000", "13,000"),
        ("de>en", "3 Millionen Euro", "3m", "3bn"),
        ("de>en", "3 Millionen Euro", "3,000,000", "3"),
        ("de>en", "3 Billionen Euro", "3 trillion", "3 billion"),
        ("de>en", "2,5 Mrd. Euro", "2.5 billion", "2.5 million"),
        ("de>en", "2 bis 3 Millionen", "2 million", "4 million"),
        ("de>en", "ein Lauf über 100 Meter", "100m", "200m"),
        ("de>en", "dreihundertfünfzig Gäste", "350", "305"),
        ("de>en", "das dreijährige Kind", "three", "four"),
        ("de>en", "eine halbe Million", "500,000", "1.5 million"),
        ("de>en", "zweieinhalb Jahre", "2.5", "1.5"),
        ("de>en", "beide Fahrer", "two", "twelve"),
        ("de>en", "der 21. Sieg", "twenty-first", "22nd"),
        ("de>en", "um 16:30 Uhr", "4.30pm", "5.30pm"),
        ("de>en", "am 12.03.2018", "2018", "2019"),
        ("de>en", "die Saison 2018/19", "2019", "2017"),
        ("de>en", "die 1980er", "80s", "70s"),
        ("en>en", "two hundred and five seats", "205", "250"),
        ("en>en", "a dozen arrests amid tension", "12", "10"),
        ("en>en", "3 repairs bother him", "three", "two"),
        ("en>en", "2,960,000 voters", "3 million", "4 million"),
        ("en>en", "1,240 homes", "1,200", "1,300"),
        ("en>en", "growth of 3.46 points", "3.5", "3.6"),
        ("en>en", "19 died in 2019", "19", "20"),
        ("en>en", "in 2019", "2019", "2020"),
        ("en>en", "the G20 summit", "G20", "G7"),
        ("en>en", "1,23,456 rupees", "1.2 lakh", "1.2 crore"),
        ("ne>en", "१ लाख २० हजार रुपैयाँ", "120,000", "1.2 million"),
        ("ne>ne", "पाँच करोड रुपैयाँ", "५ करोड", "५ लाख"),
        ("bo>bo", "ཐེངས་བཅུ་གསུམ་པ།", "༡༣", "༡༤"),
        ("bo>en", "སྒོར་ཁྲི་༣༥", "350,000", "360,000"),
        ("ar>en", "٣٫٥ مليون شخص", "3.5 million", "5.3 million"),
        ("ja>en", "１，２００人", "1,200", "2,100"),
        ("zh>en", "三千零一十五人", "3,015", "3,150"),
        ("zh>en", "3万5000人", "35,000", "53,000"),
        ("zh>en", "二〇一八年", "2018", "2016"),
        ("en>zh", "150 million people", "1.5亿", "1.5万"),
        ("en>zh", "25 people", "二十五", "三十五"),
        ("en>zh", "in September", "9", "8"),
    ],
)
def test_number_is_compared_by_value(languages, source, supported, unsupported):
    assert check_output(languages, source, f"({supported})") == []
    assert check_output(languages, source, f"({unsupported})") == [unsupported]


@pytest.mark.parametrize("language", ["en", "de", "fr", "ru", "hi", "ar", "ja", "zh"])
def test_parser_inverts_babel_formats(language):
    for text, value in [
        (format_decimal(1234567.25, locale=language, numbering_system="default"), 1234567.25),
        (format_compact_decimal(4500000, format_type="long", locale=language), 4500000),
    ]:
        [number] = parse_numbers(text, language)
        assert min(number.values) == pytest.approx(value, rel=0.12 * (value == 4500000))


def test_percentage_needs_percentage_in_source():
    assert check_output("de>en", "um 5 Prozent", "up 5%") == []
    assert check_output("de>en", "um 5 Euro", "up 5%") == ["5"]


def test_half_supports_50_only_as_percentage():
    assert check_output("de>en", "die Hälfte", "50% or 50 per cent") == []
    assert check_output("de>en", "die Hälfte", "50 dead") == ["50"]


def test_words_that_are_not_numbers_are_ignored():
    assert check_output("en>en", "text", "no one gets a second chance, millions often say") == []
    assert check_output("de>de", "Text", "auf Gefahren achten") == []


def test_extreme_numbers_are_reported():
    output = f"{'9' * 5000} and {'1.' * 50}1 and 2{' million' * 3}"
    assert len(check_output("en>en", f"0 or {'7' * 300}", output)) == 3
