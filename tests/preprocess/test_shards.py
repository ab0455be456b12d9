import json

import pytest

from tests.preprocess.texts import decode_pairs, generate_pairs
from trunsum.data.prepared import PreparedData
from trunsum.errors import UserError
from trunsum_preprocess.cli import main
from trunsum_preprocess.common import chunks
from trunsum_preprocess.prepare import prepare

PAIRS = generate_pairs(120)


@pytest.mark.parametrize("reuse_vocabulary", [False, True])
def test_shards_partition_training_pairs_and_duplicate_everything_else(
    manifest, tmp_path, monkeypatch, reuse_vocabulary
):
    monkeypatch.setattr(chunks, "_CHUNK_CHARACTERS", 500)
    large, small, valid, test = PAIRS[:100], PAIRS[100:104], PAIRS[104:111], PAIRS[111:]
    path = manifest(
        large={"train": [*large, test[0]], "valid": valid}, small={"train": small, "test": test}
    )
    prepare(path, tmp_path / "unsharded", workers=1)
    unsharded = PreparedData(tmp_path / "unsharded")
    flags = ["--workers", "1", *(["--vocab", str(unsharded.directory)] if reuse_vocabulary else [])]
    removals = []
    for shard_index in range(3):
        directory = tmp_path / f"shard{shard_index}"
        assert (
            main(["prepare", str(path), str(directory), "--shard", f"{shard_index + 1}/3", *flags])
            == 0
        )
        data = PreparedData(directory)
        assert decode_pairs(data, "large") == large[shard_index::3]
        assert decode_pairs(data, "small") == small[shard_index::3]
        assert decode_pairs(data, "large", "valid") == valid
        assert decode_pairs(data, "small", "test") == test
        for name in ("tokenizer.model", "vocabulary.json"):
            assert (directory / name).read_bytes() == (unsharded.directory / name).read_bytes()
        removals.append((directory / "removed.txt").read_text())
    assert removals == ["", (unsharded.directory / "removed.txt").read_text(), ""]


def test_single_pair_files_are_partitioned_too(manifest, tmp_path):
    for index, (text, title) in enumerate(PAIRS[:5]):
        (tmp_path / f"{index}.jsonl").write_text(json.dumps({"text": text, "title": title}))
    path = manifest(titles={"train": "FILES"})
    path.write_text(
        path.read_text().replace("FILES", str([f"{index}.jsonl" for index in range(5)]))
    )
    prepare(path, tmp_path / "data", workers=1, shard=(2, 2))
    assert decode_pairs(PreparedData(tmp_path / "data"), "titles") == [PAIRS[1], PAIRS[3]]


@pytest.mark.parametrize(
    ("third_pair", "cause"),
    [([], "use fewer shards"), ([("", "No text")], "all were dropped: 1 with an empty side")],
)
def test_shard_with_an_empty_corpus_is_an_error(manifest, tmp_path, third_pair, cause):
    path = manifest(large={"train": PAIRS[2:]}, small={"train": PAIRS[:2] + third_pair})
    with pytest.raises(UserError, match=rf"shard 3/3 of train\.small has no pairs \({cause}\)"):
        prepare(path, tmp_path / "data", workers=1, shard=(3, 3))
    assert not (tmp_path / "data").exists()
