import random

import pytest
import torch

import trunsum
from tests.builders import build_corpus_entry, build_model_config, prepare_corpora
from tests.commands import (
    FUSED_FLAGS,
    QUICK_LEARNING_FLAGS,
    load_checkpoint,
    run_generate,
    run_train,
)
from tests.training.test_cuda_graph import CRITERION
from trunsum.data.batching import pad_sequences
from trunsum.data.embeddings import write_embeddings
from trunsum.data.lexicon import write_lexicon
from trunsum.data.prepared import PreparedData
from trunsum.decode.incremental import CachedDecoder
from trunsum.errors import UserError
from trunsum.kernels.packing import BatchTensors
from trunsum.plugin.model import TrunsumModel
from trunsum.serialization.checkpoints import export_checkpoints
from trunsum.tokenization.special_tokens import EOS, PAD

SOURCE = pad_sequences([[7, 20, 7, 9, *range(14, 22), EOS], [10, EOS], [11, 12, 13, EOS]])
TARGET = pad_sequences([[7, 20, 7, EOS], [30, 10, 21, 22, EOS], [EOS]])
DECODER_INPUT = pad_sequences([[EOS, 7, 20, 7], [EOS, 30, 10, 21, 22], [EOS]])


@pytest.fixture(params=["identity", "lexicon", "identity-history", "lexicon-history"])
def model(request):
    uses_history = "history" in request.param
    model = TrunsumModel(build_model_config(copy=True, pointer_history=uses_history)).eval()
    torch.nn.init.normal_(model.pointer.gate_weight, std=0.3)
    if uses_history:
        torch.nn.init.normal_(model.pointer.history_weight, std=0.3)
    if "lexicon" in request.param:
        model.pointer.set_lexicon(torch.randint(7, 31, (50, 3)), torch.rand(50, 3).softmax(1))
    return model


def compute_history_with_loops(translations, outputs):
    """`translations` is [source tokens, vocabulary]. Return [steps, source tokens, features]."""

    def get_match(step, position):
        return translations[position, outputs[step]].item() if min(step, position) >= 0 else 0

    return torch.tensor(
        [
            [
                [
                    get_match(step, position - 1),
                    get_match(step, position - 1) * get_match(step - 1, position - 2),
                    min(1, sum(get_match(step, position - offset) for offset in range(1, 9))),
                    min(1, sum(get_match(earlier, position) for earlier in range(step + 1))),
                ]
                for position in range(len(translations))
            ]
            for step in range(len(outputs))
        ]
    ).float()


def test_distribution_matches_the_formula(model):
    actual = model(SOURCE, None, DECODER_INPUT)[0].exp()
    pointer = model.pointer
    lexicon = torch.zeros(50, 50).scatter_add(1, pointer.lexicon_ids, pointer.lexicon_probabilities)
    for row in range(len(SOURCE)):
        source, decoder_input = (side[row][side[row] != PAD] for side in (SOURCE, DECODER_INPUT))
        features = model(source[None], None, decoder_input[None], features_only=True)[0][0]
        memory = model.encode(BatchTensors.from_padded(*[source[None]] * 3).source)
        scores = pointer.q_proj(features) @ pointer.k_proj(memory).T / 128**0.5
        log_odds = features @ pointer.gate_weight + pointer.gate_bias
        if model.config.pointer_history:
            weights = features @ pointer.history_weight + pointer.history_bias
            history = compute_history_with_loops(lexicon[source], decoder_input)
            scores = scores + (history * weights[:, None]).sum(2)
            log_odds = log_odds + scores.exp().mean(1).log()
        attention, gate = scores.softmax(1), log_odds.sigmoid()[:, None]
        expected = gate * (attention @ lexicon[source]) + (1 - gate) * model.compute_logits(
            features
        ).softmax(1)
        torch.testing.assert_close(actual[row, : len(decoder_input)], expected)


def test_fused_loss_and_incremental_decoder_match_the_distribution(model):
    log_probs = model(SOURCE, None, DECODER_INPUT)[0]
    nll = -log_probs.gather(2, TARGET[:, :, None])[TARGET != PAD].sum()
    batch = BatchTensors.from_padded(SOURCE, DECODER_INPUT, TARGET)
    torch.testing.assert_close(CRITERION.compute_packed_loss(model, batch, 1, 1.0)[1][1], nll)

    decoder = CachedDecoder(model, SOURCE)
    torch.testing.assert_close(
        decoder.compute_logits(DECODER_INPUT[:, None, :1])[:, 0], log_probs[:, 0]
    )
    decoder.select_sequences(torch.tensor([1]))
    torch.testing.assert_close(
        decoder.compute_logits(DECODER_INPUT[1:2, None, :2])[0, 0], log_probs[1, 1]
    )


