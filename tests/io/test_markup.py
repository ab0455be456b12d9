"""WMT's SGML and XML, and TMX, through the record reader and the manifest."""

import json
from pathlib import Path

import pytest

from trunsum.data.manifest import read_manifest
from trunsum.errors import UserError
from trunsum.io.records import TextFile, expand_references, match_segment_order, read_records

WMT_XML = """<?xml version="1.0" encoding="utf-8"?>
<dataset id="test"><collection id="general">
<doc id="a" origlang="de">
  <src lang="de"><p><seg id="1">Regen</seg><seg id="2">Sonne &amp;
     Wind</seg></p></src>
  <ref lang="en" translator="A"><p><seg id="1">rain</seg><seg id="2">sun</seg></p></ref>
  <ref lang="en" translator="B"><p><seg id="2">sunshine</seg></p></ref>
  <hyp language="en" system="S"><p><seg id="1">wet</seg><seg id="2"/></p></hyp>
</doc>
<doc id="b" testsuite="terms"><src lang="de"><p><seg id="1">Schnee</seg></p></src></doc>
</collection></dataset>
"""
TMX = """<?xml version="1.0" encoding="ENCODING"?>
<!DOCTYPE tmx SYSTEM "tmx14.dtd">
<tmx version="1.4"><header srclang="de"/><body>
<tu><note>no text</note>
  <tuv xml:lang="EN-US"><seg>A <bpt i="1">&lt;b&gt;</bpt><hi>green</hi><ept i="1"/> bus</seg></tuv>
  <tuv xml:lang="de-DE"><seg>Ein grüner Bus</seg></tuv></tu>
<tu><tuv lang="de-DE"><seg>Regen</seg></tuv></tu>
</body></tmx>
"""
TMX_PAIRS = [("Ein grüner Bus", "A green bus"), ("Regen", "")]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_file(name, content, encoding="utf-8"):
    Path(name).write_text(content.replace("ENCODING", encoding), encoding=encoding)
    return Path(name)


def format_sgml(tag, documents, system="ref"):
    body = "".join(
        f'<DOC sysid="{system}" docid="{name}">\n<p>\n<seg id=1>{text}</seg>\n</p>\n</DOC>\n'
        for name, text in documents.items()
    )
    return f'<{tag} setid="test" srclang="any" trglang="en">\n{body}</{tag}>\n'


def read_values(path, *fields):
    return [texts for _, texts in read_records(path, fields)]


def read_pairs(entry, **options):
    corpus = {"task": "translate", "source_lang": "de", "target_lang": "en", "train": entry}
    manifest = write_file("corpora.yaml", json.dumps({"corpora": {"news": corpus | options}}))
    (files,) = read_manifest(manifest).corpora[0].splits["train"]
    return [texts for _, texts in files]


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        (" AT&T said 1 < 2 <unk> ", "AT&T said 1 < 2 <unk>"),
        ("&quot;R&amp;D&quot; &#233; a?b&copy=1", '"R&D" é a?b&copy=1'),
        ("\n  two\n  lines\n", "two lines"),
        ("<![CDATA[a &amp; b]]>", "a &amp; b"),
        ("", ""),
    ],
)
@pytest.mark.parametrize("field", ["text", "title", "output"])
def test_sgml_yields_only_segment_text(markup, text, field):
    path = write_file("a.sgm", format_sgml("refset", {"a": markup, "b": "last"}))
    assert read_values(path, field) == [(text,), ("last",)]


def test_wmt_xml_sides_are_selected_by_role_name_or_language():
    path = write_file("a.xml", WMT_XML)
    assert read_values(path, "text", "de", "ref:A", "B", "output") == [
        ("Regen", "Regen", "rain", "", "wet"),
        ("Sonne & Wind", "Sonne & Wind", "sun", "sunshine", ""),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "iso-8859-1"])
def test_tmx_omits_formatting_codes_in_any_encoding(encoding):
    path = write_file("a.tmx", TMX, encoding)
    assert read_values(path, "de", "en") == read_values(path, "text", "title") == TMX_PAIRS


