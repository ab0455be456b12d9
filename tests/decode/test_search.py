import math
from collections import Counter

import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.models.transformer import TransformerModel
from fairseq.sequence_generator import SequenceGenerator

from tests.builders import build_model_flags
from trunsum.data.prepared import PreparedData
from trunsum.decode.candidate_selection import select_best_candidates
from trunsum.decode.engine import SearchOptions
from trunsum.decode.search import run_search
from trunsum.errors import UserError
from trunsum.plugin.generator import FairseqGenerator
from trunsum.tokenization.special_tokens import EOS


@pytest.mark.parametrize(
    ("options", "stock_options"),
    [
        ({"beam": 1}, {"beam_size": 1}),
        ({"beam": 5}, {"beam_size": 5}),
        (
            {"beam": 3, "lenpen": 0.3, "min_len": 4},
            {"beam_size": 3, "len_penalty": 0.3, "min_len": 4},
        ),
        (
            {"beam": 2, "temperature": 1.5, "min_len": 35},
            {"beam_size": 2, "temperature": 1.5, "min_len": 35},
        ),
    ],
)
@pytest.mark.parametrize("ensemble", [False, True])
def test_hypotheses_match_fairseq_generator(trained_checkpoint, options, stock_options, ensemble):
    models, _, task = checkpoint_utils.load_model_ensemble_and_task(
        [str(trained_checkpoint)] * (1 + ensemble)
    )
    if ensemble:
        models[1].embed_tokens.weight.data.mul_(0.8)
    stock = [TransformerModel.build_model(build_model_flags(), task).eval() for _ in models]
    for stock_model, model in zip(stock, models, strict=True):
        stock_model.load_state_dict(model.eval().state_dict())
    task.load_dataset("test")
    sample = task.dataset("test").collater([task.dataset("test")[i] for i in range(23)])
    banned = [task.vocabulary.symbols[i] for i in task.vocabulary.banned_ids if i != 3]
    oracle = SequenceGenerator(
        stock,
        task.dictionary,
        max_len_b=40,
        tokens_to_suppress=banned,
        unk_penalty=1e9,
        **stock_options,
    )
    expected = oracle.generate(stock, sample)

    options = SearchOptions(**options)
    generator = FairseqGenerator(task.vocabulary, task.metadata, options, options.beam, [0, 40])
    for ensemble_models in (models, stock):
        results = generator.generate(ensemble_models, sample)
        for hypotheses, expected_hypotheses in zip(results, expected, strict=True):
            for actual, reference in zip(hypotheses, expected_hypotheses, strict=True):
                assert actual["tokens"].tolist() == reference["tokens"].tolist()
                assert actual["score"] == pytest.approx(reference["score"].item(), abs=1e-4)
                assert actual["positional_scores"].tolist() == pytest.approx(
                    reference["positional_scores"].tolist(), abs=1e-3
                )


class ScriptedDecoder:
    """A model whose logits at each step are `script(step)`, for the ids that it names."""

    def __init__(self, size, script):
        self.size, self.script = size, script

    def compute_logits(self, tokens):
        logits = torch.full((*tokens.shape[:2], self.size), -20.0)
        for token, logit in self.script(tokens.size(2) - 1).items():
            logits[:, :, token] = logit
        return logits

    def reorder_beams(self, parents):
        pass

    def select_sequences(self, sequences):
        pass


def search_script(model, limit, banned=(), sequences=1, **options):
    banned = torch.tensor(banned, dtype=torch.long)
    return run_search([model], [limit] * sequences, banned, SearchOptions(**options))


@pytest.mark.parametrize("size", [7, 64, 200, 4099])
def test_block_pruning_matches_full_topk(size):
    log_probs, scores = torch.randn(50, 5, size), torch.randn(50, 5)
    log_probs[:9, :, -1] += 3  # in the last, short block
    parents, ids, id_scores = select_best_candidates(log_probs, scores, SearchOptions())
    expected = (scores[:, :, None] + log_probs).flatten(1).topk(10).indices
    assert (parents * size + ids).equal(expected)
    assert id_scores.equal(log_probs.flatten(1).gather(1, expected))


@pytest.mark.parametrize("n", [1, 2, 3])
def test_no_repeat_ngram_size_blocks_repeated_ngrams(n):
    model = ScriptedDecoder(30, lambda step: {5 + step % 3: 0.0, EOS: -99.0})
    assert search_script(model, 9)[0][0].token_ids == [5, 6, 7, 5, 6, 7, 5, 6, 7]
    hypotheses = search_script(model, 12, no_repeat_ngram_size=n)[0]
    for hypothesis in hypotheses:
        ngrams = [tuple(hypothesis.token_ids[i : i + n]) for i in range(13 - n)]
        assert len(set(ngrams)) == len(ngrams)
    greedy = search_script(model, 12, no_repeat_ngram_size=n, beam=1)[0][0]
    assert greedy.token_ids[: n + 2] == [5, 6, 7, 5, 6][: n + 2]  # nothing is blocked too early


@pytest.mark.parametrize("sampling", [False, True])
@pytest.mark.parametrize(
    "preferred_symbols",
    [("<0x0A>", "<0x0D>", "<0x09>"), ("<Trans>", "<Summary>", "<2en>", "<pad>", "<s>", "<unk>")],
)
def test_search_never_emits_line_breaks_or_control_tokens(data, preferred_symbols, sampling):
    vocabulary = PreparedData(data).vocabulary
    ((word,),) = vocabulary.encode(["city"])
    logits = {vocabulary.symbols.index(symbol): 9.0 for symbol in preferred_symbols} | {word: 0.0}
    model = ScriptedDecoder(len(vocabulary), lambda _: logits)
    best = search_script(model, 3, vocabulary.banned_ids, sampling=sampling)[0][0]
    assert best.token_ids == [word, word, word]


@pytest.mark.parametrize(
    ("options", "probabilities"),
    [
        ({}, [0.5, 0.3, 0.2]),
        ({"sampling_topk": 2}, [0.625, 0.375, 0]),
        ({"sampling_topp": 0.7}, [0.625, 0.375, 0]),
        ({"temperature": 0.5}, [25 / 38, 9 / 38, 4 / 38]),
    ],
)
def test_samples_follow_model_distribution(options, probabilities):
    ids = 5, 130, 131  # in two blocks, of which one is short
    model = ScriptedDecoder(
        140, lambda _: dict(zip(ids, map(math.log, [0.5, 0.3, 0.2]), strict=True))
    )
    hypotheses = search_script(model, 1, sequences=1000, beam=4, sampling=True, **options)
    counts = Counter(
        hypothesis.token_ids[0] for hypotheses in hypotheses for hypothesis in hypotheses
    )
    assert [counts[token] / 4000 for token in ids] == pytest.approx(probabilities, abs=0.025)


def test_dropping_ended_beams_keeps_samples():
    model = ScriptedDecoder(9, lambda _: {5: 0.0, 6: -0.3, 7: -0.7, EOS: -0.5})
    arguments = [model], [20] * 3, torch.tensor([0]), SearchOptions(beam=6, sampling=True)
    kept, dropped = (
        run_search(
            *arguments,
            random_generators=[torch.Generator().manual_seed(seed) for seed in range(3)],
            drop_ended_beams=drop_ended_beams,
        )
        for drop_ended_beams in (False, True)
    )
    assert kept == dropped and len({len(sample.token_ids) for sample in kept[0]}) > 2


def test_non_finite_scores_raise_error():
    with pytest.raises(UserError, match="not finite"):
        search_script(ScriptedDecoder(9, lambda _: {5: math.nan}), 5)
