import random
from datetime import date, timedelta

import pytest
from babel.dates import format_date

from trunsum_preprocess.extract.date_grammar import find_dates, find_dates_in_metadata


def find_iso_dates(text, language=""):
    return [str(match.date) for match in find_dates(text, language)]


@pytest.mark.parametrize(
    "language", ["en", "en_GB", "de", "fr", "es", "pt", "ru", "pl", "hu", "tr", "ar", "hi", "ja"]
)
@pytest.mark.parametrize("style", ["medium", "long", "full"])
def test_find_dates_parses_cldr_formats(language, style):
    rng = random.Random(0)
    for _ in range(25):
        expected = date(1995, 1, 1) + timedelta(rng.randrange(10_000))
        assert find_iso_dates(format_date(expected, style, language), language)[:1] == [
            str(expected)
        ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2021-05-03T23:30:00-05:00", "2021-05-03"),
        ("Monday, May 3rd, 2021", "2021-05-03"),
        ("26-FEB-1987 15:02:20.00", "1987-02-26"),
        ("26-FEB-87", "1987-02-26"),
        ("3. Jänner 2021", "2021-01-03"),
        ("03.05.21", "2021-05-03"),
        ("٣ مايو ٢٠٢١", "2021-05-03"),
        ("٣ أيار ٢٠٢١", "2021-05-03"),
        ("2021년 5월 3일", "2021-05-03"),
        ("༢༠༢༡ལོའི་ཟླ་༥ཚེས་༣", "2021-05-03"),
        ("ཕྱི་ལོ་ ༢༠༢༡ ཟླ་ ༥ ཚེས་ ༣", "2021-05-03"),
        ("སྤྱི་ལོ་༢༠༢༡ ཕྱི་ཟླ་༥ པའི་ཚེས་༣", "2021-05-03"),
        ("2021-يىلى 5-ئاينىڭ 3-كۈنى", "2021-05-03"),
        ("2021 оны 5 дугаар сарын 3", "2021-05-03"),
        ("ngày 3 tháng 5 năm 2021", "2021-05-03"),
        ("3 พฤษภาคม 2564", "2021-05-03"),
        ("३ मे २०२१", "2021-05-03"),
        # Nepal's new year of 2081 was 13 April 2024, and its constitution is of 3 Asoj 2072.
        ("१ वैशाख २०८१", "2024-04-13"),
        ("बैशाख १, २०८१ शनिबार", "2024-04-13"),
        ("२०७२ साल असोज ३ गते", "2015-09-20"),
        ("२०७२-०६-०३", "2015-09-20"),
        ("Ashwin 3, 2072", "2015-09-20"),
    ],
)
def test_find_dates_parses_multilingual_formats_and_calendars(text, expected):
    assert find_iso_dates(text) == [expected]


@pytest.mark.parametrize(
    "text",
    ["2081-05-12", "12 May 2081", "८१/०५/१२", "30 February 2021", "10.1.2.30", "3 goals 2021"],
)
def test_find_dates_rejects_invalid_and_future_dates(text):
    assert find_iso_dates(text) == []


def test_find_dates_orders_ambiguous_date_by_language():
    assert find_iso_dates("03/05/2021", "en-US") == ["2021-03-05", "2021-05-03"]
    assert find_iso_dates("03/05/2021", "en-GB") == ["2021-05-03", "2021-03-05"]
    assert find_iso_dates("03/05/2021", "{{ lang }}") == find_iso_dates("03/05/2021", "en")


@pytest.mark.parametrize("value", ["20210503", "1620043200", "1620043200000"])
def test_find_dates_in_metadata_parses_timestamps(value):
    assert [match.date for match in find_dates_in_metadata(value, "")] == [date(2021, 5, 3)]
