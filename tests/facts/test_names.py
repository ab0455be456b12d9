import pytest

from trunsum.facts import find_unsupported


def check_output(languages, source, output, **options):
    source_language, language = languages.split(">")
    return find_unsupported(
        output, source, language=language, source_language=source_language, **options
    )


@pytest.mark.parametrize(
    ("languages", "source", "supported", "unsupported"),
    [
        ("en>en", "Obama's speech", "Obama", "Clinton"),
        ("de>en", "John und Iran", "Iranian", "Johnson"),
        ("de>en", "in Frankfurt", "Frankfurt", "Franfurt"),
        ("de>en", "in Hannover", "Hanover", "Hanner"),
        ("de>en", "im Sudan", "Sudanese", "Congolese"),
        ("de>en", "Merkels Rede", "Merkel", "Trump"),
        ("de>en", "der Siemenskonzern", "Siemens", "Bosch"),
        ("de>en", "Herr Müller", "Mueller", "Schulz"),
        ("de>en", "Gorbatschow sagte", "Gorbachev", "Yeltsin"),
        ("de>en", "in München", "Munich", "Hamburg"),
        ("de>en", "in Wien", "Vienna", "Warsaw"),
        ("de>en", "in Bayern", "Bavaria", "Saxony"),
        ("de>en", "in Deutschland", "German", "French"),
        ("de>en", "die französische Polizei", "France", "Italy"),
        ("de>en", "in Australien", "Australians", "Austrians"),
        ("de>en", "in Südkorea", "South Korea", "North Korea"),
        ("de>en", "die USA", "U.S.", "UK"),
        ("de>en", "die Vereinten Nationen", "UN", "EU"),
        ("de>en", "die CDU", "CDU", "CSU"),
        ("de>en", "am Mittwoch", "Wednesday", "Tuesday"),
        ("de>en", "am 12.10.2018", "October", "January"),
        ("en>en", "they told us", "They", "US"),
        ("en>en", "the Federal Bureau of Investigation", "FBI", "CIA"),
        ("en>de", "Swiss police", "Schweiz", "Schweden"),
        ("ru>en", "Визит Путина", "Putin", "Medvedev"),
        ("en>mk", "Putin said", "Путин", "Медведев"),
        ("ne>en", "ओबामाले भने", "Obama", "Clinton"),
        ("ar>en", "قال ترامب", "Trump", "Clinton"),
        ("ja>en", "メルケル首相は", "Merkel", "Clinton"),
        ("zh>en", "德国总理表示", "Germany", "France"),
        ("en>zh", "German police", "德国", "法国"),
        ("ne>ne", "भारतीय टोली", "भारत", "पाकिस्तान"),
        ("zh>zh", "据NASA报道", "NASA", "CNN"),
    ],
)
def test_name_is_matched_in_any_form(languages, source, supported, unsupported):
    assert check_output(languages, source, supported) == []
    assert check_output(languages, source, unsupported) == [unsupported]


@pytest.mark.parametrize("convert_case", [str, str.title, str.upper])
def test_common_words_are_not_names_in_any_case(convert_case):
    output = convert_case("Police arrest her partner in Bargteheide, not in Lübeck")
    assert check_output("de>en", "Festnahme in Bargteheide", output) == [convert_case("Lübeck")]


def test_german_nouns_are_not_names():
    output = "Polizei räumt Riesenparty in Hamburg mit Obama"
    assert check_output("en>de", "Police end a party", output) == ["Hamburg", "Obama"]


def test_name_made_of_common_words_is_checked_only_against_its_language():
    source, output = "Das Bundesgericht urteilt", "Judges of the Supreme Court rule today"
    assert check_output("de>en", source, output) == []
    assert check_output("de>en", source, output, translation="The Supreme Court rules") == []
    assert check_output("de>en", source, output, translation="Judges rule") == ["Supreme Court"]


def test_translation_supports_names_and_not_numbers():
    output = "Brno gets 12 trams"
    assert check_output("de>en", "Trams für Brünn", output) == ["Brno", "12"]
    assert check_output("de>en", "Trams für Brünn", output, translation=output) == ["12"]


def test_person_is_not_checked_against_chinese_source():
    assert check_output("zh>en", "特朗普表示", "Obama speaks") == []


def test_results_are_ordered_substrings():
    output = "Barack Obama's 3 trips to Paris cost $4 million, says Obama"
    expected = ["Barack Obama", "3", "Paris", "4 million", "Obama"]
    assert check_output("eng_Latn>en-US", "The trips were costly.", output) == expected


@pytest.mark.parametrize("code", [None, "src"])
def test_missing_languages_are_detected(code):
    source = "In Deutschland haben drei Millionen Menschen gegen die Regierung demonstriert."
    output = "3m people protest in Germany and Spain"
    assert find_unsupported(output, source, language=code, source_language=code) == ["Spain"]


@pytest.mark.parametrize("language", ["en", "yo", "ban"])
def test_empty_texts_and_languages_without_data(language):
    languages = f"{language}>{language}"
    assert check_output(languages, "", "") == []
    assert check_output(languages, "", "kata kata Obama 7") == ["Obama", "7"]
