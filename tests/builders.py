"""Small model configs and datasets for tests."""

import argparse
import json
import random

from trunsum.models.config import ModelConfig, set_default_flags

SMALL_MODEL_FLAGS = {"encoder_embed_dim": 32, "encoder_ffn_embed_dim": 64, "dropout": 0.0}
WORDS = {
    "Rat": "council",
    "Stadt": "city",
    "Sturm": "storm",
    "Brücke": "bridge",
    "Schule": "school",
    "Wahl": "vote",
    "Hafen": "harbour",
    "Zug": "train",
    "Markt": "market",
    "Fluss": "river",
}


def build_model_flags(**flags):
    """Return the complete flags of a small model, with `flags` as overrides."""
    args = argparse.Namespace(**SMALL_MODEL_FLAGS | flags)
    set_default_flags("trunsum_tiny", args)
    return args


def build_model_config(vocab_size=50, **flags):
    return ModelConfig.from_flags(build_model_flags(**flags), vocab_size)


def build_corpus_entry(task="summarize", source_lang="en", target_lang="en", **settings):
    """Return a manifest entry whose `train`, `valid` and `test` are lists of pairs."""
    return {"task": task, "source_lang": source_lang, "target_lang": target_lang, **settings}


def prepare_corpora(directory, vocab_size=448, **corpora):
    """Write `corpora` and their manifest to `directory`, and return the prepared data's path."""
    from trunsum_preprocess.prepare import prepare

    directory.mkdir(parents=True, exist_ok=True)
    entries = {}
    for name, entry in corpora.items():
        entries[name] = entry | {"source_field": "source", "target_field": "target"}
        for split in {"train", "valid", "test"} & set(entry):
            records = ({"source": source, "target": target} for source, target in entry[split])
            path = directory / f"{name}.{split}.jsonl"
            path.write_text("".join(json.dumps(record) + "\n" for record in records))
            entries[name][split] = path.name
    manifest_path = directory / "corpora.yaml"
    manifest_path.write_text(json.dumps({"vocab_size": vocab_size, "corpora": entries}))
    prepare(manifest_path, directory / "data", workers=1)
    return directory / "data"


def generate_word_pairs(count, seed, min_words=2, max_words=9):
    """Return random sequences of German words, each with its word-for-word English translation."""
    rng = random.Random(seed)
    sources = (rng.choices(list(WORDS), k=rng.randint(min_words, max_words)) for _ in range(count))
    return [(" ".join(words), " ".join(WORDS[word] for word in words)) for words in sources]
