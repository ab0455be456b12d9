"""Small sentencepiece models, made as other projects would make them."""

import io

from sentencepiece import SentencePieceTrainer

SENTENCES = [
    "the harbour reopened after the storm",
    "the council will repair the old bridge",
    "fishing boats returned to the harbour",
]
LOSSLESS = {"byte_fallback": True, "normalization_rule_name": "identity"}


def train_tokenizer(**options):
    """With sentencepiece's own numbering: unk 0, bos 1, eos 2 and no pad."""
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES),
        model_writer=model,
        model_type="bpe",
        vocab_size=310 if options.get("byte_fallback") else 50,
        minloglevel=2,
        **options,
    )
    return model.getvalue()
