import subprocess
import sys

import nltk.stem

from trunsum.runtime import direct_import
from trunsum.runtime.direct_import import import_directly


def test_import_directly_adds_no_package_to_sys_modules():
    program = """
import sys
from trunsum.runtime.direct_import import import_directly
for name in "rouge_score.rouge_scorer", "nltk.stem.porter", "nltk.stem.snowball":
    import_directly(name)
assert not {"nltk", "rouge_score", "scipy", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_private_stemmers_match_nltk():
    words = ["running", "häuser", "nationalités", "hablando", "книгами", "المدينة"]
    snowball = import_directly("nltk.stem.snowball")
    assert snowball is not nltk.stem.snowball
    for language in nltk.stem.SnowballStemmer.languages:
        expected = list(map(nltk.stem.SnowballStemmer(language).stem, words))
        assert list(map(snowball.SnowballStemmer(language).stem, words)) == expected


def test_import_directly_falls_back_to_ordinary_import(monkeypatch):
    def raise_import_error(name):
        raise ImportError(name)

    monkeypatch.setattr(direct_import, "_load_module", raise_import_error)
    assert import_directly("nltk.stem.porter") is nltk.stem.porter