def test_references_expand_to_translators_or_language():
    nist = format_sgml("refset", {"a": "one"}, "X") + format_sgml("refset", {"a": "two"}, "Y")
    contents = {"a.xml": WMT_XML, "b.xml": f"<mteval>{nist}</mteval>", "c.tmx": TMX}
    files = [TextFile(write_file(*entry), "title") for entry in contents.items()]
    assert list(map(list, expand_references(files, "de"))) == [
        ["rain", "sun"],
        ["", "sunshine"],
        ["one"],
        ["two"],
        ["Ein grüner Bus", "Regen"],
    ]


def test_references_in_another_language_are_omitted():
    path = write_file("a.xml", WMT_XML.replace('"en" translator="B"', '"cs" translator="B"'))
    assert [file.field for file in expand_references([TextFile(path, "title")], "en")] == ["ref:A"]


def test_segments_are_aligned_by_id():
    write_file("a.sgm", format_sgml("srcset", {"a": "Regen", "b": "Sonne"}))
    write_file("b.sgm", format_sgml("refset", {"b": "sun", "a": "rain"}))
    assert read_pairs({"source": "a.sgm", "target": "b.sgm"}) == [
        ("Sonne", "sun"),
        ("Regen", "rain"),
    ]
    write_file("b.sgm", format_sgml("refset", {"a": "rain", "c": "snow"}))
    files = [TextFile(Path(name), "text") for name in ["a.sgm", "b.sgm"]]
    with pytest.raises(UserError, match=r"only one of a\.sgm and b\.sgm has .* document 'b'"):
        match_segment_order(files, list(map(list, files)))


def test_manifest_selects_sides_by_its_languages():
    write_file("a.tmx", TMX)
    write_file("a.xml", WMT_XML)
    assert read_pairs("a.tmx") == TMX_PAIRS
    assert read_pairs("a.tmx", source_lang="en", target_lang="de")[0] == TMX_PAIRS[0][::-1]
    assert read_pairs("a.xml", target_field="ref:A")[0] == ("Regen", "rain")


def test_manifest_reads_json_as_lines_only_if_specified():
    write_file("a.de", '{"rain": 1}')
    write_file("a.en", "rain")
    with pytest.raises(UserError, match=r"a\.de, line 1: this is JSON"):
        read_pairs({"source": "a.de", "target": "a.en"})
    assert read_pairs({"source": "a.de", "target": "a.en"}, format="lines") == [
        ('{"rain": 1}', "rain")
    ]


@pytest.mark.parametrize("definition", ['"secret"', 'SYSTEM "secret.txt"'])
def test_declared_entity_is_not_expanded(definition):
    write_file("secret.txt", "secret")
    content = TMX.replace('SYSTEM "tmx14.dtd"', f"[<!ENTITY name {definition}>]")
    with pytest.raises(UserError, match="line 7: the entity &name; is not expanded"):
        read_values(write_file("a.tmx", content.replace("Regen", "&name;")), "de")


@pytest.mark.parametrize(
    ("content", "fields", "message"),
    [
        (
            "<refset>\n<seg id=1>a\n<seg id=2>b</seg></refset>",
            "text",
            "line 2: <seg> has no </seg>",
        ),
        ("<refset>\n<seg id=1>a</seg>\n<seg id=2>b", "text", "line 3: <seg> has no </seg>"),
        ("<refset>\n<seg id=1>a</seg>\n", "text", "the file is truncated"),
        ("<refset>\n<seg\xa0id=1>a</seg></refset>", "text", "line 2: </seg> has no <seg>"),
        ("<refset></refset>", "text", "has no <seg> elements"),
        (format_sgml("refset", {"a": "rain"}), "de en", "no field 'de'"),
        (WMT_XML, "title", r"'title' matches ref:A \(en\), ref:B \(en\)"),
        (TMX, "fr", "no field 'fr' among ref:EN-US, src:de-DE"),
        (TMX, "en-GB", "no field 'en-GB'"),
        (TMX.replace("Regen", "A & B"), "de", "line 7: malformed XML"),
        (TMX.removesuffix("</body></tmx>\n"), "de", "malformed XML"),
        ("<!-- <tmx> --><rss/>", "text", "has the root element <rss>"),
        ("", "text", "has no XML element"),
    ],
    ids=lambda value: value[-20:],
)
def test_malformed_markup_error_names_file_and_cause(content, fields, message):
    with pytest.raises(UserError, match=rf"a\.xml.*{message}"):
        read_values(write_file("a.xml", content), *fields.split())
