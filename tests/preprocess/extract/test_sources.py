from collections import Counter

from tests.preprocess.extract.pages import build_html
from trunsum_preprocess.extract.sources import find_sources


def test_xml_page_and_earlier_output_are_not_manifests(tmp_path):
    (tmp_path / "story.xml").write_text(build_html())
    (tmp_path / "pages.jsonl").write_text('{"file": "removed.html", "text": "Earlier output"}\n')
    pages = find_sources([tmp_path / "story.xml"], Counter())
    assert [page.path.name for page in pages] == ["story.xml"]
    (tmp_path / "story.xml").rename(tmp_path / "story.html")
    assert [page.path.name for page in find_sources([tmp_path], Counter())] == ["story.html"]