def test_each_beam_has_its_own_history(model):
    beams = torch.tensor([[EOS, 7, 20, 7], [EOS, 9, 14, 15]])
    expected = model(SOURCE[[0, 0]], None, beams)[0]
    decoder = CachedDecoder(model, SOURCE[:1])
    decoder.compute_logits(beams[None, :1, :1])
    decoder.reorder_beams(torch.tensor([[0, 0]]))
    for step in 1, 2, 3:
        actual = decoder.compute_logits(beams[None, :, : step + 1])[0]
        torch.testing.assert_close(actual, expected[:, step])


def test_state_dict_contains_the_lexicon(model):
    loaded = TrunsumModel(model.config).eval()
    loaded.load_state_dict(model.state_dict())
    assert loaded(SOURCE, None, DECODER_INPUT)[0].equal(model(SOURCE, None, DECODER_INPUT)[0])


def test_pointer_learns_to_copy_unseen_tokens(tmp_path):
    rng = random.Random(0)
    letters = [chr(0x4E00 + n) for n in range(200)]

    def build_pairs(count, alphabet):
        texts = (rng.sample(alphabet, 5) for _ in range(count))
        return [(" ".join(text), text[0]) for text in texts]

    test, train_pairs = build_pairs(20, letters[180:]), build_pairs(900, letters[:180])
    unused = build_corpus_entry(
        train=build_pairs(100, letters[180:])
    )  # so that the vocabulary has them
    data = prepare_corpora(
        tmp_path, 800, titles=build_corpus_entry(train=train_pairs, test=test), unused=unused
    )
    correct_counts = {}
    for flag in ("", "--copy"):
        directory = tmp_path / f"run{flag}"
        run_train(
            data,
            directory,
            f"{QUICK_LEARNING_FLAGS} --max-update 100 --train-subset train.titles",
            f"{FUSED_FLAGS} {flag}",
        )
        outputs = run_generate(data, directory / "checkpoint_last.pt").best_hypotheses
        correct_counts[flag] = sum(
            output == title for output, (_, title) in zip(outputs, test, strict=True)
        )
    assert correct_counts["--copy"] >= max(15, correct_counts[""] + 8)
    export_checkpoints([directory / "checkpoint_last.pt"], data, tmp_path / "model")
    model = trunsum.load(tmp_path / "model")
    assert model.engine == "torch" and model.summarize([text for text, _ in test]) == outputs


def test_lexicon_and_embeddings_initialize_a_run_and_conflicts_are_rejected(data, tmp_path):
    vocabulary = PreparedData(data).vocabulary
    lexicon, embeddings_file = tmp_path / "lexicon.tsv", tmp_path / "start.safetensors"
    write_lexicon(lexicon, vocabulary, {300: {301: 0.75, 302: 0.25}})
    initial_embeddings = torch.randn(len(vocabulary), 32).numpy()
    write_embeddings(embeddings_file, vocabulary, initial_embeddings)
    flags = (
        f"--lexicon {lexicon} --init-embeddings {embeddings_file} --disable-validation --lr 1e-9"
    )
    run_train(data, tmp_path, f"{flags} --max-update 1")
    embeddings_file.unlink()  # resuming must not need it
    run_train(data, tmp_path, f"{flags} --max-update 2")
    weights = load_checkpoint(tmp_path / "checkpoint_last.pt")["model"]
    assert weights["pointer.translations"][300].tolist() == [301, 302]
    assert weights["pointer.shares"][300].tolist() == [0.75, 0.25]
    torch.testing.assert_close(weights["encoder.embed_tokens.weight"].numpy(), initial_embeddings)

    finetune_flags = f"--finetune-from-model {tmp_path}/checkpoint_last.pt"
    for extra_flags, message in [
        ("--copy", "another lexicon"),
        ("", "its pointer is True, not False"),
        (flags, "already has embeddings"),
    ]:
        with pytest.raises(UserError, match=message):
            run_train(data, tmp_path / "tuned", f"{finetune_flags} {extra_flags}")
