from unicodedata import normalize

import pytest

from tests.io.builders import save_workbook
from trunsum.data.manifest import read_manifest
from trunsum.errors import UserError

MANIFEST = """\
vocab_size: 4_000
corpora:
  news: &news
    task: translate
    source_lang: no
    target_lang: en
    train: {source: a.no, target: a.en}
  titles:
    task: summarize
    source_lang: en
    target_lang: en
    source_field: text
    target_field: title
    test: [a.csv, a.csv]
    weight: 2.5
"""


@pytest.fixture
def parse_manifest(tmp_path):
    (tmp_path / "a.no").write_text("ja\n")
    (tmp_path / "a.en").write_text("yes\n")
    (tmp_path / "a.csv").write_text("title,text\nRain,It rained.\n")

    def write_and_read(text):
        (tmp_path / "corpora.yaml").write_text(text, encoding="utf-8")
        return read_manifest(tmp_path / "corpora.yaml")

    return write_and_read


def test_manifest_reads_aligned_files_and_record_files(parse_manifest):
    manifest = parse_manifest(MANIFEST)
    news, titles = manifest.corpora
    assert manifest.vocab_size == 4000
    assert (news.name, news.task, news.source_lang, news.weight) == ("news", "translate", "no", 1)
    assert [list(files) for files in news.splits["train"]] == [[(1, ("ja", "yes"))]]
    assert (titles.weight, list(titles.splits)) == (2.5, ["test"])
    assert [list(files) for files in titles.splits["test"]] == [[(2, ("It rained.", "Rain"))]] * 2


def test_manifest_supports_merge_keys(parse_manifest):
    merged = parse_manifest(MANIFEST + "  more:\n    <<: *news\n    source_lang: nn\n").corpora[-1]
    assert (merged.name, merged.source_lang, merged.target_lang) == ("more", "nn", "en")


def test_corpus_sets_format_and_encoding(parse_manifest, tmp_path):
    (tmp_path / "a.txt").write_bytes("text\ttitle\ngrün\tA\n".encode("cp1252"))
    text = MANIFEST.replace("[a.csv, a.csv]", "a.txt\n    format: tsv\n    encoding: windows-1252")
    assert list(parse_manifest(text).corpora[1].splits["test"][0]) == [(2, ("grün", "A"))]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("weight:", "wieght:", "line 15: unknown key 'wieght' in titles; did you mean weight"),
        ("vocab_size", "pieces", "line 1: unknown key 'pieces'.*it takes corpora, vocab_size"),
        ("weight: 2.5", "task: translate", "line 15: task appears twice in titles"),
        ("titles:", "news:", "line 8: news appears twice in corpora"),
        ("titles:", "a,b:", "line 8: .*a name of letters"),
        ("    task: translate\n", "", "line 3: news needs task"),
        (
            "summarize",
            "summary",
            "line 9: task must be translate or summarize or refine or denoise, not 'summary'",
        ),
        ("lang: no", "lang:", "line 5: source_lang must be a language code"),
        ("lang: no", "lang: [no]", "line 5: source_lang must be .* not a list"),
        ("4_000", "8k", "line 1: vocab_size must be an integer"),
        ("2.5", "2,5", "line 15: weight must be a number above 0"),
        ("2.5", "0", "line 15: weight must be a finite number above 0"),
        ("weight: 2.5", "encoding: ansi1", "line 15: unknown encoding 'ansi1'"),
        ("weight: 2.5", "encoding: hex", "line 15: unknown encoding 'hex'"),
        ("[a.csv, a.csv]", "{file: a.csv, shet: A}", "line 14: .*did you mean sheet"),
        ("a.en}", "b.en}", "line 7: .*b.en not found"),
        (", target: a.en", "", "line 7: train needs target"),
        ("[a.csv, a.csv]", "[]", "line 14: test is an empty list"),
        ("[a.csv, a.csv]", "a.en", "line 14: a.en is not named like JSON Lines"),
        ("    test: [a.csv, a.csv]\n", "", "line 8: titles needs at least one of train"),
        ("    source_field: text\n", "", "line 13: the corpus needs source_field"),
        ("    task: translate", "    <<: *news", "line 3: news cannot merge"),
        ("size: 4", "size:\xa04", "line 2: not valid YAML.*line 1 has a no-break space"),
        ("    weight", "\tweight", "line 15: not valid YAML"),
        pytest.param(MANIFEST, "", "is empty", id="empty"),
    ],
)
def test_invalid_manifest_gives_a_one_line_error_with_its_location(
    parse_manifest, old, new, message
):
    with pytest.raises(UserError, match=rf"corpora\.yaml,? {message}") as error_info:
        parse_manifest(MANIFEST.replace(old, new))
    assert "\n" not in str(error_info.value)


def test_file_options_override_corpus_options(parse_manifest, tmp_path):
    (tmp_path / "a.no").write_bytes("blå\n".encode("cp1252"))
    (tmp_path / "a.en").write_bytes("naïve\n".encode())
    save_workbook(tmp_path / "a.xlsx", {name: [["text", "title"], ["x", name]] for name in "AB"})
    text = MANIFEST.replace("[a.csv, a.csv]", "[{file: a.xlsx, sheet: B}, a.xlsx]")
    news, titles = parse_manifest(text.replace("a.no", "{file: a.no, encoding: cp1252}")).corpora
    assert list(news.splits["train"][0]) == [(1, ("blå", "naïve"))]
    with_sheet, without_sheet = titles.splits["test"]
    assert list(with_sheet) == [(2, ("x", "B"))]
    with pytest.raises(UserError, match="give the corpus `sheet: 'A'`"):
        list(without_sheet)
    with pytest.raises(UserError, match=r"a\.no, line 1: .* give the corpus `encoding: "):
        list(parse_manifest(MANIFEST).corpora[0].splits["train"][0])


@pytest.mark.parametrize(("manifest_form", "file_name_form"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_paths_match_in_either_unicode_form(
    parse_manifest, tmp_path, manifest_form, file_name_form
):
    (tmp_path / normalize(file_name_form, "blå bok.no")).write_text("nei\n")
    text = MANIFEST.replace("a.no", "blå bok.no").replace("news:", "blå:")
    news = parse_manifest("\ufeff" + normalize(manifest_form, text).replace("\n", "\r\n")).corpora[
        0
    ]
    assert (news.name, list(news.splits["train"][0])) == ("blå", [(1, ("nei", "yes"))])


def test_aligned_files_ignore_only_trailing_blank_lines(parse_manifest, tmp_path):
    files = parse_manifest(MANIFEST).corpora[0].splits["train"][0]
    (tmp_path / "a.no").write_text("ja\n\nnei\n\n\n \n")
    (tmp_path / "a.en").write_text("yes\n\n\n\n")
    assert list(files) == [(1, ("ja", "yes")), (2, ("", "")), (3, ("nei", ""))]
    (tmp_path / "a.en").write_text("yes\n")
    with pytest.raises(UserError, match=r"a\.no has 6 lines but .*a\.en has 1;"):
        list(files)


def test_yaml_tags_run_no_code(parse_manifest, tmp_path):
    with pytest.raises(UserError, match="weight must be"):
        parse_manifest(
            MANIFEST.replace("2.5", f"!!python/object/apply:os.mkdir ['{tmp_path}/ran']")
        )
    assert not (tmp_path / "ran").exists()
