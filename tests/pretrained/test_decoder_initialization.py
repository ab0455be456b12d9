"""Training of the swcm and cino-cum decoders, against transformers' `EncoderDecoderModel`."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
import transformers

from tests import commands
from tests.builders import generate_word_pairs
from tests.pretrained.test_fine_tuning import load_trained_weights, prepare_data, run_fine_tuning
from trunsum.data.prepared import PreparedData
from trunsum.plugin.dataset import PairDataset
from trunsum.pretrained.families import FAMILIES
from trunsum.serialization.checkpoints import export_checkpoints
from trunsum.serialization.model_directory import ModelDirectory
from trunsum.tokenization.special_tokens import PAD

UPDATE_COUNT, LEARNING_RATE = 4, 1e-4
ADAM_EPSILON = 1e-6  # above the gradients' rounding error, which Adam would otherwise amplify
# Substring replacements that extend the encoder's weight names to the decoder.
DECODER_WEIGHT_NAMES = {
    "decoder.": "encoder.",
    "encoder_attn": "CROSSself_attn",
    "middle_layer_norm": "middle.final_layer_norm",
    "middle_": "middle.",
}


def get_oracle_weight_name(name):
    prefix = "decoder.roberta." if name.startswith("decoder.") else "encoder."
    for old, new in DECODER_WEIGHT_NAMES.items():
        name = name.replace(old, new)
    (hf_name,) = FAMILIES["xlm-roberta"].get_hf_weight_names(name)
    return prefix + hf_name.replace("CROSS", "cross")


def add_middle_feed_forward(layer):
    """Insert swcm's feed-forward block between the self-attention and the cross-attention."""
    middle = copy.deepcopy(layer)
    del middle.attention, middle.crossattention
    layer.middle = middle
    layer.attention.register_forward_hook(
        lambda _module, _inputs, outputs: (middle.feed_forward_chunk(outputs[0]), None)
    )


def build_oracle(hf_directory, model_config, weights):
    """Return an `EncoderDecoderModel` with `weights`, and its parameter for each of their names."""

    def build_config(stack, **settings):
        return transformers.AutoConfig.from_pretrained(
            hf_directory,
            vocab_size=model_config.vocab_size,
            num_hidden_layers=stack.layers,
            **settings,
        )

    encoder = transformers.XLMRobertaModel(build_config(model_config.encoder), False)
    decoder = transformers.XLMRobertaForCausalLM(
        build_config(model_config.decoder, is_decoder=True, add_cross_attention=True)
    )
    oracle = transformers.EncoderDecoderModel(encoder=encoder, decoder=decoder).eval()
    embedding = decoder.roberta.embeddings.word_embeddings = encoder.embeddings.word_embeddings
    decoder.lm_head = torch.nn.Linear(model_config.width, model_config.vocab_size, bias=False)
    decoder.lm_head.weight = embedding.weight
    for index in model_config.decoder.doubled_layers:
        add_middle_feed_forward(decoder.roberta.encoder.layer[index])
    for stack in (encoder, decoder.roberta):  # `import` adds them to the position embeddings
        stack.embeddings.token_type_embeddings.weight.requires_grad_(False).zero_()
    parameters = {
        name: oracle.get_parameter(get_oracle_weight_name(name))
        for name in weights
        if not name.endswith((".version", "output_projection.weight"))
    }
    for name, parameter in parameters.items():
        parameter.data.copy_(weights[name])
    return oracle, parameters


def train_oracle(oracle, batch):
    """Return the loss in bits and the gradient norm of each update."""
    optimizer = torch.optim.AdamW(oracle.parameters(), LEARNING_RATE, weight_decay=0.01)
    source, previous = (batch["net_input"][key] for key in ("src_tokens", "prev_output_tokens"))
    stats = []
    for step in range(1, UPDATE_COUNT + 1):
        # fairseq adds epsilon before the bias correction, and torch after it.
        optimizer.param_groups[0]["eps"] = ADAM_EPSILON / math.sqrt(1 - 0.999**step)
        optimizer.zero_grad()
        logits = oracle(source, source != PAD, previous, use_cache=False).logits
        loss = F.cross_entropy(logits.transpose(1, 2), batch["target"], ignore_index=PAD)
        loss.backward()
        gradient_norm = torch.nn.utils.clip_grad_norm_(oracle.parameters(), 1)
        optimizer.step()
        stats += [loss.item() / math.log(2), gradient_norm.item()]
    return stats


@pytest.mark.parametrize("options", [{"layers": 3}, {"decoder": "cino-cum"}], ids=str)
def test_losses_gradient_norms_and_updates_match_transformers(
    get_hf_directory, get_imported_directory, tmp_path, options
):
    start = get_imported_directory("xlm-roberta", **options)
    data = prepare_data(tmp_path, start, {("de", "en"): generate_word_pairs(4, 0)}, trim=True)
    # One update at rate 0 saves the initial weights, with the embeddings of the control tokens.
    run_fine_tuning(data, start, f"--max-update 1 --lr 0 --save-dir {tmp_path / 'initial'}")
    checkpoint = tmp_path / "initial/checkpoint_last.pt"
    initial_weights = commands.load_checkpoint(checkpoint)["model"]
    export_checkpoints([checkpoint], data, tmp_path / "model")
    model = ModelDirectory.read(tmp_path / "model")
    dataset = PairDataset(PreparedData(data), "train", model.metadata)
    oracle, parameters = build_oracle(
        get_hf_directory("xlm-roberta"), model.config, initial_weights
    )
    expected_stats = train_oracle(oracle, dataset.collater([dataset[i] for i in range(4)]))

    output = run_fine_tuning(
        data,
        start,
        f"--max-update {UPDATE_COUNT} --lr {LEARNING_RATE} --max-tokens 1000 --dropout 0 "
        f"--clip-norm 1 --adam-eps {ADAM_EPSILON} --weight-decay 0.01",
    )
    updates = output.get_stats("train_inner")
    stats = [float(update[key]) for update in updates for key in ("loss", "gnorm")]
    assert stats == pytest.approx(expected_stats, abs=2e-3)
    weights = load_trained_weights(data)
    for name, parameter in parameters.items():
        assert (weights[name] - parameter).abs().max() < 0.02 * LEARNING_RATE, name
