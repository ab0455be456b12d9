import json

import pytest
import yaml

from trunsum.data.prepared import PreparedData
from trunsum_preprocess.prepare import prepare


@pytest.fixture
def manifest(tmp_path):
    """A function that writes a manifest and its files. A split is a list of (source, target)."""

    def write_manifest(vocab_size=400, **corpora):
        entries = {}
        for name, corpus in corpora.items():
            entry = {"task": "summarize", "source_lang": "en", "target_lang": "en"}
            entry |= {"source_field": "text", "target_field": "title"} | corpus
            for split in ("train", "valid", "test"):
                if isinstance(corpus.get(split), list):
                    records = (
                        json.dumps({"text": source, "title": target})
                        for source, target in corpus[split]
                    )
                    entry[split] = f"{name}.{split}.jsonl"
                    (tmp_path / entry[split]).write_text("\n".join(records))
            entries[name] = {key: value for key, value in entry.items() if value is not None}
        path = tmp_path / "corpora.yaml"
        path.write_text(yaml.dump({"vocab_size": vocab_size, "corpora": entries}, sort_keys=False))
        return path

    return write_manifest


@pytest.fixture
def prepared(manifest, tmp_path):
    """A function that prepares corpora into tmp_path/data, and returns the `PreparedData`."""

    def prepare_and_open(vocab=None, **settings):
        prepare(manifest(**settings), tmp_path / "data", vocab, workers=1)
        return PreparedData(tmp_path / "data")

    return prepare_and_open
